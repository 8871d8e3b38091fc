//! A run: immutable entries sorted by key, as one chunk in sled or one segment file.
//!
//! ```text
//! run   = piece* directory
//! piece = key-block* key-index due-block* due-index filter      about 4 MiB of one key range
//! ```
//! Pieces bound the memory that writing or reading takes, however large the run. Every part ends in
//! a CRC-32 seeded with its run and offset, so a part in the wrong place fails like a damaged one.

mod block;
mod cache;
mod cursor;
mod filter;
mod lookup;
mod reader;
mod segments;
mod writer;

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use rillway_keyed::Groups;
use serde::{Deserialize, Serialize};

use crate::directory;
use crate::error::{IoContext, Result};
use crate::journal::Entries;
use crate::manifest::{Manifest, Owner, chunk_key};
pub(crate) use cursor::{Cursor, Merge};
pub(crate) use filter::hash;
pub(crate) use lookup::Probe;
pub(crate) use reader::Access;
pub(crate) use segments::Segments;
pub(crate) use writer::RunWriter;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    offset: u64,
    /// Without the checksum that follows.
    length: u64,
}

impl Extent {
    fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.offset) << 64 | u128::from(self.length)).to_le_bytes()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let both = u128::from_le_bytes(bytes.try_into().ok()?);
        Some(Self {
            offset: (both >> 64) as u64,
            length: both as u64,
        })
    }
}

fn checksum(run: u64, offset: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(hash(
        &Extent {
            offset,
            length: run,
        }
        .to_bytes(),
    ) as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// A due time as a key of the due index.
fn due_key(due: i64) -> [u8; 8] {
    (due ^ i64::MIN).to_be_bytes()
}

/// The earliest and latest of some due times.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct DueRange {
    pub min: i64,
    pub max: i64,
}

impl Default for DueRange {
    fn default() -> Self {
        Self {
            min: i64::MAX,
            max: i64::MIN,
        }
    }
}

impl DueRange {
    #[inline]
    pub(crate) fn include(&mut self, due: i64) {
        if due != rillway_keyed::NEVER {
            self.min = self.min.min(due);
            self.max = self.max.max(due);
        }
    }

    pub(crate) fn overlaps(&self, after: i64, until: i64) -> bool {
        self.min <= until && self.max > after
    }
}

#[derive(Serialize, Deserialize)]
struct Piece {
    last_key: Vec<u8>,
    key_index: Extent,
    due_index: Extent,
    filter: Extent,
    due: DueRange,
    /// Nothing is due strictly between these times, as the last search found.
    #[serde(skip)]
    quiet: Mutex<(i64, i64)>,
}

/// What a manifest says of a run: enough to plan reads and merges without opening it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    pub id: u64,
    pub is_chunk: bool,
    pub bytes: u64,
    /// Tombstones included.
    pub entries: u64,
    pub tombstones: u64,
    pub due: DueRange,
    pub directory: Extent,
    /// How much of it replaces nothing in older runs. Unknown, and so zero, after a restart.
    #[serde(skip)]
    pub fresh_bytes: u64,
    /// It holds the keys of one worker's cache, so the others' reads pass it by. Forgotten at a restart.
    #[serde(skip)]
    pub is_narrow: bool,
    /// It follows the rest of a manifest, where there is one.
    #[serde(skip)]
    pub origin: Option<Origin>,
}

impl RunInfo {
    /// Without the key groups that other stores have taken.
    pub(crate) fn own_bytes(&self) -> u64 {
        (self.origin.as_ref()).map_or(self.bytes, |origin| origin.bytes)
    }

    /// Whether `key` counts. An operator's keys start with their group.
    #[inline]
    fn shows(&self, key: &[u8]) -> bool {
        (self.origin.as_ref()).is_none_or(|origin| origin.groups.contains(&group_of(key)))
    }
}

fn group_of(key: &[u8]) -> usize {
    key.first().copied().unwrap_or(0).into()
}

/// What is known of a run that was written under another id, and counts only in part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Its name outside this store.
    pub name: String,
    /// The id in its checksums.
    pub seed: u64,
    pub groups: Groups,
    pub bytes: u64,
}

/// Whether a run's file is on disk.
enum Durability {
    Synced,
    /// The file stays open, so that the sync hears of any write that failed.
    Pending(File),
    /// A second sync could succeed without the data.
    Failed,
}

pub(crate) struct Run {
    pub info: RunInfo,
    /// The bytes of a run that is a chunk.
    pub chunk: Option<Bytes>,
    pub owner: Owner,
    /// Its name outside this store, once it has been given one.
    pub name: OnceLock<String>,
    pieces: OnceLock<Vec<Piece>>,
    /// Whether a durable manifest may name this run. If not, its file goes with its last reader.
    listed: AtomicBool,
    durability: Mutex<Durability>,
    pub segments: Arc<Segments>,
}

impl Run {
    pub(crate) fn new(
        segments: &Arc<Segments>,
        owner: Owner,
        info: RunInfo,
        chunk: Option<Bytes>,
    ) -> Self {
        let chunk_bytes = chunk.as_ref().map_or(0, Bytes::len);
        segments
            .chunk_bytes
            .fetch_add(chunk_bytes, Ordering::Relaxed);
        Self {
            info,
            chunk,
            owner,
            name: OnceLock::new(),
            pieces: OnceLock::new(),
            listed: AtomicBool::new(false),
            durability: Mutex::new(Durability::Synced),
            segments: Arc::clone(segments),
        }
    }

    /// The run that `manifest` names. Nothing is read yet, so damage shows only when it is used.
    pub(crate) fn open(
        segments: &Arc<Segments>,
        manifest: &Manifest,
        entries: &Entries,
    ) -> Arc<Self> {
        let info = manifest.run.clone();
        let stored = || {
            entries
                .get(&chunk_key(info.id))
                .cloned()
                .unwrap_or_default()
        };
        let chunk = info.is_chunk.then(stored);
        let run = Self::new(segments, manifest.owner, info, chunk);
        run.set_listed(true);
        Arc::new(run)
    }

    /// Must succeed before a manifest names a run that was left unsynced.
    pub(crate) fn sync(&self) -> Result<()> {
        let mut durability = self.durability.lock();
        let path = || self.segments.path(self.info.id);
        match std::mem::replace(&mut *durability, Durability::Failed) {
            Durability::Synced => {}
            Durability::Pending(file) => {
                file.sync_data().context("sync", &path())?;
                directory::sync(&self.segments.dir)?;
            }
            Durability::Failed => {
                Err(io::Error::other("an earlier sync failed")).context("sync", &path())?
            }
        }
        *durability = Durability::Synced;
        Ok(())
    }

    pub(crate) fn set_listed(&self, listed: bool) {
        self.listed.store(listed, Ordering::Release);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(chunk) = &self.chunk {
            self.segments
                .chunk_bytes
                .fetch_sub(chunk.len(), Ordering::Relaxed);
        } else if !*self.listed.get_mut() {
            self.segments.remove(self.info.id);
        }
    }
}
