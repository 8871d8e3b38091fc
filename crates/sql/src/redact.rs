//! Hides the secrets in a statement's options.

use std::borrow::Cow;

use crate::lexer::{Lexeme, LexemeKind, lex};

const HIDDEN: &str = "***";

/// An option is secret if its letters, in lower case, contain one of these.
const SECRET_KEYS: [&str; 14] = [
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
];

pub fn is_secret_option(key: &str) -> bool {
    let letters = key.chars().filter(char::is_ascii_alphabetic);
    let letters: String = letters.map(|c| c.to_ascii_lowercase()).collect();
    SECRET_KEYS.iter().any(|part| letters.contains(part))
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
            Place::Value { secret: false } => redacted.push_str(&hide_passwords(lexeme.text)),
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
        (Place::Key { .. }, text) => {
            key.push_str(text);
            let secret = is_secret_option(key);
            Place::Key { secret }
        }
        (value, _) => value,
    }
}

/// Hides `user:password@` and `password=…` in a quoted URL or connection string.
fn hide_passwords(literal: &str) -> Cow<'_, str> {
    let Some(body) = literal.strip_suffix('\'') else {
        return literal.into();
    };
    let mut hidden = String::new();
    for setting in body.split_inclusive(['?', '&', ';', ' ']) {
        match setting.split_once('=') {
            Some((key, value)) if is_secret_option(key) => {
                let separator = &value[value.trim_end_matches(['?', '&', ';', ' ']).len()..];
                hidden.push_str(&format!("{key}={HIDDEN}{separator}"));
            }
            _ => hidden.push_str(setting),
        }
    }
    if let Some(user) = hidden.find("://").map(|at| at + 3)
        && let Some(end) = hidden[user..].rfind('@')
        && let Some(colon) = hidden[user..user + end].find(':')
    {
        hidden.replace_range(user + colon + 1..user + end, HIDDEN);
    }
    (hidden + "'").into()
}
