//! The table functions `TUMBLE`, `HOP` and `CUMULATE`.

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::filter;
use arrow::datatypes::{DataType, SchemaRef};

use super::{Verdict, Windows, admit, micros, window_column};
use crate::evaluate::sql_text;
use crate::{
    Blueprint, Expr, Operator, Output, Placement, Result, Rows, Tick, evaluate, make_batch,
};

/// Repeats each row for each of its windows. Lateness is left to the operators that follow.
#[derive(Clone, Debug)]
pub struct AssignWindows {
    pub time: Expr,
    pub windows: Windows,
    /// The input's columns, then the window.
    pub schema: SchemaRef,
}

impl Blueprint for AssignWindows {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("Assign {} on {}", self.windows, sql_text(&self.time))
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for AssignWindows {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let (mut rows, columns) = evaluate(std::slice::from_ref(&self.time), rows, tick, output)?;
        let mut times = micros(&columns[0])?;
        if let Some(placed) = admit(&rows, &times, output, |_, _| Verdict::OnTime)? {
            rows = rows.filter(&placed)?;
            times = filter(&times, &placed)?.as_primitive().clone();
        }
        let size = self.windows.rows_per_batch();
        for (rows, times) in rows.chunks(size).zip(times.values().chunks(size)) {
            output.pass_on(self.assign(rows, times, columns[0].data_type())?)?;
        }
        Ok(())
    }
}

impl AssignWindows {
    fn assign(&self, mut rows: Rows, times: &[i64], time_type: &DataType) -> Result<Rows> {
        let (mut sources, mut ends) = (Vec::new(), Vec::new());
        self.windows.for_each_end(times, |row, end| {
            sources.push(row as u32);
            ends.push(end);
        });
        if sources.len() > rows.len() {
            rows = rows.take(&UInt32Array::from(sources))?;
        }
        let mut columns = rows.batch.columns().to_vec();
        columns.push(window_column(
            time_type,
            ends.iter().map(|&end| self.windows.bounds(end)),
        )?);
        Ok(rows.with_batch(make_batch(&self.schema, columns, rows.len())?))
    }
}
