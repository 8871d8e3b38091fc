//! Any other aggregate, through a DataFusion accumulator that lives for one evaluation.
//!
//! A result is kept until its group changes. A retraction must repeat it exactly, and an
//! accumulator that holds a hash set would give its members in another order.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use rillway_keyed::{RowCodec, Slot, Value, Values};
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::fold::{Fold, Updates};
use super::multiset::Multiset;

/// How far a log may outgrow twice its last summary before it is summarized again.
const SLACK_BYTES: usize = 2048;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Remembered<T> {
    input: T,
    result: Option<Blob>,
}

impl<T: Value> Value for Remembered<T> {
    fn heap_bytes(&self) -> usize {
        self.input.heap_bytes() + self.result.as_ref().map_or(0, Blob::heap_bytes)
    }
}

impl<T> Remembered<T> {
    fn change(&mut self) -> &mut T {
        self.result = None;
        &mut self.input
    }
}

fn evaluate<T: Value>(
    function: &AggregateFunctionExpr,
    states: &mut Values<Remembered<T>>,
    slots: &[Slot],
    replay: impl Fn(&T) -> Result<Box<dyn Accumulator>>,
) -> Result<ArrayRef> {
    let result_type = [function.field().data_type().clone()];
    for &slot in slots {
        let mut state = states.get_mut(slot);
        if state.result.is_none() {
            state.result = Some(encode(&[replay(&state.input)?.evaluate()?], &result_type)?);
        }
    }
    let results = slots
        .iter()
        .filter_map(|&slot| states.get(slot).result.as_deref());
    Ok(RowCodec::new(&result_type).decode(results)?.remove(0))
}

fn encode(values: &[ScalarValue], types: &[DataType]) -> Result<Blob> {
    let columns = values
        .iter()
        .zip(types)
        .map(|(value, to)| Ok(cast(&value.to_array()?, to)?));
    Ok(Blob::of_row(&columns.collect::<Result<Vec<_>>>()?))
}

/// For append-only input: logs arguments, and now and then folds them into the function's state.
pub(super) struct Summarized {
    function: Arc<AggregateFunctionExpr>,
    arguments: RowCodec,
    state_types: Vec<DataType>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    parts: Vec<Part>,
    bytes: usize,
    summarized_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum Part {
    Rows(Blob),
    State(Blob),
}

impl Value for Log {
    fn heap_bytes(&self) -> usize {
        self.parts.capacity() * size_of::<Part>() + self.bytes
    }
}

impl Log {
    fn append_rows(&mut self, rows: &[u8]) {
        self.bytes += rows.len();
        match self.parts.last_mut() {
            Some(Part::Rows(last)) => last.append(rows),
            _ => self.parts.push(Part::Rows(Blob::new(rows))),
        }
    }
}

impl Summarized {
    pub fn new(function: &Arc<AggregateFunctionExpr>, arguments: &[DataType]) -> Result<Self> {
        let state_fields = function.state_fields()?;
        Ok(Self {
            function: function.clone(),
            arguments: RowCodec::new(arguments),
            state_types: state_fields
                .iter()
                .map(|field| field.data_type().clone())
                .collect(),
        })
    }

    fn replay(&self, log: &Log) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.create_accumulator()?;
        for part in &log.parts {
            match part {
                Part::State(state) => {
                    accumulator
                        .merge_batch(&RowCodec::new(&self.state_types).decode([&**state])?)?;
                }
                Part::Rows(bytes) => {
                    let (mut rest, mut rows) = (&**bytes, Vec::new());
                    while !rest.is_empty() {
                        rows.push(rest);
                        rest = &rest[self.arguments.row_len(rest)?..];
                    }
                    accumulator.update_batch(&self.arguments.decode_front(&mut rows)?)?;
                }
            }
        }
        Ok(accumulator)
    }

    fn summarize_if_long(&self, log: &mut Log) {
        if log.bytes <= 2 * log.summarized_bytes + SLACK_BYTES {
            return;
        }
        // A log that fails stays as it is, and `evaluate` reports the failure.
        let state = self
            .replay(log)
            .and_then(|mut accumulator| accumulator.state());
        if let Ok(state) = state.and_then(|state| encode(&state, &self.state_types)) {
            log.bytes = state.len();
            log.parts = vec![Part::State(state)];
        }
        log.summarized_bytes = log.bytes;
    }
}

impl Fold for Summarized {
    type State = Remembered<Log>;

    fn update(&self, states: &mut Values<Self::State>, arguments: &[ArrayRef], updates: Updates) {
        let rows = self.arguments.encode(arguments);
        updates.apply(states, |state, row, _| {
            state.change().append_rows(rows.row(row));
            self.summarize_if_long(&mut state.input);
        });
    }

    fn merge(&self, state: &mut Self::State, later: Self::State) {
        if state.input.parts.is_empty() {
            *state = later;
            return;
        }
        let log = state.change();
        for part in later.input.parts {
            match &part {
                Part::Rows(rows) => log.append_rows(rows),
                Part::State(summary) => {
                    log.bytes += summary.len();
                    log.parts.push(part);
                }
            }
        }
        self.summarize_if_long(log);
    }

    fn evaluate(&self, states: &mut Values<Self::State>, slots: &[Slot]) -> Result<ArrayRef> {
        evaluate(&self.function, states, slots, |log| self.replay(log))
    }
}

/// For retractions, `DISTINCT` and `ORDER BY`: keeps every row, and replays them in order.
pub(super) struct Replayed {
    function: Arc<AggregateFunctionExpr>,
    order: RowCodec,
    arguments: RowCodec,
}

impl Replayed {
    /// The last arguments are the values that `order` sorts.
    pub fn new(
        function: &Arc<AggregateFunctionExpr>,
        arguments: &[DataType],
        order: &[(DataType, SortOptions)],
    ) -> Self {
        let codec = if function.is_distinct() {
            RowCodec::for_keys
        } else {
            RowCodec::new
        };
        Self {
            function: function.clone(),
            order: RowCodec::with_order(order),
            arguments: codec(arguments),
        }
    }

    fn replay(&self, members: &Multiset) -> Result<Box<dyn Accumulator>> {
        let mut rows = Vec::new();
        for (member, copies) in members.iter() {
            let copies = if self.function.is_distinct() {
                1
            } else {
                copies as usize
            };
            rows.extend(repeat_n(&member[self.order.row_len(member)?..], copies));
        }
        let mut accumulator = self.function.create_accumulator()?;
        if !rows.is_empty() {
            accumulator.update_batch(&self.arguments.decode_front(&mut rows)?)?;
        }
        Ok(accumulator)
    }
}

impl Fold for Replayed {
    type State = Remembered<Multiset>;

    fn update(&self, states: &mut Values<Self::State>, arguments: &[ArrayRef], updates: Updates) {
        let order = self
            .order
            .encode(&arguments[arguments.len() - self.function.order_bys().len()..]);
        let rows = self.arguments.encode(arguments);
        updates.apply(states, |state, row, diff| {
            state.change().add(&[order.row(row), rows.row(row)], diff)
        });
    }

    fn merge(&self, state: &mut Self::State, later: Self::State) {
        if state.input.iter().len() == 0 {
            *state = later;
        } else {
            state.change().merge(later.input);
        }
    }

    fn evaluate(&self, states: &mut Values<Self::State>, slots: &[Slot]) -> Result<ArrayRef> {
        evaluate(&self.function, states, slots, |members| {
            self.replay(members)
        })
    }
}
