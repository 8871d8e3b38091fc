//! Numbers rows as they arrive. A partition keeps only its count, in an entry with no bytes.

use arrow::array::BooleanArray;

use super::{TopN, rank_column};
use crate::sorted::Partitions;
use crate::{Operator, Output, Placement, Result, Rows, Tick, make_batch};

pub struct FirstArrivals {
    spec: TopN,
    partitions: Partitions,
}

impl FirstArrivals {
    pub fn new(spec: &TopN, placement: &Placement) -> Self {
        Self {
            spec: spec.clone(),
            partitions: Partitions::new(&spec.partitioning, placement),
        }
    }
}

impl Operator for FirstArrivals {
    fn push(&mut self, _input: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let arrivals = self.partitions.admit(rows, tick, output)?;
        let (mut passes, mut ranks) = (Vec::with_capacity(arrivals.roots.len()), Vec::new());
        for &root in &arrivals.roots {
            let before = self
                .partitions
                .trees
                .update(root, &[], |tally| tally.count += 1)?;
            let rank = before.count as u64 + 1;
            let is_wanted = self.spec.skip < rank && rank <= self.spec.limit;
            passes.push(is_wanted);
            ranks.extend(is_wanted.then_some(rank));
        }
        let rows = arrivals.rows.filter(&BooleanArray::from(passes))?;
        let mut columns = rows.batch.columns().to_vec();
        if let Some(data_type) = self.spec.rank_type() {
            columns.push(rank_column(ranks.into_iter(), data_type)?);
        }
        output.emit(rows.with_batch(make_batch(&self.spec.schema, columns, rows.len())?));
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, _output: &mut Output) -> Result<()> {
        for (root, _) in self.partitions.take_due(tick)? {
            self.partitions.trees.remove(root)?;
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
}
