//! How far a session's statements have read, for progress bars.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rillway_connectors::Chunk;
use rillway_plan::StreamPlan;
use rillway_runtime::Status;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Engine, Session, Shared};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub rows: u64,
    /// An estimate, where every source has one.
    pub rows_left: Option<u64>,
}

impl Progress {
    fn total(parts: impl Iterator<Item = Self>) -> Option<Self> {
        parts.reduce(|a, b| Self {
            rows: a.rows + b.rows,
            rows_left: a.rows_left.zip(b.rows_left).map(|(a, b)| a + b),
        })
    }

    /// Since the query last started.
    fn of_query(plan: &StreamPlan, status: &Status) -> Self {
        Self {
            rows: plan
                .scan_ids()
                .map(|id| status.activity.node(id).work.rows)
                .sum(),
            rows_left: if status.phase.is_live() {
                status.lag
            } else {
                Some(0)
            },
        }
    }
}

type Measure = dyn Fn() -> Option<Progress> + Send + Sync;

/// Counts towards its session's progress until it is dropped.
pub(crate) type Meter = Arc<Measure>;

#[derive(Clone, Default)]
pub(crate) struct Meters(Arc<Mutex<Vec<Weak<Measure>>>>);

impl Meters {
    pub fn add(&self, measure: impl Fn() -> Option<Progress> + Send + Sync + 'static) -> Meter {
        let meter: Meter = Arc::new(measure);
        let mut meters = self.0.lock();
        meters.retain(|meter| meter.strong_count() > 0);
        meters.push(Arc::downgrade(&meter));
        meter
    }

    pub fn add_stream(&self, plan: Arc<StreamPlan>, status: watch::Receiver<Status>) -> Meter {
        self.add(move || Some(Progress::of_query(&plan, &status.borrow())))
    }

    /// The durable query with this name, or all of them.
    pub fn add_queries(&self, shared: &Arc<Shared>, name: Option<&str>) -> Meter {
        let (shared, name) = (shared.clone(), name.map(str::to_owned));
        self.add(move || of_queries(&shared, name.as_deref()))
    }
}

fn of_queries(shared: &Shared, name: Option<&str>) -> Option<Progress> {
    let catalog = shared.catalog();
    let named = catalog
        .queries()
        .filter(|query| name.is_none_or(|name| name == query.record.name));
    Progress::total(named.filter_map(|query| {
        let status = shared.runs.status(&query.record.name)?;
        Some(Progress::of_query(&query.query()?.job.plan, &status))
    }))
}

impl Session {
    /// `None` if no statement of this session is reading, or waiting for a query that is.
    pub fn progress(&self) -> Option<Progress> {
        let meters: Vec<_> = self
            .meters
            .0
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        Progress::total(meters.iter().filter_map(|measure| measure()))
    }
}

impl Engine {
    /// Of all durable queries together.
    pub fn progress(&self) -> Option<Progress> {
        of_queries(&self.0, None)
    }
}

/// A bounded read of one table, which polls chunks well ahead of decoding them.
#[derive(Default)]
pub(crate) struct ScanProgress {
    polled_bytes: usize,
    decoded_bytes: usize,
    decoded_rows: usize,
    /// The records that are not yet polled.
    lag: Option<u64>,
}

impl ScanProgress {
    pub fn polled(&mut self, chunks: &[Arc<dyn Chunk>], lag: Option<u64>) {
        self.polled_bytes += chunks.iter().map(|chunk| chunk.bytes()).sum::<usize>();
        self.lag = lag;
    }

    pub fn decoded(&mut self, chunk: &dyn Chunk, rows: usize) {
        self.decoded_bytes += chunk.bytes();
        self.decoded_rows += rows;
    }

    pub fn progress(&self) -> Progress {
        let waiting = self.polled_bytes.saturating_sub(self.decoded_bytes) as f64;
        let waiting = waiting * self.decoded_rows as f64 / self.decoded_bytes.max(1) as f64;
        Progress {
            rows: self.decoded_rows as u64,
            rows_left: self.lag.map(|lag| lag + waiting as u64),
        }
    }
}
