//! `WITH (key = value, …)`

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::error::{ParseError, Result};
use crate::{OptionValue, Options};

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
            cursor.expect_token(&Token::Eq)?;
            if cursor.sees("SECRET") && matches!(cursor.peek(1), Token::Word(_)) {
                cursor.parser.advance_token();
                return Ok((key, OptionValue::Secret(cursor.ident("a name")?.value)));
            }
            Ok((key, OptionValue::Text(cursor.plain_value()?)))
        })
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
