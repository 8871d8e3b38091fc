//! The first stage: each row's span, from its time to the end of its gap.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, DurationMicrosecondType, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::physical_expr::expressions::lit;

use super::{Gap, Plan};
use crate::window::{Verdict, admit, micros};
use crate::{Expr, Operator, Output, Result, Rows, Tick, evaluate, make_batch};

const DAY_MICROS: i64 = 86_400_000_000;

pub(super) struct Prepare {
    plan: Arc<Plan>,
    exprs: Vec<Expr>,
}

impl Prepare {
    pub fn new(plan: Arc<Plan>) -> Result<Self> {
        let gap = match &plan.spec.gap {
            Gap::Fixed(gap) => lit(*gap),
            Gap::PerRow(gap) => gap.clone(),
        };
        let span = [plan.spec.time.clone(), gap];
        let exprs = [
            &plan.shape.keys,
            &span[..],
            plan.spec.accumulators()?.inputs(),
        ]
        .concat();
        Ok(Self { plan, exprs })
    }
}

impl Operator for Prepare {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let (rows, mut columns) = evaluate(&self.exprs, rows, tick, output)?;
        let at = self.plan.shape.keys.len();
        let (starts, gaps) = (micros(&columns[at])?, gap_micros(&columns[at + 1])?);
        let longest = self.plan.spec.max_length.unwrap_or(i64::MAX);
        let spans = starts.values().iter().zip(&gaps);
        let ends = Int64Array::from_iter_values(
            spans.map(|(start, gap)| start.saturating_add(longest.min(*gap))),
        );
        let admitted = admit(&rows, &starts, output, |row, start| match ends.value(row) {
            end if end <= start => Verdict::NoGap,
            end if self.plan.lifetime.had_closed(end, tick) => Verdict::Late,
            _ => Verdict::OnTime,
        })?;
        columns[at] = Arc::new(starts);
        columns[at + 1] = Arc::new(ends);
        let spans = Rows::inserts(make_batch(&self.plan.exchanged, columns, rows.len())?);
        output.emit(match admitted {
            Some(admitted) => spans.filter(&admitted)?,
            None => spans,
        });
        Ok(())
    }
}

/// Zero for a gap that is NULL or has no fixed length.
fn gap_micros(gaps: &ArrayRef) -> Result<Vec<i64>> {
    if let DataType::Interval(_) = gaps.data_type() {
        let gaps = cast(gaps, &DataType::Interval(IntervalUnit::MonthDayNano))?;
        let lengths = gaps
            .as_primitive::<IntervalMonthDayNanoType>()
            .iter()
            .map(|gap| {
                gap.filter(|gap| gap.months == 0).map_or(0, |gap| {
                    DAY_MICROS
                        .saturating_mul(gap.days.into())
                        .saturating_add(gap.nanoseconds / 1000)
                })
            });
        return Ok(lengths.collect());
    }
    let gaps = cast(gaps, &DataType::Duration(TimeUnit::Microsecond))?;
    Ok(gaps
        .as_primitive::<DurationMicrosecondType>()
        .iter()
        .map(|gap| gap.unwrap_or(0))
        .collect())
}
