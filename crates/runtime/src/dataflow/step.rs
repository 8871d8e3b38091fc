//! What the driver gives the workers for one step, and what they give back.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rillway_connectors::{Chunk, Original, Partition, Payload};
use rillway_operators::{Cause, Tick};
use serde::{Deserialize, Serialize};

use crate::NodeWork;
use crate::clock::{Clocks, Observation};
use crate::set_aside::SetAsideRow;

#[derive(Clone)]
pub(crate) struct ScanChunk {
    pub scan: usize,
    pub chunk: Arc<dyn Chunk>,
}

/// A slice of every source.
#[derive(Default)]
pub(crate) struct Slice {
    pub chunks: Vec<ScanChunk>,
    /// By scan, after these chunks.
    pub partitions: Vec<Vec<Partition>>,
}

/// What to do with operator state after a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Save {
    pub epoch: u64,
    pub evict: bool,
}

/// What every process is told of a step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Cue {
    /// A query's first step reads its constant rows.
    pub first: bool,
    /// Before the step.
    pub watermark: i64,
    pub now: i64,
    pub emit: bool,
    pub save: Option<Save>,
    /// The watermark after it, where earlier steps have settled that.
    pub closing_to: Option<i64>,
    /// In all processes.
    pub chunks: usize,
}

/// The query's clocks, and each scan's partitions after the step.
type Timekeeping = (Arc<Mutex<Clocks>>, Vec<Vec<Partition>>);

pub(crate) struct Step {
    pub cue: Cue,
    /// Those that this process decodes, by their place in the step.
    chunks: Vec<(usize, ScanChunk)>,
    /// On the coordinator.
    time: Option<Timekeeping>,
    unclaimed: AtomicUsize,
    observations: Mutex<Vec<Observation>>,
    watermark: OnceLock<i64>,
    /// The first round whose operators have more to close.
    behind: AtomicUsize,
}

impl Step {
    pub fn new(cue: Cue, chunks: Vec<(usize, ScanChunk)>, time: Option<Timekeeping>) -> Self {
        Self {
            cue,
            chunks,
            time,
            unclaimed: AtomicUsize::new(0),
            observations: Mutex::default(),
            watermark: cue.closing_to.map_or_else(OnceLock::new, OnceLock::from),
            behind: AtomicUsize::new(usize::MAX),
        }
    }

    pub fn own_chunks(&self) -> usize {
        self.chunks.len()
    }

    pub fn own_bytes(&self) -> usize {
        self.chunks.iter().map(|(_, own)| own.chunk.bytes()).sum()
    }

    /// `None` if another process decodes it.
    pub fn chunk(&self, place: usize) -> Option<&ScanChunk> {
        let index = self.chunks.binary_search_by_key(&place, |(own, _)| *own);
        Some(&self.chunks[index.ok()?].1)
    }

    /// The next chunk that no worker has taken, so a slow worker delays a step by one at most.
    pub fn claim(&self) -> Option<&(usize, ScanChunk)> {
        (self.chunks).get(self.unclaimed.fetch_add(1, Ordering::Relaxed))
    }

    pub fn observe(&self, observations: impl IntoIterator<Item = Observation>) {
        self.observations.lock().extend(observations);
    }

    pub fn take_observations(&self) -> Vec<Observation> {
        std::mem::take(&mut *self.observations.lock())
    }

    /// Takes the coordinator's word for the watermark.
    pub fn close_to(&self, watermark: i64) {
        self.watermark.get_or_init(|| watermark);
    }

    pub fn opening(&self) -> Tick {
        Tick {
            late_before: self.cue.watermark,
            watermark: self.cue.watermark,
            now: self.cue.now,
            emit: self.cue.emit,
        }
    }

    /// The clocks after the step. Valid once every worker has finished decoding.
    pub fn closing(&self) -> Tick {
        let watermark = *self.watermark.get_or_init(|| match &self.time {
            Some((clocks, partitions)) => {
                clocks.lock().advance(self.take_observations(), partitions)
            }
            None => self.cue.watermark,
        });
        Tick {
            watermark,
            ..self.opening()
        }
    }

    /// A round closes nothing while an earlier one may still send it rows of the closing time.
    /// The exchange before it makes every worker see the same.
    pub fn tick_of(&self, round: usize) -> Tick {
        let closing = self.closing();
        match self.behind.load(Ordering::SeqCst) < round {
            true => self.opening(),
            false => closing,
        }
    }

    pub fn fall_behind(&self, round: usize) {
        self.behind.fetch_min(round, Ordering::SeqCst);
    }

    pub fn is_behind(&self) -> bool {
        self.behind.load(Ordering::SeqCst) != usize::MAX
    }
}

/// Sorts rows into the order they were read, whichever worker had them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Order {
    pub round: usize,
    /// The chunk that the rows came from, or the number of chunks for rows that came later.
    pub chunk: usize,
    pub worker: usize,
    pub sequence: usize,
}

/// Why a row was left out, which decides whether its query may go on.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Grounds {
    Late,
    /// It is of no use, and is no reason to stop.
    Unusable,
    /// It cannot be decoded, or an expression failed on it.
    Failed,
    /// The destination's encoder does not take it.
    Refused,
}

impl From<Cause> for Grounds {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Late => Self::Late,
            Cause::Unplaceable => Self::Unusable,
            Cause::Failed => Self::Failed,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rejection {
    pub order: Order,
    pub grounds: Grounds,
    /// The scan that read the record, if the row still stands for one record.
    pub scan: Option<usize>,
    pub row: SetAsideRow,
}

impl Rejection {
    pub(super) fn new(
        order: Order,
        grounds: Grounds,
        reason: &str,
        (scan, original): (Option<usize>, Original),
    ) -> Self {
        Self {
            order,
            grounds,
            scan,
            row: SetAsideRow::new(grounds == Grounds::Late, original, reason.to_owned()),
        }
    }
}

/// Rows that were set aside in another process than the one that holds their records.
#[derive(Serialize, Deserialize)]
pub(crate) struct Untraced {
    pub order: Order,
    pub grounds: Grounds,
    pub reason: String,
    pub origins: Vec<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    #[serde(skip)]
    pub payloads: Vec<(Order, Payload)>,
    pub rejections: Vec<Rejection>,
    pub untraced: Vec<Untraced>,
    pub rows_in: u64,
    pub rows_out: u64,
    pub rows_future: u64,
    pub nodes: Vec<NodeWork>,
    pub memory: usize,
    pub wake_at: Option<i64>,
    pub saving: Duration,
}

impl Report {
    pub fn merge(mut self, other: Self) -> Self {
        self.payloads.extend(other.payloads);
        self.rejections.extend(other.rejections);
        self.untraced.extend(other.untraced);
        self.rows_in += other.rows_in;
        self.rows_out += other.rows_out;
        self.rows_future += other.rows_future;
        self.nodes.resize(other.nodes.len(), NodeWork::default());
        for (own, other) in self.nodes.iter_mut().zip(&other.nodes) {
            own.add(other);
        }
        self.memory += other.memory;
        self.wake_at = self.wake_at.into_iter().chain(other.wake_at).min();
        self.saving = self.saving.max(other.saving);
        self
    }
}
