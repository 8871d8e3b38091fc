//! What the driver gives the workers for one step, and what they give back.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rillway_connectors::{Chunk, Partition, Payload};
use rillway_operators::{Cause, Tick};
use serde::{Deserialize, Serialize};

use crate::NodeWork;
use crate::clock::{Clocks, Observation};
use crate::set_aside::SetAsideRow;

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
#[derive(Clone, Copy)]
pub(crate) struct Save {
    pub epoch: u64,
    pub evict: bool,
}

pub(crate) struct Step {
    pub slice: Slice,
    /// A query's first step reads its constant rows.
    pub first: bool,
    /// Its watermark is still the one before the step.
    pub opening: Tick,
    pub save: Option<Save>,
    clocks: Arc<Mutex<Clocks>>,
    unclaimed: AtomicUsize,
    observations: Mutex<Vec<Observation>>,
    watermark: OnceLock<i64>,
    /// The first round whose operators have more to close.
    behind: AtomicUsize,
}

impl Step {
    pub fn new(
        slice: Slice,
        first: bool,
        opening: Tick,
        save: Option<Save>,
        clocks: Arc<Mutex<Clocks>>,
        closing_to: Option<i64>,
    ) -> Self {
        Self {
            slice,
            first,
            opening,
            save,
            clocks,
            unclaimed: AtomicUsize::new(0),
            observations: Mutex::default(),
            watermark: closing_to.map_or_else(OnceLock::new, OnceLock::from),
            behind: AtomicUsize::new(usize::MAX),
        }
    }

    /// The next chunk that no worker has taken, so a slow worker delays a step by one at most.
    pub fn claim(&self) -> Option<(usize, &ScanChunk)> {
        let index = self.unclaimed.fetch_add(1, Ordering::Relaxed);
        Some((index, self.slice.chunks.get(index)?))
    }

    pub fn observe(&self, observation: Observation) {
        self.observations.lock().push(observation);
    }

    /// The clocks after the step. Valid once every worker has finished decoding.
    pub fn closing(&self) -> Tick {
        let watermark = *self.watermark.get_or_init(|| {
            let observations = std::mem::take(&mut *self.observations.lock());
            self.clocks
                .lock()
                .advance(observations, &self.slice.partitions)
        });
        Tick {
            watermark,
            ..self.opening
        }
    }

    /// A round closes nothing while an earlier one may still send it rows of the closing time.
    /// The exchange before it makes every worker see the same.
    pub fn tick_of(&self, round: usize) -> Tick {
        let closing = self.closing();
        match self.behind.load(Ordering::SeqCst) < round {
            true => self.opening,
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
#[derive(Clone, Copy, PartialEq, Eq)]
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

pub(crate) struct Rejection {
    pub order: Order,
    pub grounds: Grounds,
    /// The scan that read the record, if the row still stands for one record.
    pub scan: Option<usize>,
    pub row: SetAsideRow,
}

#[derive(Default)]
pub(crate) struct Report {
    pub payloads: Vec<(Order, Payload)>,
    pub rejections: Vec<Rejection>,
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
