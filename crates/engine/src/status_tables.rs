//! `rillway.queries` and `rillway.workers`, whose rows are made when they are read.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;

use crate::catalog::Catalog;
use crate::monitor::{QueryReport, reports};
use crate::{Result, Shared, workers};

pub(crate) const QUERIES: &str = "rillway.queries";
const WORKERS: &str = "rillway.workers";
pub(crate) const NAMES: [&str; 2] = [QUERIES, WORKERS];

pub(crate) fn schema(name: &str) -> Option<SchemaRef> {
    let empty = match name {
        QUERIES => to_batch(&[]),
        WORKERS => workers::to_batch(&[]),
        _ => return None,
    };
    Some(empty.ok()?.schema())
}

/// `name` is one of `NAMES`.
pub(crate) fn rows(name: &str, shared: &Shared, catalog: &Catalog) -> Result<RecordBatch> {
    match name {
        WORKERS => workers::to_batch(&workers::reports(shared, catalog)),
        _ => to_batch(&reports(shared, catalog)),
    }
}

fn to_batch(queries: &[QueryReport]) -> Result<RecordBatch> {
    let text = |of: fn(&QueryReport) -> Option<&str>| -> ArrayRef {
        Arc::new(StringArray::from_iter(queries.iter().map(of)))
    };
    let count = |of: fn(&QueryReport) -> Option<u64>| -> ArrayRef {
        let counts = queries.iter().map(|query| of(query)?.try_into().ok());
        Arc::new(Int64Array::from_iter(counts))
    };
    let watermarks = queries.iter().map(|query| query.watermark);
    let watermarks = TimestampMicrosecondArray::from_iter(watermarks).with_timezone("UTC");
    let columns = [
        ("name", text(|q| Some(&q.name))),
        ("status", text(|q| Some(q.status))),
        ("error", text(|q| q.error.as_deref())),
        ("rows_in", count(|q| Some(q.counters.rows_in))),
        ("rows_out", count(|q| Some(q.counters.rows_out))),
        ("rows_late", count(|q| Some(q.counters.rows_late))),
        ("rows_rejected", count(|q| Some(q.counters.rows_rejected))),
        ("rows_future", count(|q| Some(q.counters.rows_future))),
        ("watermark", Arc::new(watermarks)),
        ("lag", count(|q| q.lag)),
        ("commits", count(|q| Some(q.counters.commits))),
        ("state_bytes", count(|q| Some(q.counters.state_bytes))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|(name, column)| (name, column, true)),
    )?)
}
