//! What a query shows of itself.

use std::time::Instant;

use rillway_connectors::Position;
use tokio::sync::watch;

use crate::checkpoint::{Checkpoint, Counters};
use crate::{Activity, Failure, Holder, Result};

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
    pub activity: Activity,
    /// When a step or a commit last ended.
    pub progressed: Instant,
    /// Its batches wait to be acknowledged, and it reads no more until then.
    pub held_back: bool,
    /// The id of each process that runs it, and how many key groups that has.
    pub placement: Vec<(u64, usize)>,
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
            activity: Activity::new(checkpoint.counters),
            progressed: Instant::now(),
            held_back: false,
            placement: Vec::new(),
        }
    }

    pub(crate) fn committed(&mut self, checkpoint: Checkpoint) {
        self.counters = checkpoint.counters;
        self.watermark = checkpoint.watermark;
        self.positions = checkpoint.positions;
        self.progressed = Instant::now();
    }
}

/// Shows the query as waiting for its sink, until a call like this one succeeds.
pub(crate) fn waiting_for_sink<T>(
    status: &watch::Sender<Status>,
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    note(status, |activity| {
        _ = activity.sink_busy_since.get_or_insert(started)
    });
    let answer = call()?;
    note(status, |activity| {
        (activity.sink_busy_since, activity.sink_took) = (None, started.elapsed());
    });
    Ok(answer)
}

/// Wakes nobody, since nothing waits on a query's activity.
pub(crate) fn note(status: &watch::Sender<Status>, change: impl FnOnce(&mut Activity)) {
    status.send_if_modified(|status| {
        change(&mut status.activity);
        false
    });
}
