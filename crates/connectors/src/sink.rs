//! Writing: workers encode, and one writer commits.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::Result;

pub struct SinkRequest {
    /// The write target's schema, or the query's if the target has none.
    pub schema: SchemaRef,
    /// A durable query's random id. A bounded insert has none, and stores no marker.
    pub writer: Option<String>,
    /// Each commit replaces what the table holds.
    pub overwrite: bool,
    /// Takes what a console sink writes.
    pub console: Arc<dyn Fn(RecordBatch) + Send + Sync>,
    /// This writer's own folder in the data directory, which the sink creates if it needs one, by
    /// the end of `recover`. It is backed up between calls of the sink, and goes with its query.
    pub spool: PathBuf,
    pub on_rejected: OnRejected,
}

/// Called within `commit`, with rows that the destination rejected, before the rest is committed.
/// `Ok` means that they are set aside, and the sink commits without them. On an error it commits
/// nothing, and returns that error. It costs a sync, so a sink reports many rows at once, and each
/// row only once.
pub type OnRejected = Arc<dyn Fn(Vec<Rejected>) -> Result<()> + Send + Sync>;

/// A row that the destination will never take, such as one that breaks a constraint.
#[derive(Clone, Debug)]
pub struct Rejected {
    /// As a JSON object.
    pub row: String,
    /// The bytes that were sent, if they say more than `row`.
    pub raw: Option<Vec<u8>>,
    pub reason: String,
}

impl Rejected {
    /// Names the row by as much of it as fits in a message.
    pub fn position(&self) -> String {
        match self.row.char_indices().nth(200) {
            Some((end, _)) => format!("row {}…", &self.row[..end]),
            None => format!("row {}", self.row),
        }
    }
}

/// Names the epoch that a sink last committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Marker {
    pub epoch: u64,
    /// Drawn at random, so a copy's epoch is never taken for ours.
    pub token: u64,
}

/// Rows in the form that their sink sends.
pub struct Payload {
    pub data: Box<dyn Any + Send>,
    pub bytes: usize,
}

pub struct Encoded {
    pub payload: Payload,
    /// Rows that the sink cannot take, with the cause. They are not in the payload.
    pub refused: Vec<(u32, String)>,
}

pub trait Encoder: Send + Sync {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded>;

    /// One of its payloads, for the writer in another process.
    fn pack(&self, payload: Payload) -> Result<Vec<u8>>;

    fn unpack(&self, packed: &[u8]) -> Result<Payload>;
}

/// Writes a part of a sink's output on a worker, out of sight until the sink commits it.
pub trait Deputy: Send {
    fn gather(&mut self, payloads: Vec<Payload>) -> Result<()>;

    /// Ends an epoch. What it returns gives the payloads that the sink is to commit with it.
    fn cut(&mut self) -> Handing;
}

pub type Handing = Box<dyn FnOnce() -> Result<Vec<Payload>> + Send>;

/// After an error a sink is dropped, and a new one recovers.
pub trait Sink: Send {
    fn encoder(&self) -> Arc<dyn Encoder>;

    /// For a sink that is opened on a worker, where it commits nothing. `part` numbers the worker.
    fn deputy(&self, _part: usize) -> Option<Box<dyn Deputy>> {
        None
    }

    /// Whether a commit is atomic with its marker. Other sinks repeat output after a crash.
    fn is_transactional(&self) -> bool;

    /// Whether the marker is kept at the destination, where a restored query would find a later one.
    fn marks_destination(&self) -> bool {
        true
    }

    /// Fences earlier writers of this id, and returns the last marker that they committed. If it
    /// completes that commit, it reports rejected rows as `commit` does.
    fn recover(&mut self) -> Result<Option<Marker>>;

    /// Removes what uncommitted epochs have left, once `recover` has given the expected marker.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes the payloads in order, and returns once they are durable.
    fn commit(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<()>;

    /// For a sink that is not transactional: like `commit`, but it may return early and say so.
    fn deliver(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<bool> {
        self.commit(payloads, marker).map(|()| false)
    }

    /// Returns once all that `deliver` was given is durable.
    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes payloads of a bounded insert that is too large for memory, ahead of its one `commit`.
    /// Returns whether they stay out of sight until then, and are undone if that never comes.
    fn write_ahead(&mut self, payloads: Vec<Payload>) -> Result<bool> {
        self.commit(payloads, Marker { epoch: 0, token: 0 })?;
        Ok(false)
    }

    /// Makes visible whatever has been committed and is held back. A transactional sink gets this
    /// at `FLUSH` and whenever its query stops, and any sink at the end of a bounded insert.
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    /// When `publish` must be called, even if no more rows come.
    fn publish_due(&self) -> Option<Instant> {
        None
    }
}
