//! `WITH (key = value, …)`

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::error::{ParseError, Result};
use crate::{OptionValue, Options, is_secret_option};

impl Cursor {
    /// `WITH (…)` if it comes next.
    pub(super) fn with_options(&mut self) -> Result<Options> {
        match self.eat("WITH") {
            true => self.options(),
            false => Ok(Options::new()),
        }
    }

    pub(super) fn options(&mut self) -> Result<Options> {
        let mut seen = HashSet::new();
        self.list(|cursor| {
            let place = cursor.place();
            let key = match cursor.peek(0) {
                Token::SingleQuotedString(_) => cursor.string("an option")?,
                _ => cursor.dotted("an option's name")?,
            };
            if !seen.insert(key.to_lowercase().replace('_', "")) {
                return Err(ParseError::at(
                    place,
                    format!("the option \"{key}\" is given twice"),
                ));
            }
            let value = cursor.option_value();
            let runs_on = matches!(cursor.peek(0), Token::Word(_) | Token::Number(..));
            // The usual error would quote what it found.
            if is_secret_option(&key) && (value.is_err() || runs_on) {
                let remedy =
                    format!("write {key} = '…' or {key} = SECRET name, then a comma or \")\"");
                return Err(ParseError::at(cursor.place(), remedy));
            }
            Ok((key, value?))
        })
    }

    fn option_value(&mut self) -> Result<OptionValue> {
        self.expect_token(&Token::Eq)?;
        if self.sees("SECRET") && matches!(self.peek(1), Token::Word(_)) {
            self.parser.advance_token();
            return Ok(OptionValue::Secret(self.ident("a name")?.value));
        }
        Ok(OptionValue::Text(self.plain_value()?))
    }

    /// A string, a number or a word, as text.
    pub(super) fn plain_value(&mut self) -> Result<String> {
        let (text, length) = match (self.peek(0), self.peek(1)) {
            (Token::SingleQuotedString(text) | Token::Number(text, _), _) => (text.clone(), 1),
            (Token::Minus, Token::Number(text, _)) => (format!("-{text}"), 2),
            (Token::Word(word), _) => (word.value.clone(), 1),
            _ => return Err(self.expected("a value in single quotes")),
        };
        (0..length).for_each(|_| self.parser.advance_token());
        Ok(text)
    }
}
