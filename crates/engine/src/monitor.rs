//! What the queries are doing, for `rillway.queries`, the metrics and the console.

use std::time::Duration;

use rillway_operators::NO_WATERMARK;
use rillway_runtime::{Counters, NodeWork, Phase, Status};
use rillway_sql::redact;
use serde::Serialize;

use crate::catalog::{Catalog, Object};
use crate::runs::trouble;
use crate::statements::why;
use crate::{Error, ErrorKind, MAX_OPEN_STREAMS, Result, Session, Shared};

/// A durable query or a materialized view, at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct QueryReport {
    pub name: String,
    pub kind: String,
    pub status: &'static str,
    pub error: Option<String>,
    /// As committed, like `watermark`.
    #[serde(flatten)]
    pub counters: Counters,
    /// In microseconds.
    pub watermark: Option<i64>,
    pub lag: Option<u64>,
    /// Committed or not. Rates are smoother from these.
    #[serde(skip)]
    pub live: Counters,
    /// The time in commits since the query last started.
    #[serde(skip)]
    pub committing: Duration,
    /// How long the sink has kept the query waiting.
    #[serde(skip)]
    pub sink_wait: Duration,
}

#[derive(Debug, Serialize)]
pub struct QueryDetail {
    pub definition: String,
    pub why: Vec<String>,
    /// Each after those that it reads. The last gives the result.
    pub nodes: Vec<PlanNode>,
    /// The table that the result goes to, unless the query keeps it.
    pub sink: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct PlanNode {
    pub description: String,
    pub inputs: Vec<usize>,
    /// Given since the query last started.
    pub rows: u64,
    pub notes: Vec<String>,
}

impl Session {
    pub fn queries(&self) -> Vec<QueryReport> {
        reports(&self.shared, &self.shared.catalog())
    }

    pub fn inspect(&self, name: &str) -> Result<(QueryReport, QueryDetail)> {
        let catalog = self.shared.catalog();
        let object = catalog.get_query(name)?;
        let status = self.shared.runs.status(name).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("query \"{name}\" was dropped"))
        })?;
        let mut detail = QueryDetail {
            definition: redact(&object.record.text.sql),
            why: why::sentences(&self.shared, name, self.timezone())?,
            nodes: Vec::new(),
            sink: object.sink_name().map(str::to_owned),
        };
        if let Some(query) = object.query() {
            let plan = &query.job.plan;
            let nodes = plan.nodes.iter().enumerate().map(|(id, node)| PlanNode {
                description: plan.describe(id),
                inputs: node.inputs().to_vec(),
                rows: status.activity.node(id).work.rows,
                notes: notes(&status.activity.node(id).work),
            });
            detail.nodes = nodes.collect();
        }
        Ok((report(object, &status), detail))
    }

    /// How many `SELECT … EMIT` and `SUBSCRIBE` statements all sessions have open.
    pub fn open_streams(&self) -> usize {
        MAX_OPEN_STREAMS - self.shared.open_streams.available_permits()
    }
}

impl Object {
    pub(crate) fn sink_name(&self) -> Option<&str> {
        match &self.definition {
            rillway_sql::Definition::Query(query) => Some(&query.target.as_ref()?.table),
            _ => None,
        }
    }
}

pub(crate) fn reports(shared: &Shared, catalog: &Catalog) -> Vec<QueryReport> {
    let queries = catalog.queries();
    queries
        .filter_map(|object| Some(report(object, &shared.runs.status(&object.record.name)?)))
        .collect()
}

fn report(object: &Object, status: &Status) -> QueryReport {
    let name = &object.record.name;
    let activity = &status.activity;
    let waiting = activity.sink_busy_since.filter(|_| status.phase.is_live());
    QueryReport {
        name: name.clone(),
        kind: object.kind().to_string(),
        status: status.phase.name(),
        error: trouble(name, &status.phase),
        counters: status.counters,
        watermark: Some(status.watermark).filter(|&time| time != NO_WATERMARK),
        // A failed query no longer looks at its sources.
        lag: status
            .lag
            .filter(|_| !matches!(status.phase, Phase::Failed(_))),
        live: activity.counters,
        committing: activity.committing,
        sink_wait: waiting.map(|since| since.elapsed()).unwrap_or_default(),
    }
}

/// What a node has set aside, if anything, and its time.
pub(crate) fn notes(work: &NodeWork) -> Vec<String> {
    let counts = [("late", work.late), ("rejected", work.rejected)].into_iter();
    let set_aside = counts.filter(|&(_, count)| count > 0);
    (set_aside.map(|(kind, count)| format!("{kind}: {count}")))
        .chain([format!("time: {} ms", work.busy.as_millis())])
        .collect()
}
