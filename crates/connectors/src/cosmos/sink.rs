//! Writes documents. The service has no transaction across keys, so a crash repeats writes, each
//! of which leaves the same document.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use azure_data_cosmos::PartitionKey;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_formats::json;
use serde_json::Value;

use super::container::{Container, failure};
use super::document::KeyPaths;
use super::{RAW_BODY, Table};
use crate::io::block_on;
use crate::{Encoded, Encoder, Marker, OnRejected, Payload, Rejected, Result, Sink, SinkRequest};

const REQUESTS_AT_ONCE: usize = 32;
/// A write that is throttled for longer counts as an outage.
const THROTTLING_PATIENCE: Duration = Duration::from_secs(300);
/// The service sets these, and a copy must not carry another container's.
const SYSTEM_PROPERTIES: [&str; 6] = ["_rid", "_self", "_etag", "_attachments", "_ts", "_lsn"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Overwrite,
    Append,
    Delete,
}

impl Strategy {
    pub const NAMES: [(&str, Self); 3] = [
        ("ItemOverwrite", Self::Overwrite),
        ("ItemAppend", Self::Append),
        ("ItemDelete", Self::Delete),
    ];
}

struct Write {
    strategy: Strategy,
    key: PartitionKey,
    id: String,
    document: Value,
}

struct DocumentEncoder {
    table: Arc<Table>,
    key_paths: KeyPaths,
}

impl DocumentEncoder {
    fn write(&self, text: &str, strategy: Strategy) -> Result<Write, String> {
        let mut document: Value = serde_json::from_str(text)
            .map_err(|error| format!("its {RAW_BODY} is not JSON: {error}"))?;
        let id = (document.get("id").and_then(Value::as_str))
            .filter(|id| !id.is_empty() && !id.contains(['/', '\\', '?', '#']))
            .ok_or("a document needs an id: a STRING without / \\ ? or #")?
            .to_owned();
        if let Some(properties) = document.as_object_mut() {
            properties.retain(|name, _| !SYSTEM_PROPERTIES.contains(&name.as_str()));
        }
        Ok(Write {
            strategy,
            key: self.key_paths.partition_key(&document)?,
            id,
            document,
        })
    }
}

impl Encoder for DocumentEncoder {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded> {
        let layout = &self.table.layout;
        let bodies = layout.metadata_column(RAW_BODY);
        let bodies = bodies.and_then(|column| batch.column(column).as_string_opt::<i32>());
        let values = batch.project(&Vec::from_iter(layout.value_columns()))?;
        let encoding = layout.encoding.as_ref().expect("the format is JSON");
        let rows = json::Encoder::for_batch(&values, &encoding.encode)?;
        let (mut writes, mut refused, mut bytes) = (Vec::new(), Vec::new(), 0);
        for row in 0..batch.num_rows() {
            let text = match bodies.filter(|bodies| bodies.is_valid(row)) {
                Some(bodies) => bodies.value(row).to_owned(),
                None => rows.text(row),
            };
            let strategy = match diffs.is_some_and(|diffs| diffs[row] < 0) {
                true => Strategy::Delete,
                false => self.table.strategy,
            };
            bytes += text.len();
            match self.write(&text, strategy) {
                Ok(write) => writes.push(write),
                Err(cause) => refused.push((row as u32, format!("{}: {cause}", layout.owner))),
            }
        }
        let data = Box::new(writes);
        let payload = Payload { data, bytes };
        Ok(Encoded { payload, refused })
    }
}

pub struct CosmosSink {
    table: Arc<Table>,
    container: Arc<Container>,
    on_rejected: OnRejected,
}

impl CosmosSink {
    pub fn open(table: &Arc<Table>, request: SinkRequest) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            container: table.address.open()?,
            on_rejected: request.on_rejected,
        })
    }

    async fn send(&self, write: Write) -> Result<Option<Rejected>> {
        let Container { client, name, .. } = &*self.container;
        let (id, document, started) = (&write.id, &write.document, Instant::now());
        let error = loop {
            let key = write.key.clone();
            let outcome = match write.strategy {
                Strategy::Overwrite => Box::pin(client.upsert_item(key, id, document, None)).await,
                Strategy::Append => Box::pin(client.create_item(key, id, document, None)).await,
                Strategy::Delete => Box::pin(client.delete_item(key, id, None)).await,
            };
            let Err(error) = outcome else {
                return Ok(None);
            };
            // The SDK waits only a few times. One unlucky write must not start a whole commit again.
            if !error.status().is_throttled() || started.elapsed() > THROTTLING_PATIENCE {
                break error;
            }
        };
        let status = error.status();
        // Only the message tells a taken id from a broken unique key.
        let is_unique_key = error.to_string().contains("Unique index");
        match (write.strategy, u16::from(status.status_code())) {
            (Strategy::Delete, _) if status.is_not_found() => Ok(None),
            (Strategy::Append, 409) if !is_unique_key => Ok(None),
            (_, 400 | 409 | 413) => Ok(Some(Rejected {
                row: document.to_string(),
                raw: None,
                reason: format!("{name}: {error}"),
            })),
            _ => Err(failure(name, &error)),
        }
    }
}

impl Sink for CosmosSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(DocumentEncoder {
            table: self.table.clone(),
            key_paths: self.container.key_paths.clone(),
        })
    }

    fn is_transactional(&self) -> bool {
        false
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        Ok(None)
    }

    fn commit(&mut self, payloads: Vec<Payload>, _: Marker) -> Result<()> {
        // Requests overtake each other, so each document gets only the write that decides it.
        let mut deciding = HashMap::new();
        let writes = (payloads.into_iter())
            .filter_map(|payload| payload.data.downcast::<Vec<Write>>().ok())
            .flat_map(|writes| *writes);
        for write in writes {
            match deciding.entry(self.container.key_paths.identity(&write.document)) {
                Entry::Occupied(_) if write.strategy == Strategy::Append => {}
                entry => drop(entry.insert_entry(write)),
            }
        }
        let sent = stream::iter(deciding.into_values()).map(|write| self.send(write));
        let outcomes: Vec<_> = block_on(sent.buffer_unordered(REQUESTS_AT_ONCE).try_collect())?;
        let rejected: Vec<_> = outcomes.into_iter().flatten().collect();
        match rejected.is_empty() {
            true => Ok(()),
            false => (self.on_rejected)(rejected),
        }
    }
}
