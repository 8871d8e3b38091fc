//! Writes columns as the fields of a Protobuf message.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use prost::encoding::WireType;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};

use super::field::{tag, write_delimited, write_nested};
use super::known::Known;
use super::mapping::{describe, describe_field, entry_fields};
use crate::Malformed;
use crate::binary::cells::{self, INT32, INT64, Write, cannot_write, each, each_slice};
use crate::binary::columns::match_columns;
use crate::binary::wire::{self, Fault, write_varint, write_zigzag};
use crate::json::EncodeOptions;

type Result<T> = std::result::Result<T, Malformed>;

/// `rows` is a struct.
pub fn row_writer(
    message: &MessageDescriptor,
    rows: &ArrayRef,
    options: &EncodeOptions,
) -> Result<Write> {
    message_writer(message, rows.as_struct(), options)
}

/// Writes a field's tag and one value.
struct Tagged {
    number: u32,
    wire: WireType,
    nulls: Option<NullBuffer>,
    /// Writes no length.
    value: Write,
    /// Its type's default is left out.
    is_implicit: bool,
}

impl Tagged {
    fn new(field: &FieldDescriptor, array: &ArrayRef, options: &EncodeOptions) -> Result<Self> {
        let kind = field.kind();
        Ok(Self {
            number: field.number(),
            wire: if field.is_group() {
                WireType::StartGroup
            } else {
                kind.wire_type()
            },
            nulls: array.logical_nulls(),
            value: value_writer(&kind, array, options)?,
            is_implicit: false,
        })
    }

    #[inline(always)]
    fn write_untagged(&self, row: usize, out: &mut Vec<u8>) -> wire::Result {
        if is_null(&self.nulls, row) {
            return Err(Fault::value(
                "it holds a NULL, which Protobuf does not allow there",
            ));
        }
        (self.value)(row, out)
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> wire::Result {
        let start = out.len();
        write_varint(tag(self.number, self.wire), out);
        let after_tag = out.len();
        match self.wire {
            WireType::LengthDelimited => write_delimited(out, |out| self.write_untagged(row, out))?,
            WireType::StartGroup => {
                self.write_untagged(row, out)?;
                write_varint(tag(self.number, WireType::EndGroup), out);
            }
            _ => self.write_untagged(row, out)?,
        }
        if self.is_implicit && out[after_tag..].iter().all(|&byte| byte == 0) {
            out.truncate(start);
        }
        Ok(())
    }
}

#[inline(always)]
fn is_null(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
}

struct Member {
    name: String,
    nulls: Option<NullBuffer>,
    is_required: bool,
    /// The earlier members of its `oneof`.
    rivals: Vec<Option<NullBuffer>>,
    write: Write,
}

impl Member {
    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> wire::Result {
        if is_null(&self.nulls, row) {
            return match self.is_required {
                true => Err(Fault::value("it is NULL, but the field is required")),
                false => Ok(()),
            };
        }
        if !self.rivals.iter().all(|rival| is_null(rival, row)) {
            return Err(Fault::value("another field of its oneof is set too"));
        }
        (self.write)(row, out)
    }
}

fn message_writer(
    message: &MessageDescriptor,
    array: &StructArray,
    options: &EncodeOptions,
) -> Result<Write> {
    let fields: Vec<_> = message.fields().collect();
    let names: Vec<_> = fields.iter().map(FieldDescriptor::name).collect();
    let columns = match_columns(array.fields(), message.full_name(), &names)?;
    let (mut members, mut oneofs) = (Vec::new(), Vec::new());
    for (field, column) in fields.iter().zip(columns) {
        let Some(column) = column.map(|column| array.column(column)) else {
            if field.is_required() {
                let cause = "the schema requires this field, and no column has its name";
                return Err(Malformed::record(cause).within(field.name()));
            }
            continue;
        };
        let oneof = field.containing_oneof();
        let rivals = oneofs
            .iter()
            .filter(|(other, _)| Some(other) == oneof.as_ref());
        members.push(Member {
            name: field.name().to_owned(),
            nulls: column.logical_nulls(),
            is_required: field.is_required(),
            rivals: rivals
                .map(|(_, nulls): &(_, Option<NullBuffer>)| nulls.clone())
                .collect(),
            write: field_writer(field, column, options)
                .map_err(|fault| fault.within(field.name()))?,
        });
        oneofs.extend(oneof.map(|oneof| (oneof, column.logical_nulls())));
    }
    Ok(Box::new(move |row, out| {
        for member in &members {
            member
                .write(row, out)
                .map_err(|fault| fault.within(&member.name))?;
        }
        Ok(())
    }))
}

fn field_writer(
    field: &FieldDescriptor,
    array: &ArrayRef,
    options: &EncodeOptions,
) -> Result<Write> {
    let number = field.number();
    Ok(match (entry_fields(field), array.data_type()) {
        (Some((key, value)), DataType::Map(..)) => {
            let map = array.as_map();
            let keys = typed_keys(map.keys(), &key.kind());
            let keys = keys.ok_or_else(|| cannot_write(map.keys(), "a map's key"))?;
            let keys = Tagged::new(&key, &keys, options)?;
            let values = Tagged::new(&value, map.values(), options)?;
            let offsets = map.offsets().clone();
            Box::new(move |row, out| {
                cells::items(&offsets, row).try_for_each(|entry| {
                    if is_null(&keys.nulls, entry) {
                        return Err(Fault::value(
                            "a key does not have the type of the map's keys",
                        ));
                    }
                    write_nested(number, out, |out| {
                        keys.write(entry, out)?;
                        values.write(entry, out)
                    })
                })
            })
        }
        (None, DataType::List(_)) if field.is_list() => {
            let list = array.as_list::<i32>();
            let items = Tagged::new(field, list.values(), options)?;
            let (offsets, is_packed) = (list.offsets().clone(), field.is_packed());
            Box::new(move |row, out| match cells::items(&offsets, row) {
                mut range if is_packed && !range.is_empty() => write_nested(number, out, |out| {
                    range.try_for_each(|item| items.write_untagged(item, out))
                }),
                mut range => range.try_for_each(|item| items.write(item, out)),
            })
        }
        _ if field.is_list() || field.is_map() => {
            return Err(cannot_write(array, &describe_field(field)));
        }
        _ => {
            let single = Tagged {
                is_implicit: !field.supports_presence(),
                ..Tagged::new(field, array, options)?
            };
            Box::new(move |row, out| single.write(row, out))
        }
    })
}

/// A map's keys in the type that the schema gives them. One that has no such value is NULL.
fn typed_keys(keys: &ArrayRef, kind: &Kind) -> Option<ArrayRef> {
    let keys = cells::keys(keys)?;
    let texts = keys.as_string::<i32>().iter();
    Some(match kind {
        Kind::String => keys.clone(),
        Kind::Bool => Arc::new(BooleanArray::from_iter(
            texts.map(|text| text?.parse::<bool>().ok()),
        )),
        _ => {
            let numbers = Decimal128Array::from_iter(texts.map(|text| text?.parse::<i128>().ok()));
            Arc::new(numbers.with_data_type(DataType::Decimal128(38, 0)))
        }
    })
}

fn value_writer(kind: &Kind, array: &ArrayRef, options: &EncodeOptions) -> Result<Write> {
    let write = match (kind, array.data_type()) {
        (Kind::Message(message), DataType::Struct(_)) => {
            return message_writer(message, array.as_struct(), options);
        }
        (Kind::Message(message), _) => match (Known::of(message), message.get_field(1)) {
            (Some(Known::Wrapper(_)), Some(value)) => return field_writer(&value, array, options),
            (Some(known), _) => known.writer(array),
            (None, _) => encoded_writer(message.clone(), array),
        },
        _ => scalar_writer(kind, array, options),
    };
    write.ok_or_else(|| cannot_write(array, &describe(kind)))
}

/// A `BINARY` column holds messages in their own encoding.
fn encoded_writer(message: MessageDescriptor, array: &ArrayRef) -> Option<Write> {
    Some(each_slice(
        array.as_binary_opt()?.clone(),
        move |bytes, out| {
            DynamicMessage::decode(message.clone(), bytes)
                .map_err(|_| Fault::value("the bytes do not encode the field's message"))?;
            copy(bytes, out)
        },
    ))
}

fn copy(bytes: &[u8], out: &mut Vec<u8>) -> wire::Result {
    out.extend_from_slice(bytes);
    Ok(())
}

fn scalar_writer(kind: &Kind, array: &ArrayRef, options: &EncodeOptions) -> Option<Write> {
    let varint = |value, out: &mut Vec<u8>| write_varint(value as u64, out);
    let zigzag = |value, out: &mut Vec<u8>| write_zigzag(value as i64, out);
    let four = |value, out: &mut Vec<u8>| out.extend_from_slice(&(value as u32).to_le_bytes());
    let eight = |value, out: &mut Vec<u8>| out.extend_from_slice(&(value as u64).to_le_bytes());
    let (uint32, uint64) = (0..=u32::MAX.into(), 0..=u64::MAX.into());
    Some(match kind {
        Kind::Enum(symbols) if *array.data_type() == DataType::Utf8 => {
            let symbols = symbols
                .values()
                .map(|value| (value.name().as_bytes().to_vec(), value.number()));
            let numbers: HashMap<_, _> = symbols.collect();
            each_slice(cells::bytes(array)?, move |text, out| {
                // A number that the schema has no name for was read as its digits.
                let number = numbers
                    .get(text)
                    .copied()
                    .or_else(|| crate::columns::scalar::parse(text));
                write_varint(number.ok_or_else(|| cells::not_a_symbol(text))? as u64, out);
                Ok(())
            })
        }
        Kind::Int32 | Kind::Enum(_) => cells::integers(array, options, ("int32", INT32), varint)?,
        Kind::Int64 => cells::integers(array, options, ("int64", INT64), varint)?,
        Kind::Uint32 => cells::integers(array, options, ("uint32", uint32), varint)?,
        Kind::Uint64 => cells::integers(array, options, ("uint64", uint64), varint)?,
        Kind::Sint32 => cells::integers(array, options, ("sint32", INT32), zigzag)?,
        Kind::Sint64 => cells::integers(array, options, ("sint64", INT64), zigzag)?,
        Kind::Fixed32 => cells::integers(array, options, ("fixed32", uint32), four)?,
        Kind::Fixed64 => cells::integers(array, options, ("fixed64", uint64), eight)?,
        Kind::Sfixed32 => cells::integers(array, options, ("sfixed32", INT32), four)?,
        Kind::Sfixed64 => cells::integers(array, options, ("sfixed64", INT64), eight)?,
        Kind::Double => each(cells::floats(array)?, |value, out| {
            copy(&value.to_le_bytes(), out)
        }),
        Kind::Float => each(cells::floats(array)?, |value, out| {
            copy(&cells::narrow(value)?.to_le_bytes(), out)
        }),
        Kind::Bool => {
            let values = array.as_boolean_opt()?.clone();
            Box::new(move |row, out| copy(&[values.value(row).into()], out))
        }
        Kind::String => each_slice(cells::texts(array, options)?, copy),
        Kind::Bytes => each_slice(cells::bytes(array)?, copy),
        Kind::Message(_) => return None,
    })
}
