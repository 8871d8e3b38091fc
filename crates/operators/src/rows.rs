//! What flows between operators.

use arrow::array::{Array, AsArray, BooleanArray, Int8Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{filter, filter_record_batch, take, take_record_batch};
use arrow::error::ArrowError;

#[derive(Clone, Debug)]
pub struct Rows {
    pub batch: RecordBatch,
    /// 1 or -1 for each row. Without it every row is an insert.
    pub diffs: Option<Int8Array>,
    /// The source record behind each row, so that a row set aside can be reported whole.
    /// Valid within one step, and opaque to operators.
    pub origins: Option<UInt64Array>,
}

impl Rows {
    pub fn inserts(batch: RecordBatch) -> Self {
        Self { batch, diffs: None, origins: None }
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Other columns for the same rows.
    pub fn with_batch(&self, batch: RecordBatch) -> Self {
        Self { batch, diffs: self.diffs.clone(), origins: self.origins.clone() }
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self {
            batch: self.batch.slice(offset, length),
            diffs: self.diffs.as_ref().map(|diffs| diffs.slice(offset, length)),
            origins: self.origins.as_ref().map(|origins| origins.slice(offset, length)),
        }
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, ArrowError> {
        self.select(filter_record_batch(&self.batch, keep)?, |column| filter(column, keep))
    }

    pub fn take(&self, indices: &UInt32Array) -> Result<Self, ArrowError> {
        self.select(take_record_batch(&self.batch, indices)?, |column| take(column, indices, None))
    }

    fn select(
        &self,
        batch: RecordBatch,
        pick: impl Fn(&dyn Array) -> Result<arrow::array::ArrayRef, ArrowError>,
    ) -> Result<Self, ArrowError> {
        let diffs = self.diffs.as_ref().map(|diffs| pick(diffs)).transpose()?;
        let origins = self.origins.as_ref().map(|origins| pick(origins)).transpose()?;
        Ok(Self {
            batch,
            diffs: diffs.map(|diffs| diffs.as_primitive().clone()),
            origins: origins.map(|origins| origins.as_primitive().clone()),
        })
    }
}
