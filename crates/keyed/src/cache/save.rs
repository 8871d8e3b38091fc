//! Hands changes to the backing, and gives memory back.

use super::due::{DueQueue, Uncached};
use super::sweep::ENTRY_BYTES;
use super::{Cache, KeyIndex, Slot, SlotState, write_value};
use crate::order::{READ_AHEAD, prefetch, read_ahead, sorted_by_key};
use crate::{BackingError, Delta, NEVER};

/// A large save goes down in pieces, so that no buffer doubles to its full size.
const DELTA_BYTES: usize = 450 << 10;
/// Changes to this much memory are sorted here, by each worker at once, and never gathered whole.
/// Low in tests, so that they do so.
const LARGE_SAVE_BYTES: usize = if cfg!(test) { 400 } else { 16 << 20 };
/// A smaller cache is kept whole.
const LEAST_TO_SHED: usize = if cfg!(test) { 32 << 10 } else { 32 << 20 };
/// A cache is shed only if it holds this many times what the reads of its keys would cost.
const SHEDDING_GAIN: usize = 8;

impl<S: SlotState> Cache<S> {
    /// Writes what changed since the last save.
    pub fn save(&mut self, epoch: u64) -> Result<(), BackingError> {
        let mut unsaved = std::mem::take(&mut self.unsaved);
        let Some(backing) = self.home.backing.clone() else {
            unsaved.into_iter().for_each(|slot| self.mark_saved(slot));
            return Ok(());
        };
        let slot_bytes = self.memory() / self.index.slot_count().max(1);
        let is_large = unsaved.len() * slot_bytes >= LARGE_SAVE_BYTES;
        if is_large {
            unsaved = sorted_by_key(unsaved.into_iter(), |slot| self.index.key(slot));
        }
        let (mut unsaved, mut next) = (&unsaved[..], Delta::default());
        let mut deltas = std::iter::from_fn(|| {
            self.fill(&mut next, &mut unsaved);
            let later = match unsaved {
                [] => Delta::default(),
                _ => Delta::with_room_of(&next),
            };
            Some(std::mem::replace(&mut next, later)).filter(|delta| !delta.is_empty())
        });
        match is_large {
            true => backing.write_sorted(epoch, &mut deltas),
            false => deltas.try_for_each(|delta| backing.write(epoch, delta)),
        }
    }

    /// Takes slots off the front of `unsaved` until `delta` is full.
    fn fill(&mut self, delta: &mut Delta, unsaved: &mut &[Slot]) {
        let mut stored_key = Vec::new();
        for (done, &slot) in unsaved.iter().enumerate() {
            if delta.bytes() >= DELTA_BYTES {
                *unsaved = &unsaved[done..];
                return;
            }
            if done % READ_AHEAD == 0 {
                self.expect(&unsaved[done..unsaved.len().min(done + READ_AHEAD)]);
            }
            stored_key.clear();
            stored_key.extend_from_slice(self.index.key(slot));
            stored_key.push(self.home.space);
            let (entry, due) = (self.entries[slot as usize], self.due(slot));
            if entry.live {
                self.entries[slot as usize].stored = true;
                delta.put(&stored_key, due, |bytes| {
                    write_value(&(due != NEVER).then_some(due), bytes);
                    self.state.store(slot, bytes);
                });
                if !entry.stored {
                    delta.mark_fresh();
                }
            } else if entry.stored {
                delta.delete(&stored_key);
            }
            self.mark_saved(slot);
        }
        *unsaved = &[];
    }

    fn expect(&self, slots: &[Slot]) {
        for &slot in slots {
            prefetch(&self.entries[slot as usize]);
        }
        self.state.expect(slots);
        read_ahead(slots.iter().filter_map(|&slot| self.index.key(slot).last()));
    }

    fn mark_saved(&mut self, slot: Slot) {
        self.entries[slot as usize].unsaved = false;
        if !self.is_live(slot) {
            self.release(slot);
        }
    }

    /// Evicts large values that only pile up: none is due, and few were read back after the last
    /// eviction. Their memory is then used again, which is quicker than getting more.
    pub fn shed(&mut self) {
        let cost = self.index.slot_count() * ENTRY_BYTES + self.reloaded_bytes;
        if self.queue.first().is_none() && self.memory() >= LEAST_TO_SHED.max(SHEDDING_GAIN * cost)
        {
            self.evict();
        }
    }

    /// Frees every slot, unless some change is unsaved.
    pub fn evict(&mut self) {
        if self.home.backing.is_none() || !self.unsaved.is_empty() {
            return;
        }
        for slot in 0..self.entries.len() as Slot {
            if !self.is_live(slot) {
                continue;
            }
            let due = self.due(slot);
            let alone = Uncached {
                after: due - 1,
                until: due,
                asked: i64::MIN,
            };
            let span = self.uncached.get_or_insert(alone);
            span.after = span.after.min(alone.after);
            span.until = span.until.max(alone.until);
            // The sweep may have passed this key.
            self.sweep.take_if(|sweep| due <= sweep.until);
        }
        self.index = KeyIndex::default();
        (self.entries, self.times) = Default::default();
        self.queue = DueQueue::default();
        self.reloaded_bytes = 0;
        self.state.clear();
    }
}
