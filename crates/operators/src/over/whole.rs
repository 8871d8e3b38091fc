//! Window functions over whole partitions: as each closes, or again at every change.

use std::ops::Range;

use arrow::array::{ArrayRef, Int8Array, UInt32Array};
use arrow::compute::take;
use rillway_keyed::{RowCodec, Slot};

use super::Over;
use super::calls::{Segment, Sorted};
use super::carry::Carry;
use crate::sorted::{Listing, Partitions, Touched, difference};
use crate::{BATCH_ROWS, Operator, Output, Placement, Release, Result, Rows, Tick, make_batch};

pub struct WholePartitions {
    over: Over,
    partitions: Partitions,
    touched: Touched,
    listing: Listing,
    /// The partitions in `listing`, in order.
    segments: Vec<Segment>,
}

impl WholePartitions {
    pub fn new(over: &Over, placement: &Placement) -> Self {
        Self {
            over: over.clone(),
            partitions: Partitions::new(&over.partitioning, placement),
            touched: Touched::default(),
            listing: Listing::default(),
            segments: Vec::new(),
        }
    }

    fn list(&mut self, root: Slot) -> Result<Range<usize>> {
        let start = self.listing.len();
        self.partitions.trees.scan(root, &[], |entry, tally| {
            (0..tally.count).for_each(|_| self.listing.push(entry, tally.note));
            true
        })?;
        let rows = start..self.listing.len();
        self.segments.push(Segment {
            rows: rows.clone(),
            wanted: rows.clone(),
            carry: Carry::default(),
        });
        Ok(rows)
    }

    /// Emits the difference between each listed partition as it was and as it is.
    fn emit(
        &mut self,
        versions: Vec<(Range<usize>, Range<usize>)>,
        output: &mut Output,
    ) -> Result<()> {
        let (listing, segments) = (
            std::mem::take(&mut self.listing),
            std::mem::take(&mut self.segments),
        );
        let sorted = Sorted::new(&self.over, &self.partitions, &listing)?;
        let values = sorted.compute(&self.over, &segments)?;
        let types: Vec<_> = values
            .iter()
            .map(|column| column.data_type().clone())
            .collect();
        let encoded = RowCodec::new(&types).encode(&values);
        let row = |index| (listing.entry(index), encoded.row(index));
        let mut changes = Vec::new();
        for (before, after) in versions {
            difference(
                before,
                after,
                |old, new| row(old).cmp(&row(new)),
                &mut changes,
            );
        }
        let all: Vec<&ArrayRef> = sorted.batch.columns().iter().chain(&values).collect();
        for changes in changes.chunks(BATCH_ROWS) {
            let rows =
                UInt32Array::from_iter_values(changes.iter().map(|&(index, _)| index as u32));
            let columns = all
                .iter()
                .map(|column| take(column, &rows, None))
                .collect::<Result<_, _>>()?;
            let diffs = changes.iter().map(|&(_, diff)| diff);
            output.emit(Rows {
                batch: make_batch(&self.over.schema, columns, changes.len())?,
                diffs: diffs
                    .clone()
                    .any(|diff| diff < 0)
                    .then(|| Int8Array::from_iter_values(diffs)),
                origins: None,
            });
        }
        Ok(())
    }

    fn revises(&self) -> bool {
        self.over.partitioning.release == Release::Revised
    }
}

impl Operator for WholePartitions {
    fn push(&mut self, _input: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let arrivals = self.partitions.admit(rows, tick, output)?;
        for &root in &arrivals.roots {
            if self.revises() && !self.touched.contains(root) {
                let before = self.list(root)?;
                self.touched.insert(root, before);
            }
        }
        self.partitions.apply(&arrivals, None)
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        let mut versions = Vec::new();
        for (root, before) in self.touched.take() {
            versions.push((before, self.list(root)?));
            self.partitions.trees.release(root);
        }
        for (root, _) in self.partitions.take_due(tick)? {
            if !self.revises() {
                versions.push((0..0, self.list(root)?));
            }
            self.partitions.trees.remove(root)?;
        }
        if !versions.is_empty() {
            self.emit(versions, output)?;
        }
        self.partitions.trees.forget_idle(tick.now)
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.partitions.trees.save(epoch)
    }

    fn evict(&mut self) {
        self.partitions.trees.evict();
    }

    fn memory(&self) -> usize {
        self.partitions.trees.memory()
    }

    fn wake_at(&self) -> Option<i64> {
        self.partitions.wake_at()
    }
}
