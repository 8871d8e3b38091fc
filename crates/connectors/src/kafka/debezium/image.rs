//! Respells the values that Debezium encodes in its own way: dates, timestamps and decimals.

use std::io::Write;

use arrow::datatypes::{DataType, Fields, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::DateTime;
use rillway_formats::Malformed;
use rillway_text::MICROS_PER_DAY;
use serde_json::Value;

use super::{Settings, each_member, members, not_json};

/// What Debezium writes for a large PostgreSQL value that an update left alone.
const UNAVAILABLE: &[u8] = b"\"__debezium_unavailable_value\"";

/// How a column's values are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelling {
    Plain,
    Days,
    /// A wall clock's time since 1970, in units of so many nanoseconds.
    Epoch(i64),
    /// Base64 of the unscaled value, where the scale is known; or an object that holds both.
    Decimal(Option<i64>),
}

pub struct Conversions {
    fields: Fields,
    settings: Settings,
    /// By field.
    spellings: Vec<Spelling>,
    has_schema: bool,
    unavailable: memchr::memmem::Finder<'static>,
    row: Vec<u8>,
}

impl Conversions {
    pub fn new(fields: Fields, settings: Settings) -> Self {
        let mut conversions = Self {
            fields,
            settings,
            spellings: Vec::new(),
            has_schema: true,
            unavailable: memchr::memmem::Finder::new(UNAVAILABLE),
            row: Vec::new(),
        };
        conversions.forget_schema();
        conversions
    }

    pub fn forget_schema(&mut self) {
        if !std::mem::take(&mut self.has_schema) {
            return;
        }
        let is_binary = self.settings.has_binary_decimals;
        let spellings = self.fields.iter().map(|field| match *field.data_type() {
            DataType::Date32 => Spelling::Days,
            DataType::Decimal128(_, scale) => Spelling::Decimal(is_binary.then_some(scale.into())),
            _ => Spelling::Plain,
        });
        self.spellings = spellings.collect();
    }

    /// `schema` describes an event or a key.
    pub fn learn_schema(&mut self, schema: &[u8]) {
        self.forget_schema();
        self.has_schema = true;
        let schema: Value = serde_json::from_slice(schema).unwrap_or_default();
        let is_image = |field: &&Value| field["field"] == "after" && field["type"] == "struct";
        let row = fields_of(&schema).iter().find(is_image).unwrap_or(&schema);
        for field in fields_of(row) {
            let Some(column) = field["field"].as_str().and_then(|name| self.column(name)) else {
                continue;
            };
            let data_type = self.fields[column].data_type();
            let name = field["name"].as_str().unwrap_or_default();
            let logical = [
                "io.debezium.time.",
                "io.debezium.data.",
                "org.apache.kafka.connect.data.",
            ]
            .iter()
            .find_map(|family| name.strip_prefix(family));
            self.spellings[column] = match (logical, data_type.is_temporal()) {
                (Some("Date"), true) => Spelling::Days,
                (Some("Timestamp"), true) => Spelling::Epoch(1_000_000),
                (Some("MicroTimestamp"), true) => Spelling::Epoch(1_000),
                (Some("NanoTimestamp"), true) => Spelling::Epoch(1),
                (Some("Decimal" | "VariableScaleDecimal"), _)
                    if !data_type.is_nested() && *data_type != DataType::Binary =>
                {
                    let scale = field["parameters"]["scale"].as_str();
                    Spelling::Decimal(scale.and_then(|scale| scale.parse().ok()))
                }
                _ => Spelling::Plain,
            };
        }
    }

    fn column(&self, key: &str) -> Option<usize> {
        let is_named = |name: &str| {
            name.eq_ignore_ascii_case(key)
                || !key.is_ascii() && name.to_lowercase() == key.to_lowercase()
        };
        self.fields.iter().position(|field| is_named(field.name()))
    }

    pub fn apply<'a>(&'a mut self, image: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let is_plain = self
            .spellings
            .iter()
            .all(|&spelling| spelling == Spelling::Plain);
        if is_plain && self.unavailable.find(image).is_none() {
            return Ok(image);
        }
        let mut row = std::mem::take(&mut self.row);
        row.clear();
        let (mut copied, mut fault) = (0, None);
        let walked = each_member(
            image,
            |key| self.column(key),
            |column, place| {
                row.extend_from_slice(&image[copied..place.start]);
                copied = place.end;
                if let Err(cause) = respell(&image[place], self.spellings[column], &mut row) {
                    fault
                        .get_or_insert(Malformed::record(cause).within(self.fields[column].name()));
                }
            },
        );
        row.extend_from_slice(&image[copied..]);
        self.row = row;
        walked.map_err(not_json)?;
        fault.map_or(Ok(&self.row), Err)
    }
}

fn fields_of(schema: &Value) -> &[Value] {
    schema["fields"].as_array().map_or(&[], Vec::as_slice)
}

/// What is not in the expected spelling is copied, for the column's decoder to judge.
fn respell(value: &[u8], spelling: Spelling, out: &mut Vec<u8>) -> Result<(), &'static str> {
    if value == UNAVAILABLE {
        return Err(
            "the database left this unchanged value out. Set REPLICA IDENTITY FULL on its table",
        );
    }
    let written = match (spelling, value) {
        (Spelling::Days, _) => integer(value).and_then(|days| {
            let day = DateTime::from_timestamp_micros(days.checked_mul(MICROS_PER_DAY)?)?;
            write!(out, "\"{}\"", day.date_naive()).ok()
        }),
        (Spelling::Epoch(nanos), _) => integer(value).and_then(|count| {
            let micros = (i128::from(count) * i128::from(nanos)).div_euclid(1000);
            let time = DateTime::from_timestamp_micros(micros.try_into().ok()?)?;
            write!(out, "\"{}\"", time.naive_utc()).ok()
        }),
        (Spelling::Decimal(_), [b'{', ..]) => match members(value, ["value", "scale"]) {
            Ok([Some(digits), Some(scale)]) => {
                integer(&value[scale]).and_then(|scale| write_decimal(&value[digits], scale, out))
            }
            _ => None,
        },
        (Spelling::Decimal(Some(scale)), [b'"', ..]) => Some(
            write_decimal(value, scale, out)
                .ok_or("expected a decimal of at most 76 digits, in Base64")?,
        ),
        (Spelling::Decimal(None), [b'"', text @ .., b'"'])
            if !text.iter().all(|byte| b"0123456789+-.eE".contains(byte)) =>
        {
            return Err(
                "expected a decimal number. For Base64, set decimalHandlingMode = 'precise' and declare the source column's scale",
            );
        }
        _ => None,
    };
    if written.is_none() {
        out.extend_from_slice(value);
    }
    Ok(())
}

fn integer(text: &[u8]) -> Option<i64> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// `quoted` holds a big-endian two's complement number.
fn write_decimal(quoted: &[u8], scale: i64, out: &mut Vec<u8>) -> Option<()> {
    let mut decoded = [0; 36];
    let text = quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let length = BASE64_STANDARD.decode_slice(text, &mut decoded).ok()?;
    let mut bytes = [if decoded[0] < 0x80 { 0 } else { 0xFF }; 32];
    bytes[32usize.checked_sub(length).filter(|_| length > 0)?..]
        .copy_from_slice(&decoded[..length]);
    let unscaled = i256::from_be_bytes(bytes).to_string();
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    match usize::try_from(scale) {
        Ok(scale @ 1..=255) => {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            write!(out, "{sign}{whole:0>1}.{fraction:0>scale$}").ok()
        }
        Ok(0) => write!(out, "{unscaled}").ok(),
        _ => write!(out, "{unscaled}e{}", scale.checked_neg()?).ok(),
    }
}
