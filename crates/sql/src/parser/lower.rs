//! Rewrites the tokens of what sqlparser cannot read in a `FROM`. The crate's page lists the forms.

use sqlparser::ast::{Ident, TableFactor};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::cursor::Cursor;
use crate::error::{ParseError, Result};
use crate::tokens::{self, tokenize};
use crate::{OptionValue, WATERMARK_FUNCTION, quote_name, quote_string};

type Tokens = Vec<TokenWithSpan>;

const WINDOW_FUNCTIONS: [&str; 4] = ["TUMBLE", "HOP", "CUMULATE", "SESSION"];

pub(super) fn lower(tokens: Tokens) -> Result<Tokens> {
    let needs_work =
        |token: &TokenWithSpan| is_any_word(token, &["WATERMARK", "WITH", "TABLE", "DESCRIPTOR"]);
    match tokens.iter().any(needs_work) {
        true => lower_group(&tokens),
        false => Ok(tokens),
    }
}

/// Lowers tokens that lie within one pair of parentheses, or none.
fn lower_group(mut rest: &[TokenWithSpan]) -> Result<Tokens> {
    let mut out = Tokens::new();
    // Where in `out` the relation being read would start.
    let mut relation = 0;
    while let [token, after @ ..] = rest {
        rest = if let Some((call, after)) = window_call(rest).filter(|_| out.len() == relation) {
            out.extend(window_function(call)?);
            after
        } else if let Some((inside, after)) = parenthesized(rest) {
            out.push(token.clone());
            out.extend(lower_group(inside)?);
            out.push(rest[inside.len() + 1].clone());
            after
        } else if is_word(token, "WITH") && parenthesized(after).is_some() {
            read_options(after, &mut out)?
        } else if let Some(length) = event_time_length(rest).filter(|_| out.len() > relation) {
            let input = out.split_off(relation);
            watermark(
                input,
                &after[..length],
                &after[length + 2..],
                token.span,
                &mut out,
            )?
        } else {
            out.push(token.clone());
            if token.token == Token::Comma || is_any_word(token, &["FROM", "JOIN"]) {
                relation = out.len();
            }
            after
        };
    }
    Ok(out)
}

/// What is inside the parentheses that start `tokens`, and what follows them.
fn parenthesized(tokens: &[TokenWithSpan]) -> Option<(&[TokenWithSpan], &[TokenWithSpan])> {
    if tokens.first()?.token != Token::LParen {
        return None;
    }
    let mut depth = 0;
    let close = tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0
    })?;
    Some((&tokens[1..close], &tokens[close + 1..]))
}

fn is_word(token: &TokenWithSpan, word: &str) -> bool {
    tokens::is_word(&token.token, word)
}

fn is_any_word(token: &TokenWithSpan, words: &[&str]) -> bool {
    tokens::is_any_word(&token.token, words)
}

fn nesting(token: &TokenWithSpan) -> i32 {
    i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen)
}

/// The first token outside parentheses that `wanted` accepts.
fn find_outer(tokens: &[TokenWithSpan], wanted: impl Fn(&TokenWithSpan) -> bool) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0 && wanted(token)
    })
}

/// The tokens of `template`, placed at `span`, with each `?` replaced by the next of `parts`.
fn fill(template: &str, parts: &[&[TokenWithSpan]], span: Span) -> Result<Tokens> {
    let mut parts = parts.iter().copied();
    let mut out = Tokens::new();
    for TokenWithSpan { token, .. } in tokenize(template, 1, 1)? {
        match token {
            Token::Placeholder(_) => out.extend_from_slice(parts.next().unwrap_or_default()),
            Token::EOF => {}
            token => out.push(TokenWithSpan::new(token, span)),
        }
    }
    Ok(out)
}

/// Runs `rule` on the start of `tokens`, and gives the tokens that it leaves.
fn read<T>(
    tokens: &[TokenWithSpan],
    rule: impl FnOnce(&mut Cursor) -> Result<T>,
) -> Result<(T, &[TokenWithSpan])> {
    // No rule reads past the next relation, and copying all the rest each time would be quadratic.
    let next_relation = find_outer(tokens, |token| is_any_word(token, &["FROM", "JOIN"]));
    let mut cursor =
        Cursor::new(tokens[..next_relation.map_or(tokens.len(), |at| at + 1)].to_vec());
    let value = rule(&mut cursor)?;
    Ok((value, &tokens[cursor.parser.index().min(tokens.len())..]))
}

/// The tokens of the table alias that starts `tokens`, if any, and the rest.
fn alias(tokens: &[TokenWithSpan]) -> Result<(&[TokenWithSpan], &[TokenWithSpan])> {
    if event_time_length(tokens).is_some() {
        return Ok((&[], tokens));
    }
    let (_, rest) = read(tokens, |cursor| {
        Ok(cursor.parser.maybe_parse_table_alias()?)
    })?;
    Ok(tokens.split_at(tokens.len() - rest.len()))
}

/// `WITH (…) [alias]` becomes `[alias] WITH (…)`, with plain keys and values.
fn read_options<'a>(tokens: &'a [TokenWithSpan], out: &mut Tokens) -> Result<&'a [TokenWithSpan]> {
    let span = tokens[0].span;
    let (options, rest) = read(tokens, Cursor::options)?;
    let settings = options.iter().map(|(key, value)| match value {
        OptionValue::Text(text) => Ok(format!("{} = {}", quote_name(key), quote_string(text))),
        OptionValue::Secret(_) => Err(ParseError::at(
            span.start,
            format!("the secret for \"{key}\" belongs in CREATE TABLE or CREATE CONNECTION"),
        )),
    });
    let settings = settings.collect::<Result<Vec<_>>>()?.join(", ");
    let (alias, rest) = alias(rest)?;
    out.extend(fill(&format!("? WITH ({settings})"), &[alias], span)?);
    Ok(rest)
}

/// If `tokens` start with `WATERMARK … DELAY OF`, how many tokens the dots stand for.
fn event_time_length(tokens: &[TokenWithSpan]) -> Option<usize> {
    let (first, after) = tokens.split_first()?;
    if !is_word(first, "WATERMARK") {
        return None;
    }
    let ends = |token: &TokenWithSpan| {
        *token == Token::Comma || is_any_word(token, &["OF", "FROM", "JOIN", "WATERMARK"])
    };
    let of = find_outer(after, ends)?;
    (of > 1 && is_word(&after[of], "OF") && is_word(&after[of - 1], "DELAY")).then(|| of - 1)
}

fn watermark<'a>(
    mut input: Tokens,
    time: &[TokenWithSpan],
    rest: &'a [TokenWithSpan],
    span: Span,
    out: &mut Tokens,
) -> Result<&'a [TokenWithSpan]> {
    let (delay, rest) = read(rest, Cursor::duration)?;
    let own_name = relation_name(&input)?;
    let column = match time {
        [_]
        | [
            _,
            TokenWithSpan {
                token: Token::Period,
                ..
            },
            _,
        ] => time,
        [.., keyword, _] if is_word(keyword, "AS") => {
            input = fill("(SELECT *, ? FROM ?)", &[time, &input], span)?;
            &time[time.len() - 1..]
        }
        _ => {
            let message = "WATERMARK takes a column, or an expression with a name: WATERMARK f(x) AS ts DELAY OF …";
            return Err(ParseError::at(span.start, message));
        }
    };
    let template = format!("(SELECT * FROM ? WHERE {WATERMARK_FUNCTION}(?, {delay}))");
    out.extend(fill(&template, &[&input, column], span)?);
    if let (([], _), Some(name)) = (alias(rest)?, own_name) {
        let name = Token::make_word(&name.value, name.quote_style);
        out.extend(fill("AS ?", &[&[TokenWithSpan::new(name, span)]], span)?);
    }
    Ok(rest)
}

/// The name by which the rest of the query knows this relation.
fn relation_name(tokens: &[TokenWithSpan]) -> Result<Option<Ident>> {
    let mut cursor = Cursor::new(tokens.to_vec());
    Ok(match cursor.parser.parse_table_factor()? {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => Some(alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()).cloned(),
        _ => None,
    })
}

struct WindowCall<'a> {
    name: &'a TokenWithSpan,
    arguments: &'a [TokenWithSpan],
}

/// `TUMBLE(TABLE …)` or `TABLE(TUMBLE(TABLE …))` at the start of `tokens`, and what follows it.
fn window_call(tokens: &[TokenWithSpan]) -> Option<(WindowCall<'_>, &[TokenWithSpan])> {
    let (name, rest) = tokens.split_first()?;
    if is_word(name, "TABLE") {
        let (inside, after) = parenthesized(rest)?;
        let (call, extra) = window_call(inside)?;
        return extra.is_empty().then_some((call, after));
    }
    if !is_any_word(name, &WINDOW_FUNCTIONS) {
        return None;
    }
    let (arguments, after) = parenthesized(rest)?;
    let takes_table = find_outer(arguments, |token| {
        is_any_word(token, &["TABLE", "DESCRIPTOR"])
    });
    takes_table.map(|_| (WindowCall { name, arguments }, after))
}

fn window_function(WindowCall { name, arguments }: WindowCall) -> Result<Tokens> {
    let span = name.span;
    let form = || {
        let message = format!("write {name}(TABLE t, DESCRIPTOR(time_column), INTERVAL …)");
        ParseError::at(span.start, message)
    };
    let descriptor =
        find_outer(arguments, |token| is_word(token, "DESCRIPTOR")).ok_or_else(form)?;
    let (time, lengths) = parenthesized(&arguments[descriptor + 1..]).ok_or_else(form)?;
    let [
        input @ ..,
        TokenWithSpan {
            token: Token::Comma,
            ..
        },
    ] = &arguments[..descriptor]
    else {
        return Err(form());
    };
    let (input, keys) = match find_outer(input, |token| is_word(token, "PARTITION")) {
        None => (input, Tokens::new()),
        Some(at) if !is_word(name, "SESSION") => {
            let message = format!("{name} takes no PARTITION BY; put the keys in GROUP BY");
            return Err(ParseError::at(input[at].span.start, message));
        }
        Some(at) => match &input[at + 1..] {
            [by, keys @ ..] if is_word(by, "BY") => {
                let bare = parenthesized(keys).filter(|(_, after)| after.is_empty());
                (
                    &input[..at],
                    fill(", ?", &[bare.map_or(keys, |(keys, _)| keys)], span)?,
                )
            }
            _ => return Err(form()),
        },
    };
    let input = match input {
        [table, relation @ ..] if is_word(table, "TABLE") => relation,
        [first, ..] if first.token == Token::LParen => input,
        _ => return Err(form()),
    };
    let parts = [
        std::slice::from_ref(name),
        &lower_group(input)?,
        time,
        lengths,
        &keys,
    ];
    fill("?((SELECT * FROM ?), ? ? ?)", &parts, span)
}
