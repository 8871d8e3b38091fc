//! The commit point: a small ordered map, read from memory and written by one thread in groups.

mod sled_ledger;

use std::collections::BTreeMap;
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
    fn commit(&mut self, edits: &Edits) -> std::io::Result<()>;

    /// Work after a commit that nobody has to wait for.
    fn tidy(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The ledger of a store that is not opened again.
pub(crate) struct Scratch;

impl Ledger for Scratch {
    fn commit(&mut self, _edits: &Edits) -> std::io::Result<()> {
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

fn write_groups(ledger: Box<dyn Ledger>, inbox: &Receiver<Request>, entries: &RwLock<Entries>) {
    // Dropping sled flushes it, which after a failure hangs or stores half a commit.
    let mut ledger = ManuallyDrop::new(ledger);
    let mut health = Ok(());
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
        health = health.and_then(|()| guarded(|| ledger.commit(&group)));
        if health.is_ok() {
            apply(&mut entries.write(), &group);
        }
        for reply in replies {
            let _ = reply.send(health.clone());
        }
        health = health.and_then(|()| guarded(|| ledger.tidy()));
    }
    if health.is_ok() {
        drop(ManuallyDrop::into_inner(ledger));
    }
}

fn guarded(write: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    match catch_unwind(AssertUnwindSafe(write)) {
        Ok(result) => result.map_err(|error| StateError::Halted(error.to_string())),
        Err(_) => Err(StateError::Halted("sled panicked".into())),
    }
}

pub(crate) fn apply(entries: &mut Entries, edits: &Edits) {
    for (key, value) in edits {
        match value {
            Some(value) => entries.insert(key.clone(), value.clone()),
            None => entries.remove(key),
        };
    }
}
