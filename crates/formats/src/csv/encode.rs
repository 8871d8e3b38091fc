//! Arrow to CSV records.

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::error::ArrowError;

use super::Dialect;
use crate::json;

/// Writes the rows of one batch. A value is spelt as in JSON.
pub struct Encoder {
    columns: Vec<Values>,
    dialect: Dialect,
}

enum Values {
    Text(StringArray),
    Number(json::Encoder),
    Other(json::Encoder),
}

impl Encoder {
    pub fn new(
        batch: &RecordBatch,
        dialect: &Dialect,
        options: &json::EncodeOptions,
    ) -> Result<Self, ArrowError> {
        let mut columns = Vec::new();
        for column in batch.columns() {
            columns.push(match column.as_string_opt() {
                Some(text) => Values::Text(text.clone()),
                None if column.data_type().is_numeric() => {
                    Values::Number(json::Encoder::new(column, options)?)
                }
                None => Values::Other(json::Encoder::new(column, options)?),
            });
        }
        Ok(Self {
            columns,
            dialect: dialect.clone(),
        })
    }

    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        let (dialect, record) = (&self.dialect, out.len());
        for (place, values) in self.columns.iter().enumerate() {
            if place > 0 {
                out.extend_from_slice(dialect.separator.as_bytes());
            }
            let start = out.len();
            match values {
                Values::Text(text) if text.is_valid(row) => {
                    write_text(text.value(row), dialect, out)
                }
                Values::Number(spelt) | Values::Other(spelt) if !spelt.is_null(row) => {
                    spelt.write(row, out);
                    if out[start] == b'"' {
                        out.pop();
                        out.remove(start);
                    }
                    if let (Values::Number(_), Some(',')) = (values, dialect.decimal_separator)
                        && let Some(point) = out[start..].iter_mut().find(|byte| **byte == b'.')
                    {
                        *point = b',';
                    }
                    quote_from(start, dialect, out);
                }
                _ => out.extend_from_slice(dialect.null_value.as_bytes()),
            }
        }
        // Quotes keep a row of NULLs from being taken for an empty line.
        if let Some(quote) = dialect.quote
            && out.len() - record < self.columns.len() * dialect.separator.len()
            && dialect.null_value.is_empty()
            && dialect.is_empty_row(&out[record..])
        {
            out.splice(record..record, [quote; 2]);
        }
    }
}

pub fn write_header<'a>(
    names: impl Iterator<Item = &'a str>,
    dialect: &Dialect,
    out: &mut Vec<u8>,
) {
    for (place, name) in names.enumerate() {
        if place > 0 {
            out.extend_from_slice(dialect.separator.as_bytes());
        }
        write_text(name, dialect, out);
    }
}

fn write_text(text: &str, dialect: &Dialect, out: &mut Vec<u8>) {
    let (start, text) = (out.len(), dialect.trimmed(text));
    if dialect.escape_formulas && text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        out.push(b'\'');
    }
    out.extend_from_slice(text.as_bytes());
    quote_from(start, dialect, out);
}

/// Quotes the cell at the end of `out`, if it would not be read back as it is.
fn quote_from(start: usize, dialect: &Dialect, out: &mut Vec<u8>) {
    let Some(quote) = dialect.quote else {
        return;
    };
    let (cell, separator) = (&out[start..], dialect.separator.as_bytes()[0]);
    let is_special = |found, &byte: &u8| {
        found | (byte == separator) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
    };
    if !dialect.quote_all
        && !cell.trim_ascii_start().is_empty()
        && !dialect.is_comment(cell)
        && !cell.iter().fold(false, is_special)
    {
        return;
    }
    let (end, escape) = (out.len(), dialect.escape.unwrap_or(quote));
    out.push(quote);
    for at in start..end {
        let byte = out[at];
        out.extend((byte == quote || byte == escape).then_some(escape));
        out.push(byte);
    }
    out.push(quote);
    out.drain(start..end);
}
