//! A bounded cache of verified blocks, which evicts by second chance.

use std::collections::VecDeque;

use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::error::Result;

/// A run and an offset in it.
type Key = (u64, u64);

const ENTRY_OVERHEAD: usize = 128;

pub(super) struct Cache {
    capacity: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Each block, and whether it was used since the queue last reached it.
    blocks: HashMap<Key, (Bytes, bool)>,
    queue: VecDeque<Key>,
    bytes: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            held: Mutex::default(),
        }
    }

    pub(super) fn get_or_load(
        &self,
        key: Key,
        load: impl FnOnce() -> Result<Bytes>,
    ) -> Result<Bytes> {
        if let Some((block, used)) = self.held.lock().blocks.get_mut(&key) {
            *used = true;
            return Ok(block.clone());
        }
        let block = load()?;
        if block.len() <= self.capacity / 4 {
            self.insert(key, block.clone());
        }
        Ok(block)
    }

    fn insert(&self, key: Key, block: Bytes) {
        let held = &mut *self.held.lock();
        let size = block.len() + ENTRY_OVERHEAD;
        if held.blocks.insert(key, (block, false)).is_none() {
            held.queue.push_back(key);
            held.bytes += size;
        }
        while held.bytes > self.capacity
            && let Some(oldest) = held.queue.pop_front()
        {
            if let Some((_, used @ true)) = held.blocks.get_mut(&oldest) {
                *used = false;
                held.queue.push_back(oldest);
            } else if let Some((block, _)) = held.blocks.remove(&oldest) {
                held.bytes -= block.len() + ENTRY_OVERHEAD;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_within_capacity_and_keeps_what_is_used() {
        let cache = Cache::new(10_000);
        let mut hot_loads = 0;
        for offset in 1..100 {
            let load_hot = || {
                hot_loads += 1;
                Ok(Bytes::from(vec![0; 1000]))
            };
            cache.get_or_load((0, 0), load_hot).unwrap();
            cache
                .get_or_load((0, offset), || Ok(vec![0; 1000].into()))
                .unwrap();
            assert!(cache.held.lock().blocks.len() <= 10);
        }
        assert_eq!(hot_loads, 1);
    }
}
