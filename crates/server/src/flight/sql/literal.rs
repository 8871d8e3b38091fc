//! An Arrow value as one SQL literal of its own type.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, DurationMicrosecondType, TimeUnit};
use arrow::util::display::array_value_to_string;
use rillway_sql::quote_string;
use tonic::Status;

use super::ingest::sql_type;
use crate::status;

pub fn literal(column: &dyn Array, row: usize) -> Result<String, Status> {
    let data_type = column.data_type();
    match data_type {
        DataType::Null => return Ok("NULL".into()),
        DataType::Duration(_) => return interval(column, row),
        DataType::Dictionary(_, values) => {
            return literal(
                &cast(&column.slice(row, 1), values).map_err(status::invalid)?,
                0,
            );
        }
        _ => {}
    }
    let sql_type = sql_type(data_type)?;
    if column.is_null(row) {
        return Ok(format!("CAST(NULL AS {sql_type})"));
    }
    if data_type.is_nested() {
        return Ok(format!("CAST({} AS {sql_type})", nested(column, row)?));
    }
    let text = array_value_to_string(column, row).map_err(status::invalid)?;
    Ok(match sql_type.as_str() {
        "STRING" => quote_string(&text),
        "BINARY" => format!("X'{text}'"),
        // Left bare, a whole number fits any column that can hold it, and a LIMIT.
        _ if data_type.is_integer() => text,
        _ => format!("CAST({} AS {sql_type})", quote_string(&text)),
    })
}

fn interval(column: &dyn Array, row: usize) -> Result<String, Status> {
    let micros = cast(
        &column.slice(row, 1),
        &DataType::Duration(TimeUnit::Microsecond),
    );
    let micros = micros.map_err(status::invalid)?;
    Ok(
        match micros
            .as_primitive::<DurationMicrosecondType>()
            .iter()
            .next()
            .flatten()
        {
            Some(micros) => format!("INTERVAL '{micros} microseconds'"),
            None => "NULL".into(),
        },
    )
}

/// The call that builds the value. The cast around it names a struct's fields.
fn nested(column: &dyn Array, row: usize) -> Result<String, Status> {
    let items = |values: &dyn Array| {
        (0..values.len())
            .map(|item| literal(values, item))
            .collect()
    };
    let (function, arguments): (_, Result<Vec<_>, Status>) = match column.data_type() {
        DataType::List(_) => ("array", items(&column.as_list::<i32>().value(row))),
        DataType::LargeList(_) => ("array", items(&column.as_list::<i64>().value(row))),
        DataType::FixedSizeList(..) => ("array", items(&column.as_fixed_size_list().value(row))),
        DataType::Struct(_) => {
            let fields = column.as_struct().columns().iter();
            ("struct", fields.map(|field| literal(field, row)).collect())
        }
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            let pair = |entry| {
                entries
                    .columns()
                    .iter()
                    .map(move |side| literal(side, entry))
            };
            ("map", (0..entries.len()).flat_map(pair).collect())
        }
        other => {
            return Err(status::invalid(format!(
                "a parameter cannot be Arrow's {other}"
            )));
        }
    };
    Ok(format!("{function}({})", arguments?.join(", ")))
}
