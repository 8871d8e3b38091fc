//! Arrow to CSV records.

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::Dialect;
use crate::json;
use crate::scan::printable_len;

/// Writes the rows of one batch. A value is spelt as in JSON.
pub struct Encoder {
    columns: Vec<Values>,
    dialect: Dialect,
}

enum Values {
    Text(StringArray),
    /// Numbers or timestamps whose text the dialect never quotes or changes.
    Bare(json::Encoder),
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
                None if is_bare(column.data_type(), dialect, options) => {
                    Values::Bare(json::Encoder::new(column, options)?)
                }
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
                Values::Bare(spelt) if !spelt.is_null(row) => write_unquoted(spelt, row, out),
                Values::Number(spelt) | Values::Other(spelt) if !spelt.is_null(row) => {
                    write_unquoted(spelt, row, out);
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

fn is_bare(data_type: &DataType, dialect: &Dialect, options: &json::EncodeOptions) -> bool {
    let has_usual_spelling = match data_type {
        DataType::Timestamp(_, Some(_)) => options.timestamp_format.is_none(),
        DataType::Timestamp(_, None) => options.timestamp_ntz_format.is_none(),
        other => other.is_numeric() && dialect.decimal_separator != Some(','),
    };
    let may_occur = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte);
    let marks = [
        dialect.separator.bytes().next(),
        dialect.quote,
        dialect.comment,
    ];
    has_usual_spelling && !dialect.quote_all && !marks.into_iter().flatten().any(may_occur)
}

#[inline]
fn write_unquoted(spelt: &json::Encoder, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    spelt.write(row, out);
    if out[start] == b'"' {
        out.pop();
        out.remove(start);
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
    let is_unchanged = out.len() == start;
    out.extend_from_slice(text.as_bytes());
    // Reading bytes that were just written would wait for the writes.
    if !is_unchanged || needs_quotes(text.as_bytes(), dialect) {
        quote_from(start, dialect, out);
    }
}

/// Whether the cell would not be read back as it is.
#[inline]
fn needs_quotes(cell: &[u8], dialect: &Dialect) -> bool {
    let Some(quote) = dialect.quote else {
        return false;
    };
    let separator = dialect.separator.as_bytes()[0];
    let is_special = |found, &byte: &u8| {
        found | (byte == separator) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
    };
    let unchecked = &cell[printable_len(cell, [separator, quote])..];
    dialect.quote_all
        || cell.trim_ascii_start().is_empty()
        || dialect.is_comment(cell)
        || unchecked.iter().fold(false, is_special)
}

/// Quotes the cell at the end of `out`, if it needs that.
fn quote_from(start: usize, dialect: &Dialect, out: &mut Vec<u8>) {
    let Some(quote) = (dialect.quote).filter(|_| needs_quotes(&out[start..], dialect)) else {
        return;
    };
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
