//! A backing that stores nothing durably.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{Backing, BackingError, Delta};

/// Keeps the latest value of each key in memory. For tests: `due` scans every key.
#[derive(Default)]
pub struct MemoryBacking {
    entries: Mutex<BTreeMap<Vec<u8>, Stored>>,
}

struct Stored {
    value: Vec<u8>,
    due: i64,
}

impl MemoryBacking {
    pub fn key_count(&self) -> usize {
        self.entries.lock().len()
    }
}

impl Backing for MemoryBacking {
    fn is_empty(&self) -> bool {
        self.key_count() == 0
    }

    fn write(&self, _epoch: u64, delta: Delta) -> Result<(), BackingError> {
        let mut entries = self.entries.lock();
        for change in delta.iter() {
            match change.value.map(<[u8]>::to_vec) {
                Some(value) => entries.insert(
                    change.key.to_vec(),
                    Stored {
                        value,
                        due: change.due,
                    },
                ),
                None => entries.remove(change.key),
            };
        }
        Ok(())
    }

    fn get(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<(), BackingError> {
        let entries = self.entries.lock();
        for (index, key) in keys.iter().enumerate() {
            if let Some(stored) = entries.get(*key) {
                found(index, &stored.value);
            }
        }
        Ok(())
    }

    fn due(
        &self,
        after: i64,
        until: i64,
        from: &[u8],
        found: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<(), BackingError> {
        for (key, stored) in self.entries.lock().range(from.to_vec()..) {
            if after < stored.due && stored.due <= until && !found(key) {
                break;
            }
        }
        Ok(())
    }

    fn scan(&self, found: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), BackingError> {
        for (key, stored) in self.entries.lock().iter() {
            found(key, &stored.value);
        }
        Ok(())
    }
}
