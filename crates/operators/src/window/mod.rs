//! Windows of fixed length: which ones a time falls in, and the columns that hold them.

mod admit;
mod assign;
mod grid;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;

pub(crate) use admit::{Verdict, admit};
pub use assign::AssignWindows;
pub(crate) use grid::MAX_TIME;
pub use grid::{MAX_WINDOWS_PER_ROW, Windows};

/// The type of the `window` column for times of `time_type`.
pub fn window_type(time_type: &DataType) -> DataType {
    DataType::Struct(window_fields(time_type))
}

fn window_fields(time_type: &DataType) -> Fields {
    ["start", "end"]
        .map(|name| Field::new(name, time_type.clone(), true))
        .into_iter()
        .collect()
}

/// A `window` column from starts and ends.
pub(crate) fn window_column(
    time_type: &DataType,
    bounds: impl Iterator<Item = (i64, i64)>,
) -> Result<ArrayRef, ArrowError> {
    let (starts, ends): (Vec<_>, Vec<_>) = bounds.unzip();
    let times = |micros: Vec<i64>| cast(&Int64Array::from(micros), time_type);
    let columns = vec![times(starts)?, times(ends)?];
    Ok(Arc::new(StructArray::try_new(
        window_fields(time_type),
        columns,
        None,
    )?))
}

/// The microseconds of a column of timestamps, or of the ends of a column of windows.
pub(crate) fn micros(column: &ArrayRef) -> Result<Int64Array, ArrowError> {
    if let Some(end) = column
        .as_struct_opt()
        .and_then(|window| window.column_by_name("end"))
    {
        let nulls = NullBuffer::union(column.nulls(), end.nulls());
        return Ok(Int64Array::new(micros(end)?.values().clone(), nulls));
    }
    match column.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(times) => Ok(times.reinterpret_cast()),
        None => micros(&cast(
            column,
            &DataType::Timestamp(TimeUnit::Microsecond, None),
        )?),
    }
}

/// A length of time in its largest whole unit, such as `90 seconds`.
pub(crate) fn duration_text(micros: i64) -> String {
    const UNITS: [(i64, &str); 5] = [
        (86_400_000_000, "day"),
        (3_600_000_000, "hour"),
        (60_000_000, "minute"),
        (1_000_000, "second"),
        (1_000, "millisecond"),
    ];
    let whole = UNITS.into_iter().find(|(length, _)| micros % length == 0);
    let (length, unit) = whole.unwrap_or((1, "microsecond"));
    format!(
        "{} {unit}{}",
        micros / length,
        if micros == length { "" } else { "s" }
    )
}
