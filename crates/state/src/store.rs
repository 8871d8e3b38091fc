//! The store: opening and closing a data directory, and the handles that it gives out.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::compaction::Compactor;
use crate::directory::{self, Lock, Purpose};
use crate::error::{Result, StateError};
use crate::journal::{Edits, Entries, Journal, Ledger, Scratch, SledLedger};
use crate::manifest::{self, CHUNK, NEXT_ID, OPENINGS, Owner, chunk_key, record_key, trimmed_key};
use crate::run::{Run, Segments};
use crate::shelf::{Listed, Listing, Shelf};
use crate::{Export, Log, Overflow, Table, TableSnapshot, Transaction, backup, commit, spool};

/// Holding more would only be a second copy of what is about to be written.
const MAX_UNSEALED_BYTES: usize = 96 << 20;

/// An open data directory. It closes with its last clone.
#[derive(Clone)]
pub struct Store(Arc<Opened>);

struct Opened {
    shared: Arc<Shared>,
    lock: Mutex<Option<Lock>>,
    allocating_id: Mutex<()>,
}

/// The part of a store that its tables and threads hold.
pub(crate) struct Shared {
    pub dir: PathBuf,
    pub journal: Journal,
    pub segments: Arc<Segments>,
    pub compactor: Compactor,
    pub unsealed_bytes: Arc<AtomicUsize>,
    pub unsealed_limit: usize,
    shelves: Mutex<BTreeMap<Owner, Arc<Shelf>>>,
    closed: AtomicBool,
}

impl Store {
    /// Opens or creates a data directory. `memory` bounds the store's caches and buffers together.
    pub fn open(dir: &Path, memory: usize) -> Result<Self> {
        let lock = directory::claim(dir)?;
        // What a crash left of these may be what fills the disk.
        let _ = std::fs::remove_dir_all(directory::spill(dir));
        spool::remove_temporary(dir)?;
        directory::ensure_space(dir, 0, Purpose::Upkeep)?;
        let (ledger, entries) = SledLedger::open(dir)?;
        Self::start(dir, memory, lock, Some(Box::new(ledger)), entries)
    }

    /// A store that is never opened again, so it syncs nothing. `dir` must be new or empty; it takes
    /// what does not fit in memory, and the caller removes it.
    pub fn scratch(dir: &Path, memory: usize) -> Result<Self> {
        Self::start(
            dir,
            memory,
            directory::claim_empty(dir)?,
            None,
            Entries::new(),
        )
    }

    /// A scratch store in a folder that earlier ones may have used. What they left is removed.
    pub fn scratch_again(dir: &Path, memory: usize) -> Result<Self> {
        directory::create(dir)?;
        let lock = Lock::take(dir)?;
        for name in [directory::SEGMENTS, directory::SPOOL] {
            let _ = std::fs::remove_dir_all(dir.join(name));
        }
        Self::start(dir, memory, lock, None, Entries::new())
    }

    pub(crate) fn start(
        dir: &Path,
        memory: usize,
        lock: Lock,
        ledger: Option<Box<dyn Ledger>>,
        entries: Entries,
    ) -> Result<Self> {
        let opening = manifest::number(&entries, OPENINGS)?.unwrap_or(0) + 1;
        let segments = Arc::new(Segments::new(dir, memory, opening, ledger.is_some()));
        directory::create(&segments.dir)?;
        let shelves = load_shelves(&segments, &entries)?;
        let mut edits = sweep(&segments, &entries)?;
        edits.insert(OPENINGS.to_vec(), Some(manifest::encode(&opening)));
        let shared = Arc::new(Shared {
            dir: dir.to_owned(),
            journal: Journal::start(dir, ledger.unwrap_or_else(|| Box::new(Scratch)), entries)?,
            segments,
            compactor: Compactor::default(),
            unsealed_bytes: Arc::default(),
            unsealed_limit: (memory / 4).min(MAX_UNSEALED_BYTES),
            shelves: Mutex::new(shelves),
            closed: AtomicBool::new(false),
        });
        let store = Self(Arc::new(Opened {
            shared,
            lock: Mutex::new(Some(lock)),
            allocating_id: Mutex::default(),
        }));
        commit::write(&store.0.shared, edits, Purpose::Upkeep)?;
        Compactor::start(&store.0.shared)?;
        Ok(store)
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.shared.ensure_open()?;
        Ok(self
            .0
            .shared
            .journal
            .entries()
            .get(&record_key(key))
            .map(|value| value.to_vec()))
    }

    /// The records whose keys start with `prefix`, in key order.
    pub fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.0.shared.ensure_open()?;
        Ok(manifest::records(&self.0.shared.journal.entries(), prefix))
    }

    /// A number, from 1 up, that this directory has never given out. It costs a commit.
    pub fn next_id(&self) -> Result<u64> {
        let _allocating = self.0.allocating_id.lock();
        let id = manifest::number(&self.0.shared.journal.entries(), NEXT_ID)?.unwrap_or(1);
        let edit = (NEXT_ID.to_vec(), Some(manifest::encode(&(id + 1))));
        commit::write(&self.0.shared, [edit].into(), Purpose::Upkeep)?;
        Ok(id)
    }

    /// Applies all of `transaction` or none, and returns once it is durable.
    pub fn commit(&self, transaction: Transaction) -> Result<()> {
        commit::commit(&self.0.shared, transaction)
    }

    /// Opens a table for writing as it was when `epoch` was sealed, and durably discards all that
    /// came later. Earlier handles of the table fail from now on. An unknown `id` is empty.
    pub fn table(&self, id: u64, epoch: u64) -> Result<Table> {
        let shelf = self.0.shared.shelf(Owner::Table(id))?;
        let mut transaction = Transaction::default();
        transaction.intent(&shelf).roll_back = Some(epoch);
        self.commit(transaction)?;
        let generation = shelf.state.lock().generation;
        Ok(Table::new(&self.0.shared, shelf, generation))
    }

    /// A table's committed contents, without opening it or disturbing its writer.
    pub fn snapshot(&self, id: u64) -> TableSnapshot {
        let shelf = self.0.shared.shelves.lock().get(&Owner::Table(id)).cloned();
        TableSnapshot {
            listing: shelf.map(|shelf| shelf.listing()).unwrap_or_default(),
        }
    }

    /// An unknown `id` is empty. Logs and tables have separate ids.
    pub fn log(&self, id: u64) -> Result<Log> {
        Ok(Log {
            shelf: self.0.shared.shelf(Owner::Log(id))?,
        })
    }

    pub fn overflow(&self) -> Result<Overflow> {
        Overflow::new(self.0.shared.segments.dir.clone())
    }

    /// Where others may make a folder for temporary files. The next start removes it.
    pub fn spill_dir(&self) -> PathBuf {
        directory::spill(&self.0.shared.dir)
    }

    /// Copies everything committed at one instant to `dir`, which must be new or empty.
    /// Commits go on meanwhile.
    pub fn backup(&self, dir: &Path) -> Result<()> {
        self.backup_with(dir, |_| Ok(()))
    }

    /// Like `backup`, where `complete` adds the state that other stores hold.
    pub fn backup_with(
        &self,
        dir: &Path,
        complete: impl FnOnce(&mut Export) -> Result<()>,
    ) -> Result<()> {
        backup::write(&self.0.shared, dir, complete)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// Waits until no merge is running or waiting.
    pub fn wait_for_compaction(&self) {
        self.0.shared.compactor.wait_until_idle();
    }

    /// Stops the store's threads and frees the directory. Later commits fail.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Opened {
    fn close(&self) {
        self.shared.closed.store(true, Relaxed);
        self.shared.compactor.stop();
        self.shared.journal.close();
        self.lock.lock().take();
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    pub(crate) fn ensure_open(&self) -> Result<()> {
        match self.closed.load(Relaxed) {
            true => Err(StateError::Closed),
            false => Ok(()),
        }
    }

    pub(crate) fn shelf(&self, owner: Owner) -> Result<Arc<Shelf>> {
        self.ensure_open()?;
        let mut shelves = self.shelves.lock();
        if let Some(shelf) = shelves.get(&owner) {
            return Ok(Arc::clone(shelf));
        }
        let shelf = Shelf::new(owner, empty_listing(owner, &self.journal.entries())?);
        shelves.insert(owner, Arc::clone(&shelf));
        Ok(shelf)
    }

    pub(crate) fn forget(&self, shelf: &Arc<Shelf>) {
        let mut shelves = self.shelves.lock();
        if shelves
            .get(&shelf.owner)
            .is_some_and(|held| Arc::ptr_eq(held, shelf))
        {
            shelves.remove(&shelf.owner);
        }
    }
}

fn empty_listing(owner: Owner, entries: &Entries) -> Result<Listing> {
    let trimmed = match owner {
        Owner::Log(id) => manifest::number(entries, &trimmed_key(id))?,
        Owner::Table(_) => None,
    };
    Ok(Listing {
        trimmed,
        ..Listing::default()
    })
}

fn load_shelves(
    segments: &Arc<Segments>,
    entries: &Entries,
) -> Result<BTreeMap<Owner, Arc<Shelf>>> {
    let mut shelves = BTreeMap::new();
    for manifests in manifest::manifests(entries)?.chunk_by(|a, b| a.owner == b.owner) {
        let owner = manifests[0].owner;
        let mut listing = empty_listing(owner, entries)?;
        for manifest in manifests {
            let slot = manifest.slot;
            // Settling is not stored. What matters of it is which epochs have been merged.
            if matches!(owner, Owner::Table(_)) && slot.first < slot.last {
                listing.settled = Some(slot.last);
            }
            let run = Run::open(segments, manifest, entries);
            listing.runs.push(Listed { slot, run });
        }
        shelves.insert(owner, Shelf::new(owner, listing));
    }
    Ok(shelves)
}

/// Removes the files that no manifest names, and returns the deletion of such chunks.
fn sweep(segments: &Segments, entries: &Entries) -> Result<Edits> {
    let live: HashSet<_> = manifest::manifests(entries)?
        .iter()
        .map(|m| m.run.id)
        .collect();
    segments.sweep(&live)?;
    let live: HashSet<_> = live.into_iter().map(chunk_key).collect();
    let orphans = manifest::with_prefix(entries, &[CHUNK]).filter(|(key, _)| !live.contains(*key));
    Ok(orphans.map(|(key, _)| (key.clone(), None)).collect())
}
