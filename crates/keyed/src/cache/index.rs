//! Key bytes to dense slots.

use std::hash::{BuildHasher, Hasher};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::cells::KeyCells;

/// A key's place in columns of state. It stays until the key is removed or evicted.
pub type Slot = u32;

/// How many keys are looked up together.
const TOGETHER: usize = 64;

/// Numbers keys from zero, reusing the slots of removed ones.
#[derive(Default)]
pub struct KeyIndex {
    /// The hash sits beside the slot, so that growing the table reads no keys.
    table: HashTable<(u32, Slot)>,
    hasher: DefaultHashBuilder,
    keys: KeyCells,
    /// By slot, so that a removal hashes nothing.
    hashes: Vec<u32>,
    free: Vec<Slot>,
}

impl KeyIndex {
    /// The key's slot, and whether it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> (Slot, bool) {
        self.insert_hashed(self.hash(key), key)
    }

    /// The slot of each key. `made` is given each slot that is new.
    pub(super) fn insert_all(&mut self, keys: &[&[u8]], mut made: impl FnMut(Slot)) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(keys.len());
        for keys in keys.chunks(TOGETHER) {
            let guesses = self.guess(keys);
            for (&key, &(hash, guess)) in keys.iter().zip(&guesses) {
                let (slot, is_new) = match guess {
                    Some(slot) if self.keys.is(slot, key) => (slot, false),
                    _ => self.insert_hashed(hash, key),
                };
                if is_new {
                    made(slot);
                }
                slots.push(slot);
            }
        }
        slots
    }

    pub(super) fn find_all(&self, keys: &[&[u8]]) -> Vec<Option<Slot>> {
        let mut slots = Vec::with_capacity(keys.len());
        for keys in keys.chunks(TOGETHER) {
            let guesses = self.guess(keys);
            for (&key, &(_, guess)) in keys.iter().zip(&guesses) {
                slots.push(match guess {
                    Some(slot) if !self.keys.is(slot, key) => self.find(key),
                    certain => certain,
                });
            }
        }
        slots
    }

    /// Each key's hash, and a slot with that hash. The loops are short and their turns are
    /// independent, so the processor waits for the memory of many keys at once.
    #[inline]
    fn guess(&self, keys: &[&[u8]]) -> [(u32, Option<Slot>); TOGETHER] {
        let mut guesses: [(u32, Option<Slot>); TOGETHER] = [(0, None); TOGETHER];
        for (guess, key) in guesses.iter_mut().zip(keys) {
            guess.0 = self.hash(key);
        }
        for guess in &mut guesses[..keys.len()] {
            let hash = guess.0;
            let found = self.table.find(widen(hash), |entry| entry.0 == hash);
            guess.1 = found.map(|entry| entry.1);
        }
        guesses
    }

    #[inline]
    fn insert_hashed(&mut self, hash: u32, key: &[u8]) -> (Slot, bool) {
        let keys = &mut self.keys;
        let is_key = |&(other, slot): &(u32, Slot)| other == hash && keys.is(slot, key);
        match self
            .table
            .entry(widen(hash), is_key, |entry| widen(entry.0))
        {
            Entry::Occupied(entry) => (entry.get().1, false),
            Entry::Vacant(entry) => {
                let slot = self.free.pop().unwrap_or_else(|| {
                    self.hashes.push(0);
                    (self.hashes.len() - 1) as Slot
                });
                keys.set(slot, key);
                self.hashes[slot as usize] = hash;
                entry.insert((hash, slot));
                (slot, true)
            }
        }
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        let hash = self.hash(key);
        let is_key = |&(other, slot): &(u32, Slot)| other == hash && self.keys.is(slot, key);
        self.table.find(widen(hash), is_key).map(|entry| entry.1)
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        let hash = widen(self.hashes[slot as usize]);
        if let Ok(entry) = self.table.find_entry(hash, |entry| entry.1 == slot) {
            entry.remove();
            self.keys.blank(slot);
            self.free.push(slot);
        }
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> &[u8] {
        self.keys.get(slot)
    }

    /// One more than the greatest slot given out.
    pub fn slot_count(&self) -> usize {
        self.hashes.len()
    }

    /// Forgets every key, and keeps the allocations.
    pub fn clear(&mut self) {
        self.table.clear();
        self.keys.clear();
        self.hashes.clear();
        self.free.clear();
    }

    pub fn memory(&self) -> usize {
        self.table.allocation_size()
            + self.keys.memory()
            + (self.hashes.capacity() + self.free.capacity()) * size_of::<u32>()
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

#[test]
fn keys_that_share_a_hash_keep_their_own_slots() {
    // Among so many, about ten pairs have the same 32 bits.
    let numbers: Vec<_> = (0..300_000_u64).map(u64::to_be_bytes).collect();
    let keys: Vec<&[u8]> = numbers.iter().map(|number| &number[..]).collect();
    let (mut index, half) = (KeyIndex::default(), keys.len() / 2);
    index.insert_all(&keys[..half], |_| {});
    let known = (0..keys.len()).map(|slot| (slot < half).then_some(slot as Slot));
    assert!(index.find_all(&keys).into_iter().eq(known));
    let mut made = 0;
    let slots = index.insert_all(&keys, |_| made += 1);
    assert!(slots.into_iter().eq(0..keys.len() as Slot));
    assert_eq!(made, half);
}
