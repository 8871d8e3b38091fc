//! Reads the commonest records in one pass: printable text, with values in their usual spelling.
//!
//! Any surprise takes the row back, and the general reader decides.

use super::Dialect;
use super::decode::push_cell;
use crate::columns::scalar::Integer;
use crate::columns::{Column, Members, Values};
use crate::scan::{plain_integer, printable_len};

/// After a record that is not plain, this many go straight to the general reader.
const BACK_OFF: usize = 8;

pub(super) struct Plain {
    separator: u8,
    quote: u8,
    null_value: Box<[u8]>,
    /// For each cell, the column that it is decoded into.
    fields: Vec<Option<usize>>,
    to_pass: usize,
}

impl Plain {
    /// `None` if the dialect has options that only the general reader follows.
    pub fn new(dialect: &Dialect, width: usize, targets: &[(usize, usize)]) -> Option<Self> {
        let &[separator] = dialect.separator.as_bytes() else {
            return None;
        };
        let mut fields = vec![None; width];
        for &(place, field) in targets {
            fields[place] = Some(field);
        }
        let is_plain = !dialect.trim_start
            && !dialect.trim_end
            && dialect
                .escape
                .is_none_or(|escape| escape == b'\\' || Some(escape) == dialect.quote);
        (is_plain && dialect.decimal_separator.is_none()).then(|| Self {
            separator,
            quote: dialect.quote.unwrap_or(separator),
            null_value: dialect.null_value.as_bytes().into(),
            fields,
            to_pass: 0,
        })
    }

    /// Gives the row's values to their columns, or returns false and gives none.
    #[inline]
    pub fn read(&mut self, record: &[u8], members: &mut Members) -> bool {
        if self.to_pass > 0 {
            self.to_pass -= 1;
            return false;
        }
        let is_read = self.read_cells(record, &mut members.columns).is_some();
        if !is_read {
            members.truncate(members.rows);
            self.to_pass = BACK_OFF;
        }
        is_read
    }

    #[inline]
    fn read_cells(&self, mut rest: &[u8], columns: &mut [Column]) -> Option<()> {
        for (place, field) in self.fields.iter().enumerate() {
            if place > 0 {
                rest = rest.strip_prefix(&[self.separator])?;
            }
            let (start, stops) = (rest, [self.separator, self.quote]);
            let cell;
            let is_quoted = self.quote != self.separator && rest.first() == Some(&self.quote);
            if is_quoted {
                // A backslash may be an escape.
                (cell, rest) = rest[1..].split_at(text_len(&rest[1..], [self.quote, b'\\']));
                rest = rest.strip_prefix(&[self.quote])?;
            } else {
                (cell, rest) = rest.split_at(text_len(rest, stops));
            }
            let is_null = match cell.is_empty() {
                true => !is_quoted || self.null_value.is_empty(),
                false => *cell == *self.null_value,
            };
            if let Some(field) = field.filter(|_| !is_null) {
                push_plain(cell, &start[usize::from(is_quoted)..], &mut columns[field])?;
            }
        }
        rest.is_empty().then_some(())
    }
}

/// How many leading bytes are printable UTF-8, and neither of `stops`. It may stop short at a byte
/// that is not ASCII, which ends no cell.
#[inline(always)]
fn text_len(text: &[u8], stops: [u8; 2]) -> usize {
    let ascii = printable_len(text, stops);
    match text.get(ascii) {
        Some(0x80..) => ascii + unicode_len(&text[ascii..], stops),
        _ => ascii,
    }
}

#[inline(never)]
fn unicode_len(text: &[u8], stops: [u8; 2]) -> usize {
    let text = &text[..memchr::memchr2(stops[0], stops[1], text).unwrap_or(text.len())];
    let has_control = text.iter().fold(false, |any, &byte| any | (byte < b' '));
    match !has_control && std::str::from_utf8(text).is_ok() {
        true => text.len(),
        false => 0,
    }
}

/// `onward` starts with the cell. What follows it lets a short number be read as one word.
#[inline(always)]
fn push_plain(cell: &[u8], onward: &[u8], column: &mut Column) -> Option<()> {
    match &mut column.values {
        Values::Text { bytes, .. } => bytes.push(cell),
        Values::Integer {
            values,
            kind: Integer::Within(range),
        } if let Some((value, rest)) = plain_integer(onward)
            && cell.len() + rest.len() == onward.len() =>
        {
            values.push((value <= *range.end()).then_some(value)?)
        }
        Values::Integer {
            values,
            kind: Integer::Timestamp(timestamps),
        } if timestamps.unit.is_none() && cell.trim_ascii().len() == cell.len() => {
            values.push(timestamps.parse(cell)?)
        }
        _ => push_cell(std::str::from_utf8(cell).ok()?, column, None)?,
    }
    Some(())
}
