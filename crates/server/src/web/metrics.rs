//! `/metrics`, read from the engine at each scrape.

use std::fmt;

use axum::Extension;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use rillway_engine::{QueryReport, Session, WorkerReport};

use super::history::now_seconds;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const STATUSES: [&str; 5] = ["running", "retrying", "paused", "failed", "finished"];

/// A name, its help, and how to read it. A query that has no value is left out.
type Reading = (&'static str, &'static str, fn(&QueryReport) -> Option<f64>);

const COUNTERS: &[Reading] = &[
    ("rows_in", "Records read", |q| {
        Some(q.counters.rows_in as f64)
    }),
    ("rows_out", "Rows given to the sink", |q| {
        Some(q.counters.rows_out as f64)
    }),
    ("rows_late", "Rows set aside as late", |q| {
        Some(q.counters.rows_late as f64)
    }),
    ("rows_rejected", "Records set aside as bad", |q| {
        Some(q.counters.rows_rejected as f64)
    }),
    ("rows_future", "Rows too far ahead of the clock", |q| {
        Some(q.counters.rows_future as f64)
    }),
    ("commits", "Epochs committed", |q| {
        Some(q.counters.commits as f64)
    }),
    (
        "commit_seconds",
        "Time in commits, with the wait for the sink",
        |q| Some(q.committing.as_secs_f64()),
    ),
];

const GAUGES: &[Reading] = &[
    (
        "sink_wait_seconds",
        "How long the sink has kept the query waiting",
        |q| Some(q.sink_wait.as_secs_f64()),
    ),
    ("lag_records", "Records not yet read", |q| {
        Some(q.lag? as f64)
    }),
    ("state_bytes", "State on disk", |q| {
        Some(q.counters.state_bytes as f64)
    }),
    (
        "watermark_seconds",
        "The watermark, in Unix time",
        watermark,
    ),
    (
        "watermark_delay_seconds",
        "How far the watermark trails the clock",
        |q| Some(now_seconds() - watermark(q)?),
    ),
];

pub async fn scrape(Extension(session): Extension<Session>) -> Response {
    let mut registry = Registry::default();
    let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    registry.register("rillway_build", "The server's version", version);
    let streams = ConstGauge::new(session.open_streams() as i64);
    registry.register("rillway_open_streams", "Streams to clients", streams);
    registry.register_collector(Box::new(Queries(session.queries())));
    registry.register_collector(Box::new(Workers(session.workers())));
    let mut body = String::new();
    match text::encode(&mut body, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn watermark(query: &QueryReport) -> Option<f64> {
    Some(query.watermark? as f64 / 1e6)
}

#[derive(Debug)]
struct Queries(Vec<QueryReport>);

impl Queries {
    fn family<M: EncodeMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        &(name, help, read): &Reading,
        metric: fn(f64) -> M,
    ) -> fmt::Result {
        let (name, help) = (format!("rillway_query_{name}"), format!("{help}."));
        let mut family = encoder.encode_descriptor(&name, &help, None, metric(0.).metric_type())?;
        for query in &self.0 {
            if let Some(value) = read(query) {
                metric(value).encode(family.encode_family(&[("query", &query.name)])?)?;
            }
        }
        Ok(())
    }
}

impl Collector for Queries {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for reading in COUNTERS {
            self.family(&mut encoder, reading, ConstCounter::new)?;
        }
        for reading in GAUGES {
            self.family(&mut encoder, reading, ConstGauge::new)?;
        }
        let (name, help) = ("rillway_query_status", "1 for the query's status.");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for query in &self.0 {
            for status in STATUSES {
                let labels = [("query", query.name.as_str()), ("status", status)];
                ConstGauge::new(i64::from(query.status == status))
                    .encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Workers(Vec<WorkerReport>);

impl Workers {
    fn family<M: EncodeMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, help, kind): (&str, &str, MetricType),
        read: fn(&WorkerReport) -> M,
    ) -> fmt::Result {
        let name = format!("rillway_worker_{name}");
        let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
        for worker in &self.0 {
            let labels = [
                ("worker", &worker.id.to_string()),
                ("address", &worker.address),
            ];
            read(worker).encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl Collector for Workers {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge};
        let up = ("up", "1 unless the process is lost.", Gauge);
        self.family(&mut encoder, up, |w| {
            ConstGauge::new(i64::from(w.error.is_none()))
        })?;
        let groups = ("key_groups", "Key groups, over all running queries.", Gauge);
        self.family(&mut encoder, groups, |w| {
            ConstGauge::new(w.key_groups as i64)
        })?;
        let threads = ("threads", "The process's --workers.", Gauge);
        self.family(&mut encoder, threads, |w| ConstGauge::new(w.threads as i64))?;
        let sent = (
            "exchanged_bytes",
            "Sent to other processes' workers.",
            Counter,
        );
        self.family(&mut encoder, sent, |w| ConstCounter::new(w.exchanged_bytes))
    }
}
