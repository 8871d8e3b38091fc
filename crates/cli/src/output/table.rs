//! A table that scrolls. Its columns only widen, and its header is repeated when they do.

use std::borrow::Cow;

use arrow::array::{Array, StringArray};
use arrow::datatypes::Schema;

use super::text::{cell, printable, width};

/// How many rows are held back to choose the widths.
const HELD_ROWS: usize = 10_000;
/// A longer value overflows its column, so that one row cannot pad all the others.
const MAX_WIDTH: usize = 120;

struct Column {
    name: String,
    width: usize,
    is_number: bool,
}

pub struct Table {
    columns: Vec<Column>,
    held: Vec<Vec<StringArray>>,
    held_rows: usize,
    needs_header: bool,
    has_printed: bool,
}

impl Table {
    pub fn new(schema: &Schema) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let name = printable(field.name()).into_owned();
            Column {
                width: width(&name),
                name,
                is_number: field.data_type().is_numeric(),
            }
        });
        Self {
            columns: columns.collect(),
            held: Vec::new(),
            held_rows: 0,
            needs_header: true,
            has_printed: false,
        }
    }

    pub fn push(&mut self, texts: Vec<StringArray>, out: &mut Vec<u8>) {
        for (column, values) in self.columns.iter_mut().zip(&texts) {
            let widths = (0..values.len()).map(|row| width(&cell(values, row)));
            let widest = widths.max().unwrap_or(0).min(MAX_WIDTH);
            self.needs_header |= widest > column.width;
            column.width = column.width.max(widest);
        }
        self.held_rows += texts.first().map_or(0, Array::len);
        self.held.push(texts);
        if self.held_rows >= HELD_ROWS {
            self.flush(out);
        }
    }

    pub fn repeat_header(&mut self) {
        self.needs_header = true;
        self.has_printed = false;
    }

    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.held_rows) > 0 {
            self.header(out);
        }
        for texts in std::mem::take(&mut self.held) {
            for row in 0..texts.first().map_or(0, Array::len) {
                self.line(texts.iter().map(|values| cell(values, row)), out);
            }
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.header(out);
        self.flush(out);
    }

    fn header(&mut self, out: &mut Vec<u8>) {
        if !std::mem::take(&mut self.needs_header) {
            return;
        }
        if std::mem::replace(&mut self.has_printed, true) {
            out.push(b'\n');
        }
        self.line(
            self.columns
                .iter()
                .map(|column| column.name.as_str().into()),
            out,
        );
        let rules: Vec<String> = self
            .columns
            .iter()
            .map(|column| "-".repeat(column.width + 2))
            .collect();
        out.extend(rules.join("+").bytes().chain([b'\n']));
    }

    fn line<'a>(&self, cells: impl Iterator<Item = Cow<'a, str>>, out: &mut Vec<u8>) {
        // What a left-aligned value leaves is written only if another column follows.
        let mut owed = None;
        for (column, text) in self.columns.iter().zip(cells) {
            if let Some(spaces) = owed {
                out.resize(out.len() + spaces + 1, b' ');
                out.push(b'|');
            }
            let spare = column.width.saturating_sub(width(&text));
            let before = if column.is_number { spare } else { 0 };
            out.resize(out.len() + before + 1, b' ');
            out.extend_from_slice(text.as_bytes());
            owed = Some(spare - before);
        }
        out.push(b'\n');
    }
}
