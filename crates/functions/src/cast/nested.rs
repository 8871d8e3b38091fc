//! Casts of arrays, maps and structs, part by part.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::DataType::{self, *};
use datafusion::common::Result;

use super::Converter;
use crate::bind::Args;
use crate::scalar::lists::{compact, entries};

pub(super) fn convert(converter: Converter, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match to {
        List(element) => {
            let list = compact(array.as_list())?;
            let values = converter.convert(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(
                element.clone(),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            )?)
        }
        Map(entry, sorted) => {
            let list = compact(&entries(array.as_map()))?;
            let pairs = converter
                .convert(list.values(), entry.data_type())?
                .as_struct()
                .clone();
            Arc::new(MapArray::try_new(
                entry.clone(),
                list.offsets().clone(),
                pairs,
                list.nulls().cloned(),
                *sorted,
            )?)
        }
        Struct(fields) => {
            // What lies under a NULL struct must not fail the cast.
            let hidden = is_null(array)?;
            let columns = array
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(column, field)| match array.null_count() {
                    1.. if column.data_type() != &Null => {
                        converter.convert(&nullif(column, &hidden)?, field.data_type())
                    }
                    _ => converter.convert(column, field.data_type()),
                });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        _ => write(converter, array)?,
    })
}

/// Writes `[1, null]`, `{k -> 1}` or `{1, x}`.
fn write(converter: Converter, array: &ArrayRef) -> Result<ArrayRef> {
    let (parts, offsets, brackets) = match array.data_type() {
        List(_) => (
            vec![array.as_list::<i32>().values().clone()],
            Some(array.as_list::<i32>().offsets()),
            ['[', ']'],
        ),
        Map(..) => (
            array.as_map().entries().columns().to_vec(),
            Some(array.as_map().offsets()),
            ['{', '}'],
        ),
        _ => (array.as_struct().columns().to_vec(), None, ['{', '}']),
    };
    let parts = parts
        .iter()
        .map(|part| converter.convert(part, &Utf8))
        .collect::<Result<Vec<_>>>()?;
    let within_item = if offsets.is_some() { " -> " } else { ", " };
    Args::of(array, &Utf8).texts(|row, out| {
        let items = offsets.map_or(row..row + 1, |offsets| {
            offsets[row] as usize..offsets[row + 1] as usize
        });
        out.push(brackets[0]);
        for item in items.clone() {
            out.push_str(if item == items.start { "" } else { ", " });
            for (at, part) in parts.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { within_item });
                out.push_str(if part.is_null(item) {
                    "null"
                } else {
                    part.as_string::<i32>().value(item)
                });
            }
        }
        out.push(brackets[1]);
        Ok(true)
    })
}
