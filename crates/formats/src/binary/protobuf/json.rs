//! `google.protobuf.Struct`, `ListValue` and `Value`, which are JSON text in SQL.

use prost::encoding::WireType::{self, LengthDelimited, SixtyFourBit, Varint};
use serde_json::Value as Parsed;

use super::field::{numbered, tag, write_nested, wrong_wire_type};
use crate::Malformed;
use crate::binary::MAX_DEPTH;
use crate::binary::value::unfit;
use crate::binary::wire::{Fault, Input, Result, write_varint};
use crate::columns::{Column, Values};
use crate::json::{write_double, write_string};

/// A double holds every whole number up to this one.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy)]
pub enum Json {
    Object,
    Array,
    Any,
}

impl Json {
    pub fn push(self, message: &[u8], column: &mut Column) -> Result {
        let Values::Text { bytes, .. } = &mut column.values else {
            return Err(Fault::value(unfit(&column.data_type, "JSON")));
        };
        self.spell(message, 0, &mut bytes.data)?;
        bytes.end_row();
        Ok(())
    }

    fn spell(self, message: &[u8], depth: usize, out: &mut Vec<u8>) -> Result {
        let [open, close] = match self {
            _ if depth > MAX_DEPTH => return Err(Fault::too_deep()),
            Self::Any => return spell_value(message, depth, out),
            Self::Object => *b"{}",
            Self::Array => *b"[]",
        };
        out.push(open);
        let mut input = Input(message);
        while !input.0.is_empty() {
            let (1, LengthDelimited, mut item) = input.field()? else {
                continue;
            };
            if let Self::Object = self {
                let [key, value] = numbered(item.bytes, [LengthDelimited; 2])?;
                spell_string(key.bytes, out)?;
                out.push(b':');
                item = value;
            }
            spell_value(item.bytes, depth, out)?;
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(close);
        Ok(())
    }

    pub fn write(self, text: &[u8], out: &mut Vec<u8>) -> Result {
        let expected = match (self, serde_json::from_slice(text)) {
            (Self::Any, Ok(value)) => return write_value(&value, out),
            (Self::Object, Ok(value @ Parsed::Object(_)))
            | (Self::Array, Ok(value @ Parsed::Array(_))) => return write_items(&value, out),
            (Self::Any, _) => "JSON",
            (Self::Object, _) => "a JSON object",
            (Self::Array, _) => "a JSON array",
        };
        Err(Malformed::mismatch(expected, text).into())
    }
}

fn spell_string(bytes: &[u8], out: &mut Vec<u8>) -> Result {
    let text = std::str::from_utf8(bytes).map_err(|_| Fault::value("a string is not UTF-8"))?;
    write_string(text, out);
    Ok(())
}

fn spell_value(message: &[u8], depth: usize, out: &mut Vec<u8>) -> Result {
    let (mut input, mut last) = (Input(message), None);
    while !input.0.is_empty() {
        last = Some(input.field()?).filter(|field| field.0 <= 6).or(last);
    }
    match last {
        None | Some((1, Varint, _)) => out.extend_from_slice(b"null"),
        Some((2, SixtyFourBit, raw)) => match f64::from_bits(raw.bits) {
            whole if whole.fract() == 0.0 && whole.abs() <= MAX_EXACT => {
                out.extend_from_slice(itoa::Buffer::new().format(whole as i64).as_bytes())
            }
            number => write_double(number, out),
        },
        Some((3, LengthDelimited, raw)) => spell_string(raw.bytes, out)?,
        Some((4, Varint, raw)) => {
            out.extend_from_slice(if raw.bits != 0 { b"true" } else { b"false" })
        }
        Some((5, LengthDelimited, raw)) => Json::Object.spell(raw.bytes, depth + 1, out)?,
        Some((6, LengthDelimited, raw)) => Json::Array.spell(raw.bytes, depth + 1, out)?,
        Some(_) => return Err(wrong_wire_type()),
    }
    Ok(())
}

fn write_text(number: u32, text: &str, out: &mut Vec<u8>) -> Result {
    write_nested(number, out, |out| {
        out.extend_from_slice(text.as_bytes());
        Ok(())
    })
}

/// serde_json's limit on nesting bounds the recursion.
fn write_value(value: &Parsed, out: &mut Vec<u8>) -> Result {
    let mut plain = |number, wire: WireType, bytes: &[u8]| {
        write_varint(tag(number, wire), out);
        out.extend_from_slice(bytes);
        Ok(())
    };
    match value {
        Parsed::Null => plain(1, Varint, &[0]),
        Parsed::Number(number) => plain(
            2,
            SixtyFourBit,
            &number.as_f64().unwrap_or(f64::NAN).to_le_bytes(),
        ),
        Parsed::Bool(value) => plain(4, Varint, &[(*value).into()]),
        Parsed::String(text) => write_text(3, text, out),
        Parsed::Object(_) => write_nested(5, out, |out| write_items(value, out)),
        Parsed::Array(_) => write_nested(6, out, |out| write_items(value, out)),
    }
}

fn write_items(value: &Parsed, out: &mut Vec<u8>) -> Result {
    for item in value.as_array().into_iter().flatten() {
        write_nested(1, out, |out| write_value(item, out))?;
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        write_nested(1, out, |out| {
            write_text(1, key, out)?;
            write_nested(2, out, |out| write_value(item, out))
        })?;
    }
    Ok(())
}
