//! A place in a list of tokens, and the small steps that every rule is made of.

use sqlparser::ast::{DataType, Expr, Ident};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::error::{ParseError, Result, nearest};
use crate::tokens::is_word;
use crate::{MAX_NESTING, RillwayDialect, interval_micros};

pub(super) struct Cursor {
    pub parser: Parser<'static>,
}

impl Cursor {
    pub fn new(tokens: Vec<TokenWithSpan>) -> Self {
        // One bracket takes sqlparser up to three levels.
        let parser = Parser::new(&RillwayDialect).with_recursion_limit(3 * MAX_NESTING + 8);
        Self {
            parser: parser.with_tokens_with_locations(tokens),
        }
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub fn place(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    /// Whether the words of `phrase` come next.
    pub fn sees(&self, phrase: &str) -> bool {
        let mut words = phrase.split(' ').enumerate();
        words.all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let seen = self.sees(phrase);
        if seen {
            phrase.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase
            .split(' ')
            .try_for_each(|word| self.choose(&[(word, ())]))
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        match self.eat_token(token) {
            true => Ok(()),
            false => Err(self.expected(&format!("\"{token}\""))),
        }
    }

    pub fn expect_end(&self) -> Result<()> {
        match self.peek(0) {
            Token::EOF => Ok(()),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    /// Takes the phrase whose first word comes next, and gives the value beside it.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        for (phrase, value) in choices {
            let (first, rest) = phrase.split_once(' ').unwrap_or((phrase, ""));
            if self.eat(first) {
                if !rest.is_empty() {
                    self.expect(rest)?;
                }
                return Ok(*value);
            }
        }
        let phrases: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        let listed = match phrases.split_last() {
            Some((last, others)) if !others.is_empty() => {
                format!("{} or {last}", others.join(", "))
            }
            _ => phrases.concat(),
        };
        Err(self.expected_one_of(&listed, &phrases))
    }

    pub fn expected_one_of(&self, what: &str, phrases: &[&str]) -> ParseError {
        let mut error = self.expected(what);
        let first_words = phrases.iter().filter_map(|phrase| phrase.split(' ').next());
        if let Token::Word(word) = self.peek(0)
            && let Some(meant) = nearest(&word.value, first_words)
        {
            error.message += &format!("; did you mean {meant}?");
        }
        error
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.peek(0) {
            Token::EOF => "the end of the statement".into(),
            // It could be a password.
            Token::SingleQuotedString(_) => "a string".into(),
            token => token.to_string(),
        };
        ParseError::at(self.place(), format!("expected {what}, found {found}"))
    }

    pub fn ident(&mut self, what: &str) -> Result<Ident> {
        match self.peek(0) {
            Token::Word(_) => Ok(self.parser.parse_identifier()?),
            _ => Err(self.expected(what)),
        }
    }

    /// Words joined by dots, as written.
    pub fn dotted(&mut self, what: &str) -> Result<String> {
        let mut name = self.ident(what)?.value;
        while self.eat_token(&Token::Period) {
            name.push('.');
            name += &self.ident("a name after the dot")?.value;
        }
        Ok(name)
    }

    /// The name of something in the catalog.
    pub fn name(&mut self) -> Result<String> {
        Ok(self.dotted("a name")?.to_lowercase())
    }

    pub fn string(&mut self, what: &str) -> Result<String> {
        let Token::SingleQuotedString(text) = self.peek(0).clone() else {
            return Err(self.expected(&format!("{what} in single quotes")));
        };
        self.parser.advance_token();
        Ok(text)
    }

    pub fn batch_number(&mut self) -> Result<u64> {
        if let Token::Number(text, _) = self.peek(0)
            && let Ok(number) = text.parse()
        {
            self.parser.advance_token();
            return Ok(number);
        }
        Err(self.expected("a batch's number"))
    }

    pub fn expr(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    pub fn data_type(&mut self) -> Result<DataType> {
        Ok(self.parser.parse_data_type()?)
    }

    /// An `INTERVAL` or a string, as microseconds that are not negative.
    pub fn duration(&mut self) -> Result<i64> {
        let place = self.place();
        let expr = self.parser.parse_prefix()?;
        match interval_micros(&expr).map_err(|error| error.or_at(place))? {
            micros @ 0.. => Ok(micros),
            _ => Err(ParseError::at(
                place,
                "this length of time cannot be negative",
            )),
        }
    }

    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(item, …)`, which may be empty.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        if self.eat_token(&Token::RParen) {
            return Ok(Vec::new());
        }
        let items = self.separated(item)?;
        match self.eat_token(&Token::RParen) {
            true => Ok(items),
            false => Err(self.expected("a comma or \")\"")),
        }
    }

    /// `(name, …)` if it comes next. No name may be repeated.
    pub fn column_names(&mut self) -> Result<Vec<Ident>> {
        if *self.peek(0) != Token::LParen {
            return Ok(Vec::new());
        }
        let names = self.list(|cursor| cursor.ident("a column's name"))?;
        refuse_repeats(&names)?;
        Ok(names)
    }
}

pub(super) fn refuse_repeats<'a>(names: impl IntoIterator<Item = &'a Ident>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names
        .into_iter()
        .find(|name| !seen.insert(name.value.to_lowercase()))
    {
        None => Ok(()),
        Some(name) => Err(ParseError::at(
            name.span.start,
            format!("\"{}\" is named twice; names ignore case", name.value),
        )),
    }
}
