//! The rows behind `min`, `max` and their kin under retractions. They are kept in paged trees, so
//! that a change to a large group reads and saves only one path.

use rillway_keyed::Keys;
use smallvec::SmallVec;

use super::grouped::Grouped;
use crate::accumulate::{Accumulators, Outside, Pick, Selections};
use crate::sorted::Trees;
use crate::{Placement, Result};

struct Contest {
    call: usize,
    arguments: Vec<usize>,
    pick: Pick,
}

pub(super) struct Candidates {
    contests: Vec<Contest>,
    /// Keyed by the group's key and the call's number.
    pub trees: Trees,
}

impl Candidates {
    pub fn new(accumulators: &Accumulators, placement: &Placement) -> Self {
        let contests =
            accumulators
                .outside()
                .filter_map(|(call, arguments, outside)| match outside {
                    Outside::Candidates(pick) => Some(Contest {
                        call,
                        arguments: arguments.to_vec(),
                        pick: pick.clone(),
                    }),
                    Outside::Distinct => None,
                });
        Self {
            contests: contests.collect(),
            trees: Trees::new(placement, None),
        }
    }

    /// Adds and removes candidates, and tells the accumulators who now wins.
    pub fn update(
        &mut self,
        rows: &Grouped,
        selections: &Selections,
        accumulators: &mut Accumulators,
    ) -> Result<()> {
        let (mut keys, mut bytes) = (Keys::default(), Vec::new());
        for Contest {
            call,
            arguments,
            pick,
        } in &self.contests
        {
            let arguments = rows.arguments(arguments);
            let (ranks, values) = pick.encode(&arguments);
            let competing = rows.with_values(selections[*call].clone(), pick.required(&arguments));
            keys.clear();
            for row in competing.set_indices() {
                keys.push(&[rows.keys.get(row), &(*call as u16).to_be_bytes()]);
            }
            // These trees have no TTL, so the clock does not matter.
            let roots = self.trees.open(keys.iter(), 0)?;
            let mut changed = Vec::with_capacity(roots.len());
            for (row, root) in competing.set_indices().zip(roots) {
                bytes.clear();
                bytes.extend_from_slice(ranks.row(row));
                bytes.extend_from_slice(values.row(row));
                self.trees.update(root, &bytes, |tally| {
                    tally.count = (tally.count + rows.diff(row)).max(0)
                })?;
                self.trees.due_by(root, rows.dues[row]);
                changed.push((root, rows.slots[row]));
            }
            changed.sort_unstable();
            changed.dedup();
            for (root, slot) in changed {
                let mut winner = None;
                self.trees.scan(root, &[], |first, _| {
                    winner = Some(SmallVec::<[u8; 32]>::from_slice(first));
                    false
                })?;
                bytes.clear();
                pick.store_winner(winner.as_deref(), &mut bytes)?;
                accumulators.set_winner(*call, slot, &bytes)?;
                self.trees.release(root);
            }
        }
        Ok(())
    }

    /// Forgets the candidates of the groups that are due.
    pub fn free(&mut self, until: i64) -> Result<()> {
        if !self.contests.is_empty() {
            for root in self.trees.take_due(until)? {
                self.trees.remove(root)?;
            }
        }
        Ok(())
    }
}
