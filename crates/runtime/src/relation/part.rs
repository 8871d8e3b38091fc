//! Rows as stored bytes, and a log entry as a list of them.

use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use rillway_formats::ipc;
use rillway_operators::{Rows, make_batch};
use serde::{Deserialize, Serialize};

use crate::{Failure, Result};

/// Small batches are joined up to this many rows, and large ones cut to it.
const PART_ROWS: usize = 16_384;

/// Arrow IPC behind one byte that says whether the last column is the diffs.
pub(crate) fn encode(rows: &Rows) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append(rows, &mut bytes).map(|_| bytes)
}

/// Gives the number of bytes that it added.
fn append(rows: &Rows, out: &mut Vec<u8>) -> Result<usize> {
    let batch = match &rows.diffs {
        Some(diffs) => with_column(&rows.batch, "diff", DataType::Int8, Arc::new(diffs.clone()))?,
        None => rows.batch.clone(),
    };
    let start = out.len();
    out.push(u8::from(rows.diffs.is_some()));
    ipc::append(&batch, out)?;
    Ok(out.len() - start)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Rows> {
    let (&has_diffs, bytes) = bytes.split_first().ok_or_else(damaged)?;
    let mut batch = ipc::decode(bytes)?;
    let diffs = (has_diffs == 1).then(|| batch.remove_column(batch.num_columns() - 1));
    Ok(Rows {
        batch,
        diffs: diffs.map(|diffs| diffs.as_primitive().clone()),
        origins: None,
    })
}

pub fn with_column(
    batch: &RecordBatch,
    name: &str,
    data_type: DataType,
    column: arrow::array::ArrayRef,
) -> Result<RecordBatch> {
    let schema = with_field(batch.schema_ref(), name, data_type);
    Ok(RecordBatch::try_new(
        schema,
        batch.columns().iter().cloned().chain([column]).collect(),
    )?)
}

pub fn with_field(schema: &Schema, name: &str, data_type: DataType) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .cloned()
        .chain([Field::new(name, data_type, false).into()]);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Rows stored under an earlier definition, as `schema` has them. New columns are NULL.
pub(super) fn decode_as(bytes: &[u8], schema: &SchemaRef) -> Result<Rows> {
    let rows = decode(bytes)?;
    let batch = &rows.batch;
    if batch.schema_ref() == schema {
        return Ok(rows);
    }
    let stored = batch.schema_ref().fields();
    let columns = schema.fields().iter().map(|field| {
        match stored
            .iter()
            .position(|stored| stored.name().eq_ignore_ascii_case(field.name()))
        {
            Some(index) => batch.column(index).clone(),
            None => new_null_array(field.data_type(), batch.num_rows()),
        }
    });
    let batch = make_batch(schema, columns.collect(), batch.num_rows())?;
    Ok(Rows { batch, ..rows })
}

#[derive(Serialize, Deserialize)]
struct Header {
    watermark: i64,
    replaces: bool,
    part_lengths: Vec<usize>,
}

/// One committed batch, or a section of a large one.
pub(super) struct Entry {
    pub watermark: i64,
    /// The rows before it are gone.
    pub replaces: bool,
    pub parts: Vec<Bytes>,
}

impl Entry {
    pub fn encode(rows: &[Rows], watermark: i64, replaces: bool) -> Result<Vec<u8>> {
        // One buffer, with room to spare for headers: fresh memory costs more than the copying.
        let size: usize = rows
            .iter()
            .map(|rows| crate::batch_bytes(&rows.batch) + rows.len())
            .sum();
        let mut bytes = Vec::with_capacity(size + size / 16);
        let mut part_lengths = Vec::new();
        let mut gathered = Vec::new();
        let mut length = 0;
        for rows in rows {
            for offset in (0..rows.len()).step_by(PART_ROWS) {
                let piece = rows.slice(offset, PART_ROWS.min(rows.len() - offset));
                length += piece.len();
                gathered.push(piece);
                if length >= PART_ROWS / 2 {
                    part_lengths.push(append(
                        &concat(&std::mem::take(&mut gathered))?,
                        &mut bytes,
                    )?);
                    length = 0;
                }
            }
        }
        if !gathered.is_empty() {
            part_lengths.push(append(&concat(&gathered)?, &mut bytes)?);
        }
        let header = Header {
            watermark,
            replaces,
            part_lengths,
        };
        bytes.splice(..0, postcard::to_stdvec(&header)?);
        Ok(bytes)
    }

    pub fn decode(payload: &Bytes) -> Result<Self> {
        let (header, mut rest) = postcard::take_from_bytes::<Header>(payload)?;
        let parts = header
            .part_lengths
            .iter()
            .map(|&length| Ok(payload.slice_ref(rest.split_off(..length).ok_or_else(damaged)?)));
        let parts = parts.collect::<Result<_>>()?;
        Ok(Self {
            watermark: header.watermark,
            replaces: header.replaces,
            parts,
        })
    }
}

fn concat(pieces: &[Rows]) -> Result<Rows> {
    let batch = concat_batches(
        pieces[0].batch.schema_ref(),
        pieces.iter().map(|p| &p.batch),
    )?;
    let diffs = pieces.iter().any(|piece| piece.diffs.is_some()).then(|| {
        let diffs = pieces
            .iter()
            .flat_map(|piece| (0..piece.len()).map(|row| piece.diff(row)));
        Int8Array::from_iter_values(diffs)
    });
    Ok(Rows {
        batch,
        diffs,
        origins: None,
    })
}

fn damaged() -> Failure {
    Failure::Fatal("a stored batch is damaged. Restore the data directory from a backup.".into())
}
