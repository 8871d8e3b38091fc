//! Errors that point at a place, and the search for what was meant.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Location;

use crate::limits;

pub(crate) type Result<T> = std::result::Result<T, ParseError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", place(*.line, *.column))]
pub struct ParseError {
    pub message: String,
    /// Counted from 1. It is 0 when the error has no place in a statement.
    pub line: u64,
    pub column: u64,
}

fn place(line: u64, column: u64) -> String {
    match line {
        0 => String::new(),
        _ => format!("line {line}, column {column}: "),
    }
}

impl ParseError {
    pub(crate) fn at(location: Location, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            line: location.line,
            column: location.column,
        }
    }

    pub(crate) fn unplaced(message: impl Into<String>) -> Self {
        Self::at(Location::empty(), message)
    }

    pub(crate) fn location(&self) -> Location {
        Location::new(self.line, self.column)
    }

    /// Gives the error a place if it has none.
    pub(crate) fn or_at(self, location: Location) -> Self {
        match self.line {
            0 => Self::at(location, self.message),
            _ => self,
        }
    }
}

impl From<ParserError> for ParseError {
    /// sqlparser gives the place only as the end of its message.
    fn from(error: ParserError) -> Self {
        let text = match error {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => text,
            ParserError::RecursionLimitExceeded => return Self::unplaced(limits::too_nested()),
        };
        let placed = text.rsplit_once(" at Line: ").and_then(|(cause, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((
                cause,
                Location::new(line.parse().ok()?, column.parse().ok()?),
            ))
        });
        let (cause, location) = placed.unwrap_or((&text, Location::empty()));
        let cause = cause
            .replacen("Expected:", "expected", 1)
            .replacen("found: EOF", "found the end of the statement", 1)
            .replacen("found:", "found", 1);
        Self::at(location, cause)
    }
}

/// The candidate that `name` is most likely a misspelling of, ignoring case.
pub fn nearest<S: AsRef<str>>(
    name: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    let name = name.to_lowercase();
    let length = name.chars().count();
    let allowed = length.div_ceil(3).min(length.saturating_sub(1));
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().chars().count().abs_diff(length) <= allowed)
        .map(|candidate| {
            let distance = strsim::osa_distance(&name, &candidate.as_ref().to_lowercase());
            (distance, candidate)
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate.as_ref().to_owned())
}
