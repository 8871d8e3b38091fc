//! Writing: workers encode, and one writer commits.

use std::any::Any;
use std::sync::Arc;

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
}

/// After an error a sink is dropped, and a new one recovers.
pub trait Sink: Send {
    fn encoder(&self) -> Arc<dyn Encoder>;

    /// Whether a commit is atomic with its marker. Other sinks repeat output after a crash.
    fn is_transactional(&self) -> bool;

    /// Fences earlier writers of this id, and returns the last marker that they committed.
    fn recover(&mut self) -> Result<Option<Marker>>;

    /// Writes the payloads in order, and returns once they are durable.
    fn commit(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<()>;
}
