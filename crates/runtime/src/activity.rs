//! What a query has done since it last started, committed or not. `WHY` reasons from it.

use std::time::{Duration, Instant};

use rillway_operators::{Cause, Output, SetAside};
use rillway_plan::StreamPlan;
use serde::{Deserialize, Serialize};

use crate::Counters;

/// One plan node's work, in a step or in many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NodeWork {
    /// The rows that it gave.
    pub rows: u64,
    pub late: u64,
    pub rejected: u64,
    /// Over all workers. A scan's is its decoding.
    pub busy: Duration,
    /// The watermark that would close its next window.
    pub closes_at: Option<i64>,
}

impl NodeWork {
    pub(crate) fn add_call(&mut self, took: Duration, output: &Output) {
        self.busy += took;
        for SetAside { cause, rows, .. } in &output.set_aside {
            match cause {
                Cause::Late => self.late += rows.len() as u64,
                _ => self.rejected += rows.len() as u64,
            }
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.late += other.late;
        self.rejected += other.rejected;
        self.busy += other.busy;
        self.closes_at = self.closes_at.into_iter().chain(other.closes_at).min();
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NodeActivity {
    pub work: NodeWork,
    /// The rows that it has taken since it last gave any, up to the last emitting step.
    pub unanswered: u64,
    /// How many of those were late.
    pub unanswered_late: u64,
    pub last_gave: Option<Instant>,
    /// Taken since that step. An operator may only be folding these.
    undecided: u64,
    undecided_late: u64,
}

#[derive(Clone, Debug)]
pub struct Activity {
    pub started: Instant,
    /// Whether the query had read nothing before then.
    pub is_first: bool,
    /// Over the query's whole life.
    pub counters: Counters,
    nodes: Vec<NodeActivity>,
    /// When a row last came from too far ahead of the clock.
    pub last_future_row: Option<Instant>,
    /// When the sink was first asked for what it has yet to do, over any number of attempts.
    pub sink_busy_since: Option<Instant>,
    /// How long its last answer took.
    pub sink_took: Duration,
    /// In all commits, with the wait for the sink.
    pub committing: Duration,
}

impl Activity {
    pub(crate) fn new(counters: Counters) -> Self {
        Self {
            started: Instant::now(),
            is_first: counters.rows_in == 0,
            counters,
            nodes: Vec::new(),
            last_future_row: None,
            sink_busy_since: None,
            sink_took: Duration::ZERO,
            committing: Duration::ZERO,
        }
    }

    pub fn node(&self, id: usize) -> NodeActivity {
        self.nodes.get(id).copied().unwrap_or_default()
    }

    pub(crate) fn stepped(
        &mut self,
        plan: &StreamPlan,
        step: &[NodeWork],
        emitted: bool,
        counters: Counters,
    ) {
        let now = Instant::now();
        if counters.rows_future > self.counters.rows_future {
            self.last_future_row = Some(now);
        }
        self.counters = counters;
        self.nodes.resize(step.len(), NodeActivity::default());
        for ((activity, work), node) in self.nodes.iter_mut().zip(step).zip(&plan.nodes) {
            activity.work.add(work);
            activity.work.closes_at = work.closes_at;
            if work.rows > 0 {
                *activity = NodeActivity {
                    work: activity.work,
                    last_gave: Some(now),
                    ..NodeActivity::default()
                };
            } else {
                activity.undecided += node.inputs().iter().map(|&i| step[i].rows).sum::<u64>();
                activity.undecided_late += work.late;
            }
            if emitted {
                activity.unanswered += std::mem::take(&mut activity.undecided);
                activity.unanswered_late += std::mem::take(&mut activity.undecided_late);
            }
        }
    }
}
