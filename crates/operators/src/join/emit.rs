//! Puts a join's result rows together, in bounded batches and up to a limit for each step.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int8Array, UInt32Array, new_null_array};
use arrow::compute::take;

use super::{Join, Solo};
use crate::sorted::types_of;
use crate::{BATCH_ROWS, OperatorError, Output, Result, Rows, make_batch};

/// The most that one worker's share of a join may put out in one step, which bounds the step's time.
const MAX_STEP_BYTES: usize = 2 << 30;

/// A result row, by its indices into the columns of one input and of the other.
#[derive(Clone, Copy)]
pub struct Pick {
    pub own: u32,
    pub other: Option<u32>,
    pub matched: bool,
    pub diff: i8,
}

impl Pick {
    pub fn solo(own: usize, matched: bool, diff: i8) -> Self {
        Self {
            own: own as u32,
            other: None,
            matched,
            diff,
        }
    }
}

/// The columns that picks refer to.
pub struct Sources<'a> {
    /// The input that `own` is from.
    pub side: usize,
    pub own: &'a [ArrayRef],
    /// `None` if no pick is a pair.
    pub other: Option<&'a [ArrayRef]>,
    pub origins: Option<&'a arrow::array::UInt64Array>,
}

impl Sources<'_> {
    /// Whether `picks` are all the rows of `own` in order, as when each finds its one match.
    fn are_each_picked_once(&self, picks: &[Pick]) -> bool {
        self.own
            .first()
            .is_some_and(|column| column.len() == picks.len())
            && picks.iter().zip(0_u32..).all(|(pick, row)| pick.own == row)
    }
}

pub struct Emitter {
    join: Join,
    step_bytes: usize,
}

impl Emitter {
    pub fn new(join: &Join) -> Self {
        Self {
            join: join.clone(),
            step_bytes: 0,
        }
    }

    pub fn end_step(&mut self) {
        self.step_bytes = 0;
    }

    pub fn emit(
        &mut self,
        sources: &Sources,
        picks: impl Iterator<Item = Pick>,
        output: &mut Output,
    ) -> Result<()> {
        let mut picks = picks.peekable();
        let mut batch: Vec<Pick> = Vec::new();
        while picks.peek().is_some() {
            batch.clear();
            batch.extend(picks.by_ref().take(BATCH_ROWS));
            let is_one_each = sources.are_each_picked_once(&batch);
            let rows = self.assemble(sources, &batch, is_one_each)?;
            // Columns that are not copied may be slices of far larger buffers.
            let shared: usize = match is_one_each {
                true => sources
                    .own
                    .iter()
                    .map(|own| own.get_array_memory_size())
                    .sum(),
                false => 0,
            };
            self.step_bytes +=
                rows.batch.get_array_memory_size().saturating_sub(shared) + rows.len();
            if self.step_bytes > MAX_STEP_BYTES {
                return Err(OperatorError::Limit(format!(
                    "a join produced more than {} GiB of rows in one step, because too many rows \
                     share a key. Join on more columns, or add a time bound.",
                    MAX_STEP_BYTES >> 30
                )));
            }
            output.pass_on(rows)?;
        }
        Ok(())
    }

    fn assemble(&self, sources: &Sources, picks: &[Pick], is_one_each: bool) -> Result<Rows> {
        let mut columns = if is_one_each {
            sources.own.to_vec()
        } else {
            let own_rows = UInt32Array::from_iter_values(picks.iter().map(|pick| pick.own));
            take_all(sources.own, &own_rows)?
        };
        if Join::pairs(self.join.kind) {
            let other = match sources.other {
                Some(other) => take_all(other, &other_rows(picks))?,
                None => {
                    let side = &self.join.sides[1 - sources.side];
                    let types = types_of(&side.input, &side.columns);
                    types
                        .iter()
                        .map(|data_type| new_null_array(data_type, picks.len()))
                        .collect()
                }
            };
            let at = if sources.side == 0 { columns.len() } else { 0 };
            columns.splice(at..at, other);
        } else if Solo::of(self.join.kind)[sources.side] == Solo::Marked {
            let marks: BooleanArray = picks.iter().map(|pick| Some(pick.matched)).collect();
            columns.push(Arc::new(marks));
        }
        let retracts = picks.iter().any(|pick| pick.diff < 0);
        Ok(Rows {
            batch: make_batch(&self.join.schema, columns, picks.len())?,
            diffs: retracts
                .then(|| Int8Array::from_iter_values(picks.iter().map(|pick| pick.diff))),
            origins: sources.origins.map(|origins| {
                picks
                    .iter()
                    .map(|pick| origins.value(pick.own as usize))
                    .collect::<Vec<_>>()
                    .into()
            }),
        })
    }
}

fn other_rows(picks: &[Pick]) -> UInt32Array {
    if picks.iter().all(|pick| pick.other.is_some()) {
        UInt32Array::from_iter_values(picks.iter().map(|pick| pick.other.unwrap_or_default()))
    } else {
        picks.iter().map(|pick| pick.other).collect()
    }
}

pub fn take_all(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    Ok(columns
        .iter()
        .map(|column| take(column, rows, None))
        .collect::<Result<_, _>>()?)
}
