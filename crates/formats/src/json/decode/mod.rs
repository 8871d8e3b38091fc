//! JSON records to Arrow, with Spark's conversions.
//!
//! `read` walks a record with jiter and defines what it means. `layout` is a shortcut for a
//! record that has the same keys as an earlier one.

mod layout;
mod read;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use jiter::{Jiter, Peek};

use crate::columns::{Column, DecodeOptions, Values};
use crate::{BYTE_ORDER_MARK, MAX_RECORD_BYTES, Malformed};
use layout::Layout;
use read::{Fault, Reader};

/// How deep arrays and objects may nest inside a field. This is jiter's limit.
pub const MAX_DEPTH: usize = 200;

/// Builds one array from records. Keys that the type does not name are skipped.
pub struct Decoder {
    root: Column,
    layout: Layout,
    allow_trailing: bool,
}

impl Decoder {
    /// `data_type` is a struct for a table's row, and may be any type that JSON can hold.
    pub fn new(data_type: &DataType, options: &DecodeOptions) -> Result<Self, ArrowError> {
        Ok(Self {
            root: Column::new(data_type, options)?,
            layout: Layout::default(),
            allow_trailing: options.allow_trailing,
        })
    }

    /// Makes room for `rows` in all, taking those so far as a sample of their size.
    pub fn reserve(&mut self, rows: usize) {
        self.root.reserve(rows);
    }

    /// Appends one row, or none if the record is malformed.
    #[inline]
    pub fn push(&mut self, record: &[u8]) -> Result<(), Malformed> {
        if self.replay_layout(record) {
            return Ok(());
        }
        self.read(record, false)
    }

    /// Always appends one row. A field of the wrong type is NULL, and if the record is not JSON
    /// all are. A blank record is NULL itself.
    #[inline]
    pub fn push_permissive(&mut self, record: &[u8]) {
        if self.replay_layout(record) || self.read(record, true).is_ok() {
            return;
        }
        match &mut self.root.values {
            Values::Struct(members) if !record.trim_ascii().is_empty() => members.end_row(),
            _ => self.root.push_null(),
        }
    }

    /// Takes whole lines off the front of `text` for as long as they are laid out like the earlier
    /// records, which were single lines too. Returns how many rows that appends.
    pub fn push_alike_lines(&mut self, text: &mut &[u8]) -> usize {
        let before = self.root.len();
        if let Values::Struct(members) = &mut self.root.values {
            self.layout.replay_lines(text, members);
        }
        self.root.len() - before
    }

    pub fn push_null(&mut self) {
        self.root.push_null();
    }

    pub fn finish(self) -> Result<ArrayRef, ArrowError> {
        self.root.finish()
    }

    #[inline]
    fn replay_layout(&mut self, record: &[u8]) -> bool {
        match &mut self.root.values {
            Values::Struct(members) if record.len() <= MAX_RECORD_BYTES => {
                self.layout.replay(record, members)
            }
            _ => false,
        }
    }

    fn read(&mut self, record: &[u8], permissive: bool) -> Result<(), Malformed> {
        if record.len() > MAX_RECORD_BYTES {
            return Err(Malformed::too_large());
        }
        let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record);
        let rows = self.root.len();
        if let Err(fault) = self.read_root(record, permissive) {
            self.root.truncate(rows);
            return Err(fault.into_malformed());
        }
        if let Values::Struct(members) = &mut self.root.values {
            self.layout.missed(record, members);
        }
        Ok(())
    }

    fn read_root(&mut self, record: &[u8], permissive: bool) -> Result<(), Fault> {
        let mut reader = Reader {
            json: Jiter::new(record).with_allow_inf_nan(),
            permissive,
        };
        let peek = reader.json.peek()?;
        match &mut self.root.values {
            Values::Struct(_) if peek == Peek::Null => {
                return Err(reader.mismatch(peek, "an object"));
            }
            // Spark takes a lone object for an array of one.
            Values::List { offsets, items } if peek == Peek::Object => {
                reader.value(peek, items)?;
                offsets.push(items.len());
            }
            _ => reader.value(peek, &mut self.root)?,
        }
        if !self.allow_trailing {
            reader.json.finish()?;
        }
        Ok(())
    }
}

/// Whether `text` is one JSON value to its end, and so not a line that is still being written.
pub fn is_complete(text: &[u8]) -> bool {
    Jiter::new(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text))
        .next_skip()
        .is_ok()
}
