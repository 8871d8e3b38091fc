//! Cuts text into lexemes. It accepts any text, so that unfinished input can be split, redacted
//! and highlighted.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LexemeKind {
    Space,
    Comment,
    Word,
    QuotedName,
    /// With its quotes, and its `r` or `x` prefix if it has one.
    String,
    /// With its type suffix.
    Number,
    /// `?` or `$1`
    Parameter,
    Symbol,
    /// A string, a quoted name or a comment that runs to the end of the text.
    Unclosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lexeme<'a> {
    pub kind: LexemeKind,
    pub text: &'a str,
    /// In bytes.
    pub offset: usize,
    pub line: u64,
    /// In characters.
    pub column: u64,
}

impl Lexeme<'_> {
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.kind, LexemeKind::Space | LexemeKind::Comment)
    }

    pub fn is_word(&self, word: &str) -> bool {
        self.kind == LexemeKind::Word && self.text.eq_ignore_ascii_case(word)
    }

    /// The line and column that follow it.
    pub(crate) fn end(&self) -> (u64, u64) {
        match self.text.rsplit_once('\n') {
            None => (self.line, self.column + self.text.chars().count() as u64),
            Some((before, after)) => (
                self.line + before.matches('\n').count() as u64 + 1,
                after.chars().count() as u64 + 1,
            ),
        }
    }
}

/// The lexemes that together are `text`.
pub fn lex(text: &str) -> impl Iterator<Item = Lexeme<'_>> {
    lex_at(text, 1, 1)
}

pub(crate) fn lex_at(text: &str, line: u64, column: u64) -> impl Iterator<Item = Lexeme<'_>> {
    let (mut offset, mut place) = (0, (line, column));
    let mut follows_operand = false;
    std::iter::from_fn(move || {
        let (kind, length) = scan(&text[offset..], follows_operand)?;
        let lexeme = Lexeme {
            kind,
            text: &text[offset..offset + length],
            offset,
            line: place.0,
            column: place.1,
        };
        offset += length;
        place = lexeme.end();
        follows_operand = kind == LexemeKind::QuotedName || matches!(lexeme.text, ")" | "]");
        Some(lexeme)
    })
}

const LONG_SYMBOLS: [&str; 12] = [
    "<=>", "<=", ">=", "<>", "!=", "==", "||", "::", "->", "=>", "<<", ">>",
];

fn scan(rest: &str, follows_operand: bool) -> Option<(LexemeKind, usize)> {
    let first = rest.chars().next()?;
    let closed = |kind, end: Option<usize>| match end {
        Some(end) => (kind, end),
        None => (LexemeKind::Unclosed, rest.len()),
    };
    Some(match rest.as_bytes() {
        _ if is_space(first) => (LexemeKind::Space, run(rest, is_space)),
        [b'-', b'-', ..] => (LexemeKind::Comment, run(rest, |c| c != '\n')),
        [b'/', b'*', ..] => closed(LexemeKind::Comment, comment_end(rest)),
        [b'\'', ..] => closed(LexemeKind::String, quote_end(rest, true)),
        [b'r' | b'R' | b'x' | b'X', b'\'', ..] => closed(
            LexemeKind::String,
            quote_end(&rest[1..], false).map(|end| end + 1),
        ),
        [b'"' | b'`', ..] => closed(LexemeKind::QuotedName, quote_end(rest, false)),
        [b'0'..=b'9', ..] => (LexemeKind::Number, number_end(rest)),
        [b'.', b'0'..=b'9', ..] if !follows_operand => (LexemeKind::Number, number_end(rest)),
        [b'?', ..] => (LexemeKind::Parameter, 1),
        [b'$', b'0'..=b'9', ..] => (LexemeKind::Parameter, 1 + digits(&rest[1..])),
        _ if is_word_part(first) => (LexemeKind::Word, run(rest, is_word_part)),
        _ => {
            let long = LONG_SYMBOLS
                .iter()
                .find(|symbol| rest.starts_with(**symbol));
            (
                LexemeKind::Symbol,
                long.map_or(first.len_utf8(), |symbol| symbol.len()),
            )
        }
    })
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

pub(crate) fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn run(text: &str, takes: impl Fn(char) -> bool) -> usize {
    text.find(|c| !takes(c)).unwrap_or(text.len())
}

fn digits(text: &str) -> usize {
    run(text, |c| c.is_ascii_digit())
}

/// The length of the number that starts `text`, without a suffix.
pub(crate) fn numeral_end(text: &str) -> usize {
    let mut end = digits(text);
    if text[end..].starts_with('.') {
        end += 1 + digits(&text[end + 1..]);
    }
    let marker = match &text.as_bytes()[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => 1,
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 2,
        _ => return end,
    };
    end + marker + digits(&text[end + marker..])
}

fn number_end(text: &str) -> usize {
    let end = numeral_end(text);
    end + run(&text[end..], is_word_part)
}

fn quote_end(text: &str, backslash_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote = *bytes.first()?;
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != quote => at += 1,
            _ if bytes.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

/// Comments nest.
fn comment_end(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}
