//! Unsealed writes in memory. A write only stores its delta; indexes are built by the first read.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use parking_lot::{Mutex, RwLock};
use rillway_keyed::{Change, Delta, NEVER};

use crate::error::Result;
use crate::run::{DueRange, Probe, RunWriter, hash};

/// The memory that indexing and sorting take for each change.
const ENTRY_OVERHEAD: usize = 48;
/// How many changes are fetched from memory together.
const READ_AHEAD: usize = 32;

/// Fewer keys with one prefix than this, or keys that are alike for longer, are compared whole.
const MANY_ALIKE: usize = 4;
const DEEPEST_PREFIX: usize = 120;

type Prefix = (u64, u64, u64);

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
    let mut sorted = Vec::with_capacity(batches.iter().map(|batch| batch.delta.len()).sum());
    sorted.extend(changes(&batches, 0).map(|(place, change)| (sort_prefix(change.key), place)));
    let key = |place: Place| place.of(&batches).key;
    sort_by_prefixes(&mut sorted, 0, &batches);
    writer.add_fresh(
        batches
            .iter()
            .map(|batch| batch.delta.fresh_bytes() as u64)
            .sum(),
    );
    let mut ready = Vec::with_capacity(READ_AHEAD);
    for alike in sorted.chunk_by_mut(|a, b| a.0 == b.0) {
        alike.sort_unstable_by_key(|(_, place)| (key(*place), *place));
        for same in alike.chunk_by(|a, b| key(a.1) == key(b.1)) {
            ready.push(same[same.len() - 1].1);
            if ready.len() == READ_AHEAD {
                write_scattered(&ready, &batches, writer)?;
                ready.clear();
            }
        }
    }
    write_scattered(&ready, &batches, writer)
}

/// Sorts by the key's bytes at `depth`, and where many share those, by the next ones. Entries
/// with the same key end up together, with the same prefix.
fn sort_by_prefixes(entries: &mut [(Prefix, Place)], depth: usize, batches: &[Arc<Batch>]) {
    entries.sort_unstable_by_key(|(prefix, _)| *prefix);
    let deeper = depth + size_of::<Prefix>();
    for alike in entries.chunk_by_mut(|a, b| a.0 == b.0) {
        if alike.len() >= MANY_ALIKE && deeper < DEEPEST_PREFIX {
            for some in alike.chunks_mut(READ_AHEAD) {
                read_prefixes(some, deeper, batches);
            }
            sort_by_prefixes(alike, deeper, batches);
        }
    }
}

/// Sets the prefixes of up to [`READ_AHEAD`] entries to their keys' bytes at `depth`.
fn read_prefixes(entries: &mut [(Prefix, Place)], depth: usize, batches: &[Arc<Batch>]) {
    let mut rests: [&[u8]; READ_AHEAD] = [&[]; READ_AHEAD];
    for (rest, (_, place)) in rests.iter_mut().zip(entries.iter()) {
        *rest = place.of(batches).key.get(depth..).unwrap_or_default();
    }
    let firsts = rests[..entries.len()]
        .iter()
        .filter_map(|rest| rest.first());
    std::hint::black_box(firsts.fold(0_u8, |all, byte| all ^ byte));
    for ((prefix, _), rest) in entries.iter_mut().zip(rests) {
        *prefix = sort_prefix(rest);
    }
}

/// Touching each cache line first lets the processor wait for all of them at once.
fn write_scattered(places: &[Place], batches: &[Arc<Batch>], writer: &mut RunWriter) -> Result<()> {
    let changes: Vec<Change<'_>> = places.iter().map(|place| place.of(batches)).collect();
    for change in &changes {
        let value = change.value.unwrap_or_default();
        let lines = change.key.iter().take(1).chain(value.iter().step_by(64));
        std::hint::black_box(lines.fold(0, |all, byte| all ^ byte));
    }
    changes
        .into_iter()
        .try_for_each(|change| writer.push(change))
}

/// The first 24 bytes of a key, which decide most comparisons without following a pointer.
#[inline]
pub(super) fn sort_prefix(key: &[u8]) -> Prefix {
    let mut padded = [[0; 8]; 3];
    let length = key.len().min(24);
    padded.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
    padded.map(u64::from_be_bytes).into()
}
