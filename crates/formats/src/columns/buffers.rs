//! Buffers that become Arrow arrays. Unlike Arrow's builders, they can take back a bad row.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, TimeUnit};
use arrow::error::{ArrowError, Result};

use super::DecodeOptions;
use super::keys::Keys;
use super::scalar::{Integer, Timestamps};

pub struct Column {
    pub data_type: DataType,
    pub values: Values,
    /// Ascending, so that a value that is not NULL costs nothing here.
    null_rows: Vec<usize>,
}

pub enum Values {
    /// Every type that fits 64 bits as a whole number, narrowed at the end.
    Integer {
        values: Vec<i64>,
        kind: Integer,
    },
    Float(Vec<f64>),
    Decimal {
        values: Vec<i128>,
        precision: u8,
        scale: i8,
    },
    Text {
        bytes: Bytes,
        exact_numbers: bool,
    },
    Binary(Bytes),
    List {
        offsets: Offsets,
        items: Box<Column>,
    },
    Map {
        offsets: Offsets,
        keys: Bytes,
        items: Box<Column>,
    },
    Struct(Members),
}

impl Column {
    pub fn new(data_type: &DataType, options: &DecodeOptions) -> Result<Self> {
        let integer = |kind| Values::Integer {
            values: Vec::new(),
            kind,
        };
        let ranged = |range: RangeInclusive<i64>| integer(Integer::Within(range));
        let child = |data_type| Self::new(data_type, options).map(Box::new);
        let values = match data_type {
            DataType::Boolean => integer(Integer::Boolean),
            DataType::Int8 => ranged(i8::MIN.into()..=i8::MAX.into()),
            DataType::Int16 => ranged(i16::MIN.into()..=i16::MAX.into()),
            DataType::Int32 => ranged(i32::MIN.into()..=i32::MAX.into()),
            DataType::Int64 => ranged(i64::MIN..=i64::MAX),
            DataType::Date32 => integer(Integer::Date(options.date_format.clone())),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                integer(Integer::Timestamp(Timestamps::new(zone.is_some(), options)))
            }
            DataType::Duration(TimeUnit::Microsecond) if options.intervals => {
                integer(Integer::Interval)
            }
            DataType::Float32 | DataType::Float64 => Values::Float(Vec::new()),
            &DataType::Decimal128(precision, scale) => Values::Decimal {
                values: Vec::new(),
                precision,
                scale,
            },
            DataType::Utf8 => Values::Text {
                bytes: Bytes::default(),
                exact_numbers: options.exact_numbers,
            },
            DataType::Binary => Values::Binary(Bytes::default()),
            DataType::List(item) => Values::List {
                offsets: Offsets::default(),
                items: child(item.data_type())?,
            },
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair)
                    if pair.len() == 2 && *pair[0].data_type() == DataType::Utf8 =>
                {
                    Values::Map {
                        offsets: Offsets::default(),
                        keys: Bytes::default(),
                        items: child(pair[1].data_type())?,
                    }
                }
                _ => return Err(ArrowError::JsonError("a map's keys must be STRING".into())),
            },
            DataType::Struct(fields) => Values::Struct(Members::new(fields, options)?),
            other => {
                return Err(ArrowError::JsonError(format!(
                    "the type {other} cannot be read"
                )));
            }
        };
        Ok(Self {
            data_type: data_type.clone(),
            values,
            null_rows: Vec::new(),
        })
    }

    pub fn len(&self) -> usize {
        match &self.values {
            Values::Integer { values, .. } => values.len(),
            Values::Float(values) => values.len(),
            Values::Decimal { values, .. } => values.len(),
            Values::Text { bytes, .. } | Values::Binary(bytes) => bytes.offsets.rows(),
            Values::List { offsets, .. } | Values::Map { offsets, .. } => offsets.rows(),
            Values::Struct(members) => members.rows,
        }
    }

    pub fn reserve(&mut self, rows: usize) {
        let (held, more) = (self.len(), rows.saturating_sub(self.len()));
        match &mut self.values {
            Values::Integer { values, .. } => values.reserve(more),
            Values::Float(values) => values.reserve(more),
            Values::Decimal { values, .. } => values.reserve(more),
            Values::Text { bytes, .. } | Values::Binary(bytes) => {
                bytes.offsets.0.reserve(more);
                bytes.data.reserve(bytes.data.len() * more / held.max(1));
            }
            Values::List { offsets, .. } | Values::Map { offsets, .. } => offsets.0.reserve(more),
            Values::Struct(members) => members
                .columns
                .iter_mut()
                .for_each(|column| column.reserve(rows)),
        }
    }

    pub fn push_null(&mut self) {
        self.null_rows.push(self.len());
        match &mut self.values {
            Values::Integer { values, .. } => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Decimal { values, .. } => values.push(0),
            Values::Text { bytes, .. } | Values::Binary(bytes) => bytes.end_row(),
            Values::List { offsets, items } | Values::Map { offsets, items, .. } => {
                offsets.push(items.len())
            }
            Values::Struct(members) => members.end_row(),
        }
    }

    /// Keeps the first `rows`, and drops any part of a later one.
    pub fn truncate(&mut self, rows: usize) {
        while self.null_rows.pop_if(|row| *row >= rows).is_some() {}
        match &mut self.values {
            Values::Integer { values, .. } => values.truncate(rows),
            Values::Float(values) => values.truncate(rows),
            Values::Decimal { values, .. } => values.truncate(rows),
            Values::Text { bytes, .. } | Values::Binary(bytes) => bytes.truncate(rows),
            Values::List { offsets, items } => items.truncate(offsets.truncate(rows)),
            Values::Map {
                offsets,
                keys,
                items,
            } => {
                let entries = offsets.truncate(rows);
                keys.truncate(entries);
                items.truncate(entries);
            }
            Values::Struct(members) => members.truncate(rows),
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let nulls = self.nulls();
        let data_type = self.data_type;
        Ok(match (self.values, &data_type) {
            (Values::Integer { values, .. }, DataType::Timestamp(..)) => Arc::new(
                TimestampMicrosecondArray::new(values.into(), nulls).with_data_type(data_type),
            ),
            (Values::Integer { values, .. }, _) => {
                cast(&Int64Array::new(values.into(), nulls), &data_type)?
            }
            (Values::Float(values), _) => {
                cast(&Float64Array::new(values.into(), nulls), &data_type)?
            }
            (Values::Decimal { values, .. }, _) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type))
            }
            (Values::Text { bytes, .. }, _) => bytes.finish_text(nulls)?,
            (Values::Binary(bytes), _) => Arc::new(BinaryArray::try_new(
                bytes.offsets.finish()?,
                bytes.data.into(),
                nulls,
            )?),
            (Values::List { offsets, items }, DataType::List(item)) => Arc::new(
                ListArray::try_new(item.clone(), offsets.finish()?, items.finish()?, nulls)?,
            ),
            (
                Values::Map {
                    offsets,
                    keys,
                    items,
                },
                DataType::Map(entry, sorted),
            ) if let DataType::Struct(pair) = entry.data_type() => {
                let entries = StructArray::try_new(
                    pair.clone(),
                    vec![keys.finish_text(None)?, items.finish()?],
                    None,
                )?;
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    offsets.finish()?,
                    entries,
                    nulls,
                    *sorted,
                )?)
            }
            (Values::Struct(members), _) => Arc::new(members.finish(nulls)?),
            _ => unreachable!("a column's buffers are made from its type"),
        })
    }

    fn nulls(&self) -> Option<NullBuffer> {
        (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.len());
            valid.append_n(self.len(), true);
            self.null_rows
                .iter()
                .for_each(|&row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        })
    }
}

/// A struct's fields.
pub struct Members {
    pub fields: Fields,
    pub columns: Vec<Column>,
    pub keys: Keys,
    pub rows: usize,
}

impl Members {
    pub fn new(fields: &Fields, options: &DecodeOptions) -> Result<Self> {
        let columns = fields
            .iter()
            .map(|field| Column::new(field.data_type(), options));
        Ok(Self {
            fields: fields.clone(),
            columns: columns.collect::<Result<_>>()?,
            keys: Keys::new(fields, options.ignore_case),
            rows: 0,
        })
    }

    pub fn finish(self, nulls: Option<NullBuffer>) -> Result<StructArray> {
        let columns = self
            .columns
            .into_iter()
            .map(Column::finish)
            .collect::<Result<_>>()?;
        StructArray::try_new_with_length(self.fields, columns, nulls, self.rows)
    }

    /// Fields that got no value are NULL.
    pub fn end_row(&mut self) {
        let missing = self
            .columns
            .iter_mut()
            .filter(|column| column.len() == self.rows);
        missing.for_each(Column::push_null);
        self.rows += 1;
    }

    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        self.columns
            .iter_mut()
            .for_each(|column| column.truncate(rows));
    }
}

/// Where each row's items end, after a leading zero.
pub struct Offsets(Vec<i32>);

impl Default for Offsets {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Offsets {
    /// Saturates, which `finish` reports.
    #[inline]
    pub fn push(&mut self, end: usize) {
        self.0.push(end.try_into().unwrap_or(i32::MAX));
    }

    fn rows(&self) -> usize {
        self.0.len() - 1
    }

    /// Returns how many items remain.
    fn truncate(&mut self, rows: usize) -> usize {
        self.0.truncate(rows + 1);
        self.0[self.rows()] as usize
    }

    fn finish(self) -> Result<OffsetBuffer<i32>> {
        if self.0.last() == Some(&i32::MAX) {
            return Err(ArrowError::JsonError(
                "one column of a batch exceeds 2 GiB".into(),
            ));
        }
        Ok(OffsetBuffer::new(self.0.into()))
    }
}

/// Strings, end to end.
#[derive(Default)]
pub struct Bytes {
    pub data: Vec<u8>,
    offsets: Offsets,
}

impl Bytes {
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.data.extend_from_slice(value);
        self.end_row();
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.offsets.push(self.data.len());
    }

    fn truncate(&mut self, rows: usize) {
        self.data.truncate(self.offsets.truncate(rows));
    }

    fn finish_text(self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        Ok(Arc::new(StringArray::try_new(
            self.offsets.finish()?,
            self.data.into(),
            nulls,
        )?))
    }
}
