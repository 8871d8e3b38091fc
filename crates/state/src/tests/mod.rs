//! Tests of the whole store, and what they share.

mod directories;
mod faults;
mod logs;
mod parcels;
mod tables;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rillway_keyed::{Backing, Delta, NEVER};
use tempfile::TempDir;

use crate::journal::{Edits, Entries, Ledger, apply};
use crate::{Store, Table, Transaction, directory};

const MEMORY: usize = 1 << 20;

type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy)]
enum Fault {
    BeforeCommit,
    AfterCommit,
}

/// A ledger that outlives its store, as sled does, but opens at once and can be made to fail.
#[derive(Clone, Default)]
struct TestLedger {
    entries: Arc<Mutex<Entries>>,
    fault: Arc<Mutex<Option<Fault>>>,
}

impl Ledger for TestLedger {
    fn commit(&mut self, edits: &Edits) -> io::Result<()> {
        let fault = self.fault.lock().take();
        if !matches!(fault, Some(Fault::BeforeCommit)) {
            apply(&mut self.entries.lock(), edits);
        }
        fault.map_or(Ok(()), |_| Err(io::Error::other("injected fault")))
    }
}

struct Disk {
    dir: TempDir,
    ledger: TestLedger,
}

impl Disk {
    fn new() -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            ledger: TestLedger::default(),
        }
    }

    fn open(&self) -> Store {
        let (dir, entries) = (self.dir.path(), self.ledger.entries.lock().clone());
        let ledger = Box::new(self.ledger.clone());
        Store::start(
            dir,
            MEMORY,
            directory::claim(dir).unwrap(),
            Some(ledger),
            entries,
        )
        .unwrap()
    }

    fn files(&self) -> Vec<PathBuf> {
        segment_files(self.dir.path())
    }

    fn bytes(&self) -> u64 {
        let chunks: usize = self
            .ledger
            .entries
            .lock()
            .values()
            .map(|value| value.len())
            .sum();
        chunks as u64
            + self
                .files()
                .iter()
                .map(|file| file.metadata().unwrap().len())
                .sum::<u64>()
    }
}

fn segment_files(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir.join(directory::SEGMENTS)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn commit(store: &Store, fill: impl FnOnce(&mut Transaction)) -> Result<(), crate::StateError> {
    let mut transaction = Transaction::default();
    fill(&mut transaction);
    store.commit(transaction)
}

fn seal_and_settle(store: &Store, table: &Table, epoch: u64) {
    commit(store, |transaction| {
        transaction.seal(table, epoch);
        transaction.settle(table, epoch);
    })
    .unwrap();
}

/// Sets each key to `value`.
fn fill(table: &Table, epoch: u64, keys: std::ops::Range<u32>, value: &[u8]) {
    let mut delta = Delta::default();
    keys.for_each(|key| delta.put(&key.to_be_bytes(), NEVER, |out| out.extend(value)));
    table.write(epoch, delta).unwrap();
}

fn committed(store: &Store, id: u64) -> Contents {
    let entries = store.snapshot(id).into_iter().map(Result::unwrap);
    entries
        .map(|(key, value)| (key.to_vec(), value.to_vec()))
        .collect()
}

fn read(table: &Table, keys: &[&[u8]]) -> Vec<Option<Vec<u8>>> {
    let mut values = vec![None; keys.len()];
    let mut found = |index: usize, value: &[u8]| {
        assert!(
            values[index].replace(value.to_vec()).is_none(),
            "found twice"
        );
    };
    table.get(keys, &mut found).unwrap();
    values
}
