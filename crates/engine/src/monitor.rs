//! What the queries are doing, for `rillway.queries`, the metrics and the console.

use rillway_operators::NO_WATERMARK;
use rillway_plan::Node;
use rillway_runtime::{Counters, Status};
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
    /// Since the query last started, committed or not. Rates are smoother from these.
    #[serde(skip)]
    pub live_rows_in: u64,
    #[serde(skip)]
    pub live_rows_out: u64,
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
                rows: status.node_rows.get(id).copied().unwrap_or(0),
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
    let nodes = object.query().into_iter().flat_map(|q| &q.job.plan.nodes);
    let scanned = (nodes.zip(&status.node_rows)).filter(|(node, _)| matches!(node, Node::Scan(_)));
    QueryReport {
        name: name.clone(),
        kind: object.kind().to_string(),
        status: status.phase.name(),
        error: trouble(name, &status.phase),
        counters: status.counters,
        watermark: Some(status.watermark).filter(|&time| time != NO_WATERMARK),
        lag: status.lag,
        live_rows_in: scanned.map(|(_, rows)| rows).sum(),
        live_rows_out: status.node_rows.last().copied().unwrap_or(0),
    }
}
