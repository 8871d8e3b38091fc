//! Lexemes to sqlparser's tokens.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::error::{ParseError, Result};
use crate::lexer::{Lexeme, LexemeKind, lex_at, numeral_end};
use crate::{limits, strings};

/// Keywords of other dialects that are ordinary names here.
const PLAIN_NAMES: [Keyword; 16] = [
    Keyword::BEFORE,
    Keyword::CHANGES,
    Keyword::CONNECT,
    Keyword::EXCLUDE,
    Keyword::FORMAT,
    Keyword::GLOBAL,
    Keyword::MATCH,
    Keyword::MEMBER,
    Keyword::OPEN,
    Keyword::OPERATOR,
    Keyword::OUTPUT,
    Keyword::SAMPLE,
    Keyword::SETTINGS,
    Keyword::START,
    Keyword::TOP,
    Keyword::VALUE,
];

const NUMBER_SUFFIXES: [&str; 7] = ["", "L", "S", "Y", "D", "F", "BD"];

/// The tokens of `text` without blanks, and then an `EOF` that has a place.
pub(crate) fn tokenize(text: &str, line: u64, column: u64) -> Result<Vec<TokenWithSpan>> {
    limits::check_size(text)?;
    let mut tokens = Vec::new();
    let mut end = Location::new(line, column);
    for lexeme in lex_at(text, line, column).filter(|lexeme| !lexeme.is_blank()) {
        let start = Location::new(lexeme.line, lexeme.column);
        let token = token(&lexeme).map_err(|message| ParseError::at(start, message))?;
        end = lexeme.end().into();
        tokens.push(TokenWithSpan::new(token, Span::new(start, end)));
    }
    limits::check_depth(&tokens)?;
    tokens.push(TokenWithSpan::new(Token::EOF, Span::new(end, end)));
    Ok(tokens)
}

/// Whether `token` is the unquoted `word`.
pub(crate) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(word))
}

pub(crate) fn is_any_word(token: &Token, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

fn token(lexeme: &Lexeme) -> std::result::Result<Token, String> {
    let text = lexeme.text;
    match lexeme.kind {
        LexemeKind::Word => Ok(word(text)),
        LexemeKind::QuotedName if text.len() == 2 => {
            Err("a quoted name cannot be empty; strings take single quotes".into())
        }
        LexemeKind::QuotedName => {
            let quote = &text[..1];
            let name = text[1..text.len() - 1].replace(&quote.repeat(2), quote);
            Ok(Token::make_word(&name, quote.chars().next()))
        }
        LexemeKind::String => string(text),
        LexemeKind::Number => {
            let suffix = &text[numeral_end(text)..];
            match NUMBER_SUFFIXES
                .iter()
                .any(|known| known.eq_ignore_ascii_case(suffix))
            {
                true => Ok(Token::Number(text.to_owned(), false)),
                // Spark lets a name start with digits.
                false if !text.contains('.') => Ok(Token::make_word(text, None)),
                false => Err(format!("{text} is not a number")),
            }
        }
        LexemeKind::Parameter => Ok(Token::Placeholder(text.to_owned())),
        LexemeKind::Unclosed => Err(match text.as_bytes()[0] {
            b'/' => "this comment is never closed; end it with */".into(),
            b'"' | b'`' => "this quoted name is never closed".into(),
            _ => "this string is never closed; a quote inside a string is written ''".into(),
        }),
        _ => symbol(text).ok_or_else(|| format!("unexpected character {text:?}")),
    }
}

fn word(text: &str) -> Token {
    let mut token = Token::make_word(text, None);
    if let Token::Word(word) = &mut token
        && PLAIN_NAMES.contains(&word.keyword)
    {
        word.keyword = Keyword::NoKeyword;
    }
    token
}

fn string(text: &str) -> std::result::Result<Token, String> {
    let body = |prefix: usize| &text[prefix + 1..text.len() - 1];
    match text.as_bytes()[0] {
        b'\'' => Ok(Token::SingleQuotedString(strings::unescape(body(0)))),
        b'r' | b'R' => Ok(Token::SingleQuotedString(body(1).replace("''", "'"))),
        _ if body(1).bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            let padding = "0".repeat(body(1).len() % 2);
            Ok(Token::HexStringLiteral(padding + body(1)))
        }
        _ => Err("X'…' takes only hexadecimal digits".into()),
    }
}

fn symbol(text: &str) -> Option<Token> {
    Some(match text {
        "," => Token::Comma,
        "(" => Token::LParen,
        ")" => Token::RParen,
        "[" => Token::LBracket,
        "]" => Token::RBracket,
        "." => Token::Period,
        ";" => Token::SemiColon,
        ":" => Token::Colon,
        "::" => Token::DoubleColon,
        "=" => Token::Eq,
        "==" => Token::DoubleEq,
        "<>" | "!=" => Token::Neq,
        "<" => Token::Lt,
        "<=" => Token::LtEq,
        ">" => Token::Gt,
        ">=" => Token::GtEq,
        "<=>" => Token::Spaceship,
        "+" => Token::Plus,
        "-" => Token::Minus,
        "*" => Token::Mul,
        "/" => Token::Div,
        "%" => Token::Mod,
        "||" => Token::StringConcat,
        "&" => Token::Ampersand,
        "|" => Token::Pipe,
        "^" => Token::Caret,
        "~" => Token::Tilde,
        "!" => Token::ExclamationMark,
        "<<" => Token::ShiftLeft,
        ">>" => Token::ShiftRight,
        "->" => Token::Arrow,
        "=>" => Token::RArrow,
        _ => return None,
    })
}
