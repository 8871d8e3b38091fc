//! Aggregate functions over many groups at once, with each function's state in a column.
//!
//! A group's stored form is also its partial result: loading, pre-aggregating and joining
//! sessions are all `merge`.

mod blob;
mod choose;
mod exact;
mod extreme;
mod float;
mod fold;
mod general;
mod multiset;
mod pick;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::Schema;
use datafusion::error::DataFusionError;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use rillway_keyed::{BackingError, Slot, SlotState};

use crate::evaluate::{failure_reason, sql_list, sql_text};
use crate::{Expr, Result};
pub(crate) use blob::Blob;
use fold::{Accumulator, Updates};
pub(crate) use pick::Pick;

/// One aggregate of a select list.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    /// Also gives `DISTINCT`, `ORDER BY` and `IGNORE NULLS`.
    pub function: Arc<AggregateFunctionExpr>,
    pub filter: Option<Expr>,
}

impl fmt::Display for AggregateCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = &self.function;
        let distinct = if function.is_distinct() {
            "DISTINCT "
        } else {
            ""
        };
        write!(
            f,
            "{}({distinct}{}",
            function.fun().name(),
            sql_list(&function.expressions())
        )?;
        for (index, order) in function.order_bys().iter().enumerate() {
            let lead = if index == 0 { " ORDER BY" } else { "," };
            write!(f, "{lead} {} {}", sql_text(&order.expr), order.options)?;
        }
        f.write_str(if function.ignore_nulls() {
            ") IGNORE NULLS"
        } else {
            ")"
        })?;
        match &self.filter {
            Some(filter) => write!(f, " FILTER (WHERE {})", sql_text(filter)),
            None => Ok(()),
        }
    }
}

/// Who keeps the values behind a `DISTINCT` count, sum or average, or a pick under retractions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Members {
    /// The group's state, which is then saved whole.
    InGroup,
    /// The caller, as each call's [`Outside`] says.
    Outside,
}

/// What the caller does for a call.
pub(crate) enum Outside {
    /// Narrows its rows to those that bring a new value or take away the last copy of one.
    Distinct,
    /// Keeps its candidates in order, and names the first to [`Accumulators::set_winner`].
    Candidates(Pick),
}

struct Call {
    accumulator: Box<dyn Accumulator>,
    definition: AggregateCall,
    /// Indices into the inputs.
    arguments: Vec<usize>,
    filter: Option<usize>,
    outside: Option<Outside>,
}

/// The state of a list of aggregates, by slot.
pub struct Accumulators {
    inputs: Vec<Expr>,
    calls: Vec<Call>,
}

/// For each call, the rows that count. `None` is all of them.
pub(crate) type Selections = Vec<Option<BooleanBuffer>>;

/// Results with NULL in place of each that failed.
pub(crate) struct Results {
    pub columns: Vec<ArrayRef>,
    /// The row and the reason, in order of row.
    pub failures: Vec<(usize, String)>,
}

impl Accumulators {
    pub fn new(calls: &[AggregateCall], input: &Schema, retracts: bool) -> Result<Self> {
        Self::with_members(calls, input, retracts, Members::InGroup)
    }

    pub(crate) fn with_members(
        definitions: &[AggregateCall],
        input: &Schema,
        retracts: bool,
        members: Members,
    ) -> Result<Self> {
        let mut inputs: Vec<Expr> = Vec::new();
        let mut index_of = |expr: &Expr| {
            inputs
                .iter()
                .position(|known| known == expr)
                .unwrap_or_else(|| {
                    inputs.push(expr.clone());
                    inputs.len() - 1
                })
        };
        let mut calls = Vec::new();
        for definition in definitions {
            let choice = choose::choose(&definition.function, input, retracts, members)?;
            calls.push(Call {
                accumulator: choice.accumulator,
                definition: definition.clone(),
                arguments: choice.arguments.iter().map(&mut index_of).collect(),
                filter: definition.filter.as_ref().map(&mut index_of),
                outside: choice.outside,
            });
        }
        Ok(Self { inputs, calls })
    }

    /// The expressions whose values `update` takes.
    pub fn inputs(&self) -> &[Expr] {
        &self.inputs
    }

    /// Adds each row to its slot, or takes it out if its diff is negative.
    pub fn update(&mut self, inputs: &[ArrayRef], slots: &[Slot], diffs: Option<&[i8]>) {
        self.update_selected(inputs, slots, diffs, self.selections(inputs));
    }

    /// The rows that pass each call's `FILTER`.
    pub(crate) fn selections(&self, inputs: &[ArrayRef]) -> Selections {
        let passing = |call: &Call| call.filter.map(|filter| true_rows(&inputs[filter]));
        self.calls.iter().map(passing).collect()
    }

    pub(crate) fn update_selected(
        &mut self,
        inputs: &[ArrayRef],
        slots: &[Slot],
        diffs: Option<&[i8]>,
        selections: Selections,
    ) {
        for (call, selected) in self.calls.iter_mut().zip(selections) {
            if let Some(Outside::Candidates(_)) = call.outside {
                continue;
            }
            let arguments: Vec<_> = call
                .arguments
                .iter()
                .map(|&at| inputs[at].clone())
                .collect();
            call.accumulator.update(
                &arguments,
                Updates {
                    slots,
                    diffs,
                    selected,
                },
            );
        }
    }

    /// The index, the inputs and the need of each call that leaves work to the caller.
    pub(crate) fn outside(&self) -> impl Iterator<Item = (usize, &[usize], &Outside)> {
        let calls = self.calls.iter().enumerate();
        calls.filter_map(|(index, call)| Some((index, &*call.arguments, call.outside.as_ref()?)))
    }

    /// Takes what [`Pick::store_winner`] wrote.
    pub(crate) fn set_winner(&mut self, call: usize, slot: Slot, mut stored: &[u8]) -> Result<()> {
        let accumulator = &mut self.calls[call].accumulator;
        accumulator.reset(slot);
        Ok(accumulator.merge(slot, &mut stored)?)
    }

    /// Adds the rows that another group's stored form stands for, as later rows.
    pub fn merge(&mut self, slot: Slot, mut stored: &[u8]) -> Result<(), BackingError> {
        self.merge_front(slot, &mut stored)
    }

    /// As `merge`, and leaves `stored` at what follows.
    pub(crate) fn merge_front(
        &mut self,
        slot: Slot,
        stored: &mut &[u8],
    ) -> Result<(), BackingError> {
        self.calls
            .iter_mut()
            .try_for_each(|call| call.accumulator.merge(slot, stored))
    }

    /// One column per call. The same state always gives the same result.
    pub fn evaluate(&mut self, slots: &[Slot]) -> Result<Vec<ArrayRef>, DataFusionError> {
        self.calls
            .iter_mut()
            .map(|call| call.accumulator.evaluate(slots))
            .collect()
    }

    /// As `evaluate`, but a group that fails does not fail the others.
    pub(crate) fn results(&mut self, slots: &[Slot]) -> Result<Results> {
        let mut results = Results {
            columns: Vec::new(),
            failures: Vec::new(),
        };
        for call in &mut self.calls {
            let column = match call.accumulator.evaluate(slots) {
                Ok(column) => column,
                Err(_) => call.evaluate_singly(slots, &mut results.failures)?,
            };
            results.columns.push(column);
        }
        results.failures.sort();
        results.failures.dedup_by_key(|(row, _)| *row);
        Ok(results)
    }
}

impl Call {
    fn evaluate_singly(
        &mut self,
        slots: &[Slot],
        failures: &mut Vec<(usize, String)>,
    ) -> Result<ArrayRef> {
        let mut values = Vec::new();
        for (row, &slot) in slots.iter().enumerate() {
            values.push(self.accumulator.evaluate(&[slot]).unwrap_or_else(|error| {
                failures.push((
                    row,
                    format!("{}: {}", self.definition, failure_reason(&error)),
                ));
                new_null_array(self.definition.function.field().data_type(), 1)
            }));
        }
        Ok(concat(
            &values.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
        )?)
    }
}

impl SlotState for Accumulators {
    fn grow(&mut self, slots: usize) {
        self.calls
            .iter_mut()
            .for_each(|call| call.accumulator.grow(slots));
    }

    fn reset(&mut self, slot: Slot) {
        self.calls
            .iter_mut()
            .for_each(|call| call.accumulator.reset(slot));
    }

    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>) {
        self.calls
            .iter_mut()
            .for_each(|call| call.accumulator.store(slot, bytes));
    }

    fn load(&mut self, slot: Slot, bytes: &[u8]) -> Result<(), BackingError> {
        self.merge(slot, bytes)
    }

    fn clear(&mut self) {
        self.calls
            .iter_mut()
            .for_each(|call| call.accumulator.clear());
    }

    fn memory(&self) -> usize {
        self.calls
            .iter()
            .map(|call| call.accumulator.memory())
            .sum()
    }
}

/// The rows where a condition is true, and not NULL.
pub(crate) fn true_rows(condition: &ArrayRef) -> BooleanBuffer {
    match (condition.as_boolean_opt(), condition.nulls()) {
        (Some(condition), Some(valid)) => condition.values() & valid.inner(),
        (Some(condition), None) => condition.values().clone(),
        (None, _) => BooleanBuffer::new_unset(condition.len()),
    }
}

/// Narrows `selected` to the rows where `column` is not NULL.
pub(crate) fn without_nulls(
    selected: Option<BooleanBuffer>,
    column: &ArrayRef,
) -> Option<BooleanBuffer> {
    match (
        selected,
        column
            .logical_nulls()
            .filter(|nulls| nulls.null_count() > 0),
    ) {
        (Some(selected), Some(valid)) => Some(&selected & valid.inner()),
        (selected, valid) => selected.or(valid.map(|valid| valid.into_inner())),
    }
}
