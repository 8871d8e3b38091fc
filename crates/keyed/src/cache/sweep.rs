//! Loads the due entries that only the backing holds, a portion at a time.
//!
//! A window may close with more keys than memory takes. They are loaded in key order, which is
//! the order of the backing's blocks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::due::Uncached;
use super::{Cache, SlotState};
use crate::BackingError;

/// Roughly what an entry takes beside its stored bytes.
pub(super) const ENTRY_BYTES: usize = 128;
/// Keys are loaded in slices that fit a portion even if each has a value of this size.
const LARGE_VALUE_BYTES: usize = 8 << 10;

/// Shared by the caches of one worker.
pub struct Pacing {
    /// How much a cache loads in one call of `take_due`.
    bytes: usize,
    behind: AtomicBool,
}

impl Pacing {
    pub fn new(bytes: usize) -> Self {
        Self {
            bytes,
            behind: AtomicBool::new(false),
        }
    }

    /// Whether, since the last call, a `take_due` has left due entries in the backing.
    pub fn fell_behind(&self) -> bool {
        self.behind.swap(false, Relaxed)
    }
}

impl Default for Pacing {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

pub(super) struct Sweep {
    pub(super) until: i64,
    /// Listed but not loaded, the least key last.
    listed: Vec<Vec<u8>>,
    /// The least stored key that has yet to be listed.
    from: Option<Vec<u8>>,
}

impl<S: SlotState> Cache<S> {
    /// Whether the last `take_due` left due entries for the next.
    pub fn is_behind(&self) -> bool {
        self.sweep.is_some()
    }

    pub(super) fn load_due(&mut self, until: i64) -> Result<(), BackingError> {
        let portion = self.home.pacing.bytes;
        let slice = (portion / LARGE_VALUE_BYTES).max(2);
        self.loaded_bytes = 0;
        while let Some(span) = self.uncached {
            let mut sweep = match self.sweep.take() {
                Some(sweep) => sweep,
                None if until <= span.after => break,
                None => Sweep {
                    until,
                    listed: Vec::new(),
                    from: Some(Vec::new()),
                },
            };
            while sweep.listed.is_empty() && sweep.from.is_some() {
                self.list_due(span.after, &mut sweep)?;
            }
            if sweep.listed.is_empty() {
                self.uncached = (sweep.until < span.until).then_some(Uncached {
                    after: sweep.until,
                    asked: sweep.until,
                    ..span
                });
                continue;
            }
            if self.loaded_bytes > portion {
                self.sweep = Some(sweep);
                self.home.pacing.behind.store(true, Relaxed);
                break;
            }
            let keys = sweep
                .listed
                .split_off(sweep.listed.len().saturating_sub(slice));
            self.find(keys.iter().rev().map(|key| &key[..key.len() - 1]))?;
            self.sweep = Some(sweep);
        }
        Ok(())
    }

    /// Lists the least due keys from `sweep.from` on.
    fn list_due(&self, after: i64, sweep: &mut Sweep) -> Result<(), BackingError> {
        let (Some(from), Some(backing)) = (sweep.from.take(), &self.home.backing) else {
            return Ok(());
        };
        let most = (self.home.pacing.bytes / ENTRY_BYTES).max(3);
        let (listed, end) = (&mut sweep.listed, &mut sweep.from);
        backing.due(after, sweep.until, &from, &mut |key| {
            if end.as_deref().is_some_and(|end| key >= end) {
                return false;
            }
            if key >= &from[..] && self.home.owns(key) {
                listed.push(key.to_vec());
            }
            if listed.len() >= 2 * most {
                listed.sort_unstable();
                listed.dedup();
                if listed.len() > most {
                    *end = listed.drain(most..).next();
                }
            }
            true
        })?;
        listed.sort_unstable_by(|a, b| b.cmp(a));
        listed.dedup();
        Ok(())
    }
}
