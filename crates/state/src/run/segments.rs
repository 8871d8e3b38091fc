//! Where runs live: the folder of segment files, the room for chunks in sled, and the caches.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::cache::Cache;
use crate::directory::SEGMENTS;
use crate::error::{IoContext, Result};

const MAX_CHUNK: usize = 64 << 10;
const TINY_CHUNK: usize = 4 << 10;

pub(crate) struct Segments {
    pub dir: PathBuf,
    /// Whether files are synced.
    pub durable: bool,
    /// Filters and indexes have their own cache, so that data cannot push them out.
    pub(super) index_cache: Cache,
    pub(super) data_cache: Cache,
    pub(super) chunk_bytes: AtomicUsize,
    chunk_limit: usize,
    next_run: AtomicU64,
    removals: Mutex<Removals>,
}

#[derive(Default)]
struct Removals {
    pauses: usize,
    waiting: Vec<u64>,
}

impl Segments {
    /// `opening` counts the times that the store was opened, which keeps run ids from recurring.
    pub(crate) fn new(store_dir: &Path, memory: usize, opening: u64, durable: bool) -> Self {
        Self {
            dir: store_dir.join(SEGMENTS),
            durable,
            index_cache: Cache::new(memory / 2),
            data_cache: Cache::new(memory / 8),
            chunk_bytes: AtomicUsize::new(0),
            // A chunk is in memory twice, ours and sled's, so this takes an eighth.
            chunk_limit: (memory / 16).min(32 << 20),
            next_run: AtomicU64::new(opening << 40),
            removals: Mutex::default(),
        }
    }

    pub(crate) fn next_run(&self) -> u64 {
        self.next_run.fetch_add(1, Relaxed)
    }

    pub(crate) fn path(&self, run: u64) -> PathBuf {
        self.dir.join(format!("{run:016x}.run"))
    }

    /// Half of the room is kept for tiny chunks, which gain most from not being files.
    pub(super) fn has_room_for_chunk(&self, bytes: usize) -> bool {
        let limit = match bytes <= TINY_CHUNK {
            true => self.chunk_limit,
            false => self.chunk_limit / 2,
        };
        bytes <= MAX_CHUNK && self.chunk_bytes.load(Relaxed) + bytes <= limit
    }

    pub(super) fn remove(&self, run: u64) {
        let mut removals = self.removals.lock();
        if removals.pauses > 0 {
            removals.waiting.push(run);
            return;
        }
        drop(removals);
        // A file that cannot be removed is an orphan at the next start.
        let _ = fs::remove_file(self.path(run));
    }

    /// Keeps every file that is live now until the guard is dropped.
    pub(crate) fn pause_removals(&self) -> impl Drop {
        struct Pause<'a>(&'a Segments);
        impl Drop for Pause<'_> {
            fn drop(&mut self) {
                let mut removals = self.0.removals.lock();
                removals.pauses -= 1;
                let waiting = std::mem::take(&mut removals.waiting);
                drop(removals);
                waiting.into_iter().for_each(|run| self.0.remove(run));
            }
        }
        self.removals.lock().pauses += 1;
        Pause(self)
    }

    /// Removes the segment files that are not `live`, and nothing else.
    pub(crate) fn sweep(&self, live: &HashSet<u64>) -> Result<()> {
        for entry in fs::read_dir(&self.dir).context("list", &self.dir)? {
            let name = entry.context("list", &self.dir)?.file_name();
            let run = name.to_str().and_then(|name| name.strip_suffix(".run"));
            if let Some(run) = run.and_then(|hex| u64::from_str_radix(hex, 16).ok())
                && !live.contains(&run)
            {
                self.remove(run);
            }
        }
        Ok(())
    }
}
