//! How a query's workers are spread over processes.

use std::ops::Range;

use rillway_keyed::{Groups, groups_of};
use serde::{Deserialize, Serialize};

/// The number of workers in each process, the coordinator first. None is zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout(pub Vec<usize>);

impl Layout {
    pub fn processes(&self) -> usize {
        self.0.len()
    }

    pub fn workers(&self) -> usize {
        self.0.iter().sum()
    }

    pub fn workers_of(&self, process: usize) -> Range<usize> {
        let first = self.0[..process].iter().sum();
        first..first + self.0[process]
    }

    pub fn groups_of(&self, process: usize) -> Groups {
        groups_of(self.workers_of(process), self.workers())
    }

    /// timely wants as many threads in each process, so some have spare ones.
    pub(super) fn threads(&self) -> usize {
        self.0.iter().copied().max().unwrap_or(1)
    }

    /// Each worker's index in timely.
    pub(super) fn seats(&self) -> Vec<usize> {
        let counts = self.0.iter().enumerate();
        let first = |process| process * self.threads();
        counts
            .flat_map(|(process, count)| first(process)..first(process) + count)
            .collect()
    }
}
