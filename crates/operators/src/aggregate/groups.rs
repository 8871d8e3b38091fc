//! The second stage: the state of each group.
//!
//! A group's key is its key columns and then, if it has a window, the window's end.

use std::sync::Arc;

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::datatypes::Int64Type;
use rillway_keyed::{BackingError, Cache, Keys, Slot, SlotState, Values, owner, read_value};

use super::candidates::Candidates;
use super::distinct::DistinctValues;
use super::grouped::Grouped;
use super::report::Reporter;
use super::{Close, Emit, GROUP_SPACE, Plan};
use crate::accumulate::Accumulators;

use crate::{BATCH_ROWS, Operator, Output, Placement, Result, Rows, Tick};

/// The key of the one group of a global aggregate.
const GLOBAL: [u8; 1] = [0];

pub(super) struct GroupState {
    /// Counts rows where they can be retracted. A group has a result while this is positive.
    weights: Values<i64>,
    pub accumulators: Accumulators,
}

impl GroupState {
    #[inline]
    pub fn has_result(&self, slot: Slot) -> bool {
        *self.weights.get(slot) > 0
    }
}

impl SlotState for GroupState {
    fn grow(&mut self, slots: usize) {
        self.weights.grow(slots);
        self.accumulators.grow(slots);
    }

    fn reset(&mut self, slot: Slot) {
        self.weights.reset(slot);
        self.accumulators.reset(slot);
    }

    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>) {
        self.weights.store(slot, bytes);
        self.accumulators.store(slot, bytes);
    }

    fn load(&mut self, slot: Slot, mut bytes: &[u8]) -> Result<(), BackingError> {
        *self.weights.get_mut(slot) = read_value(&mut bytes)?;
        self.accumulators.load(slot, bytes)
    }

    fn clear(&mut self) {
        self.weights.clear();
        self.accumulators.clear();
    }

    fn memory(&self) -> usize {
        self.weights.memory() + self.accumulators.memory()
    }
}

pub(super) struct Groups {
    plan: Arc<Plan>,
    cache: Cache<GroupState>,
    distinct: DistinctValues,
    candidates: Candidates,
    reporter: Reporter,
    /// Whether this worker has yet to make sure of a global aggregate's row for no input.
    owes_empty_result: bool,
}

/// Each pair of a row and an open group that it belongs to.
struct Memberships {
    rows: Vec<u32>,
    keys: Keys,
    dues: Vec<i64>,
}

impl Groups {
    pub fn new(plan: Arc<Plan>, placement: &Placement) -> Result<Self> {
        let accumulators = plan.accumulators()?;
        let owns_global =
            plan.spec.is_global() && owner(GLOBAL[0], placement.workers) == placement.worker;
        let mut groups = Self {
            candidates: Candidates::new(&accumulators, placement),
            distinct: DistinctValues::new(&plan, &accumulators, placement),
            cache: placement.cache(
                GROUP_SPACE,
                GroupState {
                    weights: Values::default(),
                    accumulators,
                },
            ),
            reporter: Reporter::new(plan.clone()),
            owes_empty_result: false,
            plan,
        };
        groups.owes_empty_result = owns_global
            && groups.plan.spec.emit == Emit::Changes
            && groups.cache.find_one(&GLOBAL)?.is_none();
        Ok(groups)
    }

    fn memberships(&self, rows: &Rows, tick: &Tick) -> Result<Memberships> {
        let (plan, columns) = (&self.plan, rows.batch.columns());
        let key_count = plan.shape.keys.len();
        let keys = plan
            .shape
            .key_codec
            .encode(&columns[..key_count], rows.len());
        let (per_row, end_bytes) = match plan.windows() {
            Some(windows) => (windows.per_row() as usize, size_of::<i64>()),
            None => (1, 0),
        };
        let most = rows.len() * per_row;
        let mut members = Memberships {
            rows: Vec::with_capacity(most),
            keys: Keys::with_capacity(most, keys.bytes() * per_row + most * end_bytes),
            dues: Vec::with_capacity(most),
        };
        let mut add = |row: usize, end: i64, suffix: &[u8]| {
            members.rows.push(row as u32);
            members.keys.push(&[keys.row(row), suffix]);
            members.dues.push(plan.lifetime.due(end, tick));
        };
        if let Some(windows) = plan.windows() {
            let panes = columns[key_count].as_primitive::<Int64Type>().values();
            let add_if_open = |row: usize, end: i64| {
                if !plan.lifetime.had_closed(end, tick) {
                    add(row, end, &end.to_be_bytes());
                }
            };
            // Groups that close together get neighbouring slots. Updates go out in row order.
            match plan.spec.emit {
                Emit::Append => windows.for_each_by_window(panes, add_if_open),
                Emit::Update | Emit::Changes => windows.for_each_end(panes, add_if_open),
            }
        } else if let Close::Key { key, .. } = plan.spec.close {
            let ends = plan.times(&columns[key])?;
            ends.values()
                .iter()
                .enumerate()
                .for_each(|(row, &end)| add(row, end, &[]));
        } else {
            (0..rows.len()).for_each(|row| add(row, 0, &[]));
        }
        Ok(members)
    }

    /// Takes rows that are all folded, or all not.
    fn absorb(&mut self, mut rows: Rows, tick: &Tick) -> Result<()> {
        let members = self.memberships(&rows, tick)?;
        let slots = self.cache.open(members.keys.iter())?;
        self.reporter.before_change(&mut self.cache, &slots)?;
        // A global aggregate has a result even with no rows.
        let counts_rows = self.plan.spec.input_retracts && !self.plan.spec.is_global();
        for ((&slot, &due), &row) in slots.iter().zip(&members.dues).zip(&members.rows) {
            self.cache.set_due(slot, due);
            let mut weight = self.cache.state_mut().weights.get_mut(slot);
            *weight = if counts_rows {
                *weight + i64::from(rows.diff(row as usize))
            } else {
                1
            };
        }

        let accumulators = &mut self.cache.state_mut().accumulators;
        let states = rows.batch.column(self.plan.inputs.end).as_binary::<i64>();
        if states.is_valid(0) {
            for (&slot, &row) in slots.iter().zip(&members.rows) {
                accumulators.merge(slot, states.value(row as usize))?;
            }
            return Ok(());
        }
        rows.batch = rows
            .batch
            .project(&self.plan.inputs.clone().collect::<Vec<_>>())?;
        if !members.rows.iter().copied().eq(0..rows.len() as u32) {
            rows = rows.take(&UInt32Array::from(members.rows))?;
        }
        let (inputs, diffs) = (
            rows.batch.columns(),
            rows.diffs.as_ref().map(|diffs| &**diffs.values()),
        );
        let mut selections = accumulators.selections(inputs);
        let grouped = Grouped {
            inputs,
            diffs,
            slots: &slots,
            keys: &members.keys,
            dues: &members.dues,
        };
        self.distinct.narrow(&grouped, &mut selections)?;
        self.candidates
            .update(&grouped, &selections, accumulators)?;
        accumulators.update_selected(inputs, &slots, diffs, selections);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        let reached = self.plan.lifetime.reached(tick);
        let mut due = self.cache.take_due(reached)?;
        if self.plan.lifetime.retracts(self.plan.spec.emit) {
            self.reporter.before_change(&mut self.cache, &due)?;
            due.iter()
                .for_each(|&slot| self.cache.state_mut().reset(slot));
        }
        self.reporter.closing(&mut self.cache, &due, output)?;
        // The next groups then take these slots in the order of memory.
        due.sort_unstable();
        due.into_iter()
            .rev()
            .for_each(|slot| self.cache.remove(slot));
        self.candidates.free(reached)?;
        self.distinct.free(reached)
    }
}

impl Operator for Groups {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        if self.plan.lifetime.ttl.is_some() {
            // An expired group must not be revived by a row that comes before it is freed.
            self.close(tick, output)?;
            while self.cache.is_behind() {
                self.close(tick, output)?;
            }
        }
        let size = self
            .plan
            .windows()
            .map_or(BATCH_ROWS, |windows| windows.rows_per_batch());
        let states = rows.batch.column(self.plan.inputs.end);
        let mut start = 0;
        while start < rows.len() {
            let limit = rows.len().min(start + size);
            let is_folded = states.is_valid(start);
            let end = states
                .nulls()
                .and_then(|nulls| (start..limit).find(|&row| nulls.is_valid(row) != is_folded));
            let end = end.unwrap_or(limit);
            self.absorb(rows.slice(start, end - start), tick)?;
            start = end;
        }
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        if std::mem::take(&mut self.owes_empty_result) {
            let slot = self.cache.open_one(&GLOBAL)?;
            self.reporter.before_change(&mut self.cache, &[slot])?;
            *self.cache.state_mut().weights.get_mut(slot) = 1;
        }
        self.close(tick, output)?;
        if tick.emit {
            self.reporter.flush(&mut self.cache, output)?;
        }
        Ok(())
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.cache.save(epoch)?;
        self.candidates.trees.save(epoch)?;
        Ok(self.distinct.seen.save(epoch)?)
    }

    fn evict(&mut self) {
        self.cache.evict();
        self.candidates.trees.evict();
        self.distinct.seen.evict();
        self.reporter = Reporter::new(self.plan.clone());
    }

    fn memory(&self) -> usize {
        let outside = self.candidates.trees.memory() + self.distinct.seen.memory();
        self.cache.memory() + outside + self.reporter.memory()
    }

    fn closes_at(&self) -> Option<i64> {
        let closes = self.plan.lifetime.follows_watermark();
        self.cache.first_due().filter(|_| closes)
    }

    fn wake_at(&self) -> Option<i64> {
        if self.owes_empty_result {
            return Some(i64::MIN);
        }
        self.cache
            .next_due()
            .filter(|_| self.plan.lifetime.wakes(self.plan.spec.emit))
    }
}
