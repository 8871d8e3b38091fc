//! A catalog table at the leaf of a logical plan.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::{TableScan, TableSource};
use rillway_operators::LookupTable;

use crate::Table;

pub(crate) struct CatalogSource {
    pub table: Arc<Table>,
    /// From `FROM t WITH (…)`.
    pub options: Vec<(String, String)>,
    /// For a table that a stream's join reads by key.
    pub lookup: Option<Arc<dyn LookupTable>>,
}

impl CatalogSource {
    pub fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref()
    }
}

impl TableSource for CatalogSource {
    /// An outside source can hold a NULL whatever its table declares.
    fn schema(&self) -> SchemaRef {
        let fields = self.table.schema.fields().iter();
        let fields = fields.map(|field| field.as_ref().clone().with_nullable(true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}
