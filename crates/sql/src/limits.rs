//! Bounds on a statement, checked before any tree is built: parsing, planning, cloning and
//! dropping a tree all recurse.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{ParseError, Result};
use crate::lexer::lex;

pub const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// Brackets and `CASE`s inside one another.
pub const MAX_NESTING: usize = 64;
/// The height of a statement's tree: operators, joins and set operations applied to one another.
pub const MAX_DEPTH: usize = 256;

pub(crate) fn too_nested() -> String {
    format!(
        "the statement nests more than {MAX_NESTING} levels, which is the limit; move a part of it into a view"
    )
}

pub(crate) fn check_size(text: &str) -> Result<()> {
    if text.len() <= MAX_STATEMENT_BYTES {
        return Ok(());
    }
    Err(ParseError::unplaced(format!(
        "the statement has {} bytes, and the limit is {} MiB; split it, or send rows with DoPut",
        text.len(),
        MAX_STATEMENT_BYTES >> 20
    )))
}

/// Refuses a statement whose tokens and tree would take more than about `memory`.
pub fn check_tokens(text: &str, memory: usize) -> Result<()> {
    const BYTES_PER_TOKEN: usize = 128;
    const ALWAYS_ALLOWED: usize = 250_000;
    check_size(text)?;
    let most = ALWAYS_ALLOWED.max(memory / BYTES_PER_TOKEN);
    let mut tokens = lex(text).filter(|lexeme| !lexeme.is_blank());
    if text.len() <= most || tokens.nth(most).is_none() {
        return Ok(());
    }
    Err(ParseError::unplaced(format!(
        "the statement has more than {most} words and symbols, which is the limit under this \
         --memory; split it, or send rows with DoPut"
    )))
}

/// An upper bound on the height of what stands between two brackets, or `CASE` and `END`.
#[derive(Default)]
struct Group {
    is_case: bool,
    in_from: bool,
    /// Open `<` of types, inside which a comma does not end an expression.
    angles: usize,
    /// Joins, set operations and common table expressions.
    relations: usize,
    /// Dots in the name that is being read.
    fields: usize,
    /// `AND` and `OR` in this expression.
    connectives: usize,
    /// Other operators since the last connective.
    operators: usize,
    /// The tallest group since the last connective.
    inner: usize,
    tallest_term: usize,
    tallest_expression: usize,
}

impl Group {
    fn term(&self) -> usize {
        self.tallest_term
            .max(self.operators + self.inner.max(self.fields))
    }

    fn expression(&self) -> usize {
        self.tallest_expression.max(self.connectives + self.term())
    }

    fn height(&self) -> usize {
        self.relations + self.expression()
    }

    fn end_term(&mut self) {
        self.tallest_term = self.term();
        (self.operators, self.inner) = (0, 0);
    }

    fn end_expression(&mut self) {
        self.tallest_expression = self.expression();
        (
            self.connectives,
            self.operators,
            self.inner,
            self.tallest_term,
        ) = (0, 0, 0, 0);
    }

    fn take(&mut self, previous: &Token, token: &Token) {
        use Keyword::*;
        // Where an operand is due, a keyword can be a column's name.
        let operand_due = is_operator(previous) || *previous == Token::Period;
        self.fields = match (previous, token) {
            (_, Token::Period) => self.fields + 1,
            (Token::Period, _) => self.fields,
            _ => 0,
        };
        match (token, keyword(token)) {
            (Token::Comma, _) if self.angles == 0 => {
                self.relations += usize::from(self.in_from);
                self.end_expression();
            }
            (_, UNION | EXCEPT | INTERSECT | MINUS | JOIN | LATERAL | PIVOT | UNPIVOT) => {
                self.relations += 1;
            }
            (_, SELECT | WHERE | GROUP | HAVING | ORDER | ON | WHEN | THEN | ELSE)
                if !operand_due =>
            {
                self.end_expression();
                self.in_from &= keyword(token) == ON;
            }
            (_, FROM) if keyword(previous) != DISTINCT => self.in_from = true,
            (_, AND | OR) => {
                self.connectives += 1;
                self.end_term();
            }
            _ if is_operator(token) => {
                self.operators += 1;
                self.angles = match token {
                    Token::Lt if matches!(keyword(previous), ARRAY | MAP | STRUCT) => {
                        self.angles + 1
                    }
                    Token::Gt => self.angles.saturating_sub(1),
                    Token::ShiftRight => self.angles.saturating_sub(2),
                    _ => self.angles,
                };
            }
            _ => {}
        }
    }
}

pub(crate) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut group = Group::default();
    let mut outer: Vec<Group> = Vec::new();
    let mut previous = &Token::EOF;
    for TokenWithSpan { token, span } in tokens {
        let word = match previous {
            Token::Period => Keyword::NoKeyword,
            _ => keyword(token),
        };
        if matches!(token, Token::LParen | Token::LBracket) || word == Keyword::CASE {
            group.relations += usize::from(keyword(previous) == Keyword::AS);
            group.operators += usize::from(*token == Token::LBracket);
            outer.push(std::mem::take(&mut group));
            group.is_case = word == Keyword::CASE;
        } else if matches!(token, Token::RParen | Token::RBracket)
            || (word == Keyword::END && group.is_case)
        {
            let height = group.height();
            group = outer.pop().unwrap_or(group);
            group.inner = group.inner.max(height + 1);
        } else {
            group.take(previous, token);
        }
        if outer.len() > MAX_NESTING {
            return Err(ParseError::at(span.start, too_nested()));
        }
        if group.height() > MAX_DEPTH {
            let message = format!(
                "the statement chains more than {MAX_DEPTH} operators, joins or set operations, \
                 which is the limit; use IN for a long OR, or group the terms in parentheses"
            );
            return Err(ParseError::at(span.start, message));
        }
        previous = token;
    }
    Ok(())
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn is_operator(token: &Token) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) => matches!(
            word.keyword,
            AND | OR
                | XOR
                | NOT
                | IS
                | IN
                | BETWEEN
                | LIKE
                | ILIKE
                | RLIKE
                | REGEXP
                | GLOB
                | SIMILAR
                | OVERLAPS
                | DIV
                | AT
                | COLLATE
        ),
        Token::Number(..)
        | Token::SingleQuotedString(_)
        | Token::HexStringLiteral(_)
        | Token::Placeholder(_)
        | Token::Comma
        | Token::Period
        | Token::LParen
        | Token::RParen
        | Token::RBracket
        | Token::EOF => false,
        _ => true,
    }
}
