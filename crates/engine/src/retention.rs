//! Frees batches that are past their retention, and that no durable query has yet to read.

use std::sync::{Arc, Weak};
use std::time::Duration;

use rillway_runtime::{Endpoint, Relation, micros, now_micros};

use crate::catalog::{Catalog, Identity};
use crate::{Result, Shared, blocking};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn enforce(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(shared) = shared.upgrade().filter(|shared| !shared.is_closing()) else {
            return;
        };
        if let Err(error) = blocking(move || trim(&shared)).await {
            tracing::warn!("old batches were not freed: {error}");
        }
    }
}

fn trim(shared: &Arc<Shared>) -> Result<()> {
    // A query that is being created has not yet said what it needs.
    let Some(_defining) = shared.defining.try_lock() else {
        return Ok(());
    };
    let catalog = shared.catalog();
    let tables = catalog.objects.values().filter_map(|object| object.table());
    for table in tables.chain(catalog.system.values()) {
        let (Endpoint::Inner(relation), Some(retention)) = (&table.endpoint, table.retention)
        else {
            continue;
        };
        if let Some(expired) =
            relation.last_written_before(now_micros().saturating_sub(micros(retention)))
        {
            relation.trim(expired.min(read_by_all(shared, &catalog, relation)))?;
        }
    }
    Ok(())
}

/// The last batch that every durable reader has committed.
fn read_by_all(shared: &Shared, catalog: &Catalog, relation: &Relation) -> u64 {
    let mut least = u64::MAX;
    for object in catalog.queries() {
        // There is no telling what a query reads while it does not bind.
        let (Some(query), Some(status)) = (object.query(), shared.runs.status(&object.record.name))
        else {
            return 0;
        };
        for (source, position) in query.sources.iter().zip(&status.positions) {
            if *source == Identity::Inner(relation.id()) {
                least = least.min(Relation::batch_at(position).unwrap_or(0));
            }
        }
    }
    least
}
