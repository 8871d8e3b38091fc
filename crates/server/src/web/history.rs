//! Each query's recent rates and lag, so that a console opens on full plots.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rillway_engine::{Engine, QueryReport};
use rillway_text::{MICROS_PER_SECOND, now_micros};
use serde::Serialize;
use tokio::sync::SetOnce;

const INTERVAL: Duration = Duration::from_secs(1);
pub const KEPT_SAMPLES: usize = 300;

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    /// Unix time, in seconds.
    time: f64,
    /// Rows a second.
    rate_in: f32,
    rate_out: f32,
    lag: Option<u64>,
}

struct Series {
    samples: VecDeque<Sample>,
    /// At the last sample.
    rows_in: u64,
    rows_out: u64,
}

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<HashMap<String, Series>>>);

impl History {
    /// Samples in the background, for as long as the history is kept.
    pub fn record(engine: &Arc<SetOnce<Engine>>) -> Self {
        let history = Self::default();
        tokio::spawn(keep_sampling(engine.clone(), Arc::downgrade(&history.0)));
        history
    }

    /// At most `count`, oldest first.
    pub fn latest(&self, query: &str, count: usize) -> Vec<Sample> {
        self.0.lock().get(query).map_or_else(Vec::new, |series| {
            let older = series.samples.len().saturating_sub(count);
            series.samples.range(older..).copied().collect()
        })
    }

    fn sample(&self, queries: Vec<QueryReport>, elapsed: Duration) {
        let time = now_seconds();
        // A count goes back when its query returns to the last commit.
        let rate = |now: u64, before| now.saturating_sub(before) as f32 / elapsed.as_secs_f32();
        let mut all = self.0.lock();
        let mut known = std::mem::take(&mut *all);
        for query in queries {
            let mut series = known.remove(&query.name).unwrap_or(Series {
                samples: VecDeque::new(),
                rows_in: query.live.rows_in,
                rows_out: query.live.rows_out,
            });
            if series.samples.len() == KEPT_SAMPLES {
                series.samples.pop_front();
            }
            series.samples.push_back(Sample {
                time,
                rate_in: rate(query.live.rows_in, series.rows_in),
                rate_out: rate(query.live.rows_out, series.rows_out),
                lag: query.lag,
            });
            (series.rows_in, series.rows_out) = (query.live.rows_in, query.live.rows_out);
            all.insert(query.name, series);
        }
    }
}

async fn keep_sampling(
    engine: Arc<SetOnce<Engine>>,
    history: Weak<Mutex<HashMap<String, Series>>>,
) {
    let session = engine.wait().await.session();
    let mut sampled = Instant::now();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(history) = history.upgrade() else {
            return;
        };
        let before = std::mem::replace(&mut sampled, Instant::now());
        History(history).sample(session.queries(), sampled - before);
    }
}

pub fn now_seconds() -> f64 {
    now_micros() as f64 / MICROS_PER_SECOND as f64
}
