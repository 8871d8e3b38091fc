//! A connector's lookups, in the form that a join calls.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use rillway_connectors::{ConnectorError, Lookup};
use rillway_operators::{LookupTable, OperatorError};
use rillway_runtime::{Endpoint, micros};

use super::TableEntry;
use crate::Result;

struct Lookups {
    table: String,
    lookup: Arc<dyn Lookup>,
}

impl TableEntry {
    /// `None` if the table is not read by key.
    pub(super) fn lookup(
        &self,
        overrides: &[(String, String)],
    ) -> Result<Option<Arc<dyn LookupTable>>> {
        let of = |endpoint: &Endpoint| match endpoint {
            Endpoint::External(connector) => connector.lookup(),
            Endpoint::Inner(_) => None,
        };
        if of(&self.endpoint).is_none() {
            return Ok(None);
        }
        let input = self.input(overrides)?;
        let table = input.table;
        Ok(of(&input.endpoint).map(|lookup| Arc::new(Lookups { table, lookup }) as _))
    }
}

impl LookupTable for Lookups {
    fn name(&self) -> &str {
        &self.table
    }

    fn cache_ttl(&self) -> i64 {
        micros(self.lookup.cache_ttl())
    }

    fn fetch(
        &self,
        projection: &[usize],
        keys: &[(usize, ArrayRef)],
    ) -> Result<RecordBatch, OperatorError> {
        self.lookup
            .fetch(projection, keys)
            .map_err(|error| match error {
                ConnectorError::Unavailable(cause) => OperatorError::Outage(cause),
                error => OperatorError::Lookup(error.to_string()),
            })
    }
}
