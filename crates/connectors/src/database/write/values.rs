//! Rows as the tab-separated lines that both `COPY` and `LOAD DATA` read.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use arrow::error::ArrowError;
use rillway_formats::json::{self, EncodeOptions};
use rillway_text::{MICROS_PER_DAY, Zone};

use crate::database::dialect::{Dialect, offset_text};

pub const NULL: &str = r"\N";

/// The years 1 to 9999.
const DAYS: Range<i64> = -719_162..2_932_897;

/// Why the database could not hold a value.
type Written = Result<(), &'static str>;
type WriteValue<'a> = Box<dyn Fn(usize, &mut String) -> Written + 'a>;

pub struct LineWriter<'a> {
    columns: Vec<(Option<NullBuffer>, WriteValue<'a>)>,
}

impl<'a> LineWriter<'a> {
    pub fn new(columns: &'a [ArrayRef], dialect: Dialect, zone: Zone) -> Result<Self, ArrowError> {
        let column =
            |array: &'a ArrayRef| Ok((array.logical_nulls(), writer(array, dialect, zone)?));
        let columns = columns
            .iter()
            .map(column)
            .collect::<Result<_, ArrowError>>()?;
        Ok(Self { columns })
    }

    /// Appends a row with its line break. Otherwise appends nothing, and names the column to blame.
    pub fn write(&self, row: usize, out: &mut String) -> Result<(), (usize, &'static str)> {
        let start = out.len();
        for (column, (nulls, write_value)) in self.columns.iter().enumerate() {
            if column > 0 {
                out.push('\t');
            }
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.push_str(NULL);
            } else if let Err(cause) = write_value(row, out) {
                out.truncate(start);
                return Err((column, cause));
            }
        }
        out.push('\n');
        Ok(())
    }
}

/// The values of a line, still escaped.
pub fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.strip_suffix('\n').unwrap_or(line).split('\t')
}

fn writer(array: &dyn Array, dialect: Dialect, zone: Zone) -> Result<WriteValue<'_>, ArrowError> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            let (values, words) = (
                array.as_boolean(),
                dialect.pick(["false", "true"], ["0", "1"]),
            );
            Box::new(move |row, out| {
                out.push_str(words[usize::from(values.value(row))]);
                Ok(())
            })
        }
        DataType::Int8 => primitive::<Int8Type>(array, integer),
        DataType::Int16 => primitive::<Int16Type>(array, integer),
        DataType::Int32 => primitive::<Int32Type>(array, integer),
        DataType::Int64 => primitive::<Int64Type>(array, integer),
        DataType::Float32 => primitive::<Float32Type>(array, move |value, out| {
            check_float(value.into(), dialect).map(|()| rillway_text::write_float(value, out))
        }),
        DataType::Float64 => primitive::<Float64Type>(array, move |value, out| {
            check_float(value, dialect).map(|()| rillway_text::write_double(value, out))
        }),
        &DataType::Decimal128(_, scale) => primitive::<Decimal128Type>(array, move |value, out| {
            rillway_text::write_decimal(value, scale, out);
            Ok(())
        }),
        DataType::Date32 => primitive::<Date32Type>(array, |days, out| {
            check_day(days.into()).map(|()| rillway_text::write_date(days, out))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, instant) => {
            let zone = if instant.is_some() { zone } else { Zone::UTC };
            let shows_offset = instant.is_some() && dialect == Dialect::Postgres;
            primitive::<TimestampMicrosecondType>(array, move |micros, out| {
                check_day(zone.to_local(micros).div_euclid(MICROS_PER_DAY))?;
                rillway_text::write_timestamp(micros, zone, out);
                match shows_offset.then(|| zone.offset_at(micros)) {
                    Some(0) => out.push('Z'),
                    Some(offset) => _ = write!(out, "{}", offset_text(offset)),
                    None => {}
                }
                Ok(())
            })
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Box::new(move |row, out| escape(values.value(row), dialect, out))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(move |row, out| {
                out.push_str(dialect.pick(r"\\x", ""));
                let digits = values
                    .value(row)
                    .iter()
                    .flat_map(|byte| [byte >> 4, byte & 15]);
                out.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
                Ok(())
            })
        }
        list if dialect.is_array(list) => postgres_array(array, zone)?,
        _ => {
            let encoder = json::Encoder::new(array, &EncodeOptions::for_table(chrono_tz::UTC))?;
            Box::new(move |row, out| escape(&encoder.text(row), dialect, out))
        }
    })
}

fn primitive<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut String) -> Written + 'a,
) -> WriteValue<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, out| write(values[row], out))
}

fn integer(value: impl itoa::Integer, out: &mut String) -> Written {
    out.push_str(itoa::Buffer::new().format(value));
    Ok(())
}

fn check_float(value: f64, dialect: Dialect) -> Written {
    let fits = value.is_finite() || dialect == Dialect::Postgres;
    fits.then_some(()).ok_or("MySQL has no NaN and no infinity")
}

fn check_day(day: i64) -> Written {
    let fits = DAYS.contains(&day);
    fits.then_some(())
        .ok_or("its year is not between 1 and 9999")
}

fn escape(text: &str, dialect: Dialect, out: &mut String) -> Written {
    let mut plain = 0;
    // Without an early exit this loop is vectorized, and most text passes it.
    if text
        .bytes()
        .fold(false, |any, byte| any | (byte < b' ') | (byte == b'\\'))
    {
        for (at, byte) in text.bytes().enumerate() {
            let escaped = match byte {
                b'\\' => r"\\",
                b'\t' => r"\t",
                b'\n' => r"\n",
                b'\r' => r"\r",
                0 if dialect == Dialect::MySql => r"\0",
                0 => return Err("text in PostgreSQL cannot hold the character U+0000"),
                _ => continue,
            };
            out.extend([&text[plain..at], escaped]);
            plain = at + 1;
        }
    }
    out.push_str(&text[plain..]);
    Ok(())
}

/// `{"a",NULL}`. A string in it is escaped for the array, and then for the line.
fn postgres_array(array: &dyn Array, zone: Zone) -> Result<WriteValue<'_>, ArrowError> {
    let lists = array.as_list::<i32>();
    let items = lists.values();
    let write_item = match items.as_string_opt::<i32>() {
        Some(strings) => Box::new(move |item, out: &mut String| {
            let text = strings
                .value(item)
                .replace('\\', r"\\")
                .replace('"', "\\\"");
            escape(&text, Dialect::Postgres, out)
        }),
        None => writer(items, Dialect::Postgres, zone)?,
    };
    Ok(Box::new(move |row, out| {
        let [start, end] = [row, row + 1].map(|row| lists.offsets()[row] as usize);
        out.push('{');
        for item in start..end {
            out.extend((item > start).then_some(','));
            if items.is_null(item) {
                out.push_str("NULL");
            } else {
                out.push('"');
                write_item(item, out)?;
                out.push('"');
            }
        }
        out.push('}');
        Ok(())
    }))
}
