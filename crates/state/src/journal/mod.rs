//! The commit point: a small ordered map, read from memory and written by one thread in groups.

mod generations;
mod sled_folder;
mod sled_ledger;

use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::error::{IoContext, Result, StateError};
pub(crate) use sled_ledger::SledLedger;

pub(crate) type Entries = BTreeMap<Vec<u8>, Bytes>;

/// `None` deletes the key.
pub(crate) type Edits = BTreeMap<Vec<u8>, Option<Bytes>>;

/// The storage under the journal.
pub(crate) trait Ledger: Send {
    /// Makes all of `edits` durable, or none.
    fn commit(&mut self, edits: &Edits) -> io::Result<()>;

    /// Work after a commit that nobody has to wait for.
    fn tidy(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// After a failure, a new ledger that holds exactly `entries` and takes this one's place.
    fn successor(&mut self, _entries: &Entries) -> Result<Box<dyn Ledger>> {
        Err(StateError::Halted("an earlier commit failed".into()))
    }
}

/// The ledger of a store that is not opened again.
pub(crate) struct Scratch;

impl Ledger for Scratch {
    fn commit(&mut self, _edits: &Edits) -> io::Result<()> {
        Ok(())
    }
}

enum Request {
    Commit(Edits, Sender<Result<()>>),
    Stop,
}

pub(crate) struct Journal {
    entries: Arc<RwLock<Entries>>,
    /// `None` once closed. Sending under this lock keeps any request from following `Stop`.
    requests: Mutex<Option<Sender<Request>>>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Journal {
    pub(crate) fn start(dir: &Path, ledger: Box<dyn Ledger>, entries: Entries) -> Result<Self> {
        let entries = Arc::new(RwLock::new(entries));
        let (requests, inbox) = crossbeam_channel::unbounded();
        let published = Arc::clone(&entries);
        let writer = std::thread::Builder::new()
            .name("rillway-commit".into())
            .spawn(move || write_groups(ledger, &inbox, &published))
            .context("start the writer of", dir)?;
        Ok(Self {
            entries,
            requests: Mutex::new(Some(requests)),
            writer: Mutex::new(Some(writer)),
        })
    }

    /// What has been committed.
    pub(crate) fn entries(&self) -> RwLockReadGuard<'_, Entries> {
        self.entries.read()
    }

    pub(crate) fn commit(&self, edits: Edits) -> Result<()> {
        let (reply, outcome) = crossbeam_channel::bounded(1);
        let sent = (self.requests.lock().as_ref())
            .is_some_and(|requests| requests.send(Request::Commit(edits, reply)).is_ok());
        if !sent {
            return Err(StateError::Closed);
        }
        outcome.recv().unwrap_or(Err(StateError::Closed))
    }

    pub(crate) fn close(&self) {
        if let Some(requests) = self.requests.lock().take() {
            let _ = requests.send(Request::Stop);
        }
        let mut writer = self.writer.lock();
        if let Some(writer) = writer.take() {
            let _ = writer.join();
        }
    }
}

/// A ledger, replaced by a new one whenever it fails.
struct Writer {
    /// Dropping sled flushes it, which after a failure hangs or stores half a commit.
    ledger: ManuallyDrop<Box<dyn Ledger>>,
    has_failed: bool,
}

impl Writer {
    fn commit(&mut self, edits: &Edits, entries: &RwLock<Entries>) -> Result<()> {
        if self.has_failed {
            let committed = entries.read().clone();
            self.ledger = ManuallyDrop::new(self.ledger.successor(&committed)?);
            self.has_failed = false;
            tracing::info!("the store takes writes again");
        }
        self.attempt(|ledger| ledger.commit(edits))?;
        apply(&mut entries.write(), edits);
        Ok(())
    }

    fn tidy(&mut self) {
        if !self.has_failed {
            // The commit before it stands.
            let _ = self.attempt(|ledger| ledger.tidy());
        }
    }

    fn attempt(&mut self, write: impl FnOnce(&mut dyn Ledger) -> io::Result<()>) -> Result<()> {
        guarded(|| write(&mut **self.ledger)).map_err(|error| {
            self.has_failed = true;
            let cause = sled_folder::cause(&error);
            tracing::error!("the store cannot write: {cause}");
            StateError::Halted(cause)
        })
    }
}

fn write_groups(ledger: Box<dyn Ledger>, inbox: &Receiver<Request>, entries: &RwLock<Entries>) {
    let mut writer = Writer {
        ledger: ManuallyDrop::new(ledger),
        has_failed: false,
    };
    let mut stopping = false;
    while !stopping && let Ok(first) = inbox.recv() {
        let mut group = Edits::new();
        let mut replies = Vec::new();
        for request in std::iter::once(first).chain(inbox.try_iter()) {
            match request {
                Request::Commit(edits, reply) => {
                    group.extend(edits);
                    replies.push(reply);
                }
                Request::Stop => stopping = true,
            }
        }
        if replies.is_empty() {
            continue;
        }
        let outcome = writer.commit(&group, entries);
        for reply in replies {
            let _ = reply.send(outcome.clone());
        }
        writer.tidy();
    }
    if !writer.has_failed {
        drop(ManuallyDrop::into_inner(writer.ledger));
    }
}

fn guarded(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| Err(io::Error::other("sled panicked")))
}

pub(crate) fn apply(entries: &mut Entries, edits: &Edits) {
    for (key, value) in edits {
        match value {
            Some(value) => entries.insert(key.clone(), value.clone()),
            None => entries.remove(key),
        };
    }
}
