//! Avro or Protobuf records to rows, each read by the schema that wrote it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::StructArray;
use arrow::datatypes::Fields;
use arrow::error::ArrowError;

use super::schema::Parsed;
use super::wire::{Fault, Input, Result};
use super::{Schema, Schemas, avro, protobuf};
use crate::Malformed;
use crate::columns::{DecodeOptions, Members};

/// A zero byte, and the schema's id.
const ID_BYTES: usize = 5;

/// The id at the start of a record in Confluent's wire format.
pub fn schema_id(record: &[u8]) -> Option<u32> {
    match record.first_chunk()? {
        &[0, a, b, c, d] => Some(u32::from_be_bytes([a, b, c, d])),
        _ => None,
    }
}

enum Reader {
    Avro(avro::Reader),
    Protobuf(protobuf::Reader),
}

pub struct Decoder {
    schemas: Arc<dyn Schemas>,
    row: Members,
    /// All of the table's columns, of which `row` has those that are read.
    declared: Vec<String>,
    default_values: bool,
    /// Each schema that records have named, or why it cannot be had.
    by_id: HashMap<u32, Result<Arc<Schema>, String>>,
    /// The header of the last record, which the next one probably repeats, and its reader.
    current: Option<(Vec<u8>, Reader)>,
    others: HashMap<Vec<u8>, Reader>,
    /// A schema could not be fetched. `finish` reports it, as no record is to blame.
    failure: Option<ArrowError>,
}

impl Decoder {
    pub fn new(
        schemas: &Arc<dyn Schemas>,
        fields: &Fields,
        declared: &[String],
        options: &DecodeOptions,
    ) -> Result<Self, ArrowError> {
        let options = DecodeOptions {
            intervals: true,
            ..options.clone()
        };
        Ok(Self {
            schemas: schemas.clone(),
            row: Members::new(fields, &options).map_err(|error| match error {
                ArrowError::JsonError(cause) => ArrowError::SchemaError(cause),
                other => other,
            })?,
            declared: declared.to_vec(),
            default_values: options.default_values,
            by_id: HashMap::new(),
            current: None,
            others: HashMap::new(),
            failure: None,
        })
    }

    pub fn reserve(&mut self, rows: usize) {
        let columns = self.row.columns.iter_mut();
        columns.for_each(|column| column.reserve(rows));
    }

    /// Appends one row, or none if the record is malformed. If `permissive`, what cannot be read
    /// is NULL.
    #[inline]
    pub fn push(&mut self, record: &[u8], permissive: bool) -> Result<(), Malformed> {
        let rows = self.row.rows;
        let Err(fault) = self.read(record, permissive) else {
            return Ok(());
        };
        self.row.truncate(rows);
        if permissive {
            self.row.end_row();
            return Ok(());
        }
        Err(self.explain(fault, record))
    }

    pub fn finish(self) -> Result<StructArray, ArrowError> {
        match self.failure {
            Some(failure) => Err(failure),
            None => self.row.finish(None),
        }
    }

    #[inline]
    fn read(&mut self, record: &[u8], permissive: bool) -> Result {
        loop {
            // No header is the start of another.
            if let Some((header, reader)) = &mut self.current
                && record.len() >= header.len()
                && header.iter().zip(record).all(|(a, b)| a == b)
            {
                let body = &record[header.len()..];
                return match reader {
                    Reader::Avro(reader) => reader.read(body, &mut self.row, permissive),
                    Reader::Protobuf(reader) => reader.read(body, &mut self.row, permissive),
                };
            }
            let next = self.reader_for(record)?;
            self.others.extend(self.current.replace(next));
        }
    }

    fn reader_for(&mut self, record: &[u8]) -> Result<(Vec<u8>, Reader)> {
        let has_ids = self.schemas.has_ids();
        let schema = match self.schemas.declared() {
            Some(declared) if !has_ids => declared.clone(),
            _ => self.schema_of(record)?,
        };
        let mut body = Input(&record[if has_ids { ID_BYTES } else { 0 }..]);
        let message = match &schema.parsed {
            Parsed::Avro(_) => None,
            Parsed::Protobuf(schema) if has_ids => Some(schema.message_at(&mut body)?),
            Parsed::Protobuf(schema) => Some(schema.message().map_err(Fault::value)?),
        };
        let header = body.since(Input(record));
        if let Some(known) = self.others.remove_entry(header) {
            return Ok(known);
        }
        let versions = self.schemas.versions().map_err(|e| self.fail(e))?;
        let reader = match (&schema.parsed, message) {
            (Parsed::Avro(writer), _) => Reader::Avro(avro::Reader::new(
                writer,
                self.schemas.declared().and_then(|own| own.as_avro()),
                &Vec::from_iter(
                    versions
                        .iter()
                        .filter_map(|version| Some(&**version.as_avro()?)),
                ),
                &self.row,
                &self.declared,
            )?),
            (_, message) => Reader::Protobuf(protobuf::Reader::new(
                &message.expect("a Protobuf record has a message"),
                &Vec::from_iter(versions.iter().filter_map(|version| version.as_protobuf())),
                self.default_values,
                &self.row,
                &self.declared,
            )),
        };
        Ok((header.to_vec(), reader))
    }

    fn schema_of(&mut self, record: &[u8]) -> Result<Arc<Schema>> {
        if self.failure.is_some() {
            return Err(Fault::value("its schema could not be fetched"));
        }
        let id = schema_id(record).ok_or_else(|| {
            Fault::value(
                "the record does not start with a zero byte and a schema id, as those of a \
                 registry's serializers do",
            )
        })?;
        if !self.by_id.contains_key(&id) {
            let found = self.schemas.by_id(id).map_err(|error| self.fail(error))?;
            self.by_id.insert(id, found);
        }
        self.by_id[&id].clone().map_err(Fault::value)
    }

    fn fail(&mut self, error: ArrowError) -> Fault {
        Fault::value(self.failure.insert(error).to_string())
    }

    #[cold]
    fn explain(&self, fault: Fault, record: &[u8]) -> Malformed {
        let is_syntax = fault.is_syntax();
        let mut malformed = fault.into_malformed();
        if is_syntax {
            malformed.cause = format!("the record does not follow its schema: {}", malformed.cause);
        }
        if is_syntax && !self.schemas.has_ids() && schema_id(record).is_some() {
            malformed.cause += "; if its producer uses a registry, set 'schema.registry.url'";
        }
        malformed
    }
}
