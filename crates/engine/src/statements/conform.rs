//! A client's Arrow rows as a table's. Columns, and the fields of structs, are matched by name.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, NullArray, RecordBatch, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Float64Type, Schema};
use rillway_functions::{Tz, cast_array, type_name};

use super::insert::column_index;
use crate::{Error, Result};

pub(super) fn match_by_name(
    batch: &RecordBatch,
    schema: &Schema,
    timezone: Tz,
) -> Result<RecordBatch> {
    let columns = by_name(&batch.clone().into(), schema.fields(), |column, to| {
        Ok(cast_array(&arranged(column, to)?, to, timezone)?)
    })?;
    let columns = schema.fields().iter().zip(columns);
    let columns = columns.map(|(field, column)| (field.name(), column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// What `convert` makes of the column of `given` for each of `wanted`, or of NULLs if it has none.
fn by_name(
    given: &StructArray,
    wanted: &Fields,
    convert: impl Fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<Vec<ArrayRef>> {
    let schema = Schema::new(wanted.clone());
    let mut columns = vec![None; wanted.len()];
    for (field, column) in given.fields().iter().zip(given.columns()) {
        let name = field.name();
        if columns[column_index(&schema, name)?]
            .replace(column)
            .is_some()
        {
            return Err(Error::invalid(format!("column \"{name}\" is given twice.")));
        }
    }
    let absent: ArrayRef = Arc::new(NullArray::new(given.len()));
    let converted = wanted.iter().zip(columns).map(|(field, column)| {
        convert(column.unwrap_or(&absent), field.data_type())
            .map_err(|error| error.within(&format!("column \"{}\"", field.name())))
    });
    converted.collect()
}

/// `values`, ready for a cast that goes by position and loses nothing.
fn arranged(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let field = |name: &str, values: &ArrayRef| Field::new(name, values.data_type().clone(), true);
    Ok(match (values.data_type(), to) {
        (from, to) if from == to => values.clone(),
        (Dictionary(_, plain), _) => arranged(&cast(values, plain)?, to)?,
        (
            LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item),
            List(_),
        ) => arranged(&cast(values, &List(item.clone()))?, to)?,
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = arranged(&items, item.data_type())?;
            Arc::new(ListArray::try_new(
                field("item", &items).into(),
                offsets,
                items,
                nulls,
            )?)
        }
        (Struct(_), Struct(wanted)) => {
            let columns = by_name(values.as_struct(), wanted, arranged)?;
            let fields = wanted
                .iter()
                .zip(&columns)
                .map(|(wanted, column)| field(wanted.name(), column));
            let nulls = values.nulls().cloned();
            Arc::new(StructArray::try_new_with_length(
                fields.collect(),
                columns,
                nulls,
                values.len(),
            )?)
        }
        (Map(..), Map(entry, _)) if let Struct(pair) = entry.data_type() => {
            let map = values.as_map();
            let keys = arranged(map.keys(), pair[0].data_type())?;
            let items = arranged(map.values(), pair[1].data_type())?;
            let fields = vec![
                field("key", &keys).with_nullable(false),
                field("value", &items),
            ];
            let entries = StructArray::try_new(fields.into(), vec![keys, items], None)?;
            let entry = Field::new("entries", entries.data_type().clone(), false);
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Arc::new(MapArray::try_new(
                entry.into(),
                offsets,
                entries,
                nulls,
                false,
            )?)
        }
        _ => check_meaning(values, to).map(|()| values.clone())?,
    })
}

/// Refuses what `CAST` would take with another meaning, such as milliseconds for seconds.
fn check_meaning(values: &ArrayRef, to: &DataType) -> Result<()> {
    let from = values.data_type();
    let is_no_number = |kind: &DataType| kind.is_temporal() || *kind == DataType::Boolean;
    if from.is_numeric() && is_no_number(to) || is_no_number(from) && to.is_numeric() {
        let (from, to) = (type_name(from), type_name(to));
        return Err(Error::invalid(format!(
            "it is {to}, and cannot take {from}. Convert it first."
        )));
    }
    if from.is_numeric() && !from.is_integer() && to.is_integer() {
        let reals = cast(values, &DataType::Float64)?;
        let mut reals = reals.as_primitive::<Float64Type>().iter().flatten();
        if let Some(real) = reals.find(|real| real.fract() != 0.0) {
            let to = type_name(to);
            return Err(Error::invalid(format!(
                "it is {to}, and cannot hold {real}. Round it first."
            )));
        }
    }
    Ok(())
}
