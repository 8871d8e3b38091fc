//! Writes documents. The service has no transaction across keys, so a commit is stored before it
//! is sent. Recovery sends it again, which leaves the same documents.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use rillway_formats::json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::{Container, failure};
use super::document::KeyPaths;
use super::intent::Intent;
use super::{RAW_BODY, Table};
use crate::files::store::create_folder;
use crate::io::block_on;
use crate::{
    ConnectorError, Encoded, Encoder, Marker, OnRejected, Payload, Rejected, Result, Sink,
    SinkRequest, wire,
};

const REQUESTS_AT_ONCE: usize = 32;
/// A write that is throttled for longer counts as an outage.
const THROTTLING_PATIENCE: Duration = Duration::from_secs(300);
/// The service sets these, and a copy must not carry another container's.
const SYSTEM_PROPERTIES: [&str; 6] = ["_rid", "_self", "_etag", "_attachments", "_ts", "_lsn"];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

/// Its document has a valid partition key.
#[derive(Serialize, Deserialize)]
pub struct Write {
    strategy: Strategy,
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
        self.key_paths.partition_key(&document)?;
        Ok(Write {
            strategy,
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

    /// As JSON, since a document has no fixed shape.
    fn pack(&self, payload: Payload) -> Result<Vec<u8>> {
        serde_json::to_vec(&wire::open::<Vec<Write>>(payload)?).map_err(wire::garbled)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload> {
        let writes: Vec<Write> = serde_json::from_slice(packed).map_err(wire::garbled)?;
        let (data, bytes) = (Box::new(writes), packed.len());
        Ok(Payload { data, bytes })
    }
}

pub struct CosmosSink {
    table: Arc<Table>,
    container: Arc<Container>,
    on_rejected: OnRejected,
    /// A bounded insert stores none.
    intent_path: Option<PathBuf>,
}

impl CosmosSink {
    pub fn open(table: &Arc<Table>, request: SinkRequest) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            container: table.address.open()?,
            on_rejected: request.on_rejected,
            intent_path: request.writer.map(|_| request.spool.join("documents")),
        })
    }

    fn spool_failure(&self, path: &Path, error: &io::Error) -> ConnectorError {
        let message = format!("{}: {}: {error}", self.table.layout.owner, path.display());
        match error.kind() {
            io::ErrorKind::InvalidData => ConnectorError::Fatal(message),
            _ => ConnectorError::Unavailable(message),
        }
    }

    fn store(&self, intent: &Intent) -> Result<()> {
        self.intent_path.iter().try_for_each(|path| {
            let stored = intent
                .store(path)
                .and_then(|()| rillway_failpoint::reach("cosmos.stored"));
            stored.map_err(|error| self.spool_failure(path, &error))
        })
    }

    fn carry_out(&self, mut intent: Intent) -> Result<()> {
        if intent.unsent.is_empty() {
            return Ok(());
        }
        let sent = stream::iter(intent.unsent.drain(..)).map(|write| self.send(write));
        let outcomes: Vec<_> = block_on(sent.buffer_unordered(REQUESTS_AT_ONCE).try_collect())?;
        let rejected: Vec<_> = outcomes.into_iter().flatten().collect();
        if !rejected.is_empty() {
            (self.on_rejected)(rejected)?;
        }
        self.store(&intent)
    }

    async fn send(&self, write: Write) -> Result<Option<Rejected>> {
        let Container {
            client,
            name,
            key_paths,
            ..
        } = &*self.container;
        let key = key_paths
            .partition_key(&write.document)
            .map_err(ConnectorError::Fatal)?;
        let (id, document, started) = (&write.id, &write.document, Instant::now());
        let error = loop {
            let key = key.clone();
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
        self.intent_path.is_some()
    }

    fn marks_destination(&self) -> bool {
        false
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        let Some(path) = &self.intent_path else {
            return Ok(None);
        };
        let stored = path
            .parent()
            .map_or(Ok(()), create_folder)
            .and_then(|()| Intent::load(path));
        let Some(intent) = stored.map_err(|error| self.spool_failure(path, &error))? else {
            return Ok(None);
        };
        let marker = intent.marker;
        self.carry_out(intent).map(|()| Some(marker))
    }

    fn commit(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<()> {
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
        let unsent = deciding.into_values().collect();
        let intent = Intent { marker, unsent };
        self.store(&intent)?;
        self.carry_out(intent)
    }
}
