//! The share of memory that all queries' state caches divide between them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct CacheBudget {
    limit: usize,
    used: AtomicUsize,
    holders: AtomicUsize,
}

impl CacheBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            holders: AtomicUsize::new(0),
        })
    }

    pub fn share(self: &Arc<Self>, own_limit: Option<usize>) -> CacheShare {
        self.holders.fetch_add(1, Relaxed);
        CacheShare {
            budget: self.clone(),
            own_limit: own_limit.unwrap_or(usize::MAX),
            used: 0,
        }
    }
}

pub(crate) struct CacheShare {
    budget: Arc<CacheBudget>,
    own_limit: usize,
    used: usize,
}

impl CacheShare {
    pub fn record(&mut self, used: usize) {
        self.budget
            .used
            .fetch_add(used.wrapping_sub(self.used), Relaxed);
        self.used = used;
    }

    /// Past the server's limit, those who hold more than an equal share give it up.
    pub fn is_over(&self) -> bool {
        let budget = &self.budget;
        let equal_share = budget.limit / budget.holders.load(Relaxed);
        self.used >= self.own_limit
            || budget.used.load(Relaxed) > budget.limit && self.used > equal_share
    }
}

impl Drop for CacheShare {
    fn drop(&mut self) {
        self.record(0);
        self.budget.holders.fetch_sub(1, Relaxed);
    }
}
