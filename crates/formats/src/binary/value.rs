//! What a decoded value means to a column of some type.

use arrow::datatypes::DataType;
use rillway_text::{date_of, days_of, parse_decimal, parse_float, write_decimal};

use super::columns::sql_name;
use super::wire::{Fault, Result, from_big_endian};
use crate::Malformed;
use crate::columns::scalar::{Integer, Token, push_token};
use crate::columns::{Column, Values};
use crate::time::is_in_calendar;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// Not yet known to be UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Unscaled, and its scale.
    Decimal(i128, i32),
    /// Days since 1970.
    Date(i64),
    /// This and the others count microseconds.
    Timestamp(i64),
    LocalTimestamp(i64),
    Interval(i64),
}

impl Value<'_> {
    pub fn decimal(big_endian: &[u8], scale: i32) -> Result<Self> {
        from_big_endian(big_endian)
            .map(|unscaled| Self::Decimal(unscaled, scale))
            .ok_or_else(|| Fault::value("the decimal has more than 38 digits"))
    }

    /// Callers know the variant, so once inlined this is one test of the column's type.
    #[inline(always)]
    pub fn push(self, column: &mut Column) -> Result {
        use DataType::{Date32, Duration, Timestamp};
        match (self, &mut column.values, &column.data_type) {
            (
                Self::Integer(value),
                Values::Integer {
                    values,
                    kind: Integer::Within(range),
                },
                _,
            ) if range.contains(&value) => values.push(value),
            (Self::Boolean(value), Values::Integer { values, .. }, DataType::Boolean) => {
                values.push(value.into())
            }
            (Self::Float(value), Values::Float(values), _) => values.push(value),
            (Self::Text(text) | Self::Bytes(text), Values::Text { bytes, .. }, _)
                if is_utf8(text) =>
            {
                bytes.push(text)
            }
            (Self::Text(data) | Self::Bytes(data), Values::Binary(bytes), _) => bytes.push(data),
            (Self::Date(days), Values::Integer { values, .. }, Date32) if is_a_day(days) => {
                values.push(days)
            }
            (Self::Timestamp(micros), Values::Integer { values, .. }, Timestamp(_, Some(_)))
            | (Self::LocalTimestamp(micros), Values::Integer { values, .. }, Timestamp(_, None))
                if is_in_calendar(micros) =>
            {
                values.push(micros)
            }
            (Self::Interval(micros), Values::Integer { values, .. }, Duration(_)) => {
                values.push(micros)
            }
            _ => {
                if self.convert(&mut column.values).is_none() {
                    return Err(self.mismatch(&column.data_type));
                }
            }
        }
        Ok(())
    }

    /// Pushes a value to a column of another type, where that keeps its meaning.
    fn convert(self, values: &mut Values) -> Option<()> {
        match (self, values) {
            (
                Self::Integer(count),
                Values::Integer {
                    values,
                    kind: Integer::Timestamp(timestamps),
                },
            ) => values.push(timestamps.unit?.micros(count)?),
            (Self::Integer(value), Values::Float(values)) => values.push(value as f64),
            (Self::Integer(value), decimals @ Values::Decimal { .. }) => {
                Self::Decimal(value.into(), 0).convert(decimals)?
            }
            (
                Self::Decimal(unscaled, from),
                Values::Decimal {
                    values,
                    precision,
                    scale,
                },
            ) => values.push(rescale(unscaled, from, *precision, *scale)?),
            (
                Self::Float(value),
                Values::Decimal {
                    values,
                    precision,
                    scale,
                },
            ) => values.push(parse_decimal(&format!("{value:e}"), *precision, *scale)?),
            (Self::Decimal(..), Values::Float(values)) => {
                values.push(parse_float(&self.spelling())?)
            }
            (Self::Decimal(..), Values::Text { bytes, .. }) => {
                bytes.push(self.spelling().as_bytes())
            }
            (
                Self::Decimal(whole, 0),
                Values::Integer {
                    values,
                    kind: Integer::Within(range),
                },
            ) => values.push(whole.try_into().ok().filter(|n| range.contains(n))?),
            (Self::Text(text), values @ (Values::Integer { .. } | Values::Decimal { .. })) => {
                push_token(Token::String(std::str::from_utf8(text).ok()?), values)?
            }
            _ => return None,
        }
        Some(())
    }

    fn spelling(self) -> String {
        match self {
            Self::Boolean(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Text(text) | Self::Bytes(text) => match std::str::from_utf8(text) {
                Ok(text) => format!("\"{text}\""),
                Err(_) => "bytes that are not UTF-8".into(),
            },
            Self::Decimal(unscaled, scale @ 0..=38) => {
                let mut text = String::new();
                write_decimal(unscaled, scale as i8, &mut text);
                text
            }
            Self::Decimal(unscaled, scale) => format!("{unscaled}E{}", -i64::from(scale)),
            Self::Date(days) if is_a_day(days) => "a DATE".into(),
            Self::Timestamp(micros) if is_in_calendar(micros) => "a TIMESTAMP".into(),
            Self::LocalTimestamp(micros) if is_in_calendar(micros) => "a TIMESTAMP_NTZ".into(),
            Self::Interval(_) => "an INTERVAL DAY TO SECOND".into(),
            _ => "a time beyond the calendar".into(),
        }
    }

    #[cold]
    fn mismatch(self, expected: &DataType) -> Fault {
        let mut fault = Malformed::mismatch(&sql_name(expected), self.spelling().as_bytes());
        if let (Self::Integer(_), DataType::Timestamp(..)) = (self, expected) {
            fault.cause += "; the option timestampUnit says what a plain number counts";
        }
        fault.into()
    }
}

/// For a column whose type can hold no value of the schema's type `found`.
pub fn unfit(expected: &DataType, found: &str) -> String {
    format!("expected {}, found {found}", sql_name(expected))
}

#[inline(always)]
fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || std::str::from_utf8(bytes).is_ok()
}

#[inline]
fn is_a_day(days: i64) -> bool {
    const SURELY: u64 = 90_000_000;
    days.unsigned_abs() < SURELY
        || i32::try_from(days).is_ok_and(|days| days_of(date_of(days)) == days)
}

/// Rounds halves away from zero. `None` if the result has more than `precision` digits.
pub fn rescale(unscaled: i128, from: i32, precision: u8, scale: i8) -> Option<i128> {
    let shift = i64::from(scale) - i64::from(from);
    let factor = u32::try_from(shift.abs()).ok().and_then(power_of_ten);
    let value = match factor {
        _ if shift == 0 || unscaled == 0 => unscaled,
        _ if shift > 0 => unscaled.checked_mul(factor?)?,
        Some(factor) => unscaled / factor + unscaled % factor / (factor / 2),
        None => 0,
    };
    let limit = power_of_ten(precision.into());
    limit
        .is_none_or(|limit| value.unsigned_abs() < limit.unsigned_abs())
        .then_some(value)
}

fn power_of_ten(exponent: u32) -> Option<i128> {
    const POWERS: [i128; 39] = {
        let (mut powers, mut exponent) = ([1; 39], 1);
        while exponent < powers.len() {
            powers[exponent] = powers[exponent - 1] * 10;
            exponent += 1;
        }
        powers
    };
    POWERS.get(exponent as usize).copied()
}
