//! Items of the change feed, as chunks of rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use azure_data_cosmos::models::{ChangeFeedItem, ChangeFeedOperationType};
use serde_json::Value;

use super::RAW_BODY;
use super::document::KeyPaths;
use crate::records::{CHUNK_BYTES, RecordChunk, Records, RowLayout};
use crate::{Chunk, Decoded, Original, PartitionId, Result};

pub struct Change {
    /// The document. A deletion's has only its key.
    text: String,
    identity: String,
    lsn: i64,
    deletes: bool,
    pub second: i64,
}

impl Change {
    pub fn new(item: &ChangeFeedItem<Value>, paths: &KeyPaths) -> Self {
        let facts = item.metadata();
        let deletes = item.operation_type() == Some(ChangeFeedOperationType::Delete);
        let image = if deletes {
            item.previous()
        } else {
            item.current()
        };
        let mut document = image.cloned().unwrap_or_else(|| {
            let key = facts.and_then(|facts| facts.partition_key());
            paths.deleted(facts.and_then(|facts| facts.id()), key)
        });
        let lsn = facts.and_then(|facts| facts.lsn());
        if let Some((properties, lsn)) = document.as_object_mut().zip(lsn) {
            properties.insert("_lsn".into(), lsn.value().into());
        }
        let time = facts.and_then(|facts| facts.conflict_resolution_timestamp());
        let second = time.map(|time| time.as_secs() as i64);
        Self {
            text: document.to_string(),
            identity: paths.identity(&document),
            lsn: document["_lsn"].as_i64().unwrap_or_default(),
            second: second.or(document["_ts"].as_i64()).unwrap_or_default(),
            deletes,
        }
    }
}

/// Cuts `changes` into chunks that each hold only writes or only deletions.
pub fn chunks(
    layout: &Arc<RowLayout>,
    projection: &Arc<[usize]>,
    partition: PartitionId,
    changes: Vec<Change>,
) -> Vec<Arc<dyn Chunk>> {
    let (mut chunks, mut changes) = (Vec::new(), changes.into_iter().peekable());
    while let Some(deletes) = changes.peek().map(|change| change.deletes) {
        let mut run = Run::default();
        while let Some(change) =
            changes.next_if(|change| change.deletes == deletes && run.bytes < CHUNK_BYTES)
        {
            run.bytes += change.text.len();
            run.changes.push(change);
        }
        let chunk = RecordChunk::shared(layout, projection, partition, run);
        chunks.push(match deletes {
            true => Arc::new(Deletions(chunk)),
            false => chunk,
        });
    }
    chunks
}

#[derive(Default)]
struct Run {
    changes: Vec<Change>,
    bytes: usize,
}

impl Records for Run {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn each(&self, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        for change in &self.changes {
            visit(Some(change.text.as_bytes()));
        }
        Ok(())
    }

    fn metadata(&self, key: &str, _count: usize) -> ArrayRef {
        let texts = self.changes.iter().map(|change| match key {
            RAW_BODY => &change.text,
            _ => &change.identity,
        });
        Arc::new(StringArray::from_iter_values(texts))
    }

    fn position(&self, record: usize) -> String {
        let Change { identity, lsn, .. } = &self.changes[record];
        format!("document {identity} at LSN {lsn}")
    }
}

struct Deletions(Arc<dyn Chunk>);

impl Chunk for Deletions {
    fn partition(&self) -> PartitionId {
        self.0.partition()
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn decode(&self) -> Result<Decoded> {
        let mut decoded = self.0.decode()?;
        decoded.diffs = Some(vec![-1; decoded.batch.num_rows()]);
        Ok(decoded)
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        self.0.originals(rows)
    }
}
