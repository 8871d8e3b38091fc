//! What an aggregate function must define, and the column of states built on it.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use rillway_keyed::{BackingError, Slot, SlotState, Value, Values, read_value};

use super::without_nulls;

/// Where the rows of a batch go.
pub(super) struct Updates<'a> {
    pub slots: &'a [Slot],
    pub diffs: Option<&'a [i8]>,
    pub selected: Option<BooleanBuffer>,
}

impl Updates<'_> {
    /// Leaves out the rows with a NULL in any of `columns`.
    pub fn skip_nulls(self, columns: &[ArrayRef]) -> Self {
        Self {
            selected: columns.iter().fold(self.selected, without_nulls),
            ..self
        }
    }

    /// Calls `apply` with the state, the index and the diff of each row.
    #[inline]
    pub fn apply<T: Value>(
        &self,
        states: &mut Values<T>,
        mut apply: impl FnMut(&mut T, usize, i64),
    ) {
        if let (Some(slot), None, None) = (self.only_slot(), self.diffs, &self.selected) {
            // A state of one's own stays in registers.
            let mut held = states.get_mut(slot);
            let mut state = std::mem::take(&mut *held);
            (0..self.slots.len()).for_each(|row| apply(&mut state, row, 1));
            *held = state;
            return;
        }
        let mut visit = |row: usize| {
            let diff = self.diffs.map_or(1, |diffs| diffs[row].into());
            apply(&mut states.get_mut(self.slots[row]), row, diff);
        };
        match &self.selected {
            Some(selected) => selected.set_indices().for_each(visit),
            None => {
                for row in 0..self.slots.len() {
                    visit(row);
                }
            }
        }
    }

    /// The slot of every row, if they all have the same.
    fn only_slot(&self) -> Option<Slot> {
        let (first, later) = self.slots.split_first()?;
        (*later == self.slots[..later.len()]).then_some(*first)
    }
}

/// An aggregate function.
pub(super) trait Fold: Send + 'static {
    type State: Value + Send;

    fn update(&self, states: &mut Values<Self::State>, arguments: &[ArrayRef], updates: Updates);

    /// Merging into a blank state must give `later` exactly.
    fn merge(&self, state: &mut Self::State, later: Self::State);

    fn evaluate(&self, states: &mut Values<Self::State>, slots: &[Slot]) -> Result<ArrayRef>;

    fn boxed(self) -> Box<dyn Accumulator>
    where
        Self: Sized,
    {
        Box::new(Column {
            fold: self,
            states: Values::default(),
        })
    }
}

/// A [`Fold`] with its states, whatever their type.
pub(super) trait Accumulator: Send {
    fn update(&mut self, arguments: &[ArrayRef], updates: Updates);
    fn merge(&mut self, slot: Slot, stored: &mut &[u8]) -> Result<(), BackingError>;
    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef>;
    fn grow(&mut self, slots: usize);
    fn reset(&mut self, slot: Slot);
    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>);
    fn clear(&mut self);
    fn memory(&self) -> usize;
}

struct Column<F: Fold> {
    fold: F,
    states: Values<F::State>,
}

impl<F: Fold> Accumulator for Column<F> {
    fn update(&mut self, arguments: &[ArrayRef], updates: Updates) {
        self.fold.update(&mut self.states, arguments, updates);
    }

    fn merge(&mut self, slot: Slot, stored: &mut &[u8]) -> Result<(), BackingError> {
        self.fold
            .merge(&mut self.states.get_mut(slot), read_value(stored)?);
        Ok(())
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.fold.evaluate(&mut self.states, slots)
    }

    fn grow(&mut self, slots: usize) {
        self.states.grow(slots);
    }

    fn reset(&mut self, slot: Slot) {
        self.states.reset(slot);
    }

    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>) {
        self.states.store(slot, bytes);
    }

    fn clear(&mut self) {
        self.states.clear();
    }

    fn memory(&self) -> usize {
        self.states.memory()
    }
}
