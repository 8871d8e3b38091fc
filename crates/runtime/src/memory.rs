//! How `--memory` is divided, and how queries share each part.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rillway_connectors::Waker;

/// The program's code, threads and plans.
const FIXED_BYTES: usize = 80 << 20;
/// A step's input under load. Large enough to hide its barriers, small enough to stay in cache.
const STEP_BYTES_PER_WORKER: usize = 8 << 20;
/// What one writer gathers, at most, before it commits or goes to disk.
const MAX_UNSENT_BYTES: usize = 32 << 20;
const LEAST_BYTES: usize = 256 << 10;
/// Huge pages come into use once a query caches this much, if all queries may cache this much.
const HUGE_PAGES_FROM: (usize, usize) = (16 << 20, 1 << 30);
/// A query that is stuck in a step delays the others by no more than this.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The parts add up to less than the whole, since rows are copied as they are worked on.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    usable: usize,
}

impl Budget {
    pub fn new(memory: usize) -> Self {
        Self {
            usable: memory - FIXED_BYTES.min(memory / 2),
        }
    }

    pub fn store(self) -> usize {
        self.usable / 4
    }

    pub fn bounded_queries(self) -> usize {
        self.usable / 3
    }

    fn caches(self) -> usize {
        self.usable / 3
    }

    /// The input of all steps that run at once. Decoding and exchange take several times that.
    fn steps(self) -> usize {
        (self.usable / 48).max(LEAST_BYTES)
    }

    /// The input of one step, or what a bounded query reads ahead.
    pub fn step(self, workers: usize) -> usize {
        self.steps().min(STEP_BYTES_PER_WORKER * workers)
    }

    fn all_unsent(self) -> usize {
        (self.usable / 48).max(LEAST_BYTES)
    }

    /// The output that one query or statement gathers.
    pub fn unsent(self) -> usize {
        self.all_unsent().min(MAX_UNSENT_BYTES)
    }

    /// What one worker may hold, in one step, of the rows that joins, arrays and windows multiply.
    pub(crate) fn fan_out(self, workers: usize) -> usize {
        (self.usable / 3 / workers).max(MAX_UNSENT_BYTES)
    }

    /// The result of an `EMIT COMPLETE` query, which is whole in memory.
    pub(crate) fn complete_result(self) -> usize {
        self.usable / 8
    }
}

/// What all queries share.
pub struct Memory {
    pub budget: Budget,
    caches: Arc<Pool>,
    unsent: Arc<Pool>,
    stepping: Mutex<usize>,
    step_ended: Condvar,
}

impl Memory {
    pub(crate) fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self {
            budget,
            caches: Pool::new(budget.caches()),
            unsent: Pool::new(budget.all_unsent()),
            stepping: Mutex::new(0),
            step_ended: Condvar::new(),
        })
    }

    /// Gives a query the smallest steps that there are.
    pub(crate) fn least() -> Arc<Self> {
        Self::new(Budget::new(0))
    }

    /// A query's cached state. `wake` is called when others need the room.
    pub(crate) fn cache_share(&self, own_limit: Option<usize>, wake: &Waker) -> Share {
        self.caches.share(own_limit.unwrap_or(usize::MAX), wake)
    }

    pub(crate) fn unsent_share(&self, wake: &Waker) -> Share {
        self.unsent.share(MAX_UNSENT_BYTES, wake)
    }

    /// What a source that opens now may read ahead. It is less, the more queries there are.
    pub fn source_buffer(&self) -> usize {
        let queries = self.caches.holders.lock().len();
        (self.budget.usable / 16 / (queries + 1)).max(LEAST_BYTES)
    }

    /// Room for a step of up to `bytes`. Only a query with a backlog waits for it: one with a
    /// few rows takes a small step at once.
    pub(crate) fn room_for_step(self: &Arc<Self>, bytes: usize, backlog: bool) -> StepRoom {
        let is_full = |stepping: &mut usize| *stepping + bytes > self.budget.steps();
        let mut stepping = self.stepping.lock();
        if backlog {
            (self.step_ended).wait_while_for(&mut stepping, is_full, LONGEST_WAIT);
        }
        let (bytes, held) = match is_full(&mut stepping) {
            true => (LEAST_BYTES, 0),
            false => (bytes, bytes),
        };
        *stepping += held;
        StepRoom {
            memory: self.clone(),
            bytes,
            held,
        }
    }
}

pub(crate) struct StepRoom {
    memory: Arc<Memory>,
    pub bytes: usize,
    held: usize,
}

impl StepRoom {
    /// Gives back what the step turned out not to need.
    pub fn shrink(&mut self, bytes: usize) {
        if bytes < self.held {
            *self.memory.stepping.lock() -= self.held - bytes;
            self.held = bytes;
            self.memory.step_ended.notify_one();
        }
    }
}

impl Drop for StepRoom {
    fn drop(&mut self) {
        self.shrink(0);
    }
}

struct Pool {
    limit: usize,
    used: AtomicUsize,
    holders: Mutex<Vec<Weak<Holder>>>,
}

struct Holder {
    used: AtomicUsize,
    wake: Waker,
}

impl Pool {
    fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            holders: Mutex::default(),
        })
    }

    fn share(self: &Arc<Self>, own_limit: usize, wake: &Waker) -> Share {
        let holder = Arc::new(Holder {
            used: AtomicUsize::new(0),
            wake: wake.clone(),
        });
        self.holders.lock().push(Arc::downgrade(&holder));
        Share {
            pool: self.clone(),
            holder,
            own_limit,
        }
    }

    /// Past the limit, those who hold more than an equal share give it up.
    fn greedy(&self) -> Vec<Arc<Holder>> {
        if self.used.load(Relaxed) <= self.limit {
            return Vec::new();
        }
        let mut holders: Vec<_> = self
            .holders
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        let equal_share = self.limit / holders.len().max(1);
        holders.retain(|holder| holder.used.load(Relaxed) > equal_share);
        holders
    }
}

/// One query's use of a pool.
pub(crate) struct Share {
    pool: Arc<Pool>,
    holder: Arc<Holder>,
    own_limit: usize,
}

impl Share {
    pub fn used(&self) -> usize {
        self.holder.used.load(Relaxed)
    }

    pub fn record(&mut self, used: usize) {
        let before = self.holder.used.swap(used, Relaxed);
        self.pool.used.fetch_add(used.wrapping_sub(before), Relaxed);
        if used >= HUGE_PAGES_FROM.0 && self.pool.limit >= HUGE_PAGES_FROM.1 {
            crate::huge_pages::allow();
        }
        if used > before {
            let greedy = self.pool.greedy();
            let others = greedy
                .iter()
                .filter(|other| !Arc::ptr_eq(other, &self.holder));
            others.for_each(|other| (other.wake)());
        }
    }

    pub fn is_over(&self) -> bool {
        let is_ours = |holder: &Arc<Holder>| Arc::ptr_eq(holder, &self.holder);
        self.used() >= self.own_limit || self.pool.greedy().iter().any(is_ours)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.record(0);
        let ours = Arc::downgrade(&self.holder);
        self.pool
            .holders
            .lock()
            .retain(|holder| !holder.ptr_eq(&ours));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_query_is_woken_to_give_up_what_another_needs() {
        let pool = Pool::new(100);
        let woken = Arc::new(AtomicUsize::new(0));
        let counter = woken.clone();
        let wake: Waker = Arc::new(move || _ = counter.fetch_add(1, Relaxed));
        let (mut idle, mut busy) = (pool.share(1000, &wake), pool.share(1000, &wake));
        idle.record(90);
        assert!(!idle.is_over());
        busy.record(20);
        assert!(idle.is_over() && !busy.is_over());
        assert_eq!(woken.load(Relaxed), 1);
        drop(busy);
        assert!(!idle.is_over());
    }

    #[test]
    fn a_step_is_small_while_others_have_the_room() {
        let memory = Memory::new(Budget::new(256 << 20));
        let whole = memory.budget.step(2);
        let first = memory.room_for_step(whole, false);
        assert_eq!(first.bytes, whole);
        assert_eq!(memory.room_for_step(whole, false).bytes, LEAST_BYTES);
        drop(first);
        assert_eq!(memory.room_for_step(whole, true).bytes, whole);
    }
}
