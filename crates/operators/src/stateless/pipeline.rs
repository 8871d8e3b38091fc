use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;

use crate::{Blueprint, NO_WATERMARK, Output, Placement, Result, Rows, Tick, make_batch};

/// Row-by-row operators over a table's columns, for rows that come from outside any dataflow.
#[derive(Clone)]
pub struct Pipeline {
    /// The table's columns that it reads.
    pub projection: Vec<usize>,
    pub input: SchemaRef,
    pub steps: Vec<Arc<dyn Blueprint>>,
}

impl Pipeline {
    /// `batch` has the projected columns. Each origin in the output is the number of a row in it.
    pub fn run(&self, batch: &RecordBatch, now: i64) -> Result<Output<'static>> {
        let tick = Tick {
            late_before: NO_WATERMARK,
            watermark: NO_WATERMARK,
            now,
            emit: true,
        };
        let mut output = Output::default();
        output.emit(Rows {
            batch: make_batch(&self.input, batch.columns().to_vec(), batch.num_rows())?,
            diffs: None,
            origins: Some(UInt64Array::from_iter_values(0..batch.num_rows() as u64)),
        });
        for step in &self.steps {
            let mut operator = step.instantiate(Placement {
                worker: 0,
                workers: 1,
                backing: None,
                restored: None,
                pacing: Arc::default(),
            })?;
            for rows in std::mem::take(&mut output.rows) {
                operator.push(0, rows, &tick, &mut output)?;
            }
        }
        Ok(output)
    }
}
