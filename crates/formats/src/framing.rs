//! Splits text into records, which may span lines.

use memchr::{memchr, memchr2, memrchr};

use crate::csv::Dialect;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Framing {
    Lines,
    /// Lines, but for line breaks inside quotes.
    Csv(Dialect),
    /// Objects one after another or in an array, laid out in any way.
    JsonObjects,
}

/// The whole records at the start of some text.
pub struct Cut {
    pub end: usize,
    /// Each of them is one line.
    pub is_lines: bool,
}

impl Framing {
    /// `is_last` says that no text follows.
    pub fn cut(&self, text: &[u8], is_last: bool) -> Cut {
        let text = match self {
            Self::Lines | Self::Csv(_) if !is_last => {
                &text[..memrchr(b'\n', text).map_or(0, |at| at + 1)]
            }
            _ => text,
        };
        let mut is_lines = !matches!(self, Self::JsonObjects);
        let may_span_lines = match self {
            Self::Csv(dialect) => dialect
                .quote
                .is_some_and(|quote| memchr(quote, text).is_some()),
            _ => !is_lines,
        };
        let mut end = if may_span_lines { 0 } else { text.len() };
        while let Some((_, record, next)) = self.next_record(text, end, is_last) {
            is_lines = is_lines && memchr(b'\n', record).is_none();
            end = next;
        }
        Cut {
            end: if is_last { text.len() } else { end },
            is_lines,
        }
    }

    /// Each record with its offset, in text that ends with a whole one.
    pub fn records<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let (start, record, next) = self.next_record(text, at, true)?;
            at = next;
            Some((start, record))
        })
    }

    /// Its offset, the record, and the offset after it.
    fn next_record<'a>(
        &self,
        text: &'a [u8],
        from: usize,
        is_last: bool,
    ) -> Option<(usize, &'a [u8], usize)> {
        let rest = text.get(from..).filter(|rest| !rest.is_empty())?;
        let length = match self {
            Self::Lines => memchr(b'\n', rest).unwrap_or(rest.len()),
            Self::Csv(dialect) => dialect.record_end(rest, is_last)?,
            Self::JsonObjects => {
                let start = from + rest.iter().position(|byte| !b" \t\r\n,[]".contains(byte))?;
                let length = object_length(&text[start..]);
                let end = start + length.or(is_last.then_some(text.len() - start))?;
                return Some((start, &text[start..end], end));
            }
        };
        let line = &rest[..length];
        let next = text.len().min(from + length + 1);
        Some((from, line.strip_suffix(b"\r").unwrap_or(line), next))
    }
}

/// What is not an object lasts to the end of its line, and the decoder says what is wrong with it.
fn object_length(text: &[u8]) -> Option<usize> {
    if text[0] != b'{' {
        return memchr(b'\n', text);
    }
    let (mut at, mut depth) = (0, 0usize);
    loop {
        at += 1;
        match text.get(at - 1)? {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            b'"' => loop {
                at += memchr2(b'"', b'\\', text.get(at..)?)? + 1;
                if text[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(framing: &Framing, text: &str, cut: usize) -> Vec<String> {
        let text = text.as_bytes();
        let (first, second) = text.split_at(framing.cut(&text[..cut], false).end);
        let records = framing.records(first).chain(framing.records(second));
        records
            .map(|(_, record)| String::from_utf8_lossy(record).into())
            .collect()
    }

    #[test]
    fn objects_are_found_in_any_layout() {
        let text = "[\n {\"a\": \"}\\\"\",\n  \"b\": [{}]},{}, 7\n]\n{\"cut";
        for cut in 0..text.len() {
            assert_eq!(
                records(&Framing::JsonObjects, text, cut),
                ["{\"a\": \"}\\\"\",\n  \"b\": [{}]}", "{}", "7", "{\"cut"]
            );
        }
    }

    #[test]
    fn a_stray_quote_spoils_only_its_line() {
        let text = "1,\"a\r\nb\"\r\n2,\"stray\n3,5\" nail\n4,\"d\"";
        for cut in 0..text.len() {
            assert_eq!(
                records(&Framing::Csv(Dialect::default()), text, cut),
                ["1,\"a\r\nb\"", "2,\"stray", "3,5\" nail", "4,\"d\""]
            );
        }
    }
}
