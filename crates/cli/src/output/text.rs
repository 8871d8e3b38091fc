//! Values as Spark shows them.

use std::borrow::Cow;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use rillway_functions::{Tz, cast_array};
use unicode_width::UnicodeWidthStr;

pub fn columns(rows: &RecordBatch, timezone: Tz) -> Result<Vec<StringArray>> {
    rows.columns()
        .iter()
        .map(|values| column(values, timezone))
        .collect()
}

fn column(values: &ArrayRef, timezone: Tz) -> Result<StringArray> {
    Ok(match values.as_binary_opt::<i32>() {
        Some(binary) => binary.iter().map(|bytes| bytes.map(hex)).collect(),
        None => cast_array(values, &DataType::Utf8, timezone)?
            .as_string()
            .clone(),
    })
}

fn hex(bytes: &[u8]) -> String {
    let pairs: Vec<String> = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
    format!("[{}]", pairs.join(" "))
}

pub fn value(column: &StringArray, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.value(row))
}

/// A value on one line, for people.
pub fn cell(column: &StringArray, row: usize) -> Cow<'_, str> {
    printable(value(column, row).unwrap_or("NULL"))
}

/// In a terminal's cells.
pub fn width(text: &str) -> usize {
    match text.is_ascii() {
        true => text.len(),
        false => text.width(),
    }
}

/// `text` with the characters that a terminal would act on spelt as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // Without an early exit, this compiles to vector instructions.
    let is_plain = (text.bytes()).fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    if is_plain || !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => safe.extend(c.escape_default()),
            _ if acts(c) => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => safe.push(c),
        }
    }
    safe.into()
}

pub fn printable_lines(text: &str) -> String {
    text.split('\n')
        .map(printable)
        .collect::<Vec<_>>()
        .join("\n")
}
