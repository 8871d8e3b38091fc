//! The bound on rows that joins, arrays and windows multiply within one step.

use crate::{Failure, Result};

/// Counts what such rows take where they come to rest: before an exchange, or before the sink.
pub(super) struct FanOut {
    /// How many operators are now handing rows on.
    pub depth: usize,
    bytes: usize,
    limit: usize,
}

impl FanOut {
    pub fn new(limit: usize) -> Self {
        Self {
            depth: 0,
            bytes: 0,
            limit,
        }
    }

    pub fn hold(&mut self, bytes: impl FnOnce() -> usize) -> Result<()> {
        if self.depth > 0 {
            self.bytes += bytes();
        }
        if self.bytes <= self.limit {
            return Ok(());
        }
        Err(Failure::Swollen(format!(
            "a join, an explode or a window function made more than {} MiB of rows in one step, \
             which is the limit under this --memory. Join on more columns, add a time bound, \
             lengthen the slide, or raise --memory.",
            self.limit >> 20
        )))
    }
}
