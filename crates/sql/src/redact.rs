//! Hides the secrets in a statement's options.

use std::ops::Range;

use crate::lexer::{Lexeme, LexemeKind, lex};

const HIDDEN: &str = "***";

/// An option is secret if its letters, in lower case, contain one of these.
const SECRET_KEYS: [&str; 15] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "jaas",
    "userinfo",
    "accountkey",
    "accesskey",
    "apikey",
    "privatekey",
    "keypem",
    "keystorekey",
    "oauthbearerconfig",
];
/// Or if they end in one of these. `ssl.key.location` only names a file.
const SECRET_ENDINGS: [&str; 2] = ["pwd", "sslkey"];

pub fn is_secret_option(key: &str) -> bool {
    let letters = key.chars().filter(char::is_ascii_alphabetic);
    let letters: String = letters.map(|c| c.to_ascii_lowercase()).collect();
    SECRET_KEYS.iter().any(|part| letters.contains(part))
        || SECRET_ENDINGS.iter().any(|end| letters.ends_with(end))
}

/// Where the text is in a `WITH (…)` or `SET (…)`.
#[derive(PartialEq)]
enum Place {
    Outside,
    BeforeList,
    Key { secret: bool },
    Value { secret: bool },
}

/// `sql` with `***` for the values of secret options and for passwords in URLs. It need not parse.
pub fn redact(sql: &str) -> String {
    let mut redacted = String::with_capacity(sql.len());
    let mut place = Place::Outside;
    let mut key = String::new();
    for lexeme in lex(sql) {
        if lexeme.kind == LexemeKind::Comment {
            redacted.push_str(&redact_comment(lexeme.text));
            continue;
        }
        if lexeme.is_blank() {
            redacted.push_str(lexeme.text);
            continue;
        }
        place = match advance(place, &lexeme, &mut key) {
            Place::Value { .. } if starts_reference(&sql[lexeme.offset..]) => {
                Place::Value { secret: false }
            }
            place => place,
        };
        match place {
            _ if lexeme.kind == LexemeKind::Symbol => redacted.push_str(lexeme.text),
            Place::Value { secret: true } => redacted.push_str(&format!("'{HIDDEN}'")),
            Place::Value { secret: false } => redacted.push_str(&redact_literal(lexeme.text)),
            _ => redacted.push_str(lexeme.text),
        }
    }
    redacted
}

/// Whether `text` starts with `SECRET name`, which says where a secret is and not what.
fn starts_reference(text: &str) -> bool {
    let mut lexemes = lex(text).filter(|lexeme| !lexeme.is_blank());
    lexemes.next().is_some_and(|first| first.is_word("SECRET"))
        && lexemes
            .next()
            .is_some_and(|name| matches!(name.kind, LexemeKind::Word | LexemeKind::QuotedName))
}

fn advance(place: Place, lexeme: &Lexeme, key: &mut String) -> Place {
    let is_literal = matches!(lexeme.kind, LexemeKind::String | LexemeKind::Unclosed);
    match (place, lexeme.text) {
        (Place::BeforeList, "(") | (Place::Key { .. } | Place::Value { .. }, ",") => {
            key.clear();
            Place::Key { secret: false }
        }
        (Place::Outside | Place::BeforeList, _) => {
            match ["WITH", "SET", "OPTIONS"]
                .iter()
                .any(|word| lexeme.is_word(word))
            {
                true => Place::BeforeList,
                false => Place::Outside,
            }
        }
        (_, ")" | ";") => Place::Outside,
        (Place::Key { secret }, "=") => Place::Value { secret },
        // A value whose `=` was forgotten.
        (Place::Key { secret }, _) if is_literal && !key.is_empty() => Place::Value { secret },
        (Place::Key { secret: true }, _)
            if lexeme.kind != LexemeKind::Symbol && !key.ends_with('.') =>
        {
            Place::Value { secret: true }
        }
        (Place::Key { .. }, text) => {
            key.push_str(text);
            let secret = is_secret_option(key);
            Place::Key { secret }
        }
        (value, _) => value,
    }
}

/// An option's value as it may be shown.
pub fn redact_value(key: &str, value: &str) -> String {
    let (mut shown, mut copied) = (String::new(), 0);
    for secret in secret_parts(key, value) {
        if secret.start >= copied {
            shown += &value[copied..secret.start];
            shown += HIDDEN;
        }
        copied = copied.max(secret.end);
    }
    shown + &value[copied..]
}

/// All of a secret option's value, or else the passwords in a URL or a connection string.
/// They are in order, and may overlap.
pub fn secret_parts(key: &str, value: &str) -> Vec<Range<usize>> {
    if is_secret_option(key) {
        return std::iter::once(0..value.len()).collect();
    }
    let mut parts: Vec<_> = url_password(value).into_iter().collect();
    let mut searched = 0;
    for (equals, _) in value.match_indices('=') {
        if equals >= searched
            && let Some(part) = secret_setting(value, equals)
        {
            searched = part.end;
            parts.push(part);
        }
    }
    parts.sort_by_key(|part| part.start);
    parts
}

fn redact_literal(literal: &str) -> String {
    let body = literal.strip_suffix(['\'', '"', '`']).unwrap_or(literal);
    redact_value("", body) + &literal[body.len()..]
}

/// An option that is commented out still holds its password.
fn redact_comment(comment: &str) -> String {
    let body = comment.strip_suffix("*/").unwrap_or(comment).trim_end();
    redact_value("", body) + &comment[body.len()..]
}

/// In `scheme://user:password@host`.
fn url_password(text: &str) -> Option<Range<usize>> {
    let user = text.find("://")? + "://".len();
    let end = user + text[user..].rfind('@')?;
    Some(user + text[user..end].find(':')? + 1..end)
}

/// The value after `equals`, if the name before it is a secret's.
fn secret_setting(text: &str, equals: usize) -> Option<Range<usize>> {
    let named = text[..equals].trim_end().trim_end_matches(['\'', '"', '`']);
    let before = named.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
    if !is_secret_option(&named[before.len()..]) {
        return None;
    }
    let value = text[equals + 1..].trim_start();
    let length = match before.chars().next_back() {
        // Each library has its own escapes, so a quoted value is taken to run to the end.
        _ if value.starts_with(['\'', '"', '\\', '{']) => None,
        Some('?' | '&') => value.find('&'),
        Some(';') => value.find(';'),
        _ => value.find(char::is_whitespace),
    };
    let start = text.len() - value.len();
    Some(start..start + length.unwrap_or(value.len()))
}
