//! The values that `DISTINCT` aggregates have seen, each under a key of its own, so that a step
//! reads and writes only the values it touches.

use arrow::array::BooleanBufferBuilder;
use hashbrown::HashMap;
use rillway_keyed::{Cache, EncodedRows, Keys, RowCodec, Values};

use super::grouped::Grouped;
use super::{DISTINCT_SPACE, Plan};
use crate::accumulate::{Accumulators, Outside, Selections};
use crate::{Placement, Result};

/// The bits of an entry that can stand for calls.
const CALLS_PER_SET: usize = 63;

/// Calls with the same arguments. Append-only calls share an entry per value, with a bit each.
/// A call that takes retractions has a set to itself, whose entries count copies.
struct Set {
    arguments: Vec<usize>,
    codec: RowCodec,
    calls: Vec<usize>,
}

pub(super) struct DistinctValues {
    sets: Vec<Set>,
    retracts: bool,
    /// Keyed by the group's key, the set's number and the value.
    pub seen: Cache<Values<i64>>,
}

impl DistinctValues {
    pub fn new(plan: &Plan, accumulators: &Accumulators, placement: &Placement) -> Self {
        let retracts = plan.spec.input_retracts;
        let fields = &plan.exchanged.fields()[plan.inputs.clone()];
        let mut sets: Vec<Set> = Vec::new();
        let calls = accumulators
            .outside()
            .filter(|(.., outside)| matches!(outside, Outside::Distinct));
        for (call, arguments, _) in calls {
            let has_room = |set: &&mut Set| {
                !retracts && set.arguments == arguments && set.calls.len() < CALLS_PER_SET
            };
            if let Some(set) = sets.iter_mut().find(has_room) {
                set.calls.push(call);
            } else {
                let types: Vec<_> = arguments
                    .iter()
                    .map(|&at| fields[at].data_type().clone())
                    .collect();
                let codec = RowCodec::for_keys(&types);
                sets.push(Set {
                    arguments: arguments.to_vec(),
                    codec,
                    calls: vec![call],
                });
            }
        }
        Self {
            sets,
            retracts,
            seen: placement.cache(DISTINCT_SPACE, Values::default()),
        }
    }

    /// Narrows each distinct call's rows to those that bring a new value or take away the last copy.
    pub fn narrow(&mut self, rows: &Grouped, selections: &mut Selections) -> Result<()> {
        for (number, set) in self.sets.iter().enumerate() {
            let arguments = rows.arguments(&set.arguments);
            let values = set.codec.encode(&arguments);
            // For each row, a bit for each call that takes it.
            let mut takers = vec![0_i64; rows.slots.len()];
            for (bit, &call) in set.calls.iter().enumerate() {
                let selected = rows.with_values(selections[call].take(), &arguments);
                for row in selected.set_indices() {
                    takers[row] |= 1_i64 << bit;
                }
            }
            let mut offers = Vec::from_iter(takers.into_iter().enumerate());
            offers.retain(|&(_, takers)| takers != 0);
            if !self.retracts {
                offers = without_repeats(offers, rows, &values);
            }
            let mut keys = Keys::default();
            for &(row, _) in &offers {
                let set = (number as u16).to_be_bytes();
                keys.push(&[rows.keys.get(row), &set, values.row(row)]);
            }
            let mut slots = self.seen.find(keys.iter())?;
            if !self.retracts {
                // In a loop of its own, so that the waits for memory overlap.
                for ((_, takers), slot) in offers.iter_mut().zip(&slots) {
                    *takers &= !slot.map_or(0, |slot| *self.seen.get(slot));
                }
            }
            let unseen = Vec::from_iter((0..slots.len()).filter(|&at| slots[at].is_none()));
            let opened = self.seen.open(unseen.iter().map(|&at| keys.get(at)))?;
            for (&at, slot) in unseen.iter().zip(opened) {
                self.seen.set_due(slot, rows.dues[offers[at].0]);
                slots[at] = Some(slot);
            }
            let mut narrowed = Vec::from_iter(set.calls.iter().map(|_| no_rows(rows.slots.len())));
            let offers = offers.into_iter().zip(slots.iter().flatten());
            for ((row, takers), &slot) in offers.filter(|((_, takers), _)| *takers != 0) {
                let before = *self.seen.get(slot);
                let (after, mut counting) = if self.retracts {
                    let after = before + rows.diff(row);
                    (after, i64::from((before > 0) != (after > 0)))
                } else {
                    (before | takers, takers & !before)
                };
                *self.seen.get_mut(slot) = after;
                while counting != 0 {
                    narrowed[counting.trailing_zeros() as usize].set_bit(row, true);
                    counting &= counting - 1;
                }
            }
            for (&call, mut narrowed) in set.calls.iter().zip(narrowed) {
                selections[call] = Some(narrowed.finish());
            }
            if self.retracts {
                for slot in slots.into_iter().flatten() {
                    if *self.seen.get(slot) == 0 {
                        self.seen.remove(slot);
                    }
                }
            }
        }
        Ok(())
    }

    /// Forgets the values of the groups that are due.
    pub fn free(&mut self, until: i64) -> Result<()> {
        if !self.sets.is_empty() {
            for slot in self.seen.take_due(until)? {
                self.seen.remove(slot);
            }
        }
        Ok(())
    }
}

/// The first row with each group and value, which stands for the others before all their takers.
fn without_repeats(
    offers: Vec<(usize, i64)>,
    rows: &Grouped,
    values: &EncodedRows,
) -> Vec<(usize, i64)> {
    let mut firsts: Vec<(usize, i64)> = Vec::with_capacity(offers.len());
    let mut places = HashMap::with_capacity(offers.len());
    for (row, takers) in offers {
        let place = places.entry((rows.slots[row], values.row(row)));
        let place = *place.or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, first_takers)) => *first_takers |= takers,
            None => firsts.push((row, takers)),
        }
    }
    firsts
}

fn no_rows(rows: usize) -> BooleanBufferBuilder {
    let mut none = BooleanBufferBuilder::new(rows);
    none.append_n(rows, false);
    none
}
