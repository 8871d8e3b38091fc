//! Where records and cells end.
//!
//! A quote counts only at the start of a cell, and must be closed at the end of one. So a stray
//! quote spoils its own line, and does not swallow the lines after it.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2};

use super::Dialect;
use crate::Malformed;

pub(super) struct Cell {
    /// Without its quotes.
    pub range: Range<usize>,
    pub is_quoted: bool,
    /// What comes before a quote inside it, if it holds any such pair.
    escape: Option<u8>,
}

impl Cell {
    fn bare(range: Range<usize>) -> Self {
        Self {
            range,
            is_quoted: false,
            escape: None,
        }
    }
}

enum Quoted {
    /// With the offset of the separator or line break after it.
    Closed(Cell, usize),
    /// Text follows the closing quote.
    Broken,
    Open,
}

impl Dialect {
    /// The offset of the line break that ends the first record, or else the text's length.
    /// `None` if more text could close a quote, which `is_last` rules out.
    pub(crate) fn record_end(&self, text: &[u8], is_last: bool) -> Option<usize> {
        let line_end = |from| memchr(b'\n', &text[from..]).map_or(text.len(), |at| from + at);
        let Some(quote) = self.quote.filter(|_| !self.is_comment(text)) else {
            return Some(line_end(0));
        };
        let mut at = 0;
        while let Some(found) = memchr2(b'\n', quote, &text[at..]) {
            at += found;
            if text[at] == b'\n' {
                return Some(at);
            }
            let padding = self.padding(text[..at].iter().rev());
            if at > padding && !text[..at - padding].ends_with(self.separator.as_bytes()) {
                at += 1;
                continue;
            }
            match self.quoted(text, at, is_last) {
                Quoted::Closed(_, end) => at = end,
                Quoted::Open if !is_last => return None,
                Quoted::Open | Quoted::Broken => return Some(line_end(at)),
            }
        }
        Some(text.len())
    }

    /// The text of each cell.
    pub fn cells(&self, record: &[u8]) -> Result<Vec<String>, Malformed> {
        let record = String::from_utf8_lossy(record);
        let (mut cells, mut scratch) = (Vec::new(), String::new());
        self.split(record.as_bytes(), &mut cells)?;
        let texts = cells
            .iter()
            .map(|cell| self.text(&record, cell, &mut scratch).to_owned());
        Ok(texts.collect())
    }

    pub(super) fn split(&self, record: &[u8], cells: &mut Vec<Cell>) -> Result<(), Malformed> {
        cells.clear();
        let separator = self.separator.as_bytes();
        let mut start = 0;
        loop {
            let first = start + self.padding(record[start..].iter());
            let end = if self.quote.is_some() && record.get(first) == self.quote.as_ref() {
                match self.quoted(record, first, true) {
                    Quoted::Closed(cell, end) if record.get(end) != Some(&b'\n') => {
                        cells.push(cell);
                        end
                    }
                    Quoted::Open => return Err(misquoted(cells.len(), "is never closed")),
                    _ => return Err(misquoted(cells.len(), "is closed before the cell ends")),
                }
            } else {
                let end = start + bare_length(&record[start..], separator);
                cells.push(Cell::bare(start..end));
                end
            };
            if !record[end..].starts_with(&separator[..1]) {
                return Ok(());
            }
            start = end + separator.len();
        }
    }

    #[inline]
    pub(super) fn text<'a>(
        &self,
        record: &'a str,
        cell: &Cell,
        scratch: &'a mut String,
    ) -> &'a str {
        let text = &record[cell.range.clone()];
        match (cell.escape, self.quote) {
            (Some(escape), Some(quote)) => unescape(text, quote.into(), escape.into(), scratch),
            _ if cell.is_quoted => text,
            _ => self.trimmed(text),
        }
    }

    /// How many spaces come first, which may stand around a quoted cell.
    #[inline]
    fn padding<'a>(&self, bytes: impl Iterator<Item = &'a u8>) -> usize {
        bytes
            .take_while(|&&byte| byte == b' ' && !self.separator.contains(' '))
            .count()
    }

    /// Spark writes `\"` for a quote, so that is tried where nothing else closes the cell.
    fn quoted(&self, text: &[u8], open: usize, is_last: bool) -> Quoted {
        match self.quoted_with(text, open, self.escape.unwrap_or(text[open])) {
            Quoted::Open if !is_last => Quoted::Open,
            Quoted::Open | Quoted::Broken if self.escape.is_none() => {
                self.quoted_with(text, open, b'\\')
            }
            outcome => outcome,
        }
    }

    fn quoted_with(&self, text: &[u8], open: usize, escape: u8) -> Quoted {
        let quote = text[open];
        let (mut at, mut has_pairs) = (open + 1, false);
        while let Some(found) = memchr2(quote, escape, &text[at..]) {
            at += found + 1;
            let (byte, next) = (text[at - 1], text.get(at).copied());
            if next == Some(quote) || byte == escape && next == Some(escape) {
                (at, has_pairs) = (at + 1, true);
            } else if byte == quote {
                let end = at + self.padding(text[at..].iter());
                let rest = &text[end..];
                if !matches!(rest, [] | [b'\r'] | [b'\n', ..] | [b'\r', b'\n', ..])
                    && !rest.starts_with(self.separator.as_bytes())
                {
                    return Quoted::Broken;
                }
                let cell = Cell {
                    range: open + 1..at - 1,
                    is_quoted: true,
                    escape: has_pairs.then_some(escape),
                };
                return Quoted::Closed(cell, end);
            }
        }
        Quoted::Open
    }
}

#[inline]
fn bare_length(text: &[u8], separator: &[u8]) -> usize {
    let found = match separator {
        [only] => memchr(*only, text),
        _ => memchr_iter(separator[0], text).find(|&at| text[at..].starts_with(separator)),
    };
    found.unwrap_or(text.len())
}

fn unescape<'a>(text: &str, quote: char, escape: char, scratch: &'a mut String) -> &'a str {
    scratch.clear();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let pairs = |&next: &char| {
            character == escape && (next == quote || next == escape)
                || character == quote && next == quote
        };
        scratch.push(characters.next_if(pairs).unwrap_or(character));
    }
    scratch
}

#[cold]
fn misquoted(place: usize, fault: &str) -> Malformed {
    Malformed::record(format!(
        "the quote that opens cell {} {fault}; check the options sep, quote and escape",
        place + 1
    ))
}
