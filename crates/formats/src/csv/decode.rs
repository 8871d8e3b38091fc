//! CSV records to Arrow.

use std::borrow::Cow;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

use super::cells::Cell;
use super::plain::Plain;
use super::{Dialect, respell};
use crate::Malformed;
use crate::columns::scalar::{Integer, Token, expectation, push_token};
use crate::columns::{Column, DecodeOptions, Members, Values};

pub struct Decoder {
    dialect: Dialect,
    members: Members,
    /// How many cells a record has.
    width: usize,
    /// The places in a record that are decoded, each with its column.
    targets: Vec<(usize, usize)>,
    plain: Option<Plain>,
    cells: Vec<Cell>,
    scratch: String,
}

impl Decoder {
    /// `places` names the cells of a record, of which `fields` are decoded.
    pub fn new(
        fields: &Fields,
        places: &[String],
        dialect: &Dialect,
        options: &DecodeOptions,
    ) -> Result<Self, ArrowError> {
        if let Some(nested) = fields.iter().find(|field| field.data_type().is_nested()) {
            return Err(ArrowError::CsvError(format!(
                "column \"{}\" is nested",
                nested.name()
            )));
        }
        let mut members = Members::new(fields, options)?;
        let targets: Vec<_> = places
            .iter()
            .enumerate()
            .filter_map(|(place, name)| Some((place, members.keys.field(place, name)?)))
            .collect();
        Ok(Self {
            dialect: dialect.clone(),
            members,
            width: places.len(),
            plain: Plain::new(dialect, places.len(), &targets),
            targets,
            cells: Vec::new(),
            scratch: String::new(),
        })
    }

    /// Makes room for `rows` in all, taking those so far as a sample of their size.
    pub fn reserve(&mut self, rows: usize) {
        (self.members.columns.iter_mut()).for_each(|column| column.reserve(rows));
    }

    #[cfg(test)]
    pub(super) fn without_shortcut(self) -> Self {
        Self {
            plain: None,
            ..self
        }
    }

    /// Appends one row, or none if the record is malformed. If `permissive`, what cannot be read
    /// is NULL.
    pub fn push(&mut self, record: &[u8], permissive: bool) -> Result<(), Malformed> {
        let record = record.strip_suffix(b"\n").unwrap_or(record);
        if let Some(plain) = &mut self.plain
            && plain.read(record, &mut self.members)
        {
            self.members.end_row();
            return Ok(());
        }
        match self.read(record, permissive) {
            Err(malformed) if !permissive => {
                self.members.truncate(self.members.rows);
                return Err(malformed);
            }
            _ => self.members.end_row(),
        }
        Ok(())
    }

    fn read(&mut self, record: &[u8], permissive: bool) -> Result<(), Malformed> {
        let record = std::str::from_utf8(record)
            .map_or_else(|_| String::from_utf8_lossy(record), Cow::Borrowed);
        let is_damaged = matches!(record, Cow::Owned(_));
        let Self {
            dialect, members, ..
        } = self;
        dialect.split(record.as_bytes(), &mut self.cells)?;
        // Spreadsheets may save empty cells after the last column.
        let fits = (self.cells.get(self.width..))
            .is_some_and(|extra| extra.iter().all(|cell| cell.range.is_empty()));
        if !fits && !permissive {
            return Err(Malformed::record(format!(
                "expected {} cells, found {}; check the option sep",
                self.width,
                self.cells.len()
            )));
        }
        for &(place, field) in &self.targets {
            let Some(cell) = self.cells.get(place) else {
                break;
            };
            let text = dialect.text(&record, cell, &mut self.scratch);
            if text == dialect.null_value || text.is_empty() && !cell.is_quoted {
                continue;
            }
            let column = &mut members.columns[field];
            let is_text = !(is_damaged && text.contains(char::REPLACEMENT_CHARACTER));
            if is_text && push_cell(text, column, dialect.decimal_separator).is_some() {
                continue;
            }
            column.truncate(members.rows);
            if !permissive && !text.trim().is_empty() {
                let name = members.fields[field].name();
                return Err(unreadable(text, is_text, column, name).within(name));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<StructArray, ArrowError> {
        self.members.finish(None)
    }
}

/// An array of the one value that `text` spells.
pub fn parse_value(
    text: &str,
    data_type: &DataType,
    options: &DecodeOptions,
) -> Result<ArrayRef, Malformed> {
    let failed = |error: ArrowError| Malformed::record(error.to_string());
    let mut column = Column::new(data_type, options).map_err(failed)?;
    match push_cell(text, &mut column, None) {
        Some(()) => column.finish().map_err(failed),
        None => Err(Malformed::mismatch(&expectation(&column), text.as_bytes())),
    }
}

#[inline]
pub(super) fn push_cell(text: &str, column: &mut Column, point: Option<char>) -> Option<()> {
    match &mut column.values {
        Values::Text { bytes, .. } => bytes.push(text.as_bytes()),
        Values::Integer {
            values,
            kind: Integer::Within(range),
        } if let Ok(value) = text.parse() => values.push(range.contains(&value).then_some(value)?),
        Values::Float(values)
            if point.is_none()
                && let Ok(value) = text.parse() =>
        {
            values.push(value)
        }
        _ => push_spelling(text.trim(), column, point)?,
    }
    Some(())
}

fn push_spelling(text: &str, column: &mut Column, point: Option<char>) -> Option<()> {
    let values = &mut column.values;
    match &column.data_type {
        DataType::Boolean => push_token(Token::Boolean(respell::boolean(text)?), values),
        DataType::Date32 | DataType::Timestamp(..) => {
            push_token(Token::Number(text.as_bytes()), values)
                .or_else(|| push_token(Token::String(text), values))
                .or_else(|| push_token(Token::String(&respell::date(text)?), values))
        }
        DataType::Binary => push_token(Token::String(text), values),
        numeric => {
            let number = match point {
                Some(point) => Cow::Owned(respell::number(text, point)?),
                None => Cow::Borrowed(text),
            };
            let digits = match number.split_once('.') {
                Some((whole, zeros)) if numeric.is_integer() => {
                    zeros.bytes().all(|digit| digit == b'0').then_some(whole)?
                }
                _ => &number,
            };
            push_token(Token::Number(digits.as_bytes()), values)
        }
    }
}

#[cold]
fn unreadable(text: &str, is_text: bool, column: &Column, name: &str) -> Malformed {
    if !is_text {
        return Malformed::record(
            "the text is not UTF-8; for a file, set the option encoding, such as 'windows-1252'",
        );
    }
    let mut malformed = Malformed::mismatch(&expectation(column), text.as_bytes());
    if text.trim().eq_ignore_ascii_case(name) {
        malformed.cause += "; if this line is a header, set header = 'true'";
    } else if column.data_type.is_numeric() && text.contains([',', '\'', ' ', '\u{a0}']) {
        malformed.cause +=
            "; set the option decimalSeparator to ',' for 1.234,5 or '.' for 1,234.5";
    }
    malformed
}
