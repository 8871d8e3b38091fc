//! The fields of a message, as they are on the wire.

use prost::encoding::WireType;
use prost_reflect::Kind;

use crate::binary::MAX_DEPTH;
use crate::binary::value::Value;
use crate::binary::wire::{Fault, Input, Result, from_zigzag, write_varint};
use crate::columns::Column;

/// A field's value. The default of every type is the one with no bits and no bytes.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a> {
    pub bits: u64,
    pub bytes: &'a [u8],
}

impl<'a> Input<'a> {
    /// The next field's number, wire type and value.
    #[inline(always)]
    pub fn field(&mut self) -> Result<(u32, WireType, Raw<'a>)> {
        let (number, wire) = self.tag()?;
        let raw = match wire {
            WireType::StartGroup => self.group(number)?,
            _ => self.raw(wire)?,
        };
        Ok((number, wire, raw))
    }

    #[inline(always)]
    fn tag(&mut self) -> Result<(u32, WireType)> {
        let tag = self.varint()?;
        let wire = match tag & 7 {
            _ if !(8..=u32::MAX.into()).contains(&tag) => {
                return Err(Fault::syntax("a field's number is out of range"));
            }
            0 => WireType::Varint,
            1 => WireType::SixtyFourBit,
            2 => WireType::LengthDelimited,
            3 => WireType::StartGroup,
            4 => WireType::EndGroup,
            5 => WireType::ThirtyTwoBit,
            _ => return Err(Fault::syntax("a field has an unknown wire type")),
        };
        Ok((tag as u32 >> 3, wire))
    }

    #[inline(always)]
    pub fn raw(&mut self, wire: WireType) -> Result<Raw<'a>> {
        let bits = match wire {
            WireType::Varint => self.varint()?,
            WireType::SixtyFourBit => u64::from_le_bytes(self.array()?),
            WireType::ThirtyTwoBit => u32::from_le_bytes(self.array()?).into(),
            WireType::LengthDelimited => {
                let length = self.varint()?;
                let bytes = self.take(length)?;
                return Ok(Raw { bits: 0, bytes });
            }
            _ => return Err(Fault::syntax("a group ends that has not started")),
        };
        Ok(Raw { bits, bytes: &[] })
    }

    /// What lies between a group's start, which has been read, and its end.
    #[cold]
    fn group(&mut self, number: u32) -> Result<Raw<'a>> {
        let (start, mut open) = (*self, vec![number]);
        loop {
            let bytes = self.since(start);
            match self.tag()? {
                (_, WireType::StartGroup) if open.len() == MAX_DEPTH => {
                    return Err(Fault::too_deep());
                }
                (inner, WireType::StartGroup) => open.push(inner),
                (inner, WireType::EndGroup) if open.last() == Some(&inner) => drop(open.pop()),
                (_, wire) => drop(self.raw(wire)?),
            }
            if open.is_empty() {
                return Ok(Raw { bits: 0, bytes });
            }
        }
    }
}

/// The last values of a small message's fields, numbered from 1, which have these wire types.
#[inline]
pub fn numbered<const N: usize>(message: &[u8], wires: [WireType; N]) -> Result<[Raw<'_>; N]> {
    let (mut input, mut values) = (Input(message), [Raw::default(); N]);
    while !input.0.is_empty() {
        let (number, wire, raw) = input.field()?;
        match wires.get(number as usize - 1) {
            Some(&expected) if expected == wire => values[number as usize - 1] = raw,
            Some(_) => return Err(wrong_wire_type()),
            None => {}
        }
    }
    Ok(values)
}

#[cold]
pub fn wrong_wire_type() -> Fault {
    Fault::value("its encoding is that of another type than the schema gives")
}

#[inline(always)]
pub fn push_scalar(kind: &Kind, Raw { bits, bytes }: Raw, column: &mut Column) -> Result {
    let integer = match kind {
        Kind::Double => return Value::Float(f64::from_bits(bits)).push(column),
        Kind::Float => return Value::Float(f32::from_bits(bits as u32).into()).push(column),
        Kind::Bool => return Value::Boolean(bits != 0).push(column),
        Kind::String => return Value::Text(bytes).push(column),
        Kind::Bytes | Kind::Message(_) => return Value::Bytes(bytes).push(column),
        Kind::Uint64 | Kind::Fixed64 if bits > i64::MAX as u64 => {
            return Value::Decimal(bits.into(), 0).push(column);
        }
        Kind::Sfixed32 => (bits as i32).into(),
        // Some writers leave a negative number's sign in bit 31. A number that is wider still, from
        // a writer whose field has grown to 64 bits, is kept whole for the column to judge.
        Kind::Int32 | Kind::Enum(_) if bits <= u32::MAX.into() => (bits as i32).into(),
        Kind::Sint32 | Kind::Sint64 => from_zigzag(bits),
        _ => bits as i64,
    };
    Value::Integer(integer).push(column)
}

#[inline(always)]
pub fn tag(number: u32, wire: WireType) -> u64 {
    u64::from(number) << 3 | wire as u64
}

/// Writes a number's field, unless it is zero.
pub fn write_number(number: u32, value: i64, out: &mut Vec<u8>) {
    if value != 0 {
        write_varint(tag(number, WireType::Varint), out);
        write_varint(value as u64, out);
    }
}

/// Writes a field of whatever `contents` appends.
pub fn write_nested(
    number: u32,
    out: &mut Vec<u8>,
    contents: impl FnOnce(&mut Vec<u8>) -> Result,
) -> Result {
    write_varint(tag(number, WireType::LengthDelimited), out);
    write_delimited(out, contents)
}

/// Writes what `contents` appends, after its length. Most lengths take one byte.
#[inline(always)]
pub fn write_delimited(out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>) -> Result) -> Result {
    let start = out.len();
    out.push(0);
    contents(out)?;
    let (end, length) = (out.len(), out.len() - start - 1);
    if length < 0x80 {
        out[start] = length as u8;
        return Ok(());
    }
    write_varint(length as u64 >> 7, out);
    let more = out.len() - end;
    out[start] = length as u8 | 0x80;
    out[start + 1..].rotate_right(more);
    Ok(())
}
