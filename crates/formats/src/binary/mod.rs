//! Avro and Protobuf, whose records mean nothing without the schema that wrote them.
//!
//! A schema and the columns are matched once, into a tree that reads or writes records straight
//! between bytes and Arrow buffers.

mod avro;
mod cells;
mod columns;
mod decoder;
mod encoder;
mod protobuf;
mod schema;
#[cfg(test)]
mod tests;
mod value;
mod wire;

use std::sync::Arc;

use arrow::datatypes::Fields;
use arrow::error::ArrowError;

use crate::json::EncodeOptions;
pub use decoder::{Decoder, schema_id};
pub use encoder::Encoder;
pub use schema::{Document, Language, MAX_DOCUMENTS, Schema};

/// How deep a record's values may nest.
const MAX_DEPTH: usize = 100;

/// Where the schemas of a table's keys, or of its values, come from. An error is the source's own,
/// such as an outage, and no fault of a record.
pub trait Schemas: std::fmt::Debug + Send + Sync {
    /// Whether each record starts with its schema's id, in Confluent's wire format.
    fn has_ids(&self) -> bool;

    /// The schema in the table's definition. Records that have no id were written with it.
    fn declared(&self) -> Option<&Arc<Schema>>;

    /// The schema with this id, or why no record that names it can be read.
    fn by_id(&self, id: u32) -> Result<Result<Arc<Schema>, String>, ArrowError>;

    /// The schema's known versions, which tell what else a renamed field has been called.
    fn versions(&self) -> Result<Vec<Arc<Schema>>, ArrowError>;

    /// The schema in which to write `columns`, with its id if records have one.
    fn for_writing(
        &self,
        columns: &Fields,
        options: &EncodeOptions,
    ) -> Result<(Option<u32>, Arc<Schema>), ArrowError>;
}

/// One schema for every record, which then has no id.
pub struct Fixed(pub Arc<Schema>);

impl std::fmt::Debug for Fixed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Fixed")
    }
}

impl Schemas for Fixed {
    fn has_ids(&self) -> bool {
        false
    }

    fn declared(&self) -> Option<&Arc<Schema>> {
        Some(&self.0)
    }

    fn by_id(&self, id: u32) -> Result<Result<Arc<Schema>, String>, ArrowError> {
        Ok(Err(format!("there is no registry to give the schema {id}")))
    }

    fn versions(&self) -> Result<Vec<Arc<Schema>>, ArrowError> {
        Ok(Vec::new())
    }

    fn for_writing(
        &self,
        _: &Fields,
        _: &EncodeOptions,
    ) -> Result<(Option<u32>, Arc<Schema>), ArrowError> {
        Ok((None, self.0.clone()))
    }
}
