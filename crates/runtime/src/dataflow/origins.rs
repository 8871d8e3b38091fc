//! From rows that were set aside back to the records they came from.

use std::ops::Range;

use arrow::array::UInt64Array;
use rillway_connectors::Original;
use rillway_operators::Rows;

use super::step::ScanChunk;
use crate::Result;

/// An origin is a chunk's place in its step above a row's place in that chunk.
pub(super) fn of_chunk(chunk: usize, rows: Range<usize>) -> UInt64Array {
    let first = (chunk as u64) << 32;
    UInt64Array::from_iter_values(first + rows.start as u64..first + rows.end as u64)
}

/// Each record behind `rows`, once, with the scan that read it. A row that stands for many
/// records, such as an aggregate's, is its own position.
pub(super) fn trace(rows: &Rows, chunks: &[ScanChunk]) -> Result<Vec<(Option<usize>, Original)>> {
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
        return Ok(crate::json_rows(&rows.batch)?
            .into_iter()
            .map(original)
            .collect());
    };
    let mut origins = origins.values().to_vec();
    origins.sort_unstable();
    origins.dedup();
    let mut traced = Vec::with_capacity(origins.len());
    for origins in origins.chunk_by(|a, b| a >> 32 == b >> 32) {
        let ScanChunk { scan, chunk } = &chunks[(origins[0] >> 32) as usize];
        let places: Vec<u32> = origins.iter().map(|&origin| origin as u32).collect();
        traced.extend(
            chunk
                .originals(&places)?
                .into_iter()
                .map(|record| (Some(*scan), record)),
        );
    }
    Ok(traced)
}
