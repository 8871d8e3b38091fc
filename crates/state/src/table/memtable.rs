//! Unsealed writes in memory. A write only stores its delta; indexes are built by the first read.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use parking_lot::{Mutex, RwLock};
use rillway_keyed::order::{READ_AHEAD, read_ahead, sorted_by_key};
use rillway_keyed::{Change, Delta, NEVER};

use crate::error::Result;
use crate::run::{DueRange, Probe, RunWriter, hash};

/// The memory that indexing and sorting take for each change.
const ENTRY_OVERHEAD: usize = 48;

/// One delta.
pub(super) struct Batch {
    delta: Delta,
    due: DueRange,
    by_due: OnceLock<Vec<(i64, usize)>>,
}

impl Batch {
    pub(super) fn new(delta: Delta) -> Self {
        let mut due = DueRange::default();
        delta.iter().for_each(|change| due.include(change.due));
        Self {
            delta,
            due,
            by_due: OnceLock::new(),
        }
    }

    fn due(&self, after: i64, until: i64, found: &mut dyn FnMut(&[u8])) {
        let by_due = self.by_due.get_or_init(|| {
            let all = self.delta.iter().map(|change| change.due).zip(0..);
            let mut timed: Vec<_> = all.filter(|(due, _)| *due != NEVER).collect();
            timed.sort_unstable();
            timed
        });
        let later = &by_due[by_due.partition_point(|(due, _)| *due <= after)..];
        for (_, change) in later.iter().take_while(|(due, _)| *due <= until) {
            found(self.delta.get(*change).key);
        }
    }
}

/// A batch and a change in it. Later changes compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place(u32, u32);

impl Place {
    #[inline]
    fn of(self, batches: &[Arc<Batch>]) -> Change<'_> {
        batches[self.0 as usize].delta.get(self.1 as usize)
    }
}

fn changes(batches: &[Arc<Batch>], first: usize) -> impl Iterator<Item = (Place, Change<'_>)> {
    batches
        .iter()
        .zip(0..)
        .skip(first)
        .flat_map(|(batch, number)| {
            (0..)
                .map(move |change| Place(number, change))
                .zip(batch.delta.iter())
        })
}

pub(crate) struct Memtable {
    batches: Mutex<Vec<Arc<Batch>>>,
    index: RwLock<Index>,
    bytes: AtomicUsize,
    /// The bytes of all memtables of the store.
    total_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Index {
    batches: Vec<Arc<Batch>>,
    /// Each key's hash and last change.
    latest: HashTable<(u64, Place)>,
}

impl Memtable {
    pub(super) fn new(total_bytes: &Arc<AtomicUsize>) -> Self {
        Self {
            batches: Mutex::default(),
            index: RwLock::default(),
            bytes: AtomicUsize::new(0),
            total_bytes: Arc::clone(total_bytes),
        }
    }

    pub(super) fn push(&self, batch: Batch) {
        let bytes = size_of::<Batch>() + batch.delta.bytes() + batch.delta.len() * ENTRY_OVERHEAD;
        self.bytes.fetch_add(bytes, Relaxed);
        self.total_bytes.fetch_add(bytes, Relaxed);
        self.batches.lock().push(Arc::new(batch));
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn get(&self, probes: &mut [Probe<'_>], found: &mut dyn FnMut(usize, &[u8])) {
        self.update_index();
        let index = self.index.read();
        for probe in probes {
            let is_key = |(hash, place): &(u64, Place)| {
                *hash == probe.hash && place.of(&index.batches).key == probe.key
            };
            if let Some((_, place)) = index.latest.find(probe.hash, is_key) {
                probe.resolved = true;
                if let Some(value) = place.of(&index.batches).value {
                    found(probe.index, value);
                }
            }
        }
    }

    fn update_index(&self) {
        let written = self.batches.lock().len();
        if self.index.read().batches.len() >= written {
            return;
        }
        let Index { batches, latest } = &mut *self.index.write();
        let indexed = batches.len();
        batches.extend_from_slice(&self.batches.lock()[indexed..]);
        for (place, change) in changes(batches, indexed) {
            let hash = hash(change.key);
            let is_key =
                |other: &(u64, Place)| other.0 == hash && other.1.of(batches).key == change.key;
            match latest.entry(hash, is_key, |(hash, _)| *hash) {
                Entry::Occupied(mut entry) => entry.get_mut().1 = place,
                Entry::Vacant(entry) => drop(entry.insert((hash, place))),
            }
        }
    }

    pub(super) fn due(&self, after: i64, until: i64, found: &mut dyn FnMut(&[u8])) {
        let overlapping: Vec<_> = (self.batches.lock().iter())
            .filter(|batch| batch.due.overlaps(after, until))
            .cloned()
            .collect();
        overlapping
            .iter()
            .for_each(|batch| batch.due(after, until, found));
    }
}

impl Drop for Memtable {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes(), Relaxed);
    }
}

/// Writes the last change of each key, in key order. `memtables` are oldest first.
pub(super) fn write_sorted(memtables: &[Arc<Memtable>], writer: &mut RunWriter) -> Result<()> {
    let batches: Vec<_> = memtables
        .iter()
        .flat_map(|m| m.batches.lock().clone())
        .collect();
    let key = |place: Place| place.of(&batches).key;
    let sorted = sorted_by_key(changes(&batches, 0).map(|(place, _)| place), key);
    let fresh = batches.iter().map(|batch| batch.delta.fresh_bytes() as u64);
    writer.add_fresh(fresh.sum());
    let mut last: Option<Change<'_>> = None;
    for places in sorted.chunks(READ_AHEAD) {
        let changes = Vec::from_iter(places.iter().map(|place| place.of(&batches)));
        for change in &changes {
            let value = change.value.unwrap_or_default();
            read_ahead(change.key.iter().take(1).chain(value.iter().step_by(64)));
        }
        for change in changes {
            if let Some(before) = last.replace(change).filter(|last| last.key != change.key) {
                writer.push(before)?;
            }
        }
    }
    last.map_or(Ok(()), |change| writer.push(change))
}
