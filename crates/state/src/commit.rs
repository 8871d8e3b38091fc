//! The order of a commit: write and sync runs, commit their manifests, then show them to readers.

use std::sync::Arc;

use crate::compaction::Replacement;
use crate::directory::{self, Purpose};
use crate::error::{Result, StateError};
use crate::journal::Edits;
use crate::log;
use crate::manifest::{self, Manifest, Owner, Slot, chunk_key, manifest_key, trimmed_key};
use crate::run::Run;
use crate::shelf::{Listed, Listing, Shelf};
use crate::store::Shared;
use crate::transaction::{Intent, Transaction};

pub(crate) fn commit(store: &Shared, mut transaction: Transaction) -> Result<()> {
    store.ensure_open()?;
    let drops = std::mem::take(&mut transaction.drops);
    for owner in &drops {
        transaction.intents.remove(owner);
        transaction.intent(&store.shelf(*owner)?);
    }
    let Transaction {
        records: mut edits,
        intents,
        ..
    } = transaction;

    // The slow part comes before the locks.
    let appended = (intents.values())
        .map(|intent| write_runs(store, intent))
        .collect::<Result<Vec<_>>>()?;

    let _locks: Vec<_> = intents
        .values()
        .map(|intent| intent.shelf.committing.lock())
        .collect();
    let mut drafts = Vec::new();
    for (intent, appended) in intents.values().zip(appended) {
        let mut draft = Draft::new(&intent.shelf);
        if drops.contains(&intent.shelf.owner) {
            draft.drop_all();
        } else {
            draft.apply(intent, appended)?;
        }
        edits.append(&mut draft.edits);
        drafts.push(draft);
    }

    let adds_data = |intent: &Intent| intent.seal.is_some() || !intent.appends.is_empty();
    let purpose = match intents.values().any(adds_data) {
        true => Purpose::Data,
        false => Purpose::Upkeep,
    };
    let outcome = write(store, edits, purpose);
    // A commit that halted the store may yet be on disk, so its files must stay.
    if matches!(outcome, Ok(()) | Err(StateError::Halted(_))) {
        drafts
            .iter()
            .flat_map(|draft| &draft.added)
            .for_each(|run| run.set_listed(true));
    }
    outcome?;
    drafts.into_iter().for_each(|draft| draft.publish(store));
    Ok(())
}

/// Commits journal entries, if the disk has room for them.
pub(crate) fn write(store: &Shared, edits: Edits, purpose: Purpose) -> Result<()> {
    if edits.is_empty() {
        return Ok(());
    }
    let bytes: usize = edits.values().flatten().map(|value| value.len()).sum();
    directory::ensure_space(&store.dir, 2 * bytes as u64, purpose)?;
    store.journal.commit(edits)
}

/// Returns the run of the intent's appends. A seal's runs stay with its table.
fn write_runs(store: &Shared, intent: &Intent) -> Result<Option<Arc<Run>>> {
    if let Some((table, epoch)) = &intent.seal {
        store.compactor.wait_for_backlog(&intent.shelf);
        table.flush_through(*epoch)?;
    }
    let write = || log::write_run(&store.segments, &intent.shelf, &intent.appends);
    (!intent.appends.is_empty()).then(write).transpose()
}

/// The next listing of a shelf, and the journal edits that lead to it.
struct Draft<'a> {
    shelf: &'a Arc<Shelf>,
    listing: Listing,
    edits: Edits,
    added: Vec<Arc<Run>>,
    removed: Vec<Arc<Run>>,
    ends_handles: bool,
    drops: bool,
}

impl<'a> Draft<'a> {
    fn new(shelf: &'a Arc<Shelf>) -> Self {
        Self {
            shelf,
            listing: Listing::clone(&shelf.listing()),
            edits: Edits::new(),
            added: Vec::new(),
            removed: Vec::new(),
            ends_handles: false,
            drops: false,
        }
    }

    fn apply(&mut self, intent: &Intent, appended: Option<Arc<Run>>) -> Result<()> {
        if let Some(epoch) = intent.roll_back {
            self.roll_back(epoch)?;
        }
        if let Some((generation, epoch, runs)) = &intent.refill {
            drop(self.shelf.state_for(*generation)?);
            self.remove(0..self.listing.runs.len());
            runs.iter()
                .for_each(|run| self.push(&run.0, *epoch, *epoch));
        }
        if let Some((table, epoch)) = &intent.seal {
            let state = self.shelf.state_for(table.generation())?;
            let sealed = state
                .unsealed
                .iter()
                .take_while(|layer| layer.epoch <= *epoch);
            for run in sealed.filter_map(|layer| layer.run()) {
                self.push(run, *epoch, *epoch);
            }
        }
        if let Some((generation, epoch)) = intent.settle {
            drop(self.shelf.state_for(generation)?);
            self.listing.settled = self.listing.settled.max(Some(epoch));
        }
        if let (Some(run), Some(first), Some(last)) =
            (appended, intent.appends.first(), intent.appends.last())
        {
            drop(self.shelf.state_for(0)?);
            log::check_numbers(self.shelf, &self.listing, &intent.appends)?;
            self.push(&run, first.0, last.0);
        }
        if let Some(through) = intent.trim {
            self.trim(through);
        }
        intent
            .replacements
            .iter()
            .for_each(|merged| self.replace(merged));
        Ok(())
    }

    fn roll_back(&mut self, epoch: u64) -> Result<()> {
        if let Some(settled) = self.listing.settled.filter(|settled| epoch < *settled) {
            return Err(StateError::Misuse(format!(
                "{} cannot go back to epoch {epoch}: it is settled at epoch {settled}",
                self.shelf.owner
            )));
        }
        let kept = self
            .listing
            .runs
            .iter()
            .take_while(|listed| listed.slot.last <= epoch);
        self.remove(kept.count()..self.listing.runs.len());
        self.ends_handles = true;
        Ok(())
    }

    fn trim(&mut self, through: u64) {
        let through = self.listing.last_number().map(|last| last.min(through));
        if let (Owner::Log(id), Some(number)) = (self.shelf.owner, through)
            && through > self.listing.trimmed
        {
            self.listing.trimmed = through;
            self.edits
                .insert(trimmed_key(id), Some(manifest::encode(&number)));
            self.remove(
                0..self
                    .listing
                    .runs
                    .partition_point(|listed| listed.slot.last <= number),
            );
        }
    }

    /// Does nothing if a trim, a rollback or a drop took an input away during the merge.
    fn replace(&mut self, Replacement { inputs, merged }: &Replacement) {
        let same = |a: &Listed, b: &Listed| Arc::ptr_eq(&a.run, &b.run);
        let are_inputs = |window: &[Listed]| window.iter().zip(inputs).all(|(a, b)| same(a, b));
        if let Some(start) = self
            .listing
            .runs
            .windows(inputs.len())
            .rposition(are_inputs)
        {
            self.remove(start..start + inputs.len());
            let last = inputs[inputs.len() - 1].slot.last;
            self.insert(
                start,
                merged,
                Slot {
                    last,
                    ..inputs[0].slot
                },
            );
        }
    }

    fn drop_all(&mut self) {
        self.remove(0..self.listing.runs.len());
        if let (Owner::Log(id), Some(_)) = (self.shelf.owner, self.listing.trimmed.take()) {
            self.edits.insert(trimmed_key(id), None);
        }
        self.ends_handles = true;
        self.drops = true;
    }

    fn push(&mut self, run: &Arc<Run>, first: u64, last: u64) {
        let position = self
            .listing
            .runs
            .last()
            .map_or(0, |listed| listed.slot.position + 1);
        self.insert(
            self.listing.runs.len(),
            run,
            Slot {
                position,
                first,
                last,
            },
        );
    }

    fn insert(&mut self, index: usize, run: &Arc<Run>, slot: Slot) {
        let owner = self.shelf.owner;
        let manifest = Manifest {
            owner,
            slot,
            run: run.info.clone(),
        };
        self.edits
            .insert(manifest_key(owner, slot.position), Some(manifest.encode()));
        if let Some(chunk) = &run.chunk {
            self.edits
                .insert(chunk_key(run.info.id), Some(chunk.clone()));
        }
        self.listing.runs.insert(
            index,
            Listed {
                slot,
                run: Arc::clone(run),
            },
        );
        self.added.push(Arc::clone(run));
    }

    fn remove(&mut self, range: std::ops::Range<usize>) {
        for Listed { slot, run } in self.listing.runs.drain(range) {
            self.edits
                .insert(manifest_key(self.shelf.owner, slot.position), None);
            if run.info.is_chunk {
                self.edits.insert(chunk_key(run.info.id), None);
            }
            self.removed.push(run);
        }
    }

    fn publish(self, store: &Shared) {
        self.removed.iter().for_each(|run| run.set_listed(false));
        let mut state = self.shelf.state.lock();
        state.listing = Arc::new(self.listing);
        let committed = |run: &Arc<Run>| self.added.iter().any(|added| Arc::ptr_eq(added, run));
        let gone: Vec<_> = (state.unsealed)
            .extract_if(.., |layer| {
                self.ends_handles || layer.run().is_some_and(committed)
            })
            .collect();
        state.generation += u64::from(self.ends_handles);
        state.dropped |= self.drops;
        drop(state);
        drop(gone);
        match self.drops {
            true => store.forget(self.shelf),
            false => store.compactor.consider(self.shelf),
        }
    }
}
