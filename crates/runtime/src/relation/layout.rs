//! How a relation's rows become the keys and values of its snapshot.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use rillway_keyed::{EncodedRows, RowCodec};

use super::Shape;
use crate::Result;

#[derive(Clone)]
pub(super) struct Layout {
    schema: SchemaRef,
    /// The columns in the order of a row's bytes.
    row_columns: Vec<usize>,
    row_codec: RowCodec,
    /// The columns in the order of a key's bytes. A multiset's key is its row.
    pub key_columns: Vec<usize>,
    key_codec: RowCodec,
}

impl Layout {
    pub fn new(schema: &SchemaRef, shape: &Shape) -> Self {
        let mut row_columns = match shape {
            Shape::Multiset { leading } => leading.clone(),
            _ => Vec::new(),
        };
        let others = (0..schema.fields().len()).filter(|column| !row_columns.contains(column));
        row_columns.extend(others.collect::<Vec<_>>());
        let row_codec = RowCodec::new(&types(schema, &row_columns));
        let (key_columns, key_codec) = match shape {
            Shape::Keyed(key) => (key.clone(), RowCodec::for_keys(&types(schema, key))),
            Shape::Multiset { .. } => (row_columns.clone(), row_codec.clone()),
            Shape::Log | Shape::Outbox => (Vec::new(), RowCodec::new(&[])),
        };
        Self {
            schema: schema.clone(),
            row_columns,
            row_codec,
            key_columns,
            key_codec,
        }
    }

    pub fn rows(&self, batch: &RecordBatch) -> EncodedRows {
        (self.row_codec).encode_rows(&pick(batch, &self.row_columns), batch.num_rows())
    }

    pub fn keys(&self, batch: &RecordBatch) -> EncodedRows {
        (self.key_codec).encode_rows(&pick(batch, &self.key_columns), batch.num_rows())
    }

    /// The starts of the keys whose first columns have these values.
    pub fn key_prefixes(&self, values: &[ArrayRef]) -> EncodedRows {
        RowCodec::new(&types(&self.schema, &self.key_columns[..values.len()])).encode(values)
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<RecordBatch> {
        let mut columns: Vec<_> = (self.row_columns.iter())
            .zip(self.row_codec.decode(rows)?)
            .collect();
        columns.sort_unstable_by_key(|(place, _)| **place);
        let columns = columns.into_iter().map(|(_, column)| column).collect();
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn types(schema: &SchemaRef, columns: &[usize]) -> Vec<DataType> {
    let type_of = |&column: &usize| schema.field(column).data_type().clone();
    columns.iter().map(type_of).collect()
}

fn pick(batch: &RecordBatch, columns: &[usize]) -> Vec<ArrayRef> {
    (columns.iter().map(|&column| batch.column(column).clone())).collect()
}
