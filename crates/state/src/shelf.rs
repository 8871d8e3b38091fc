//! What is held in memory for one table or log: its committed runs, and a table's unsealed writes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::error::{Result, StateError};
use crate::manifest::{Owner, Slot};
use crate::run::Run;
use crate::table::Layer;

#[derive(Clone)]
pub(crate) struct Listed {
    pub slot: Slot,
    pub run: Arc<Run>,
}

/// The committed state. A commit replaces it whole, so a reader's copy never changes.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// Oldest first.
    pub runs: Vec<Listed>,
    /// A table is never rolled back to before this epoch.
    pub settled: Option<u64>,
    /// A log's entries up to this number are gone.
    pub trimmed: Option<u64>,
}

impl Listing {
    pub(crate) fn bytes(&self) -> u64 {
        self.runs
            .iter()
            .map(|listed| listed.run.info.own_bytes())
            .sum()
    }

    /// The highest number that a log has had.
    pub(crate) fn last_number(&self) -> Option<u64> {
        self.runs
            .last()
            .map(|listed| listed.slot.last)
            .max(self.trimmed)
    }
}

pub(crate) struct Shelf {
    pub owner: Owner,
    /// Held from validating a commit until it is published. Taken in the order of owners.
    pub committing: Mutex<()>,
    /// Held while unsealed writes are turned into runs.
    pub flushing: Mutex<()>,
    /// Never held during I/O.
    pub state: Mutex<ShelfState>,
}

#[derive(Default)]
pub(crate) struct ShelfState {
    pub listing: Arc<Listing>,
    /// By epoch, then oldest first.
    pub unsealed: Vec<Layer>,
    /// Counts the times that the table was opened. Handles of earlier times are stale.
    pub generation: u64,
    pub dropped: bool,
    /// The runs that a merge has taken.
    pub merging: HashSet<u64>,
    /// Large merges go one at a time, so that the next takes all that has piled up meanwhile.
    pub has_large_merge: bool,
    pub merge_failed_at: Option<Instant>,
}

impl Shelf {
    pub(crate) fn new(owner: Owner, listing: Listing) -> Arc<Self> {
        Arc::new(Self {
            owner,
            committing: Mutex::default(),
            flushing: Mutex::default(),
            state: Mutex::new(ShelfState {
                listing: Arc::new(listing),
                ..ShelfState::default()
            }),
        })
    }

    pub(crate) fn listing(&self) -> Arc<Listing> {
        Arc::clone(&self.state.lock().listing)
    }

    /// The state, for a handle of `generation` that is not stale.
    pub(crate) fn state_for(
        &self,
        generation: u64,
    ) -> Result<parking_lot::MutexGuard<'_, ShelfState>> {
        let state = self.state.lock();
        if state.dropped || state.generation != generation {
            return Err(StateError::Stale(self.owner.to_string()));
        }
        Ok(state)
    }
}
