//! What joins, rankings and `OVER` keep: for each key, rows in order, freed by deadlines.

mod deadline;
mod listing;
mod page;
mod partitions;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod trees;

pub use deadline::{Deadline, Deadlines, Timer};
pub(crate) use deadline::{TIME_BYTES, instants, read_time, time_bytes};
pub(crate) use listing::{Listing, Touched, difference};
pub(crate) use partitions::{Arrivals, Partitions};
pub use partitions::{Partitioning, Release};
pub(crate) use trees::Trees;

use arrow::datatypes::{DataType, Schema};

pub(crate) fn types_of(schema: &Schema, columns: &[usize]) -> Vec<DataType> {
    columns
        .iter()
        .map(|&column| schema.field(column).data_type().clone())
        .collect()
}

pub(crate) fn names_of(schema: &Schema, columns: &[usize]) -> String {
    let names: Vec<_> = columns
        .iter()
        .map(|&column| schema.field(column).name().as_str())
        .collect();
    names.join(", ")
}

pub(crate) fn columns_of(rows: &crate::Rows, columns: &[usize]) -> Vec<arrow::array::ArrayRef> {
    columns
        .iter()
        .map(|&column| rows.batch.column(column).clone())
        .collect()
}

/// For `EXPLAIN`: what frees state that no deadline does.
pub(crate) fn unbounded_state(state_ttl: Option<i64>) -> String {
    match state_ttl {
        Some(ttl) => format!(
            "freed by state_ttl ({:?})",
            std::time::Duration::from_micros(ttl.unsigned_abs())
        ),
        None => "never freed".to_string(),
    }
}
