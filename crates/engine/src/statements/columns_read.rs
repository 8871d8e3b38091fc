//! Ends a client's stream when a replacement takes away a column that it reads.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rillway_runtime::Relation;

use crate::{Error, ErrorKind, Result, Shared};

/// A stream is not planned again, so it would read such a column as NULL.
pub(super) struct ColumnsRead {
    shared: Arc<Shared>,
    relation: String,
    stored: SchemaRef,
    read: Vec<(String, DataType)>,
}

impl ColumnsRead {
    pub fn new(shared: &Arc<Shared>, relation: &Relation, read: &Schema) -> Self {
        let stored = relation.schema();
        let is_stored = columns(&stored);
        let read = read.fields().iter().map(|field| column(field));
        Self {
            shared: shared.clone(),
            relation: relation.name().to_owned(),
            stored,
            read: read.filter(|column| is_stored.contains(column)).collect(),
        }
    }

    /// Call it after a read, since the catalog changes before a replacement writes anything.
    pub fn check(&self) -> Result<()> {
        let catalog = self.shared.catalog();
        let Some(object) = catalog.objects.get(&self.relation) else {
            return Ok(());
        };
        let current = object.relation().map(|relation| relation.schema());
        let Some(current) = current.filter(|current| *current != self.stored) else {
            return Ok(());
        };
        let kept = columns(&current);
        match self.read.iter().find(|column| !kept.contains(*column)) {
            None => Ok(()),
            Some((name, _)) => Err(Error::new(
                ErrorKind::Failed,
                format!(
                    "{} was replaced, and no longer has the column \"{name}\". Start the stream again.",
                    object.label()
                ),
            )),
        }
    }
}

fn column(field: &Field) -> (String, DataType) {
    (field.name().to_lowercase(), field.data_type().clone())
}

fn columns(schema: &Schema) -> HashSet<(String, DataType)> {
    schema.fields().iter().map(|field| column(field)).collect()
}
