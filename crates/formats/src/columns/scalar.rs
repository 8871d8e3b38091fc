//! What one token means as a value of a column's type.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use rillway_text::{parse_date, parse_decimal};

use super::{Column, DecodeOptions, ParseTime, Values};
use crate::time::{EpochUnit, TimeParser, has_month};

/// A token that is not `null`, an array or an object.
#[derive(Clone, Copy)]
pub enum Token<'a> {
    Boolean(bool),
    Number(&'a [u8]),
    String(&'a str),
}

/// The types that are held as an `i64`.
pub enum Integer {
    Within(RangeInclusive<i64>),
    Boolean,
    Date(Option<ParseTime>),
    Timestamp(Timestamps),
    /// Microseconds. No token is one.
    Interval,
}

impl Integer {
    fn convert(&mut self, token: Token) -> Option<i64> {
        match (self, token) {
            (Self::Within(range), Token::Number(text)) => {
                parse(text).filter(|value| range.contains(value))
            }
            (Self::Boolean, Token::Boolean(value)) => Some(value.into()),
            (Self::Date(Some(format)), Token::String(text)) => format(text),
            (Self::Date(None), Token::String(text)) if has_month(text) => {
                parse_date(text).map(i64::from)
            }
            (Self::Timestamp(timestamps), Token::String(text)) => timestamps.parse(text.as_bytes()),
            (Self::Timestamp(timestamps), Token::Number(text)) => timestamps.unit?.parse(text),
            _ => None,
        }
    }
}

pub struct Timestamps {
    iso: TimeParser,
    format: Option<ParseTime>,
    pub unit: Option<EpochUnit>,
}

impl Timestamps {
    pub fn new(is_instant: bool, options: &DecodeOptions) -> Self {
        let format = if is_instant {
            &options.timestamp_format
        } else {
            &options.timestamp_ntz_format
        };
        Self {
            iso: TimeParser::new(is_instant.then_some(options.timezone)),
            format: format.clone(),
            unit: options.epoch_unit,
        }
    }

    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Option<i64> {
        match &self.format {
            Some(format) => format(std::str::from_utf8(text).ok()?),
            None => self.iso.parse(text),
        }
    }
}

fn float(token: Token) -> Option<f64> {
    match token {
        Token::Number(text) => parse(text),
        Token::String("NaN") => Some(f64::NAN),
        Token::String("Infinity" | "+Infinity" | "INF" | "+INF") => Some(f64::INFINITY),
        Token::String("-Infinity" | "-INF") => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

fn decimal(token: Token, precision: u8, scale: i8) -> Option<i128> {
    let text = match token {
        Token::Number(text) => std::str::from_utf8(text).ok()?,
        Token::String(text) => text,
        Token::Boolean(_) => return None,
    };
    parse_decimal(text, precision, scale)
}

pub fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// `None` if the token does not suit the type.
pub fn push_token(token: Token, values: &mut Values) -> Option<()> {
    match (values, token) {
        (Values::Integer { values, kind }, _) => values.push(kind.convert(token)?),
        (Values::Float(values), _) => values.push(float(token)?),
        (
            Values::Decimal {
                values,
                precision,
                scale,
            },
            _,
        ) => values.push(decimal(token, *precision, *scale)?),
        (Values::Binary(bytes), Token::String(text)) => {
            BASE64_STANDARD.decode_vec(text, &mut bytes.data).ok()?;
            bytes.end_row();
        }
        _ => return None,
    }
    Some(())
}

/// What a column takes, for an error.
#[cold]
pub fn expectation(column: &Column) -> String {
    let (has_pattern, has_unit) = match &column.values {
        Values::Integer {
            kind: Integer::Timestamp(timestamps),
            ..
        } => (timestamps.format.is_some(), timestamps.unit.is_some()),
        Values::Integer {
            kind: Integer::Date(format),
            ..
        } => (format.is_some(), false),
        _ => (false, false),
    };
    match column.data_type {
        DataType::Boolean => "true or false",
        DataType::Int8 => "a TINYINT",
        DataType::Int16 => "a SMALLINT",
        DataType::Int32 => "an INT",
        DataType::Int64 => "a BIGINT",
        DataType::Float32 | DataType::Float64 => "a number",
        DataType::Decimal128(precision, scale) => return format!("a DECIMAL({precision},{scale})"),
        DataType::Date32 | DataType::Timestamp(..) if has_pattern => "text in the declared pattern",
        DataType::Date32 => "a date such as \"2026-01-31\" (for other forms, set the option dateFormat)",
        DataType::Timestamp(..) if has_unit => "a timestamp, as text or as a number in the declared unit",
        DataType::Timestamp(..) => {
            "a timestamp such as \"2026-01-31T10:00:00Z\" (for other forms, set the option timestampFormat or timestampUnit)"
        }
        DataType::Binary => "Base64 text",
        DataType::List(_) => "an array",
        _ => "an object",
    }
    .to_owned()
}
