//! `rillway.queries`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;

use crate::catalog::Catalog;
use crate::monitor::{QueryReport, reports};
use crate::{Result, Shared};

pub(crate) const NAME: &str = "rillway.queries";

pub(crate) fn schema() -> SchemaRef {
    to_batch(&[])
        .expect("columns of no rows have one length")
        .schema()
}

pub(crate) fn rows(shared: &Shared, catalog: &Catalog) -> Result<RecordBatch> {
    to_batch(&reports(shared, catalog))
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
