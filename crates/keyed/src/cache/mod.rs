//! The memory in front of a backing. An operator names a batch's keys, then works by slot.
//!
//! Invariant: a cached entry is newer than the backing's. A removed key that the backing still
//! holds therefore stays cached, as absent, until its deletion is saved.

mod cells;
mod due;
mod index;
mod save;
mod state;
mod sweep;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::{Backing, BackingError, Keys, NEVER, owner};
use due::{DueQueue, Times, Uncached};
pub use index::{KeyIndex, Slot};
pub use state::{SlotState, Value, ValueMut, Values, read_value, write_value};
pub use sweep::Pacing;
use sweep::{ENTRY_BYTES, Sweep};

/// The part of a backing that belongs to one cache.
#[derive(Clone)]
pub struct Home {
    /// Without one, the cache keeps everything and saves nothing.
    pub backing: Option<Arc<dyn Backing>>,
    pub worker: usize,
    pub workers: usize,
    /// Tells apart the caches of one operator. It is the last byte of each stored key.
    pub space: u8,
    pub pacing: Arc<Pacing>,
}

impl Home {
    fn owns(&self, stored: &[u8]) -> bool {
        matches!(*stored, [group, .., space]
            if space == self.space && owner(group, self.workers) == self.worker)
    }
}

#[derive(Clone, Copy)]
struct Entry {
    /// Whether the key exists.
    live: bool,
    /// Whether the backing holds a version.
    stored: bool,
    /// Whether the slot is in `Cache::unsaved`, which outlasts the key that put it there.
    unsaved: bool,
    /// Whether the index maps a key to this slot.
    indexed: bool,
}

const VACANT: Entry = Entry {
    live: false,
    stored: false,
    unsaved: false,
    indexed: false,
};

/// Keyed state. Every key starts with its key group's byte.
pub struct Cache<S> {
    home: Home,
    index: KeyIndex,
    entries: Vec<Entry>,
    /// By slot, up to the last that has been due.
    times: Vec<Times>,
    state: S,
    unsaved: Vec<Slot>,
    queue: DueQueue,
    /// `None` while the cache holds every key, so that a miss needs no read.
    uncached: Option<Uncached>,
    sweep: Option<Sweep>,
    /// What reads of the backing have brought in, for the sweep to count.
    loaded_bytes: usize,
    /// The values that have been read since the last eviction.
    reloaded_bytes: usize,
}

impl<S: SlotState> Cache<S> {
    pub fn new(state: S, home: Home) -> Self {
        let restored = home
            .backing
            .as_ref()
            .is_some_and(|backing| !backing.is_empty());
        Self {
            home,
            index: KeyIndex::default(),
            entries: Vec::new(),
            times: Vec::new(),
            state,
            unsaved: Vec::new(),
            queue: DueQueue::default(),
            uncached: restored.then_some(Uncached::UNKNOWN),
            sweep: None,
            loaded_bytes: 0,
            reloaded_bytes: 0,
        }
    }

    /// The slot of each key, to be changed. Keys that do not exist are made, blank.
    pub fn open<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<Slot>, BackingError> {
        let slots = self.locate(keys)?;
        slots.iter().for_each(|&slot| self.enliven(slot));
        Ok(slots)
    }

    pub fn open_one(&mut self, key: &[u8]) -> Result<Slot, BackingError> {
        let (slot, is_new) = self.intern(key);
        if is_new {
            self.state.grow(self.entries.len());
            if self.uncached.is_some() {
                self.fetch(&[slot])?;
            }
        }
        self.enliven(slot);
        Ok(slot)
    }

    /// The slot of each key that exists, to be read. Call [`Self::touch`] after changing one.
    pub fn find<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<Option<Slot>>, BackingError> {
        if self.uncached.is_none() {
            let keys: Vec<&[u8]> = keys.into_iter().collect();
            let mut slots = self.index.find_all(&keys);
            for slot in &mut slots {
                *slot = slot.filter(|&slot| self.is_live(slot));
            }
            return Ok(slots);
        }
        let slots = self.locate(keys)?;
        Ok(slots
            .into_iter()
            .map(|slot| self.is_live(slot).then_some(slot))
            .collect())
    }

    pub fn find_one(&mut self, key: &[u8]) -> Result<Option<Slot>, BackingError> {
        match self.find_cached(key) {
            None if self.uncached.is_some() => Ok(self.find([key])?[0]),
            found => Ok(found),
        }
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> &[u8] {
        self.index.key(slot)
    }

    #[inline]
    pub fn state(&self) -> &S {
        &self.state
    }

    /// Only changes to slots that were opened or touched since the last save are saved.
    #[inline]
    pub fn state_mut(&mut self) -> &mut S {
        &mut self.state
    }

    /// Marks the slot as changed.
    #[inline]
    pub fn touch(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.entries[slot as usize].unsaved, true) {
            self.unsaved.push(slot);
        }
    }

    /// Deletes the key. The next key to be opened may get its slot.
    pub fn remove(&mut self, slot: Slot) {
        self.state.reset(slot);
        if let Some(times) = self.times.get_mut(slot as usize) {
            *times = Times::NEVER;
        }
        let entry = &mut self.entries[slot as usize];
        entry.live = false;
        if entry.stored {
            self.touch(slot);
        } else {
            self.release(slot);
        }
    }

    pub fn memory(&self) -> usize {
        self.index.memory()
            + self.entries.capacity() * size_of::<Entry>()
            + self.times.capacity() * size_of::<Times>()
            + self.queue.memory()
            + self.state.memory()
    }

    #[inline]
    fn is_live(&self, slot: Slot) -> bool {
        self.entries[slot as usize].live
    }

    #[inline]
    fn enliven(&mut self, slot: Slot) {
        self.entries[slot as usize].live = true;
        self.touch(slot);
    }

    #[inline]
    fn find_cached(&self, key: &[u8]) -> Option<Slot> {
        self.index.find(key).filter(|&slot| self.is_live(slot))
    }

    /// Gives each key a slot, and loads those that the backing may hold.
    fn locate<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<Slot>, BackingError> {
        let keys: Vec<&[u8]> = keys.into_iter().collect();
        let mut made: Vec<Slot> = Vec::new();
        let slots = self.index.insert_all(&keys, |slot| made.push(slot));
        self.entries.resize(self.index.slot_count(), VACANT);
        for &slot in &made {
            self.entries[slot as usize].indexed = true;
        }
        self.state.grow(self.entries.len());
        if self.uncached.is_some() && !made.is_empty() {
            self.fetch(&made)?;
        }
        Ok(slots)
    }

    #[inline]
    fn intern(&mut self, key: &[u8]) -> (Slot, bool) {
        let (slot, is_new) = self.index.insert(key);
        if is_new {
            self.entries.resize(self.index.slot_count(), VACANT);
            self.entries[slot as usize].indexed = true;
        }
        (slot, is_new)
    }

    fn fetch(&mut self, slots: &[Slot]) -> Result<(), BackingError> {
        let Some(backing) = self.home.backing.clone() else {
            return Ok(());
        };
        let mut keys = Keys::default();
        for &slot in slots {
            keys.push(&[self.index.key(slot), &[self.home.space]]);
        }
        self.loaded_bytes += slots.len() * ENTRY_BYTES;
        let mut outcome = Ok(());
        backing.get(&keys.iter().collect::<Vec<_>>(), &mut |index, value| {
            if outcome.is_ok() {
                outcome = self.load(slots[index], value);
            }
        })?;
        // Absent keys are remembered until the next save releases them.
        for &slot in slots {
            if !self.is_live(slot) {
                self.touch(slot);
            }
        }
        outcome
    }

    fn load(&mut self, slot: Slot, mut value: &[u8]) -> Result<(), BackingError> {
        self.loaded_bytes += value.len();
        self.reloaded_bytes += value.len();
        let due: Option<i64> = read_value(&mut value)?;
        let entry = &mut self.entries[slot as usize];
        (entry.live, entry.stored) = (true, true);
        self.schedule(slot, due.unwrap_or(NEVER));
        self.state.load(slot, value)
    }

    fn release(&mut self, slot: Slot) {
        let entry = &mut self.entries[slot as usize];
        if entry.indexed {
            *entry = Entry {
                unsaved: entry.unsaved,
                ..VACANT
            };
            self.index.remove(slot);
        }
    }
}

impl<T: Value> Cache<Values<T>> {
    #[inline]
    pub fn get(&self, slot: Slot) -> &T {
        self.state.get(slot)
    }

    /// Marks the slot as changed.
    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> ValueMut<'_, T> {
        self.touch(slot);
        self.state.get_mut(slot)
    }
}
