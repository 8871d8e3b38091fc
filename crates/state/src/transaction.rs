//! Changes that are committed together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::compaction::Replacement;
use crate::journal::Edits;
use crate::log::Sections;
use crate::manifest::{Owner, record_key};
use crate::shelf::Shelf;
use crate::{HeldRun, Log, Overflow, Table};

/// Does nothing until it is given to [`crate::Store::commit`].
#[derive(Default)]
pub struct Transaction {
    pub(crate) records: Edits,
    pub(crate) intents: BTreeMap<Owner, Intent>,
    pub(crate) drops: BTreeSet<Owner>,
}

/// What a transaction does to one table or log.
pub(crate) struct Intent {
    pub shelf: Arc<Shelf>,
    pub seal: Option<(Table, u64)>,
    /// The handle's generation, and the epoch.
    pub settle: Option<(u64, u64)>,
    pub roll_back: Option<u64>,
    /// The handle's generation, the epoch, and the runs that the table has from then on.
    pub refill: Option<(u64, u64, Vec<HeldRun>)>,
    pub appends: Vec<(u64, Sections)>,
    pub trim: Option<u64>,
    pub replacements: Vec<Replacement>,
}

impl Transaction {
    pub fn put(&mut self, key: impl AsRef<str>, value: Vec<u8>) {
        self.records
            .insert(record_key(key.as_ref()), Some(value.into()));
    }

    pub fn delete(&mut self, key: impl AsRef<str>) {
        self.records.insert(record_key(key.as_ref()), None);
    }

    /// `number` must be above 0 and above every number that the log has had.
    pub fn append(&mut self, log: &Log, number: u64, payload: Vec<u8>) {
        self.append_sections(log, number, None, payload);
    }

    /// Appends an entry that may be larger than memory: each of `earlier`, and then `last`.
    pub fn append_sections(
        &mut self,
        log: &Log,
        number: u64,
        earlier: Option<Overflow>,
        last: Vec<u8>,
    ) {
        let intent = self.intent(&log.shelf);
        // An earlier trim applies only to what was there before it.
        intent.trim = intent
            .trim
            .map(|through| through.min(number.saturating_sub(1)));
        intent.appends.push((number, Sections { earlier, last }));
    }

    /// Removes the entries numbered up to `through`.
    pub fn trim(&mut self, log: &Log, through: u64) {
        let intent = self.intent(&log.shelf);
        intent.trim = intent.trim.max(Some(through));
    }

    pub fn drop_log(&mut self, id: u64) {
        self.drops.insert(Owner::Log(id));
    }

    pub fn drop_table(&mut self, id: u64) {
        self.drops.insert(Owner::Table(id));
    }

    /// Makes the writes of all epochs through `epoch` durable. Writes of later epochs may go on.
    pub fn seal(&mut self, table: &Table, epoch: u64) {
        let seal = &mut self.intent(table.shelf()).seal;
        let epoch = seal
            .as_ref()
            .map_or(epoch, |(_, earlier)| epoch.max(*earlier));
        *seal = Some((table.clone(), epoch));
    }

    /// Promises never to roll the table back to before `epoch`, which lets compaction merge up to it.
    pub fn settle(&mut self, table: &Table, epoch: u64) {
        let settle = &mut self.intent(table.shelf()).settle;
        *settle = (*settle).max(Some((table.generation(), epoch)));
    }

    /// Replaces all that a table holds at `epoch`, before anything is written to it. `runs` are in
    /// no table yet, and those that have a key group in common are oldest first.
    pub fn refill(&mut self, table: &Table, epoch: u64, runs: Vec<HeldRun>) {
        self.intent(table.shelf()).refill = Some((table.generation(), epoch, runs));
        self.settle(table, epoch);
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.intents.is_empty() && self.drops.is_empty()
    }

    pub(crate) fn intent(&mut self, shelf: &Arc<Shelf>) -> &mut Intent {
        self.intents.entry(shelf.owner).or_insert_with(|| Intent {
            shelf: Arc::clone(shelf),
            seal: None,
            settle: None,
            roll_back: None,
            refill: None,
            appends: Vec::new(),
            trim: None,
            replacements: Vec::new(),
        })
    }
}
