//! A batch after its rows have been given their groups.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use rillway_keyed::{Keys, Slot};

use crate::accumulate::without_nulls;

/// The rows of a batch, each with the slot, the key and the due time of its group.
pub(super) struct Grouped<'a> {
    pub inputs: &'a [ArrayRef],
    pub diffs: Option<&'a [i8]>,
    pub slots: &'a [Slot],
    pub keys: &'a Keys,
    pub dues: &'a [i64],
}

impl Grouped<'_> {
    pub fn arguments(&self, indices: &[usize]) -> Vec<ArrayRef> {
        indices.iter().map(|&at| self.inputs[at].clone()).collect()
    }

    /// Those of the `selected` rows that have no NULL in `columns`.
    pub fn with_values(
        &self,
        selected: Option<BooleanBuffer>,
        columns: &[ArrayRef],
    ) -> BooleanBuffer {
        let selected = columns.iter().fold(selected, without_nulls);
        selected.unwrap_or_else(|| BooleanBuffer::new_set(self.slots.len()))
    }

    #[inline]
    pub fn diff(&self, row: usize) -> i64 {
        self.diffs.map_or(1, |diffs| diffs[row].into())
    }
}
