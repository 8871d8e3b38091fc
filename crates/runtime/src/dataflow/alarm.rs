//! The first failure of an attempt, on whichever thread it comes. All others then give up.

use std::sync::{Arc, OnceLock};

use crate::{Failure, Result};

pub(crate) struct Alarm {
    failure: OnceLock<Failure>,
    ring: Box<dyn Fn(&Failure) + Send + Sync>,
}

impl Alarm {
    pub fn new(ring: impl Fn(&Failure) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            failure: OnceLock::new(),
            ring: Box::new(ring),
        })
    }

    /// Returns the first failure, which may be the cause of this one.
    pub fn raise(&self, failure: Failure) -> Failure {
        let is_first = self.failure.set(failure).is_ok();
        let first = self.failure.wait();
        if is_first {
            (self.ring)(first);
        }
        first.clone()
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn is_raised(&self) -> bool {
        self.failure.get().is_some()
    }
}
