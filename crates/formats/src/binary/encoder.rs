//! Rows to Avro or Protobuf records.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::error::ArrowError;

use super::cells::Write;
use super::schema::Parsed;
use super::{Schema, Schemas, avro, protobuf};
use crate::Malformed;
use crate::json::EncodeOptions;

pub struct Encoder {
    header: Vec<u8>,
    write_row: Write,
}

impl Encoder {
    pub fn new(
        schemas: &dyn Schemas,
        batch: &RecordBatch,
        options: &EncodeOptions,
    ) -> Result<Self, ArrowError> {
        let (id, schema) = schemas.for_writing(batch.schema_ref().fields(), options)?;
        Self::with_schema(&schema, id, batch, options).map_err(ArrowError::SchemaError)
    }

    pub(super) fn with_schema(
        schema: &Schema,
        id: Option<u32>,
        batch: &RecordBatch,
        options: &EncodeOptions,
    ) -> Result<Self, String> {
        let mut header = Vec::new();
        if let Some(id) = id {
            header.push(0);
            header.extend(id.to_be_bytes());
        }
        let rows: ArrayRef = Arc::new(StructArray::from(batch.clone()));
        let write_row = match &schema.parsed {
            Parsed::Avro(schema) => avro::row_writer(schema, &rows, options),
            Parsed::Protobuf(schema) => {
                let message = schema.message()?;
                if id.is_some() {
                    protobuf::write_indexes(&message, &mut header);
                }
                protobuf::row_writer(&message, &rows, options)
            }
        };
        Ok(Self {
            header,
            write_row: write_row.map_err(|fault| fault.to_string())?,
        })
    }

    /// Appends a row's record, or nothing if the schema cannot hold one of its values.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let start = out.len();
        out.extend_from_slice(&self.header);
        (self.write_row)(row, out).map_err(|fault| {
            out.truncate(start);
            fault.into_malformed()
        })
    }
}
