//! The memory that bounded queries share.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// DataFusion's fair pool, made fair to the merges of spilled sorts too. There the first merge takes
/// all that is free, and the next fails, as on the other side of a join.
#[derive(Debug)]
pub(super) struct Pool {
    fair: FairSpillPool,
    limit: usize,
    merges: AtomicUsize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self {
            fair: FairSpillPool::new(limit),
            limit,
            merges: AtomicUsize::new(0),
        }
    }
}

fn is_of_sort(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorter")
}

fn is_merge(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorterMerge")
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "bounded queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_add(is_merge(consumer).into(), Relaxed);
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_sub(is_merge(consumer).into(), Relaxed);
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    /// A merge always gets its share. Those who can spill then do. A sort holds no more than that
    /// either, since it must merge all that it holds in order to spill.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let share = self.limit / 2 / self.merges.load(Relaxed).max(1);
        if is_of_sort(consumer) && reservation.size() + additional > share {
            return resources_err!("{} has its share of {share} bytes", consumer.name());
        }
        if !is_merge(consumer) {
            return self.fair.try_grow(reservation, additional);
        }
        self.fair.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}
