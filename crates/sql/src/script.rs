//! Scripts: statements between semicolons.

use std::ops::Range;

use crate::lexer::{Lexeme, LexemeKind, lex};

/// One statement of a script, without its semicolon and the blanks around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub text: &'a str,
    pub line: u64,
    pub column: u64,
}

impl Piece<'_> {
    /// `message`, with its place in this statement turned into a place in the script.
    pub fn relocate(&self, message: &str) -> String {
        let Some(Place {
            line,
            column,
            range,
        }) = find_place(message)
        else {
            return message.to_owned();
        };
        let column = column + if line == 1 { self.column - 1 } else { 0 };
        let line = line + self.line - 1;
        let (before, after) = (&message[..range.start], &message[range.end..]);
        format!("{before}line {line}, column {column}{after}")
    }
}

/// The words `line N, column M` in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: u64,
    pub column: u64,
    pub range: Range<usize>,
}

/// Errors cross the wire as text, so their place is read back from it.
pub fn find_place(message: &str) -> Option<Place> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let number: u32 = text[..text.len() - rest.len()].parse().ok()?;
        (number > 0).then_some((number.into(), rest))
    }
    message.match_indices("line ").find_map(|(start, word)| {
        let (line, rest) = number(&message[start + word.len()..])?;
        let (column, rest) = number(rest.strip_prefix(", column ")?)?;
        let range = start..message.len() - rest.len();
        Some(Place {
            line,
            column,
            range,
        })
    })
}

/// Never fails: what is wrong with a statement shows when it is parsed.
pub fn split(script: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut lexemes = lex(script).filter(|lexeme| !lexeme.is_blank());
    while let Some(first) = lexemes.find(|lexeme| !ends_statement(lexeme)) {
        let rest = lexemes
            .by_ref()
            .take_while(|lexeme| !ends_statement(lexeme));
        let last = rest.last().unwrap_or(first);
        pieces.push(Piece {
            text: &script[first.offset..last.range().end],
            line: first.line,
            column: first.column,
        });
    }
    pieces
}

/// Whether `script` ends between statements.
pub fn is_complete(script: &str) -> bool {
    let last = lex(script).filter(|lexeme| !lexeme.is_blank()).last();
    last.is_none_or(|lexeme| ends_statement(&lexeme))
}

fn ends_statement(lexeme: &Lexeme) -> bool {
    lexeme.kind == LexemeKind::Symbol && lexeme.text == ";"
}
