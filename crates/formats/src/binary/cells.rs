//! A column's values in the form that a field takes. `None` if its type does not suit the field.

use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::*;

use super::wire::{Fault, Result};
use crate::Malformed;
use crate::json::{self, EncodeOptions};

/// Appends the value of one row, which is not NULL.
pub type Write = Box<dyn Fn(usize, &mut Vec<u8>) -> Result + Send + Sync>;

pub fn each<T: ArrowNativeType>(
    values: ScalarBuffer<T>,
    write: impl Fn(T, &mut Vec<u8>) -> Result + Send + Sync + 'static,
) -> Write {
    Box::new(move |row, out| write(values[row], out))
}

pub fn each_slice(
    values: BinaryArray,
    write: impl Fn(&[u8], &mut Vec<u8>) -> Result + Send + Sync + 'static,
) -> Write {
    Box::new(move |row, out| write(values.value(row), out))
}

fn values_as<T: ArrowPrimitiveType>(array: &dyn Array) -> Option<ScalarBuffer<T::Native>> {
    let array = cast(array, &T::DATA_TYPE).ok()?;
    Some(array.as_primitive::<T>().values().clone())
}

/// Unscaled values, and their scale.
pub fn decimals(array: &dyn Array) -> Option<(ScalarBuffer<i128>, i8)> {
    match array.data_type() {
        &DataType::Decimal128(_, scale) => Some((
            array.as_primitive::<Decimal128Type>().values().clone(),
            scale,
        )),
        whole if whole.is_signed_integer() => {
            let values = values_as::<Int64Type>(array)?;
            Some((values.iter().map(|&value| value.into()).collect(), 0))
        }
        _ => None,
    }
}

/// Writes whole numbers, which must be within the `range` of the field's type `name`. A timestamp
/// is one if the table declares its unit.
pub fn integers(
    array: &dyn Array,
    options: &EncodeOptions,
    (name, range): (&'static str, RangeInclusive<i128>),
    write: impl Fn(i128, &mut Vec<u8>) + Send + Sync + 'static,
) -> Option<Write> {
    let values = match (array.data_type(), options.epoch_unit) {
        (DataType::Timestamp(..), Some(unit)) => {
            let micros = values_as::<Int64Type>(array)?;
            micros.iter().map(|&micros| unit.count(micros)).collect()
        }
        _ => decimals(array).filter(|&(_, scale)| scale == 0)?.0,
    };
    Some(each(values, move |value, out| {
        if !range.contains(&value) {
            return Err(out_of_range(value, name));
        }
        write(value, out);
        Ok(())
    }))
}

#[cold]
fn out_of_range(value: i128, name: &str) -> Fault {
    Fault::value(format!("{value} does not fit the field's type, {name}"))
}

pub const INT32: RangeInclusive<i128> = i32::MIN as i128..=i32::MAX as i128;
pub const INT64: RangeInclusive<i128> = i64::MIN as i128..=i64::MAX as i128;

pub fn floats(array: &dyn Array) -> Option<ScalarBuffer<f64>> {
    let is_number = array.data_type().is_numeric();
    values_as::<Float64Type>(is_number.then_some(array)?)
}

/// Refuses a finite number that would become infinite.
pub fn narrow(value: f64) -> Result<f32> {
    match value as f32 {
        narrow if narrow.is_infinite() && value.is_finite() => Err(Fault::value(format!(
            "{value:e} does not fit the field's type, float"
        ))),
        narrow => Ok(narrow),
    }
}

pub fn days(array: &dyn Array) -> Option<ScalarBuffer<i32>> {
    Some(array.as_primitive_opt::<Date32Type>()?.values().clone())
}

/// The microseconds of a column whose type is `data_type`.
pub fn micros(array: &dyn Array, data_type: &DataType) -> Option<ScalarBuffer<i64>> {
    values_as::<Int64Type>((array.data_type() == data_type).then_some(array)?)
}

pub fn bytes(array: &dyn Array) -> Option<BinaryArray> {
    match array.as_string_opt::<i32>() {
        Some(texts) => Some(texts.clone().into()),
        None => array.as_binary_opt().cloned(),
    }
}

/// Strings. Decimals and times, which many schemas hold as text, are spelt as in JSON.
pub fn texts(array: &dyn Array, options: &EncodeOptions) -> Option<BinaryArray> {
    match array.data_type() {
        DataType::Utf8 => bytes(array),
        DataType::Decimal128(..) | DataType::Date32 | DataType::Timestamp(..) => {
            let encoder = json::Encoder::new(array, options).ok()?;
            let (mut texts, mut json) = (BinaryBuilder::new(), Vec::new());
            for row in 0..array.len() {
                json.clear();
                encoder.write(row, &mut json);
                match jiter::Jiter::new(&json).next_str() {
                    Ok(text) => texts.append_value(text),
                    Err(_) => texts.append_value(&json),
                }
            }
            Some(texts.finish())
        }
        _ => None,
    }
}

/// A map's keys as text, whatever their type.
pub fn keys(array: &ArrayRef) -> Option<ArrayRef> {
    let is_plain = !array.data_type().is_nested() && *array.data_type() != DataType::Binary;
    cast(is_plain.then_some(array)?, &DataType::Utf8).ok()
}

pub fn items(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub fn cannot_write(array: &dyn Array, field_type: &str) -> Malformed {
    let column_type = super::columns::sql_name(array.data_type());
    Malformed::record(format!("{column_type} cannot be written as {field_type}"))
}

#[cold]
pub fn not_a_symbol(text: &[u8]) -> Fault {
    Malformed::mismatch("one of the enum's symbols", text).into()
}
