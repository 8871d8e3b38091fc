//! From rows that were set aside back to the records they came from.

use std::ops::Range;

use arrow::array::UInt64Array;
use rillway_connectors::Original;
use rillway_operators::Rows;

use super::step::{Rejection, Report, ScanChunk, Step};
use crate::Result;

/// An origin is a chunk's place in its step above a row's place in that chunk.
pub(super) fn of_chunk(chunk: usize, rows: Range<usize>) -> UInt64Array {
    let first = (chunk as u64) << 32;
    UInt64Array::from_iter_values(first + rows.start as u64..first + rows.end as u64)
}

/// Each record, with the scan that read it.
type Traced = Vec<(Option<usize>, Original)>;

/// Each record behind `rows`, once. A row that stands for many records, such as an aggregate's, is
/// its own position. `None` if some are in another process.
pub(super) fn trace(rows: &Rows, step: &Step) -> Result<Option<Traced>> {
    let Some(origins) = &rows.origins else {
        let original = |row: String| {
            (
                None,
                Original {
                    position: format!("row {row}"),
                    raw: None,
                    row: Some(row),
                },
            )
        };
        let rows = crate::json_rows(&rows.batch)?.into_iter();
        return Ok(Some(rows.map(original).collect()));
    };
    records(origins.values().to_vec(), |place| step.chunk(place))
}

/// Finds the records that the workers could not, among all `chunks` of the step.
pub(crate) fn trace_rest(report: &mut Report, chunks: &[ScanChunk]) -> Result<()> {
    for rows in std::mem::take(&mut report.untraced) {
        let traced = records(rows.origins, |place| chunks.get(place))?;
        let traced = traced
            .expect("an origin names a chunk of its step")
            .into_iter();
        let reject = |record| Rejection::new(rows.order, rows.grounds, &rows.reason, record);
        report.rejections.extend(traced.map(reject));
    }
    Ok(())
}

fn records<'a>(
    mut origins: Vec<u64>,
    chunk_at: impl Fn(usize) -> Option<&'a ScanChunk>,
) -> Result<Option<Traced>> {
    origins.sort_unstable();
    origins.dedup();
    let mut traced = Vec::with_capacity(origins.len());
    for origins in origins.chunk_by(|a, b| a >> 32 == b >> 32) {
        let Some(ScanChunk { scan, chunk }) = chunk_at((origins[0] >> 32) as usize) else {
            return Ok(None);
        };
        let places: Vec<u32> = origins.iter().map(|&origin| origin as u32).collect();
        traced.extend(
            chunk
                .originals(&places)?
                .into_iter()
                .map(|record| (Some(*scan), record)),
        );
    }
    Ok(Some(traced))
}
