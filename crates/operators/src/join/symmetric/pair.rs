//! Pairs arriving rows with the other input's stored rows, and keeps count of their matches.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::ArrayRef;
use rillway_keyed::Slot;

use super::store::{Arrivals, Task};
use super::{Side, SymmetricJoin};
use crate::join::Solo;
use crate::join::emit::{Pick, Sources};
use crate::join::probe::Candidates;
use crate::sorted::Trees;
use crate::{BATCH_ROWS, Output, Result, Tick};

impl SymmetricJoin {
    /// Joins the rows in runs that have about a batch of candidate pairs each.
    pub(super) fn probe(
        &mut self,
        arrivals: &Arrivals,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        let other = 1 - arrivals.side;
        let (mut start, mut candidates) = (0, Candidates::default());
        for (row, task) in arrivals.tasks.iter().enumerate() {
            if let Task::Probe(root) = *task {
                candidates.add(
                    &mut self.trees,
                    row,
                    root,
                    other as u8,
                    self.sides[other].head,
                )?;
            }
            if candidates.pairs.len() >= BATCH_ROWS || row + 1 == arrivals.tasks.len() {
                self.join_run(
                    arrivals,
                    start..row + 1,
                    std::mem::take(&mut candidates),
                    tick,
                    output,
                )?;
                start = row + 1;
            }
        }
        Ok(())
    }

    fn join_run(
        &mut self,
        arrivals: &Arrivals,
        run: Range<usize>,
        mut candidates: Candidates,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        let (side, other) = (arrivals.side, 1 - arrivals.side);
        let stored = self.sides[other].codec.decode(candidates.listing.rows())?;
        if let Some(condition) = self
            .condition
            .as_ref()
            .filter(|_| !candidates.pairs.is_empty())
        {
            let mut columns = [arrivals.columns.as_slice(), &stored];
            columns.rotate_left(side);
            candidates.pairs = condition.select(
                &candidates.pairs,
                (side, &arrivals.rows),
                columns,
                tick,
                output,
            )?;
        }
        let flipped = self.recount_stored(arrivals, &candidates)?;
        self.emit_flipped(other, &stored, &flipped, -1, output)?;
        let picks = self.pick_arriving(arrivals, run, &candidates)?;
        let sources = Sources {
            side,
            own: &arrivals.columns,
            other: Some(stored.as_slice()).filter(|_| !candidates.pairs.is_empty()),
            origins: arrivals.rows.origins.as_ref(),
        };
        let picks = picks
            .into_iter()
            .flat_map(|(pick, copies)| repeat_n(pick, copies as usize));
        self.emitter.emit(&sources, picks, output)?;
        self.emit_flipped(other, &stored, &flipped, 1, output)
    }

    /// The result rows of the arriving rows, in their order, each with its number of copies.
    fn pick_arriving(
        &mut self,
        arrivals: &Arrivals,
        run: Range<usize>,
        candidates: &Candidates,
    ) -> Result<Vec<(Pick, i64)>> {
        let (own, other) = (&self.sides[arrivals.side], &self.sides[1 - arrivals.side]);
        let mut pairs = candidates.pairs.iter().peekable();
        let mut picks = Vec::with_capacity(candidates.pairs.len());
        for row in run {
            let diff = arrivals.rows.diff(row);
            let mut matches = 0;
            while let Some(&(_, stored)) = pairs.next_if(|pair| pair.0 as usize == row) {
                let copies = candidates.stored[stored as usize].copies;
                matches += if other.distinct { 1 } else { copies };
                if self.pairs {
                    picks.push((
                        Pick {
                            other: Some(stored),
                            ..Pick::solo(row, true, diff)
                        },
                        copies,
                    ));
                }
            }
            let shows = match arrivals.tasks[row] {
                Task::Done => false,
                Task::Timeless => own.solo.shows(false),
                Task::Probe(_) | Task::Unmatched => own.shows_now(matches > 0),
            };
            if shows {
                picks.push((Pick::solo(row, matches > 0, diff), 1));
            }
            if let Task::Probe(root) = arrivals.tasks[row]
                && own.solo != Solo::None
                && own.spec.kept
                && matches > 0
            {
                set_matches(
                    &mut self.trees,
                    own,
                    root,
                    arrivals.entries.get(row),
                    matches,
                )?;
            }
        }
        Ok(picks)
    }

    /// Updates the stored rows' match counts, and returns those that gained their first match or
    /// lost their last: the index, the copies, and whether it now matches.
    fn recount_stored(
        &mut self,
        arrivals: &Arrivals,
        candidates: &Candidates,
    ) -> Result<Vec<(usize, i64, bool)>> {
        let (own, other) = (&self.sides[arrivals.side], &self.sides[1 - arrivals.side]);
        let mut flipped = Vec::new();
        if other.solo == Solo::None {
            return Ok(flipped);
        }
        let mut gains = vec![0; candidates.stored.len()];
        for &(row, stored) in &candidates.pairs {
            gains[stored as usize] += i64::from(arrivals.rows.diff(row as usize));
        }
        for (index, (stored, gain)) in candidates.stored.iter().zip(gains).enumerate() {
            let matches = i64::from(stored.matches) + gain;
            let flips = (matches > 0) != (stored.matches > 0);
            // The exact count matters only if matches can be taken away.
            if flips || (gain != 0 && own.spec.retracts) {
                set_matches(
                    &mut self.trees,
                    other,
                    stored.root,
                    candidates.listing.entry(index),
                    matches,
                )?;
            }
            if flips {
                flipped.push((index, stored.copies, matches > 0));
            }
        }
        Ok(flipped)
    }

    /// Retracts the old form of the flipped rows, or inserts their new form.
    fn emit_flipped(
        &mut self,
        side: usize,
        columns: &[ArrayRef],
        flipped: &[(usize, i64, bool)],
        diff: i8,
        output: &mut Output,
    ) -> Result<()> {
        let picks = flipped.iter().flat_map(|&(index, copies, matches_now)| {
            let matched = matches_now == (diff > 0);
            let copies = if self.sides[side].shows_now(matched) {
                copies
            } else {
                0
            };
            repeat_n(Pick::solo(index, matched, diff), copies as usize)
        });
        self.emitter.emit(
            &Sources {
                side,
                own: columns,
                other: None,
                origins: None,
            },
            picks,
            output,
        )
    }
}

fn set_matches(
    trees: &mut Trees,
    side: &Side,
    root: Slot,
    entry: &[u8],
    matches: i64,
) -> Result<()> {
    if side.settled_by_match && matches > 0 {
        return trees.delete(root, entry);
    }
    trees
        .update(root, entry, |tally| {
            tally.note = matches.clamp(0, u32::MAX.into()) as u32
        })
        .map(drop)
}
