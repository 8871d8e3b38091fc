//! A group's rows, kept for aggregates that cannot summarize them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use datafusion::error::Result;
use rillway_keyed::{RowCodec, Slot, Value, Values};
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::fold::{Fold, Updates};

/// The members of a B-tree node.
const NODE_MEMBERS: usize = 11;

/// Encoded rows in order, with the copies of each.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Multiset {
    copies: BTreeMap<Blob, i64>,
    member_bytes: usize,
}

impl Multiset {
    /// Taking out a row that is not there, as after its group expired, does nothing.
    pub fn add(&mut self, parts: &[&[u8]], diff: i64) {
        let mut member = Blob::default();
        parts.iter().for_each(|part| member.append(part));
        let length = member.len();
        match self.copies.entry(member) {
            Entry::Occupied(mut entry) if entry.get() + diff > 0 => *entry.get_mut() += diff,
            Entry::Occupied(entry) => {
                entry.remove();
                self.member_bytes -= length;
            }
            Entry::Vacant(entry) if diff > 0 => {
                entry.insert(diff);
                self.member_bytes += length;
            }
            Entry::Vacant(_) => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        if self.copies.is_empty() {
            *self = other;
        } else {
            other
                .iter()
                .for_each(|(member, copies)| self.add(&[member], copies));
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], i64)> {
        self.copies
            .iter()
            .map(|(member, copies)| (&**member, *copies))
    }
}

impl Value for Multiset {
    fn heap_bytes(&self) -> usize {
        // Nodes are about two thirds full.
        let places = (self.copies.len() * 3 / 2).next_multiple_of(NODE_MEMBERS);
        places * size_of::<(Blob, i64)>() + self.member_bytes
    }
}

pub(super) struct CountDistinct(pub RowCodec);

impl Fold for CountDistinct {
    type State = Multiset;

    fn update(&self, states: &mut Values<Multiset>, arguments: &[ArrayRef], updates: Updates) {
        let values = self.0.encode(arguments);
        updates
            .skip_nulls(arguments)
            .apply(states, |seen, row, diff| seen.add(&[values.row(row)], diff));
    }

    fn merge(&self, seen: &mut Multiset, later: Multiset) {
        seen.merge(later);
    }

    fn evaluate(&self, states: &mut Values<Multiset>, slots: &[Slot]) -> Result<ArrayRef> {
        let counts = slots
            .iter()
            .map(|&slot| states.get(slot).iter().len() as i64);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }
}
