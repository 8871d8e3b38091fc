//! `upper` and `lower`. Unicode's tables are slow to search, and a column has few distinct letters.

use crate::scalar::prelude::*;

const REMEMBERED: usize = 512;

pub fn upper(c: Call) -> Result<Expr> {
    change(c, str::make_ascii_uppercase, str::to_uppercase)
}

pub fn lower(c: Call) -> Result<Expr> {
    change(c, str::make_ascii_lowercase, str::to_lowercase)
}

fn change(c: Call, ascii: fn(&mut str), whole: fn(&str) -> String) -> Result<Expr> {
    c.taking(&[STRING])?.returning(STRING, move |a| {
        let (text, mut letters) = (a.text(0), Letters::new(whole));
        a.texts(|row, out| {
            let (text, start) = (&text[row], out.len());
            if text.is_ascii() {
                out.push_str(text);
            } else if letters.write(text, out).is_none() {
                out.replace_range(start.., &whole(text));
            }
            ascii(&mut out[start..]);
            Ok(true)
        })
    })
}

struct Letters {
    whole: fn(&str) -> String,
    /// Each letter with what it becomes, if that is one letter wherever it stands.
    known: Vec<(char, Option<char>)>,
}

impl Letters {
    fn new(whole: fn(&str) -> String) -> Self {
        let known = Vec::new();
        Self { whole, known }
    }

    /// Leaves ASCII as it is. `None` if the text must be converted whole.
    fn write(&mut self, text: &str, out: &mut String) -> Option<()> {
        self.known.resize(REMEMBERED, ('\0', None));
        for letter in text.chars() {
            if letter.is_ascii() {
                out.push(letter);
                continue;
            }
            let known = &mut self.known[letter as usize % REMEMBERED];
            if known.0 != letter {
                let changed = (self.whole)(letter.encode_utf8(&mut [0; 4]));
                // A small sigma has another form at the end of a word.
                *known = (letter, changed.parse().ok().filter(|_| letter != 'Σ'));
            }
            out.push(known.1?);
        }
        Some(())
    }
}

#[test]
fn letters_change_as_whole_texts_do() {
    for whole in [str::to_lowercase, str::to_uppercase] {
        let mut letters = Letters::new(whole);
        for letter in ('\u{80}'..'\u{20000}').flat_map(|letter| [letter; 2]) {
            let (text, mut out) = (format!("é{letter}"), String::new());
            assert!(letters.write(&text, &mut out).is_none() || out == whole(&text));
        }
    }
}
