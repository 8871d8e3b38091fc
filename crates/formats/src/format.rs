//! The formats of a table's records, behind one interface.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray, StringBuilder, StructArray};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

use crate::json::{DecodeOptions, EncodeOptions};
use crate::{MAX_RECORD_BYTES, Malformed, binary, csv, json};

#[derive(Clone, Debug)]
pub enum Format {
    Json,
    Csv(csv::Dialect),
    /// The whole record is one string.
    Text,
    /// Avro or Protobuf.
    Binary(Arc<dyn binary::Schemas>),
}

pub enum RecordDecoder {
    Json(Box<json::Decoder>),
    Csv(Box<csv::Decoder>),
    Text(Fields, StringBuilder),
    Binary(Box<binary::Decoder>),
}

impl RecordDecoder {
    /// Decodes `fields`. Where records have no keys, `places` names their values in order.
    pub fn new(
        format: &Format,
        fields: Fields,
        places: &[String],
        options: &DecodeOptions,
    ) -> Result<Self, ArrowError> {
        Ok(match format {
            Format::Json => Self::Json(Box::new(json::Decoder::new(
                &DataType::Struct(fields),
                options,
            )?)),
            Format::Csv(dialect) => Self::Csv(Box::new(csv::Decoder::new(
                &fields, places, dialect, options,
            )?)),
            Format::Text
                if places.len() == 1
                    && fields
                        .iter()
                        .all(|field| *field.data_type() == DataType::Utf8) =>
            {
                Self::Text(fields, StringBuilder::new())
            }
            Format::Text => return Err(not_one_string()),
            Format::Binary(schemas) => Self::Binary(Box::new(binary::Decoder::new(
                schemas, &fields, places, options,
            )?)),
        })
    }

    /// Makes room for `rows` in all, taking those so far as a sample of their size.
    pub fn reserve(&mut self, rows: usize) {
        match self {
            Self::Json(decoder) => decoder.reserve(rows),
            Self::Csv(decoder) => decoder.reserve(rows),
            Self::Binary(decoder) => decoder.reserve(rows),
            Self::Text(..) => {}
        }
    }

    /// Appends one row, or none if the record is malformed. If `permissive`, what cannot be read
    /// is NULL, and only a record that is too large is malformed.
    #[inline]
    pub fn push(&mut self, record: &[u8], permissive: bool) -> Result<(), Malformed> {
        if record.len() > MAX_RECORD_BYTES {
            return Err(Malformed::too_large());
        }
        match self {
            Self::Json(decoder) if permissive => decoder.push_permissive(record),
            Self::Json(decoder) => decoder
                .push(record)
                .map_err(|fault| explain(fault, record))?,
            Self::Csv(decoder) => decoder.push(record, permissive)?,
            Self::Binary(decoder) => decoder.push(record, permissive)?,
            Self::Text(_, values) => match std::str::from_utf8(record) {
                Ok(text) => values.append_value(text),
                Err(_) if permissive => values.append_value(String::from_utf8_lossy(record)),
                Err(error) => return Err(Malformed::record(error.to_string())),
            },
        }
        Ok(())
    }

    pub fn finish(self) -> Result<StructArray, ArrowError> {
        match self {
            Self::Json(decoder) => Ok(decoder.finish()?.as_struct().clone()),
            Self::Csv(decoder) => decoder.finish(),
            Self::Binary(decoder) => decoder.finish(),
            Self::Text(fields, mut values) => {
                let values = Arc::new(values.finish());
                let columns = fields.iter().map(|_| values.clone() as _).collect();
                StructArray::try_new_with_length(fields, columns, None, values.len())
            }
        }
    }
}

pub enum RecordEncoder {
    Json(json::Encoder),
    Csv(csv::Encoder),
    Text(StringArray),
    Binary(binary::Encoder),
}

impl RecordEncoder {
    pub fn new(
        format: &Format,
        batch: &RecordBatch,
        options: &EncodeOptions,
    ) -> Result<Self, ArrowError> {
        Ok(match (format, batch.columns()) {
            (Format::Json, _) => Self::Json(json::Encoder::for_batch(batch, options)?),
            (Format::Csv(dialect), _) => Self::Csv(csv::Encoder::new(batch, dialect, options)?),
            (Format::Text, [only]) => {
                Self::Text(only.as_string_opt().ok_or_else(not_one_string)?.clone())
            }
            (Format::Text, _) => return Err(not_one_string()),
            (Format::Binary(schemas), _) => {
                Self::Binary(binary::Encoder::new(&**schemas, batch, options)?)
            }
        })
    }

    /// Appends a row's record. Returns false if it has none, as NULL text does not. Fails,
    /// having appended nothing, if the format's schema cannot hold the row.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<bool, Malformed> {
        match self {
            Self::Json(encoder) => encoder.write(row, out),
            Self::Csv(encoder) => encoder.write(row, out),
            Self::Text(values) if values.is_null(row) => return Ok(false),
            Self::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Self::Binary(encoder) => encoder.write(row, out)?,
        }
        Ok(true)
    }
}

/// Says what to do about a JSON document where JSON Lines belong.
#[cold]
fn explain(mut fault: Malformed, record: &[u8]) -> Malformed {
    if matches!(record.trim_ascii(), b"{" | [b'[', ..]) {
        fault.cause += "; each record must be one object on one line, as `jq -c` writes them";
    } else if binary::schema_id(record).is_some() {
        fault.cause += "; it starts as a schema registry's records do, so its format may be 'avro' or 'protobuf'";
    }
    fault
}

fn not_one_string() -> ArrowError {
    ArrowError::SchemaError("text has exactly one column, a STRING".into())
}
