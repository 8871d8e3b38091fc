//! The first stage: from input rows to what the owners of their keys need.

use std::sync::Arc;

use arrow::array::{Int64Array, new_null_array};
use arrow::datatypes::DataType;

use super::partial::Partial;
use super::{Close, Plan};
use crate::window::{Verdict, admit};
use crate::{Expr, Operator, Output, Result, Rows, Tick, evaluate, make_batch};

pub(super) struct Prepare {
    plan: Arc<Plan>,
    exprs: Vec<Expr>,
    partial: Option<Partial>,
}

impl Prepare {
    pub fn new(plan: Arc<Plan>, workers: usize) -> Result<Self> {
        let accumulators = plan.accumulators()?;
        let time = plan.spec.window.iter().map(|(time, _)| time);
        let exprs = plan
            .shape
            .keys
            .iter()
            .chain(time)
            .chain(accumulators.inputs())
            .cloned()
            .collect();
        let can_fold = !plan.spec.input_retracts && accumulators.outside().next().is_none();
        // Folding saves the exchange, and the work for each of a row's windows.
        let pays = workers > 1 || plan.windows().is_some_and(|windows| windows.per_row() > 1);
        let partial = (can_fold && pays).then(|| Partial::new(plan.clone(), accumulators));
        Ok(Self {
            plan,
            exprs,
            partial,
        })
    }

    #[inline]
    fn judge(&self, time: i64, tick: &Tick) -> Verdict {
        let lifetime = &self.plan.lifetime;
        if !lifetime.had_closed(time, tick) {
            return Verdict::OnTime;
        }
        match self.plan.windows().map(|windows| windows.end_range(time)) {
            Some((first, _)) if !lifetime.had_closed(first, tick) => Verdict::OnTime,
            Some((_, last)) if !lifetime.had_closed(last, tick) => Verdict::PartlyLate,
            _ => Verdict::Late,
        }
    }
}

impl Operator for Prepare {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let (rows, mut columns) = evaluate(&self.exprs, rows, tick, output)?;
        let time_column = match self.plan.spec.close {
            Close::Key { key, .. } => Some(key),
            _ => self.plan.windows().map(|_| self.plan.shape.keys.len()),
        };
        let mut admitted = None;
        if let Some(index) = time_column {
            let times = self.plan.times(&columns[index])?;
            admitted = admit(&rows, &times, output, |_, time| self.judge(time, tick))?;
            if let Some(windows) = self.plan.windows() {
                columns[index] = Arc::new(Int64Array::from(windows.panes(times.values())));
            }
        }
        columns.push(new_null_array(&DataType::LargeBinary, rows.len()));
        let batch = make_batch(&self.plan.exchanged, columns, rows.len())?;
        let mut prepared = Rows {
            batch,
            diffs: rows.diffs,
            origins: None,
        };
        if let Some(admitted) = admitted {
            prepared = prepared.filter(&admitted)?;
        }
        match &mut self.partial {
            Some(partial) => partial.push(prepared, output)?,
            None => output.emit(prepared),
        }
        Ok(())
    }

    fn advance(&mut self, _: &Tick, output: &mut Output) -> Result<()> {
        self.partial
            .as_mut()
            .map_or(Ok(()), |partial| partial.flush(output))
    }
}
