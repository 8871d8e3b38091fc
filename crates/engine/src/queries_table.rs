//! `rillway.queries`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use rillway_operators::NO_WATERMARK;
use rillway_runtime::Status;

use crate::catalog::Catalog;
use crate::runs::trouble;
use crate::{Result, Shared};

pub(crate) const NAME: &str = "rillway.queries";

pub(crate) fn schema() -> SchemaRef {
    to_batch(&[])
        .expect("columns of no rows have one length")
        .schema()
}

pub(crate) fn rows(shared: &Shared, catalog: &Catalog) -> Result<RecordBatch> {
    let names = catalog.queries().map(|object| object.record.name.as_str());
    to_batch(
        &names
            .filter_map(|name| Some((name, shared.runs.status(name)?)))
            .collect::<Vec<_>>(),
    )
}

fn to_batch(queries: &[(&str, Status)]) -> Result<RecordBatch> {
    let text = |of: fn(&str, &Status) -> Option<String>| -> ArrayRef {
        Arc::new(StringArray::from_iter(
            queries.iter().map(|(name, status)| of(name, status)),
        ))
    };
    let count = |of: fn(&Status) -> Option<u64>| -> ArrayRef {
        Arc::new(Int64Array::from_iter(
            queries
                .iter()
                .map(|(_, status)| of(status)?.try_into().ok()),
        ))
    };
    let watermarks = queries
        .iter()
        .map(|(_, status)| Some(status.watermark).filter(|&w| w != NO_WATERMARK));
    let columns = [
        ("name", text(|name, _| Some(name.to_owned()))),
        (
            "status",
            text(|_, status| Some(status.phase.name().to_owned())),
        ),
        ("error", text(|name, status| trouble(name, &status.phase))),
        ("rows_in", count(|status| Some(status.counters.rows_in))),
        ("rows_out", count(|status| Some(status.counters.rows_out))),
        ("rows_late", count(|status| Some(status.counters.rows_late))),
        (
            "rows_rejected",
            count(|status| Some(status.counters.rows_rejected)),
        ),
        (
            "rows_future",
            count(|status| Some(status.counters.rows_future)),
        ),
        (
            "watermark",
            Arc::new(TimestampMicrosecondArray::from_iter(watermarks).with_timezone("UTC")),
        ),
        ("lag", count(|status| status.lag)),
        ("commits", count(|status| Some(status.counters.commits))),
        (
            "state_bytes",
            count(|status| Some(status.counters.state_bytes)),
        ),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|(name, column)| (name, column, true)),
    )?)
}
