//! What a query shows of itself.

use std::time::Instant;

use rillway_connectors::Position;

use crate::checkpoint::{Checkpoint, Counters};
use crate::{Failure, Holder};

#[derive(Clone, Debug)]
pub enum Phase {
    Running,
    Retrying(String),
    Paused,
    Failed(Failure),
    Finished,
}

impl Phase {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Retrying(_) => "retrying",
            Self::Paused => "paused",
            Self::Failed(_) => "failed",
            Self::Finished => "finished",
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self, Self::Running | Self::Retrying(_))
    }
}

#[derive(Clone, Debug)]
pub struct Status {
    pub phase: Phase,
    /// As committed, like `watermark` and `positions`.
    pub counters: Counters,
    pub watermark: i64,
    pub positions: Vec<Position>,
    pub lag: Option<u64>,
    pub holder: Option<Holder>,
    /// By plan node: the rows that it has given since the query last started.
    pub node_rows: Vec<u64>,
    /// When a step or a commit last ended.
    pub progressed: Instant,
    /// Its batches wait to be acknowledged, and it reads no more until then.
    pub held_back: bool,
}

impl Status {
    pub fn new(phase: Phase, checkpoint: &Checkpoint) -> Self {
        Self {
            phase,
            counters: checkpoint.counters,
            watermark: checkpoint.watermark,
            positions: checkpoint.positions.clone(),
            lag: None,
            holder: None,
            node_rows: Vec::new(),
            progressed: Instant::now(),
            held_back: false,
        }
    }

    pub(crate) fn committed(&mut self, checkpoint: Checkpoint) {
        self.counters = checkpoint.counters;
        self.watermark = checkpoint.watermark;
        self.positions = checkpoint.positions;
        self.progressed = Instant::now();
    }
}
