//! Arrow values as JSON, spelt as Spark's `to_json` spells them.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, RecordBatch, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow::error::Result;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::BASE64_STANDARD;
use chrono_tz::Tz;

use crate::EpochUnit;
use crate::scan::plain_len;
use crate::time::write_timestamp;

/// Writes a timestamp's microseconds, or a date's days, in a declared pattern.
pub type FormatTime = Arc<dyn Fn(i64) -> String + Send + Sync>;

#[derive(Clone)]
pub struct EncodeOptions {
    pub timezone: Tz,
    /// A struct's NULL fields are written, where Spark leaves them out.
    pub explicit_nulls: bool,
    /// Timestamps lose their microseconds, as in Spark.
    pub truncate_to_millis: bool,
    /// Timestamps are numbers.
    pub epoch_unit: Option<EpochUnit>,
    pub timestamp_format: Option<FormatTime>,
    pub timestamp_ntz_format: Option<FormatTime>,
    pub date_format: Option<FormatTime>,
}

impl EncodeOptions {
    /// Loses nothing: NULL fields and microseconds are written.
    pub fn for_table(timezone: Tz) -> Self {
        Self {
            timezone,
            explicit_nulls: true,
            truncate_to_millis: false,
            epoch_unit: None,
            timestamp_format: None,
            timestamp_ntz_format: None,
            date_format: None,
        }
    }

    /// As Spark's `to_json`.
    pub fn for_function(timezone: Tz) -> Self {
        Self {
            explicit_nulls: false,
            truncate_to_millis: true,
            ..Self::for_table(timezone)
        }
    }
}

type WriteValue = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync>;

/// Writes the rows of one array or batch.
pub struct Encoder {
    nulls: Option<NullBuffer>,
    write_value: WriteValue,
}

impl Encoder {
    pub fn new(array: &dyn Array, options: &EncodeOptions) -> Result<Self> {
        Ok(Self {
            nulls: array.logical_nulls(),
            write_value: value_writer(array, options)?,
        })
    }

    /// Each row is an object.
    pub fn for_batch(batch: &RecordBatch, options: &EncodeOptions) -> Result<Self> {
        Self::new(&StructArray::from(batch.clone()), options)
    }

    /// Appends one row as UTF-8, with no line break.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            out.extend_from_slice(b"null");
        } else {
            (self.write_value)(row, out);
        }
    }

    pub fn text(&self, row: usize) -> String {
        let mut out = Vec::new();
        self.write(row, &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

/// Appends `text` quoted and escaped.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    if plain_len(text.as_bytes()) == text.len() {
        quoted(out, |out| out.extend_from_slice(text.as_bytes()));
    } else {
        serde_json::to_writer(out, text).expect("a Vec takes any write");
    }
}

fn quoted(out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    contents(out);
    out.push(b'"');
}

fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn value_writer(array: &dyn Array, options: &EncodeOptions) -> Result<WriteValue> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean().clone();
            Box::new(move |row, out| {
                out.extend_from_slice(if values.value(row) { b"true" } else { b"false" })
            })
        }
        DataType::Int32 => primitive::<Int32Type>(array, write_integer),
        DataType::Int64 => primitive::<Int64Type>(array, write_integer),
        DataType::Float32 => primitive::<Float32Type>(array, write_float),
        DataType::Float64 => primitive::<Float64Type>(array, write_double),
        &DataType::Decimal128(_, scale) => primitive::<Decimal128Type>(array, move |value, out| {
            write_number(
                true,
                |text| rillway_text::write_decimal(value, scale, text),
                out,
            );
        }),
        DataType::Utf8 => {
            let values = array.as_string::<i32>().clone();
            Box::new(move |row, out| write_string(values.value(row), out))
        }
        DataType::Binary => binary(array),
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            binary(&cast(array, &DataType::Binary)?)
        }
        DataType::Date32 if let Some(format) = options.date_format.clone() => {
            primitive::<Date32Type>(array, move |days, out| {
                write_string(&format(days.into()), out)
            })
        }
        DataType::Timestamp(_, zone) => {
            let micros = cast(
                array,
                &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            )?;
            timestamp(&micros, zone.is_some(), options)
        }
        DataType::List(_) => list(array, options)?,
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            list(&cast(array, &DataType::List(item.clone()))?, options)?
        }
        DataType::Map(..) => map(array, options)?,
        DataType::Struct(_) => object(array.as_struct(), options)?,
        DataType::Dictionary(_, values) => value_writer(&cast(array, values)?, options)?,
        _ => displayed(array)?,
    })
}

fn primitive<T: ArrowPrimitiveType>(
    array: &dyn Array,
    write: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'static,
) -> WriteValue {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

pub fn write_double(value: f64, out: &mut Vec<u8>) {
    write_number(
        value.is_finite(),
        |text| rillway_text::write_double(value, text),
        out,
    );
}

fn write_float(value: f32, out: &mut Vec<u8>) {
    write_number(
        value.is_finite(),
        |text| rillway_text::write_float(value, text),
        out,
    );
}

/// JSON has no number for NaN or the infinities, so they are strings.
fn write_number(is_finite: bool, spell: impl FnOnce(&mut String), out: &mut Vec<u8>) {
    thread_local!(static TEXT: RefCell<String> = const { RefCell::new(String::new()) });
    TEXT.with_borrow_mut(|text| {
        text.clear();
        spell(text);
        if is_finite {
            out.extend_from_slice(text.as_bytes());
        } else {
            write_string(text, out);
        }
    });
}

fn binary(array: &dyn Array) -> WriteValue {
    let values = array.as_binary::<i32>().clone();
    Box::new(move |row, out| {
        let text = base64::display::Base64Display::new(values.value(row), &BASE64_STANDARD);
        write!(out, "\"{text}\"").expect("a Vec takes any write");
    })
}

fn timestamp(array: &dyn Array, is_instant: bool, options: &EncodeOptions) -> WriteValue {
    let format = if is_instant {
        &options.timestamp_format
    } else {
        &options.timestamp_ntz_format
    }
    .clone();
    let (zone, unit) = (is_instant.then_some(options.timezone), options.epoch_unit);
    let truncate = options.truncate_to_millis;
    primitive::<TimestampMicrosecondType>(array, move |micros, out| match (&format, unit) {
        (Some(format), _) => write_string(&format(micros), out),
        (None, Some(unit)) => write_integer(unit.count(micros), out),
        (None, None) => {
            let dropped = if truncate { micros.rem_euclid(1000) } else { 0 };
            quoted(out, |out| {
                write_timestamp(micros.saturating_sub(dropped), zone, out)
            });
        }
    })
}

/// The rarer types are written as Arrow displays them.
fn displayed(array: &dyn Array) -> Result<WriteValue> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
    let mut texts = arrow::array::StringBuilder::new();
    for row in 0..array.len() {
        formatter.value(row).write(&mut texts)?;
        texts.append_value("");
    }
    let texts = texts.finish();
    Ok(if array.data_type().is_numeric() {
        Box::new(move |row, out| out.extend_from_slice(texts.value(row).as_bytes()))
    } else {
        Box::new(move |row, out| write_string(texts.value(row), out))
    })
}

/// Writes what `item` writes for each of `items`, between brackets.
fn delimited<I>(
    brackets: &[u8; 2],
    items: impl Iterator<Item = I>,
    out: &mut Vec<u8>,
    item: impl Fn(I, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for each in items {
        item(each, out);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(brackets[1]);
}

fn list(array: &dyn Array, options: &EncodeOptions) -> Result<WriteValue> {
    let offsets = array.as_list::<i32>().offsets().clone();
    let items = Encoder::new(array.as_list::<i32>().values(), options)?;
    Ok(Box::new(move |row, out| {
        delimited(b"[]", offsets[row]..offsets[row + 1], out, |item, out| {
            items.write(item as usize, out)
        });
    }))
}

fn map(array: &dyn Array, options: &EncodeOptions) -> Result<WriteValue> {
    let offsets = array.as_map().offsets().clone();
    let keys = Encoder::new(array.as_map().keys(), options)?;
    let values = Encoder::new(array.as_map().values(), options)?;
    Ok(Box::new(move |row, out| {
        delimited(b"{}", offsets[row]..offsets[row + 1], out, |entry, out| {
            let start = out.len();
            keys.write(entry as usize, out);
            if out[start] != b'"' {
                let key = out.split_off(start);
                write_string(&String::from_utf8_lossy(&key), out);
            }
            out.push(b':');
            values.write(entry as usize, out);
        });
    }))
}

fn object(array: &StructArray, options: &EncodeOptions) -> Result<WriteValue> {
    let mut members = Vec::new();
    for (field, column) in array.fields().iter().zip(array.columns()) {
        let mut label = Vec::new();
        write_string(field.name(), &mut label);
        label.push(b':');
        members.push((label, Encoder::new(column, options)?));
    }
    let explicit_nulls = options.explicit_nulls;
    Ok(Box::new(move |row, out| {
        let written = members
            .iter()
            .filter(|(_, values)| explicit_nulls || !values.is_null(row));
        delimited(b"{}", written, out, |(label, values), out| {
            out.extend_from_slice(label);
            values.write(row, out);
        });
    }))
}
