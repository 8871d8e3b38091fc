//! A relation as a query's source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use rillway_connectors::{
    Chunk, ConnectorError, Decoded, Limit, Original, Partition, PartitionId, PartitionState,
    Position, Result, Source, SourceRequest, Waker,
};
use rillway_operators::{NO_WATERMARK, Rows};

use super::{Cursor, Part, Relation};
use crate::Failure;

const LOG: PartitionId = 0;
/// Gives no rows, and so holds the watermark within a snapshot or a batch.
const PARTWAY: PartitionId = 1;

impl Relation {
    pub(crate) fn source(self: &Arc<Self>, request: SourceRequest) -> Result<Box<dyn Source>> {
        self.watch(&request.wake);
        Ok(Box::new(RelationSource {
            cursor: Cursor::resume(self.clone(), &request.position).map_err(fatal)?,
            name: format!("table \"{}\"", self.name).into(),
            relation: self.clone(),
            projection: request.projection.into(),
            mark: 0,
            watermark: NO_WATERMARK,
            whole_batch_bytes: request.buffer_bytes,
            samples: Default::default(),
            _wake: request.wake,
        }))
    }
}

struct RelationSource {
    relation: Arc<Relation>,
    name: Arc<str>,
    cursor: Cursor,
    projection: Arc<[usize]>,
    mark: u64,
    /// The last one that was handed out.
    watermark: i64,
    /// A batch up to this size goes into one step, whatever the step's limit.
    whole_batch_bytes: usize,
    /// Of the last poll that gave rows, which may not be decoded yet, and of an earlier one.
    samples: [Sample; 2],
    _wake: Waker,
}

/// The size of some batches, which is known only once workers have decoded them.
#[derive(Default)]
struct Sample {
    batches: u64,
    rows: Arc<AtomicU64>,
}

impl RelationSource {
    fn chunk(&self, batch: u64, index: (u32, usize), part: Option<Part>) -> Arc<dyn Chunk> {
        Arc::new(RelationChunk {
            relation: self.relation.clone(),
            projection: self.projection.clone(),
            watermark: self.watermark,
            batch,
            index,
            part,
            decoded: self.samples[0].rows.clone(),
        })
    }
}

impl Source for RelationSource {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        if limit.paused.contains(&LOG) && !self.cursor.is_mid_batch() {
            return Ok(Vec::new());
        }
        let head = self.relation.head();
        let through = if limit.stop_at_mark {
            self.mark
        } else {
            u64::MAX
        };
        let before = self.watermark;
        let (mut parts, mut bytes) = (Vec::new(), 0);
        loop {
            let portions = self.cursor.read(limit.bytes, through).map_err(fatal)?;
            if portions.is_empty() {
                break;
            }
            for portion in portions {
                self.watermark = self.watermark.max(portion.watermark);
                for (index, part) in portion.parts.into_iter().enumerate() {
                    bytes += part.bytes();
                    parts.push((portion.batch, (portion.section, index), part));
                }
            }
            let fills = self.cursor.is_mid_batch() && bytes < self.whole_batch_bytes;
            // A poll that gives nothing is taken for the end.
            if !fills && !parts.is_empty() {
                break;
            }
        }
        // A watermark can move without a batch.
        if self.cursor.whole_through() == Some(head.last) {
            self.watermark = self.watermark.max(head.watermark);
        }
        if parts.is_empty() && self.watermark > before {
            return Ok(vec![self.chunk(head.last, (0, 0), None)]);
        }
        if let Some(((first, ..), (last, ..))) = parts.first().zip(parts.last()) {
            // A bounded read polls far ahead of decoding, so the latest may say nothing yet.
            if self.samples[1].batches == 0 || self.samples[0].rows.load(Ordering::Relaxed) > 0 {
                self.samples.swap(0, 1);
            }
            self.samples[0] = Sample {
                batches: last - first + 1,
                rows: Arc::default(),
            };
        }
        Ok(parts
            .into_iter()
            .map(|(batch, index, part)| self.chunk(batch, index, Some(part)))
            .collect())
    }

    fn partitions(&self) -> Vec<Partition> {
        let at_end = self.cursor.whole_through() >= Some(self.relation.head().last);
        let state = if at_end {
            PartitionState::Idle
        } else {
            PartitionState::Active
        };
        let partway = self.cursor.is_partway().then_some(PARTWAY);
        let ids = [LOG].into_iter().chain(partway);
        ids.map(|id| Partition {
            id,
            name: self.name.clone(),
            state,
        })
        .collect()
    }

    fn mark(&mut self) -> Result<()> {
        self.mark = self.relation.head().last;
        Ok(())
    }

    fn reached_mark(&self) -> bool {
        self.cursor.whole_through() >= Some(self.mark)
    }

    fn position(&self) -> Position {
        self.cursor.position()
    }

    fn is_resumable(&self) -> bool {
        self.cursor.has_position()
    }

    fn is_mid_batch(&self) -> bool {
        self.cursor.is_mid_batch()
    }

    /// Takes the unread batches to be as large as those just read.
    fn lag(&self) -> Option<u64> {
        let unread = (self.relation.head().last).saturating_sub(self.cursor.whole_through()?);
        let estimate = |sample: &Sample| {
            let rows = Some(sample.rows.load(Ordering::Relaxed)).filter(|&rows| rows > 0)?;
            unread.saturating_mul(rows).checked_div(sample.batches)
        };
        (self.samples.iter().find_map(estimate)).or((unread == 0).then_some(0))
    }
}

struct RelationChunk {
    relation: Arc<Relation>,
    projection: Arc<[usize]>,
    watermark: i64,
    batch: u64,
    /// The section of the batch, and the part of that.
    index: (u32, usize),
    part: Option<Part>,
    decoded: Arc<AtomicU64>,
}

impl RelationChunk {
    fn rows(&self) -> Result<Rows> {
        match &self.part {
            Some(part) => part.decode(&self.relation).map_err(fatal),
            None => Ok(Rows::inserts(RecordBatch::new_empty(
                self.relation.schema(),
            ))),
        }
    }

    fn position(&self, row: u32, json: &str) -> String {
        let (table, batch) = (&self.relation.name, self.batch);
        match (&self.part, self.index) {
            // A snapshot's rows have no place that lasts.
            (
                Some(
                    Part::Snapshot { .. }
                    | Part::Logged {
                        last_key: Some(_), ..
                    },
                ),
                _,
            ) => format!("table \"{table}\", row {json}"),
            (_, (0, 0)) => format!("table \"{table}\", batch {batch}, row {}", row + 1),
            (_, (0, part)) => format!(
                "table \"{table}\", batch {batch}, part {}, row {}",
                part + 1,
                row + 1
            ),
            (_, (section, part)) => format!(
                "table \"{table}\", batch {batch}, part {}.{}, row {}",
                section + 1,
                part + 1,
                row + 1
            ),
        }
    }
}

impl Chunk for RelationChunk {
    fn partition(&self) -> PartitionId {
        LOG
    }

    fn bytes(&self) -> usize {
        self.part.as_ref().map_or(0, Part::bytes)
    }

    fn decode(&self) -> Result<Decoded> {
        let rows = self.rows()?;
        self.decoded.fetch_add(rows.len() as u64, Ordering::Relaxed);
        Ok(Decoded {
            batch: rows.batch.project(&self.projection).map_err(fatal)?,
            diffs: rows.diffs.map(|diffs| diffs.values().to_vec()),
            malformed: Vec::new(),
            skipped: 0,
        })
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        let chosen = self.rows()?.take(&rows.to_vec().into()).map_err(fatal)?;
        let texts = crate::json_rows(&chosen.batch).map_err(fatal)?;
        let original = |(&row, json): (&u32, String)| Original {
            position: self.position(row, &json),
            raw: None,
            row: Some(json),
        };
        Ok(rows.iter().zip(texts).map(original).collect())
    }

    fn watermark(&self) -> Option<i64> {
        (self.watermark != NO_WATERMARK).then_some(self.watermark)
    }
}

fn fatal(error: impl Into<Failure>) -> ConnectorError {
    ConnectorError::Fatal(error.into().to_string())
}
