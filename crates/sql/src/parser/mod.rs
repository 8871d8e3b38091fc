//! Our statements, by recursive descent. Queries, expressions and types are sqlparser's.

mod create;
mod cursor;
mod lower;
mod options;
mod query;
mod statements;
mod table;

use sqlparser::ast::{DataType, Expr, Ident};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Statement;
use crate::error::{ParseError, Result, nearest};
use crate::tokens::tokenize;
use cursor::Cursor;

/// Parses one statement, which may end in a semicolon.
pub fn parse(sql: &str) -> Result<Statement> {
    parse_at(sql, 1, 1)
}

/// Like `parse`, for a statement that starts at this place in a script.
pub fn parse_at(sql: &str, line: u64, column: u64) -> Result<Statement> {
    parse_all(sql, line, column, |cursor| {
        let statement = cursor.statement()?;
        while cursor.eat_token(&Token::SemiColon) {}
        Ok(statement)
    })
}

pub fn parse_expr(sql: &str) -> Result<Expr> {
    parse_all(sql, 1, 1, Cursor::expr)
}

pub fn parse_data_type(sql: &str) -> Result<DataType> {
    parse_all(sql, 1, 1, Cursor::data_type)
}

/// Parses a schema string, such as `a INT, b STRING`.
pub fn parse_columns(sql: &str) -> Result<Vec<(Ident, DataType)>> {
    parse_all(sql, 1, 1, |cursor| {
        cursor.separated(|cursor| {
            let name = cursor.ident("a column's name")?;
            cursor.eat_token(&Token::Colon);
            let data_type = cursor.data_type()?;
            // As in Spark, what is read from text can always be NULL.
            cursor.eat("NOT NULL");
            Ok((name, data_type))
        })
    })
}

fn parse_all<T>(
    sql: &str,
    line: u64,
    column: u64,
    rule: impl FnOnce(&mut Cursor) -> Result<T>,
) -> Result<T> {
    let mut cursor = Cursor::new(tokenize(sql, line, column)?);
    let parsed = rule(&mut cursor).and_then(|parsed| cursor.expect_end().map(|()| parsed));
    parsed.map_err(|error| {
        let error = error.or_at(cursor.place());
        suggest_keyword(error, &cursor.parser.into_tokens())
    })
}

/// The words that start or continue a clause, for suggestions, completion and highlighting.
pub const KEYWORDS: &[&str] = &[
    "SELECT",
    "FROM",
    "WHERE",
    "GROUP",
    "ORDER",
    "HAVING",
    "LIMIT",
    "JOIN",
    "LEFT",
    "RIGHT",
    "FULL",
    "INNER",
    "OUTER",
    "CROSS",
    "SEMI",
    "ANTI",
    "UNION",
    "EXCEPT",
    "INTERSECT",
    "DISTINCT",
    "BETWEEN",
    "LIKE",
    "CASE",
    "WHEN",
    "THEN",
    "ELSE",
    "END",
    "AND",
    "OR",
    "NOT",
    "NULL",
    "IN",
    "IS",
    "AS",
    "ON",
    "BY",
    "ALL",
    "ASC",
    "DESC",
    "CAST",
    "INTERVAL",
    "OVER",
    "PARTITION",
    "LATERAL",
    "VALUES",
    "WITH",
    "EMIT",
    "APPEND",
    "UPDATE",
    "COMPLETE",
    "CHANGES",
    "TRIGGER",
    "EVERY",
    "AVAILABLE",
    "ONCE",
    "CONTINUOUS",
    "WATERMARK",
    "FOR",
    "DELAY",
    "METADATA",
    "PRIMARY",
    "CREATE",
    "REPLACE",
    "TABLE",
    "VIEW",
    "MATERIALIZED",
    "QUERY",
    "CONNECTION",
    "FUNCTION",
    "RETURN",
    "INSERT",
    "INTO",
    "DELETE",
    "DROP",
    "IF",
    "EXISTS",
    "CASCADE",
    "ALTER",
    "PAUSE",
    "RESUME",
    "SEEK",
    "ROLLBACK",
    "SHOW",
    "TABLES",
    "VIEWS",
    "QUERIES",
    "DESCRIBE",
    "EXPLAIN",
    "ANALYZE",
    "SET",
    "FLUSH",
    "AWAIT",
    "WHY",
    "SUBSCRIBE",
    "AFTER",
    "ACK",
    "BACKUP",
    "SECRET",
];

/// A misspelt keyword is often read as an alias, so the word before the error is a suspect too.
fn suggest_keyword(mut error: ParseError, tokens: &[TokenWithSpan]) -> ParseError {
    if !error.message.starts_with("expected") || error.message.ends_with('?') {
        return error;
    }
    let Some(at) = tokens
        .iter()
        .position(|token| token.span.start == error.location())
    else {
        return error;
    };
    let misspelt = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) if word.quote_style.is_none() && word.value.len() > 2 => {
            let meant = nearest(&word.value, KEYWORDS)?;
            let distance = strsim::osa_distance(&word.value.to_uppercase(), &meant);
            (distance == 1).then(|| (word.value.clone(), meant))
        }
        _ => None,
    };
    if let Some((written, meant)) = tokens[at.saturating_sub(1)..=at].iter().find_map(misspelt) {
        error.message += &format!("; did you mean {meant} for {written}?");
    }
    error
}
