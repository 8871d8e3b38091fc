//! The processes of a cluster, for `rillway.workers`, the metrics and the console.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use rillway_cluster::Roster;
use serde::Serialize;

use crate::catalog::Catalog;
use crate::{Engine, Result, Session, Shared};

#[derive(Clone, Debug, Serialize)]
pub struct WorkerReport {
    /// The coordinator's is 0.
    pub id: u64,
    pub address: String,
    pub status: &'static str,
    /// Over all `queries`.
    pub key_groups: usize,
    pub threads: usize,
    pub error: Option<String>,
    pub exchanged_bytes: u64,
    pub queries: Vec<Placed>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Placed {
    pub name: String,
    pub key_groups: usize,
}

impl Engine {
    /// `None` without a checkpoint store.
    pub fn roster(&self) -> Option<Arc<Roster>> {
        Some(self.0.runtime.cluster.as_ref()?.roster.clone())
    }
}

impl Session {
    pub fn workers(&self) -> Vec<WorkerReport> {
        reports(&self.shared, &self.shared.catalog())
    }
}

pub(crate) fn reports(shared: &Shared, catalog: &Catalog) -> Vec<WorkerReport> {
    let statuses = catalog.queries().filter_map(|object| {
        let name = &object.record.name;
        Some((
            name,
            shared.runs.status(name).filter(|s| s.phase.is_live())?,
        ))
    });
    let statuses: Vec<_> = statuses.collect();
    let report = |id, address, threads, exchanged_bytes, error: Option<String>| {
        let placed = statuses.iter().filter_map(|(name, status)| {
            let &(_, key_groups) = status.placement.iter().find(|(place, _)| *place == id)?;
            let name = name.to_string();
            error.is_none().then_some(Placed { name, key_groups })
        });
        let queries: Vec<_> = placed.collect();
        WorkerReport {
            id,
            address,
            status: error.as_ref().map_or("running", |_| "lost"),
            key_groups: queries.iter().map(|query| query.key_groups).sum(),
            threads,
            error,
            exchanged_bytes,
            queries,
        }
    };
    let (address, sent) = (shared.address.clone(), rillway_runtime::exchanged_bytes());
    let members = shared
        .runtime
        .cluster
        .iter()
        .flat_map(|c| c.roster.reports());
    let members = members.map(|m| {
        report(
            m.id,
            m.address.to_string(),
            m.threads,
            m.exchanged_bytes,
            m.error,
        )
    });
    [report(0, address, shared.workers, sent, None)]
        .into_iter()
        .chain(members)
        .collect()
}

pub(crate) fn to_batch(workers: &[WorkerReport]) -> Result<RecordBatch> {
    let text = |of: fn(&WorkerReport) -> Option<&str>| -> ArrayRef {
        Arc::new(StringArray::from_iter(workers.iter().map(of)))
    };
    let count = |of: fn(&WorkerReport) -> usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(
            workers.iter().map(|w| of(w) as i64),
        ))
    };
    let columns = [
        ("id", count(|w| w.id as usize)),
        ("address", text(|w| Some(&w.address))),
        ("status", text(|w| Some(w.status))),
        ("key_groups", count(|w| w.key_groups)),
        ("threads", count(|w| w.threads)),
        ("error", text(|w| w.error.as_deref())),
    ];
    let columns = columns.map(|(name, column)| (name, column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
