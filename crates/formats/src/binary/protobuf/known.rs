//! The well-known messages that are one SQL value.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Datelike, NaiveDate};
use prost::encoding::WireType::{LengthDelimited, Varint};
use prost_reflect::{Kind, MessageDescriptor};
use rillway_text::{MICROS_PER_SECOND, date_of, days_of};

use super::field::{numbered, push_scalar, write_nested, write_number};
use super::json::Json;
use crate::binary::cells::{self, Write, each, each_slice};
use crate::binary::columns::timestamp;
use crate::binary::value::Value;
use crate::binary::wire::{Fault, Result, significant_bytes};
use crate::columns::Column;

const INTERVAL: DataType = DataType::Duration(TimeUnit::Microsecond);

pub enum Known {
    Timestamp,
    Duration,
    Date,
    Decimal,
    Json(Json),
    /// One scalar, which can then be absent.
    Wrapper(Kind),
}

impl Known {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        let google = match message.full_name() {
            "google.type.Date" => return Some(Self::Date),
            "google.type.Decimal" => return Some(Self::Wrapper(Kind::String)),
            "confluent.type.Decimal" => return Some(Self::Decimal),
            name => name.strip_prefix("google.protobuf.")?,
        };
        Some(match google {
            "Timestamp" => Self::Timestamp,
            "Duration" => Self::Duration,
            "Struct" => Self::Json(Json::Object),
            "ListValue" => Self::Json(Json::Array),
            "Value" => Self::Json(Json::Any),
            "DoubleValue" => Self::Wrapper(Kind::Double),
            "FloatValue" => Self::Wrapper(Kind::Float),
            "Int64Value" => Self::Wrapper(Kind::Int64),
            "UInt64Value" => Self::Wrapper(Kind::Uint64),
            "Int32Value" => Self::Wrapper(Kind::Int32),
            "UInt32Value" => Self::Wrapper(Kind::Uint32),
            "BoolValue" => Self::Wrapper(Kind::Bool),
            "StringValue" => Self::Wrapper(Kind::String),
            "BytesValue" => Self::Wrapper(Kind::Bytes),
            _ => return None,
        })
    }

    /// A wrapper has the type of its scalar.
    pub fn data_type(&self) -> Result<DataType, &Kind> {
        Ok(match self {
            Self::Timestamp => timestamp(true),
            Self::Duration => INTERVAL,
            Self::Date => DataType::Date32,
            Self::Decimal => DataType::Decimal128(38, 18),
            Self::Json(_) => DataType::Utf8,
            Self::Wrapper(kind) => return Err(kind),
        })
    }

    pub fn push(&self, message: &[u8], column: &mut Column) -> Result {
        match self {
            Self::Timestamp => Value::Timestamp(micros(message)?.unwrap_or(i64::MAX)).push(column),
            Self::Duration => {
                let micros = micros(message)?;
                Value::Interval(micros.ok_or_else(|| Fault::value("the duration is too long"))?)
                    .push(column)
            }
            Self::Date => {
                let [year, month, day] = numbered(message, [Varint; 3])?.map(|raw| raw.bits as i32);
                let date = NaiveDate::from_ymd_opt(year, month as u32, day as u32);
                let no_day = || Fault::value(format!("{year}-{month}-{day} is not a whole date"));
                Value::Date(days_of(date.filter(|_| year != 0).ok_or_else(no_day)?).into())
                    .push(column)
            }
            Self::Decimal => {
                let [digits, _, scale] = numbered(message, [LengthDelimited, Varint, Varint])?;
                Value::decimal(digits.bytes, scale.bits as i32)?.push(column)
            }
            Self::Json(json) => json.push(message, column),
            Self::Wrapper(kind) => {
                let [value] = numbered(message, [kind.wire_type()])?;
                push_scalar(kind, value, column)
            }
        }
    }

    /// Writes the fields of any message but a wrapper.
    pub fn writer(&self, array: &ArrayRef) -> Option<Write> {
        let seconds_and_nanos = |seconds, micros: i64, out: &mut Vec<u8>| {
            write_number(1, seconds, out);
            write_number(2, micros * 1000, out);
            Ok(())
        };
        const SECOND: i64 = MICROS_PER_SECOND;
        Some(match self {
            Self::Timestamp => each(cells::micros(array, &timestamp(true))?, move |time, out| {
                seconds_and_nanos(time.div_euclid(SECOND), time.rem_euclid(SECOND), out)
            }),
            Self::Duration => each(cells::micros(array, &INTERVAL)?, move |span, out| {
                seconds_and_nanos(span / SECOND, span % SECOND, out)
            }),
            Self::Date => each(cells::days(array)?, |days, out| {
                let date = date_of(days);
                if !(1..=9999).contains(&date.year()) {
                    return Err(Fault::value("a google.type.Date has a year from 1 to 9999"));
                }
                write_number(1, date.year().into(), out);
                write_number(2, date.month().into(), out);
                write_number(3, date.day().into(), out);
                Ok(())
            }),
            Self::Decimal => {
                let (values, scale) = cells::decimals(array)?;
                each(values, move |value, out| {
                    write_nested(1, out, |out| {
                        out.extend_from_slice(
                            &value.to_be_bytes()[16 - significant_bytes(value)..],
                        );
                        Ok(())
                    })?;
                    let digits = value.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                    write_number(2, digits.into(), out);
                    write_number(3, scale.into(), out);
                    Ok(())
                })
            }
            &Self::Json(json) => {
                each_slice(cells::bytes(array)?, move |text, out| json.write(text, out))
            }
            Self::Wrapper(_) => return None,
        })
    }
}

#[inline]
fn micros(message: &[u8]) -> Result<Option<i64>> {
    let [seconds, nanos] = numbered(message, [Varint; 2])?;
    let whole = (seconds.bits as i64).checked_mul(MICROS_PER_SECOND);
    Ok(whole.and_then(|whole| whole.checked_add(i64::from(nanos.bits as i32) / 1000)))
}
