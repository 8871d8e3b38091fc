//! CSV as in RFC 4180, one record per line.

use arrow::array::{AsArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};

use crate::columns::scalar::{Integer, Token, expectation, push_token};
use crate::columns::{Column, DecodeOptions, Members, Values};
use crate::{Malformed, json};

#[derive(Clone, Debug)]
pub struct Dialect {
    pub separator: u8,
    pub quote: u8,
    /// Inside quotes, beside doubling them.
    pub escape: Option<u8>,
    /// Beside an empty cell.
    pub null_value: String,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            separator: b',',
            quote: b'"',
            escape: None,
            null_value: String::new(),
        }
    }
}

pub struct Decoder {
    cells: Cells,
    members: Members,
    /// The column that each place in a record fills.
    targets: Vec<Option<usize>>,
    null_value: String,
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
        let targets = places
            .iter()
            .enumerate()
            .map(|(place, name)| members.keys.field(place, name))
            .collect();
        Ok(Self {
            cells: Cells::new(dialect),
            members,
            targets,
            null_value: dialect.null_value.clone(),
        })
    }

    /// Appends one row, or none if the record is malformed. If `permissive`, what cannot be read
    /// is NULL.
    pub fn push(&mut self, record: &[u8], permissive: bool) -> Result<(), Malformed> {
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
        let cells = self.cells.split(record)?;
        if cells.len() != self.targets.len() && !permissive {
            return Err(Malformed::record(format!(
                "expected {} cells, found {}; check the option sep",
                self.targets.len(),
                cells.len()
            )));
        }
        for (cell, field) in cells
            .zip(&self.targets)
            .filter_map(|(cell, field)| Some((cell, (*field)?)))
        {
            if cell.is_empty() || cell == self.null_value.as_bytes() {
                continue;
            }
            let column = &mut self.members.columns[field];
            if push_cell(cell, column).is_none() {
                if !permissive {
                    let malformed = Malformed::mismatch(&expectation(column), cell);
                    return Err(malformed.within(self.members.fields[field].name()));
                }
                column.truncate(self.members.rows);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<StructArray, ArrowError> {
        self.members.finish(None)
    }
}

fn push_cell(cell: &[u8], column: &mut Column) -> Option<()> {
    let text = std::str::from_utf8(cell).ok()?;
    let trimmed = text.trim();
    match &mut column.values {
        Values::Text { bytes, .. } => bytes.push(cell),
        values @ Values::Integer {
            kind: Integer::Boolean,
            ..
        } => {
            let value = [false, true]
                .into_iter()
                .zip(["false", "true"])
                .find(|(_, word)| trimmed.eq_ignore_ascii_case(word));
            push_token(Token::Boolean(value?.0), values)?;
        }
        values => push_token(Token::Number(trimmed.as_bytes()), values)
            .or_else(|| push_token(Token::String(trimmed), values))?,
    }
    Some(())
}

/// The names in a header line.
pub fn header(line: &[u8], dialect: &Dialect) -> Result<Vec<String>, Malformed> {
    if line.trim_ascii().contains(&b'\r') {
        return Err(Malformed::record(
            "lines end with a lone CR; convert them to LF or CRLF",
        ));
    }
    let mut cells = Cells::new(dialect);
    let names = cells.split(line)?;
    Ok(names
        .map(|name| String::from_utf8_lossy(name).trim().to_owned())
        .collect())
}

struct Cells {
    reader: csv_core::Reader,
    line: Vec<u8>,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    fn new(dialect: &Dialect) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(dialect.separator)
            .quote(dialect.quote)
            .escape(dialect.escape)
            .terminator(Terminator::Any(b'\n'))
            .build();
        Self {
            reader,
            line: Vec::new(),
            unquoted: Vec::new(),
            ends: Vec::new(),
        }
    }

    fn split(&mut self, record: &[u8]) -> Result<impl ExactSizeIterator<Item = &[u8]>, Malformed> {
        self.line.clear();
        self.line
            .extend_from_slice(record.strip_suffix(b"\n").unwrap_or(record));
        self.line.push(b'\n');
        if self.ends.len() < self.line.len() {
            self.unquoted.resize(self.line.len(), 0);
            self.ends.resize(self.line.len(), 0);
        }
        self.reader.reset();
        let (outcome, read, _, count) =
            self.reader
                .read_record(&self.line, &mut self.unquoted, &mut self.ends);
        if outcome != ReadRecordResult::Record || read < self.line.len() {
            return Err(Malformed::record(
                "the record is not one line with every quote closed",
            ));
        }
        let mut start = 0;
        let unquoted = &self.unquoted;
        Ok(self.ends[..count]
            .iter()
            .map(move |&end| &unquoted[std::mem::replace(&mut start, end)..end]))
    }
}

/// Writes the rows of one batch. A value is spelt as in JSON.
pub struct Encoder {
    columns: Vec<(json::Encoder, Option<StringArray>)>,
    dialect: Dialect,
}

impl Encoder {
    pub fn new(
        batch: &RecordBatch,
        dialect: &Dialect,
        options: &json::EncodeOptions,
    ) -> Result<Self, ArrowError> {
        let mut columns = Vec::new();
        for column in batch.columns() {
            let text = (*column.data_type() == DataType::Utf8).then(|| column.as_string().clone());
            columns.push((json::Encoder::new(column, options)?, text));
        }
        Ok(Self {
            columns,
            dialect: dialect.clone(),
        })
    }

    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        let mut spelt = Vec::new();
        for (place, (values, text)) in self.columns.iter().enumerate() {
            out.extend((place > 0).then_some(self.dialect.separator));
            if values.is_null(row) {
                out.extend_from_slice(self.dialect.null_value.as_bytes());
            } else if let Some(text) = text {
                self.write_cell(text.value(row).as_bytes(), out);
            } else {
                spelt.clear();
                values.write(row, &mut spelt);
                match spelt.as_slice() {
                    [b'"', bare @ .., b'"'] | bare => self.write_cell(bare, out),
                }
            }
        }
    }

    fn write_cell(&self, cell: &[u8], out: &mut Vec<u8>) {
        let Dialect {
            separator,
            quote,
            escape,
            ..
        } = self.dialect;
        if !cell.is_empty()
            && !cell
                .iter()
                .any(|byte| [separator, quote, b'\n', b'\r'].contains(byte))
        {
            return out.extend_from_slice(cell);
        }
        out.push(quote);
        for &byte in cell {
            out.extend((byte == quote || Some(byte) == escape).then_some(escape.unwrap_or(quote)));
            out.push(byte);
        }
        out.push(quote);
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;
    use chrono_tz::Tz;

    use super::*;

    #[test]
    fn cells_follow_the_header_and_round_trip() {
        let fields = [
            ("n", DataType::Int32),
            ("s", DataType::Utf8),
            ("day", DataType::Date32),
        ];
        let fields = fields
            .into_iter()
            .map(|(name, data_type)| Field::new(name, data_type, true))
            .collect();
        let dialect = Dialect::default();
        let places = header(b"S, unused ,N,day", &dialect).unwrap();
        let mut decoder = Decoder::new(
            &fields,
            &places,
            &dialect,
            &DecodeOptions::for_table(Tz::UTC),
        )
        .unwrap();
        let mut push = |record: &str| {
            decoder
                .push(record.as_bytes(), false)
                .map_err(|fault| fault.to_string())
        };
        assert_eq!(push(r#""a,""b""",x, 1,2024-03-05"#), Ok(()));
        assert_eq!(
            push("a,x,1.5,"),
            Err(r#"column "n": expected an INT, found 1.5"#.into())
        );
        assert_eq!(
            push("a;x;1;"),
            Err("expected 4 cells, found 1; check the option sep".into())
        );
        assert!(push("\"a,x,1,").is_err());
        assert_eq!(push(",,,"), Ok(()));
        assert!(header(b"n,s\r1,a\r", &dialect).is_err());

        let batch = decoder.finish().unwrap().into();
        let encoder =
            Encoder::new(&batch, &dialect, &json::EncodeOptions::for_table(Tz::UTC)).unwrap();
        let mut out = Vec::new();
        (0..2).for_each(|row| encoder.write(row, &mut out));
        assert_eq!(
            String::from_utf8(out).unwrap(),
            r#"1,"a,""b""",2024-03-05,,"#
        );
    }
}
