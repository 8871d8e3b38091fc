//! Scripts: statements between semicolons.

use crate::lexer::{Lexeme, LexemeKind, lex};

/// One statement of a script, without its semicolon and the blanks around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub text: &'a str,
    pub line: u64,
    pub column: u64,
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
