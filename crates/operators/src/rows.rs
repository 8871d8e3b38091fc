//! What flows between operators.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int8Array, RecordBatch, RecordBatchOptions,
    UInt32Array, UInt64Array,
};
use arrow::compute::{cast, filter, filter_record_batch, take};
use arrow::datatypes::SchemaRef;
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
        Self {
            batch,
            diffs: None,
            origins: None,
        }
    }

    pub fn retractions(batch: RecordBatch) -> Self {
        let diffs = Some(Int8Array::from_value(-1, batch.num_rows()));
        Self {
            batch,
            diffs,
            origins: None,
        }
    }

    #[inline]
    pub fn diff(&self, row: usize) -> i8 {
        self.diffs.as_ref().map_or(1, |diffs| diffs.value(row))
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Other columns for the same rows.
    pub fn with_batch(&self, batch: RecordBatch) -> Self {
        Self {
            batch,
            diffs: self.diffs.clone(),
            origins: self.origins.clone(),
        }
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self {
            batch: self.batch.slice(offset, length),
            diffs: self.diffs.as_ref().map(|diffs| diffs.slice(offset, length)),
            origins: self
                .origins
                .as_ref()
                .map(|origins| origins.slice(offset, length)),
        }
    }

    /// Slices of at most `size` rows.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.len())
            .step_by(size)
            .map(move |start| self.slice(start, size.min(self.len() - start)))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, ArrowError> {
        self.select(filter_record_batch(&self.batch, keep)?, |column| {
            filter(column, keep)
        })
    }

    pub fn take(&self, indices: &UInt32Array) -> Result<Self, ArrowError> {
        let pick = |column: &dyn Array| take(column, indices, None);
        let columns = self.batch.columns().iter().map(|column| pick(column));
        let batch = make_batch(
            self.batch.schema_ref(),
            columns.collect::<Result<_, _>>()?,
            indices.len(),
        )?;
        self.select(batch, pick)
    }

    fn select(
        &self,
        batch: RecordBatch,
        pick: impl Fn(&dyn Array) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Self, ArrowError> {
        let diffs = self.diffs.as_ref().map(|diffs| pick(diffs)).transpose()?;
        let origins = self
            .origins
            .as_ref()
            .map(|origins| pick(origins))
            .transpose()?;
        Ok(Self {
            batch,
            diffs: diffs.map(|diffs| diffs.as_primitive().clone()),
            origins: origins.map(|origins| origins.as_primitive().clone()),
        })
    }
}

/// A batch of `rows` rows, even with no columns. A column whose type differs from its field's, as
/// in the names of nested fields, is cast.
pub fn make_batch(
    schema: &SchemaRef,
    mut columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        if column.data_type() != field.data_type() {
            *column = cast(column, field.data_type())?;
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options)
}
