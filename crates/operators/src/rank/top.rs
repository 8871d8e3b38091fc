//! Top-N by a sort order.
//!
//! Invariant: between steps, a partition of an append-only input holds only rows within the
//! limit. Under retractions it holds all, since any may rise. A row that has gone out for good
//! is cut down to its head.

use std::ops::Range;

use arrow::array::Int8Array;
use rillway_keyed::{NEVER, Slot};

use super::contest::Contest;
use super::{Ranking, TopN, rank_column};
use crate::sorted::{Listing, Partitions, Touched, difference, read_time};
use crate::{BATCH_ROWS, Operator, Output, Placement, Release, Result, Rows, Tick, make_batch};

pub struct Top {
    spec: TopN,
    partitions: Partitions,
    touched: Touched,
    /// The rows that this step has read from partitions, and their ranks.
    listing: Listing,
    ranks: Vec<u64>,
    /// The entries beyond the limit in one partition, and how many copies of each stay.
    excess: (Listing, Vec<i64>),
}

impl Top {
    pub fn new(spec: &TopN, placement: &Placement) -> Self {
        Self {
            spec: spec.clone(),
            partitions: Partitions::new(&spec.partitioning, placement),
            touched: Touched::default(),
            listing: Listing::default(),
            ranks: Vec::new(),
            excess: Default::default(),
        }
    }

    /// Lists the partition's wanted rows, and drops those that can never be wanted.
    fn list(&mut self, root: Slot) -> Result<Range<usize>> {
        self.list_after(root, self.spec.skip)
    }

    fn list_after(&mut self, root: Slot, skip: u64) -> Result<Range<usize>> {
        let TopN { ranking, limit, .. } = self.spec;
        let trims = !self.spec.partitioning.input_retracts;
        let start = self.listing.len();
        let (excess, staying) = &mut self.excess;
        let (mut seen, mut rank) = (0, 0);
        let mut peer_head: Option<Vec<u8>> = None;
        self.partitions.trees.scan(root, &[], |entry, tally| {
            let head = &entry[..tally.note as usize];
            if ranking != Ranking::RowNumber && peer_head.as_deref() != Some(head) {
                rank = if ranking == Ranking::Rank {
                    seen + 1
                } else {
                    rank + 1
                };
                head.clone_into(peer_head.get_or_insert_default());
            }
            for copy in 0..tally.count {
                seen += 1;
                if ranking == Ranking::RowNumber {
                    rank = seen;
                }
                if rank > limit {
                    if trims {
                        excess.push(entry, tally.note);
                        staying.push(copy);
                    }
                    return trims;
                }
                if rank > skip {
                    self.listing.push(entry, tally.note);
                    self.ranks.push(rank);
                }
            }
            true
        })?;
        for (index, copies) in staying.drain(..).enumerate() {
            self.partitions
                .trees
                .update(root, excess.entry(index), |tally| tally.count = copies)?;
        }
        excess.clear();
        Ok(start..self.listing.len())
    }

    /// Brings the touched partitions within their limit, and finds how their results changed.
    fn revise(&mut self, changes: &mut Vec<(usize, i8)>) -> Result<()> {
        let numbered = self.spec.rank_type().is_some();
        for (root, before) in self.touched.take() {
            let after = self.list(root)?;
            self.partitions.trees.release(root);
            if self.spec.partitioning.release == Release::Revised {
                let row = |index: usize| {
                    (
                        self.listing.entry(index),
                        numbered.then(|| self.ranks[index]),
                    )
                };
                difference(before, after, |old, new| row(old).cmp(&row(new)), changes);
            }
        }
        Ok(())
    }

    /// Finds the rows whose place in time order has become final, and returns the next such time.
    fn settle(&mut self, root: Slot, reached: i64, changes: &mut Vec<(usize, i8)>) -> Result<i64> {
        // Cutting rows reorders those that tie, so the skipped ones are cut along with them.
        for index in self
            .list_after(root, 0)?
            .filter(|&index| !self.listing.row(index).is_empty())
        {
            let (entry, head) = (self.listing.entry(index), self.listing.head(index));
            if read_time(entry) > reached {
                return Ok(read_time(entry));
            }
            changes.extend((self.ranks[index] > self.spec.skip).then_some((index, 1)));
            self.partitions
                .trees
                .update(root, entry, |tally| tally.count -= 1)?;
            self.partitions.trees.update(root, head, |tally| {
                tally.count += 1;
                tally.note = head.len() as u32;
            })?;
        }
        Ok(NEVER)
    }

    fn emit(&self, changes: &[(usize, i8)], output: &mut Output) -> Result<()> {
        let rows = changes.iter().map(|&(index, _)| self.listing.row(index));
        let mut columns = self.partitions.row_codec.decode(rows)?;
        if let Some(data_type) = self.spec.rank_type() {
            columns.push(rank_column(
                changes.iter().map(|&(index, _)| self.ranks[index]),
                data_type,
            )?);
        }
        let diffs = changes.iter().map(|&(_, diff)| diff);
        output.emit(Rows {
            batch: make_batch(&self.spec.schema, columns, changes.len())?,
            diffs: diffs
                .clone()
                .any(|diff| diff < 0)
                .then(|| Int8Array::from_iter_values(diffs)),
            origins: None,
        });
        output.hand_on()
    }
}

impl Operator for Top {
    fn push(&mut self, _input: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let arrivals = self.partitions.admit(rows, tick, output)?;
        let revised = self.spec.partitioning.release == Release::Revised;
        let contest = Contest::of(&self.spec, &arrivals, &self.partitions.trees);
        for (row, &root) in arrivals.roots.iter().enumerate() {
            let may_change = contest
                .as_ref()
                .is_none_or(|contest| contest.is_contested[row]);
            if may_change && !self.touched.contains(root) {
                let before = if revised { self.list(root)? } else { 0..0 };
                self.touched.insert(root, before);
            }
        }
        for &(root, kept) in contest.iter().flat_map(|contest| &contest.cuts) {
            self.partitions.trees.keep_first(root, kept);
        }
        let contenders = contest.map(|contest| contest.contenders);
        self.partitions.apply(&arrivals, contenders)
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        let mut changes = Vec::new();
        self.revise(&mut changes)?;
        let reached = self.spec.partitioning.timer.reached(tick);
        for (root, closes) in self.partitions.take_due(tick)? {
            let closed = closes <= reached;
            match self.spec.partitioning.release {
                Release::Revised => {}
                Release::WhenClosed => changes.extend(self.list(root)?.map(|index| (index, 1))),
                Release::InTimeOrder { .. } => {
                    let next =
                        self.settle(root, if closed { NEVER } else { reached }, &mut changes)?;
                    self.partitions.trees.due_by(root, next.min(closes));
                }
            }
            if closed {
                self.partitions.trees.remove(root)?;
            }
        }
        changes.retain(|&(_, diff)| diff > 0 || self.spec.retractions);
        for batch in changes.chunks(BATCH_ROWS) {
            self.emit(batch, output)?;
        }
        self.listing.clear();
        self.ranks.clear();
        self.partitions.trees.forget_idle(tick.now)
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.partitions.trees.save(epoch)?;
        self.partitions.trees.shed();
        Ok(())
    }

    fn evict(&mut self) {
        self.partitions.trees.evict();
        self.listing = Listing::default();
    }

    fn memory(&self) -> usize {
        self.partitions.trees.memory()
    }

    fn wake_at(&self) -> Option<i64> {
        self.partitions.wake_at()
    }
}
