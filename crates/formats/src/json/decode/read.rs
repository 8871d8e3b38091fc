//! Reads any JSON value into a column.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::MAX_DEPTH;
use crate::Malformed;
use crate::columns::scalar::{self, Token, expectation, push_token};
use crate::columns::{Column, Members, Values};
use crate::json::encode::{write_double, write_string};

/// After a fault the column may hold part of a row, which the caller truncates.
pub enum Fault {
    /// Nothing more of the record can be read.
    Syntax(Box<JiterError>),
    /// A value does not suit its column. A permissive reader has moved past it.
    Mismatch(Box<Malformed>),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

impl Fault {
    pub fn into_malformed(self) -> Malformed {
        match self {
            Self::Mismatch(malformed) => *malformed,
            Self::Syntax(error) => Malformed::record(match error.error_type {
                JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                    format!("the JSON nests deeper than the limit of {MAX_DEPTH} levels")
                }
                cause => format!(
                    "not valid JSON: {cause} at byte {} of the record",
                    error.index + 1
                ),
            }),
        }
    }
}

pub struct Reader<'a> {
    pub json: Jiter<'a>,
    /// A struct's field of the wrong type is NULL.
    pub permissive: bool,
}

impl Reader<'_> {
    pub fn value(&mut self, peek: Peek, column: &mut Column) -> Result<(), Fault> {
        match (&mut column.values, peek) {
            (_, Peek::Null) => {
                self.json.known_null()?;
                column.push_null();
            }
            (Values::Text { bytes, .. }, Peek::String) => {
                bytes.push(self.json.known_str()?.as_bytes())
            }
            (
                Values::Text {
                    bytes,
                    exact_numbers,
                },
                _,
            ) => {
                self.compact(peek, *exact_numbers, 0, &mut bytes.data)?;
                bytes.end_row();
            }
            (Values::Struct(members), Peek::Object) => self.members(members)?,
            (Values::List { offsets, items }, Peek::Array) => {
                let mut outcome = Ok(());
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.item(peek, items, &mut outcome)?;
                    next = self.json.array_step()?;
                }
                offsets.push(items.len());
                outcome?;
            }
            (
                Values::Map {
                    offsets,
                    keys,
                    items,
                },
                Peek::Object,
            ) => {
                let mut outcome = Ok(());
                let mut next = self.json.known_object()?;
                while let Some(key) = next {
                    keys.push(key.as_bytes());
                    let peek = self.json.peek()?;
                    self.item(peek, items, &mut outcome)?;
                    next = self.json.next_key()?;
                }
                offsets.push(items.len());
                outcome?;
            }
            (_, Peek::Array | Peek::Object) => {
                return Err(self.mismatch(peek, &expectation(column)));
            }
            (values, _) => {
                let start = self.json.current_index();
                if push_token(self.token(peek)?, values).is_none() {
                    return Err(self.wrong_value(start, &expectation(column)));
                }
            }
        }
        Ok(())
    }

    /// One wrong item spoils its collection, whose other items are then only skipped.
    fn item(
        &mut self,
        peek: Peek,
        items: &mut Column,
        outcome: &mut Result<(), Fault>,
    ) -> Result<(), Fault> {
        if outcome.is_err() {
            return Ok(self.json.known_skip(peek)?);
        }
        match self.value(peek, items) {
            mismatch @ Err(Fault::Mismatch(_)) if self.permissive => *outcome = mismatch,
            other => other?,
        }
        Ok(())
    }

    fn members(&mut self, members: &mut Members) -> Result<(), Fault> {
        let mut next = self.json.known_object()?;
        let mut place = 0;
        while let Some(key) = next {
            match members.keys.field(place, key) {
                Some(field) => self.member(members, field)?,
                None => self.json.next_skip()?,
            }
            place += 1;
            next = self.json.next_key()?;
        }
        members.end_row();
        Ok(())
    }

    fn member(&mut self, members: &mut Members, field: usize) -> Result<(), Fault> {
        let column = &mut members.columns[field];
        if column.len() > members.rows {
            // Of two equal keys, the later wins.
            column.truncate(members.rows);
        }
        let peek = self.json.peek()?;
        match self.value(peek, column) {
            Err(Fault::Mismatch(_)) if self.permissive => column.truncate(members.rows),
            Err(Fault::Mismatch(inner)) => {
                return Err(Fault::Mismatch(Box::new(
                    inner.within(members.fields[field].name()),
                )));
            }
            other => other?,
        }
        Ok(())
    }

    fn token(&mut self, peek: Peek) -> Result<Token<'_>, JiterError> {
        match peek {
            Peek::String => self.json.known_str().map(Token::String),
            Peek::True | Peek::False => self.json.known_bool(peek).map(Token::Boolean),
            _ => self.json.known_number_bytes(peek).map(Token::Number),
        }
    }

    /// Writes a value back as JSON without white space, for a string column.
    fn compact(
        &mut self,
        peek: Peek,
        exact_numbers: bool,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), JiterError> {
        if depth > MAX_DEPTH {
            let error_type = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);
            return Err(JiterError {
                error_type,
                index: self.json.current_index(),
            });
        }
        match peek {
            Peek::Null => {
                self.json.known_null()?;
                out.extend_from_slice(b"null");
            }
            Peek::Array => {
                out.push(b'[');
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.compact(peek, exact_numbers, depth + 1, out)?;
                    next = self.json.array_step()?;
                    out.extend(next.map(|_| b','));
                }
                out.push(b']');
            }
            Peek::Object => {
                out.push(b'{');
                let mut next = self.json.known_object()?;
                while let Some(key) = next {
                    write_string(key, out);
                    out.push(b':');
                    let peek = self.json.peek()?;
                    self.compact(peek, exact_numbers, depth + 1, out)?;
                    next = self.json.next_key()?;
                    out.extend(next.map(|_| b','));
                }
                out.push(b'}');
            }
            _ => match self.token(peek)? {
                Token::String(text) => write_string(text, out),
                Token::Boolean(value) => {
                    out.extend_from_slice(if value { b"true" } else { b"false" })
                }
                Token::Number(text) => {
                    let respell = !exact_numbers && text.iter().any(|byte| b".eE".contains(byte));
                    match respell.then(|| scalar::parse::<f64>(text)).flatten() {
                        Some(value) => write_double(value, out),
                        None => out.extend_from_slice(text),
                    }
                }
            },
        }
        Ok(())
    }

    /// Skips the value at `peek`, which is not what was `expected`.
    pub fn mismatch(&mut self, peek: Peek, expected: &str) -> Fault {
        let start = self.json.current_index();
        match self.json.known_skip(peek) {
            Ok(()) => self.wrong_value(start, expected),
            Err(error) => error.into(),
        }
    }

    #[cold]
    fn wrong_value(&self, start: usize, expected: &str) -> Fault {
        let found = self.json.slice_to_current(start);
        Fault::Mismatch(Box::new(Malformed::mismatch(expected, found)))
    }
}
