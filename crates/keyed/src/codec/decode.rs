//! Rows to columns. Each function takes one value from the front of every row.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, NullArray,
    NullBufferBuilder, PrimitiveArray, StringArray, StructArray, downcast_primitive,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Fields, UInt8Type};
use arrow::error::ArrowError;

use super::fixed::Fixed;
use super::{END, Style, VALID, plain_type};

type Result<T> = std::result::Result<T, ArrowError>;

#[cold]
fn malformed() -> ArrowError {
    ArrowError::InvalidArgumentError("a stored row does not match the types of its columns".into())
}

pub(super) fn column(data_type: &DataType, style: Style, rows: &mut [&[u8]]) -> Result<ArrayRef> {
    if let Some(plain) = plain_type(data_type) {
        return cast(&column(&plain, style, rows)?, data_type);
    }
    macro_rules! of_primitive {
        ($t:ty) => {
            Arc::new(primitive::<$t>(style, rows)?.with_data_type(data_type.clone()))
        };
    }
    Ok(downcast_primitive! {
        data_type => (of_primitive),
        DataType::Null => Arc::new(NullArray::new(primitive::<UInt8Type>(style, rows)?.values().len())),
        DataType::Boolean => {
            let bytes = primitive::<UInt8Type>(style, rows)?;
            Arc::new(BooleanArray::from_unary(&bytes, |byte| byte != 0))
        }
        DataType::Utf8 => {
            let mut parts: Vec<&[u8]> = Vec::with_capacity(rows.len());
            let mut length = 0;
            let (offsets, nulls) = variable(style, rows, |row| {
                let part = take_string(style, row)?;
                parts.push(part);
                length += part.len();
                Ok(length)
            })?;
            let mut text: Vec<u8> = parts.concat();
            text.iter_mut().for_each(|byte| *byte = (*byte ^ style.mask).wrapping_sub(1));
            Arc::new(StringArray::try_new(offsets, text.into(), nulls)?)
        }
        DataType::Binary => {
            let mut bytes = Vec::new();
            let (offsets, nulls) = variable(style, rows, |row| {
                take_binary(style, row, |part| bytes.extend(part.iter().map(|b| b ^ style.mask)))?;
                Ok(bytes.len())
            })?;
            Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?)
        }
        DataType::Struct(fields) => Arc::new(structs(fields, style, rows)?),
        DataType::List(item) => {
            let (offsets, elements, nulls) = lists(item.data_type(), style, rows)?;
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, elements, nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let (offsets, entries, nulls) = lists(entry.data_type(), style, rows)?;
            let entries = entries.as_struct_opt().ok_or_else(malformed)?.clone();
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?)
        }
        _ => return Err(malformed()),
    })
}

fn primitive<T>(style: Style, rows: &mut [&[u8]]) -> Result<PrimitiveArray<T>>
where
    T: ArrowPrimitiveType<Native: Fixed>,
{
    let mut values = vec![T::Native::default(); rows.len()];
    let mut nulls = NullBufferBuilder::new(rows.len());
    for (row, value) in rows.iter_mut().zip(&mut values) {
        let valid = take_marker(style, row)?;
        nulls.append(valid);
        if valid {
            *value = Fixed::read(style.mask, take(row, T::Native::WIDTH)?);
        }
    }
    Ok(PrimitiveArray::new(values.into(), nulls.finish()))
}

/// Calls `value` for each row that is not NULL; it returns the offset at which that value ends.
fn variable<'a>(
    style: Style,
    rows: &mut [&'a [u8]],
    mut value: impl FnMut(&mut &'a [u8]) -> Result<usize>,
) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>)> {
    let mut offsets = Vec::with_capacity(rows.len() + 1);
    let mut nulls = NullBufferBuilder::new(rows.len());
    let mut end = 0;
    offsets.push(end);
    for row in rows {
        let valid = take_marker(style, row)?;
        nulls.append(valid);
        if valid {
            let offset = value(row)?;
            end = i32::try_from(offset).map_err(|_| ArrowError::OffsetOverflowError(offset))?;
        }
        offsets.push(end);
    }
    Ok((OffsetBuffer::new(offsets.into()), nulls.finish()))
}

fn structs(fields: &Fields, style: Style, rows: &mut [&[u8]]) -> Result<StructArray> {
    // A NULL struct stores no fields, so its fields are read from this instead.
    let null_fields = vec![style.null; fields.len()];
    let mut nulls = NullBufferBuilder::new(rows.len());
    let mut cursors = Vec::with_capacity(rows.len());
    for row in rows.iter_mut() {
        let valid = take_marker(style, row)?;
        nulls.append(valid);
        cursors.push(if valid { *row } else { &null_fields[..] });
    }
    let columns = fields
        .iter()
        .map(|field| column(field.data_type(), style, &mut cursors))
        .collect::<Result<_>>()?;
    for (i, (row, rest)) in rows.iter_mut().zip(cursors).enumerate() {
        if nulls.is_valid(i) {
            *row = &row[row.len() - rest.len()..];
        }
    }
    StructArray::try_new_with_length(fields.clone(), columns, nulls.finish(), rows.len())
}

fn lists(
    item: &DataType,
    style: Style,
    rows: &mut [&[u8]],
) -> Result<(OffsetBuffer<i32>, ArrayRef, Option<NullBuffer>)> {
    let mut elements = Vec::new();
    let (offsets, nulls) = variable(style, rows, |row| {
        while take_continuation(style, row)? {
            elements.push(*row);
            skip(item, style, row)?;
        }
        Ok(elements.len())
    })?;
    Ok((offsets, column(item, style, &mut elements)?, nulls))
}

/// Moves `row` past one value.
pub(super) fn skip(data_type: &DataType, style: Style, row: &mut &[u8]) -> Result<()> {
    if let Some(plain) = plain_type(data_type) {
        return skip(&plain, style, row);
    }
    if !take_marker(style, row)? {
        return Ok(());
    }
    match data_type {
        DataType::Boolean => take(row, 1).map(drop),
        DataType::Utf8 => take_string(style, row).map(drop),
        DataType::Binary => take_binary(style, row, |_| {}),
        DataType::Struct(fields) => fields
            .iter()
            .try_for_each(|f| skip(f.data_type(), style, row)),
        DataType::List(item) | DataType::Map(item, _) => {
            while take_continuation(style, row)? {
                skip(item.data_type(), style, row)?;
            }
            Ok(())
        }
        other => take(row, other.primitive_width().ok_or_else(malformed)?).map(drop),
    }
}

#[inline]
fn take<'a>(row: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    row.split_off(..length).ok_or_else(malformed)
}

/// Whether a value follows.
#[inline]
fn take_marker(style: Style, row: &mut &[u8]) -> Result<bool> {
    match take(row, 1)?[0] {
        VALID => Ok(true),
        marker if marker == style.null => Ok(false),
        _ => Err(malformed()),
    }
}

/// Whether a list, or a binary value after a zero, goes on.
fn take_continuation(style: Style, row: &mut &[u8]) -> Result<bool> {
    Ok(take(row, 1)?[0] != END ^ style.mask)
}

/// The bytes, still encoded, up to the next zero.
#[inline]
fn take_string<'a>(style: Style, row: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = memchr::memchr(END ^ style.mask, row).ok_or_else(malformed)?;
    Ok(&take(row, length + 1)?[..length])
}

/// Passes the value to `part` in pieces, unescaped but still masked.
fn take_binary(style: Style, row: &mut &[u8], mut part: impl FnMut(&[u8])) -> Result<()> {
    loop {
        part(take_string(style, row)?);
        if !take_continuation(style, row)? {
            return Ok(());
        }
        part(&[style.mask]);
    }
}
