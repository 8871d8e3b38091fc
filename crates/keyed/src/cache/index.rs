//! Key bytes to dense slots.

use std::hash::{BuildHasher, Hasher};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::key::Key;

/// A key's place in columns of state. It stays until the key is removed or evicted.
pub type Slot = u32;

/// Numbers keys from zero, reusing the slots of removed ones.
#[derive(Default)]
pub struct KeyIndex {
    /// The hash sits beside the slot, so that growing the table reads no keys.
    table: HashTable<(u32, Slot)>,
    hasher: DefaultHashBuilder,
    keys: Vec<Key>,
    /// By slot, so that a removal hashes nothing.
    hashes: Vec<u32>,
    free: Vec<Slot>,
    heap_bytes: usize,
}

impl KeyIndex {
    /// The key's slot, and whether it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> (Slot, bool) {
        let hash = self.hash(key);
        let keys = &mut self.keys;
        let is_key = |&(other, slot): &(u32, Slot)| other == hash && keys[slot as usize].is(key);
        match self
            .table
            .entry(widen(hash), is_key, |entry| widen(entry.0))
        {
            Entry::Occupied(entry) => (entry.get().1, false),
            Entry::Vacant(entry) => {
                let slot = self.free.pop().unwrap_or_else(|| {
                    keys.push(Key::default());
                    self.hashes.push(0);
                    (keys.len() - 1) as Slot
                });
                keys[slot as usize].set(key);
                self.hashes[slot as usize] = hash;
                self.heap_bytes += keys[slot as usize].heap_bytes();
                entry.insert((hash, slot));
                (slot, true)
            }
        }
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        let hash = self.hash(key);
        let is_key =
            |&(other, slot): &(u32, Slot)| other == hash && self.keys[slot as usize].is(key);
        self.table.find(widen(hash), is_key).map(|entry| entry.1)
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        let hash = widen(self.hashes[slot as usize]);
        if let Ok(entry) = self.table.find_entry(hash, |entry| entry.1 == slot) {
            entry.remove();
            self.heap_bytes -= std::mem::take(&mut self.keys[slot as usize]).heap_bytes();
            self.free.push(slot);
        }
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> &[u8] {
        self.keys[slot as usize].bytes()
    }

    /// One more than the greatest slot given out.
    pub fn slot_count(&self) -> usize {
        self.keys.len()
    }

    /// Forgets every key, and keeps the allocations.
    pub fn clear(&mut self) {
        self.table.clear();
        self.keys.clear();
        self.hashes.clear();
        self.free.clear();
        self.heap_bytes = 0;
    }

    pub fn memory(&self) -> usize {
        self.table.allocation_size()
            + self.keys.capacity() * size_of::<Key>()
            + (self.hashes.capacity() + self.free.capacity()) * size_of::<u32>()
            + self.heap_bytes
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        // The hasher inlines only slices of up to 16 bytes.
        match key.split_at_checked(16) {
            Some((head, tail)) if tail.len() <= 16 => {
                hasher.write(head);
                hasher.write(tail);
            }
            _ => hasher.write(key),
        }
        (hasher.finish() >> 32) as u32
    }
}

/// The table reads both ends of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
