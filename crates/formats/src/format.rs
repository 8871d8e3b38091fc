//! The formats of a table's records, behind one interface.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray, StringBuilder, StructArray};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

use crate::json::{DecodeOptions, EncodeOptions};
use crate::{MAX_RECORD_BYTES, Malformed, csv, json};

#[derive(Clone, Debug)]
pub enum Format {
    Json,
    Csv(csv::Dialect),
    /// The whole record is one string.
    Text,
}

pub enum RecordDecoder {
    Json(Box<json::Decoder>),
    Csv(Box<csv::Decoder>),
    Text(Fields, StringBuilder),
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
        })
    }

    /// Makes room for `rows` in all, taking those so far as a sample of their size.
    pub fn reserve(&mut self, rows: usize) {
        if let Self::Json(decoder) = self {
            decoder.reserve(rows);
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
        })
    }

    /// Appends a row's record. Returns false if it has none, as NULL text does not.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> bool {
        match self {
            Self::Json(encoder) => encoder.write(row, out),
            Self::Csv(encoder) => encoder.write(row, out),
            Self::Text(values) if values.is_null(row) => return false,
            Self::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
        }
        true
    }
}

/// Says what to do about a JSON document where JSON Lines belong.
#[cold]
fn explain(mut fault: Malformed, record: &[u8]) -> Malformed {
    if matches!(record.trim_ascii(), b"{" | [b'[', ..]) {
        fault.cause += "; each record must be one object on one line, as `jq -c` writes them";
    }
    fault
}

fn not_one_string() -> ArrowError {
    ArrowError::SchemaError("text has exactly one column, a STRING".into())
}
