//! Java's datetime patterns, such as `yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX`, compiled once.

mod format;
mod parse;

use std::iter::Peekable;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Vec<Token>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Literal(String),
    /// A run of `width` equal letters.
    Field {
        letter: u8,
        width: usize,
    },
    Optional(Vec<Token>),
}

const MAX_NESTING: usize = 16;

impl Pattern {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str) -> Result<Pattern, String> {
        tokens(&mut pattern.chars().peekable(), 0)
            .map(Pattern)
            .map_err(|cause| format!("invalid datetime pattern '{pattern}': {cause}"))
    }
}

fn tokens(chars: &mut Peekable<Chars>, depth: usize) -> Result<Vec<Token>, String> {
    let mut found = Vec::new();
    while let Some(first) = chars.next() {
        found.push(match first {
            '[' if depth == MAX_NESTING => {
                return Err(format!("[ ] nests more than {MAX_NESTING} deep"));
            }
            '[' => Token::Optional(tokens(chars, depth + 1)?),
            ']' if depth > 0 => break,
            ']' | '{' | '}' | '#' => return Err(format!("put {first} in single quotes")),
            '\'' => Token::Literal(quoted(chars)?),
            letter if letter.is_ascii_alphabetic() => {
                let width = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                field(letter, width)?
            }
            other => Token::Literal(other.to_string()),
        });
    }
    Ok(found)
}

fn quoted(chars: &mut Peekable<Chars>) -> Result<String, String> {
    let mut text = String::new();
    loop {
        match chars.next().ok_or("a quote is not closed")? {
            '\'' if chars.next_if_eq(&'\'').is_some() => text.push('\''),
            '\'' if text.is_empty() => return Ok("'".to_owned()),
            '\'' => return Ok(text),
            other => text.push(other),
        }
    }
}

fn field(letter: char, width: usize) -> Result<Token, String> {
    let fits = match letter {
        'a' | 'F' => width == 1,
        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => width <= 2,
        'D' => width <= 3,
        'G' | 'M' | 'L' | 'E' | 'Q' | 'q' | 'z' => width <= 4,
        'X' | 'x' | 'Z' => width <= 5,
        'y' => width <= 6,
        'S' => width <= 9,
        'V' => width == 2,
        'O' => width == 1 || width == 4,
        'Y' | 'W' | 'w' | 'u' | 'e' | 'c' => {
            return Err(format!(
                "{letter} counts by weeks; use yyyy for the year, or extract()"
            ));
        }
        _ => {
            return Err(format!(
                "{letter} is not a pattern letter; put literal text in single quotes"
            ));
        }
    };
    if !fits {
        return Err(format!("{letter} cannot be written {width} times in a row"));
    }
    Ok(Token::Field {
        letter: letter as u8,
        width,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Zone, parse_timestamp};

    #[test]
    fn parses_what_it_formats() {
        let paris = Zone::parse("Europe/Paris").unwrap();
        let instant = parse_timestamp("2024-07-05 16:07:08.25Z", paris).unwrap();
        for (pattern, text) in [
            ("yyyyMMddHHmmssSSS", "20240705180708250"),
            ("yMMdd H:m:s.SS", "20240705 18:7:8.25"),
            ("d MMM yy, h:mm:ss.SS a Z", "5 Jul 24, 6:07:08.25 PM +0200"),
            (
                "yyyy-DDD'T'HH:mm[:ss[.SSS]]XXX",
                "2024-187T18:07:08.250+02:00",
            ),
            (
                "MMMM d yyyy HH:mm:ss.SS VV",
                "July 5 2024 18:07:08.25 Europe/Paris",
            ),
        ] {
            let pattern = Pattern::new(pattern).unwrap();
            let mut out = String::new();
            pattern.format(instant, paris, &mut out);
            assert_eq!(out, text);
            assert_eq!(pattern.parse(text, paris), Some(instant), "{text}");
        }
    }

    #[test]
    fn refuses_unknown_letters_and_leftover_text() {
        assert!(
            Pattern::new("yyyy-MM-ddTHH")
                .unwrap_err()
                .contains("T is not a pattern letter")
        );
        assert_eq!(
            Pattern::new("yyyy").unwrap().parse("2024 ", Zone::UTC),
            None
        );
    }
}
