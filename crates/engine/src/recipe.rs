//! A query as a worker needs it: the statements behind it, which the worker plans for itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_connectors::PathPolicy;
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Record};
use crate::{Result, Shared};

#[derive(Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub query: String,
    /// The query's own, and all that it uses.
    pub records: Vec<Record>,
    /// Only those that the records name.
    pub secrets: BTreeMap<String, String>,
    pub paths: PathPolicy,
}

impl Recipe {
    /// `None` on a server that no worker can join.
    pub fn write(shared: &Shared, catalog: &Catalog, query: &Record) -> Result<Option<Arc<[u8]>>> {
        if shared.runtime.cluster.is_none() {
            return Ok(None);
        }
        let (mut records, mut unseen) = (BTreeMap::new(), vec![query]);
        while let Some(record) = unseen.pop() {
            if records.insert(&record.name, record.clone()).is_none() {
                let used = record
                    .uses
                    .iter()
                    .flat_map(|name| catalog.objects.get(name));
                unseen.extend(used.map(|object| &object.record));
            }
        }
        let texts = records.values().map(|record| record.text.sql.as_str());
        let recipe = Self {
            query: query.name.clone(),
            secrets: shared.secrets.named_in(&Vec::from_iter(texts).join("\n")),
            records: records.into_values().collect(),
            paths: PathPolicy {
                base: std::env::current_dir().unwrap_or_default(),
                ..shared.paths.clone()
            },
        };
        Ok(Some(serde_json::to_vec(&recipe)?.into()))
    }
}
