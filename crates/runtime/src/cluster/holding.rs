//! A part's state: taken from the vault at the start, and copied there after each epoch.
//!
//! A commit waits only for its own epoch's runs. What compaction makes is copied behind the
//! commits, which meanwhile go on naming the runs that it replaces.

use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use rillway_keyed::Groups;
use rillway_state::{HeldRun, Parcel, Store, Table, Transaction};

use super::depot::Depot;
use super::protocol::Sealed;
use super::vault::{Vault, for_each};
use crate::Result;

/// Runs that are in the vault, with their names there.
type Named = Vec<(Parcel, HeldRun)>;

struct Held {
    /// In this process's store.
    id: u64,
    table: Table,
    /// All of the table at the last seal.
    shown: Named,
    /// The same in fewer runs, once the copying that says so has ended.
    compacted: Option<(Named, Receiver<Result<()>>)>,
}

pub(super) struct Holding {
    store: Store,
    depot: Arc<Depot>,
    vault: Arc<Vault>,
    writer: String,
    groups: Groups,
    tables: Vec<Held>,
    /// What the seal before the last had and the last has not. It may be the one that commits.
    replaced: Named,
}

impl Holding {
    pub fn new(
        store: &Store,
        depot: &Arc<Depot>,
        vault: Vault,
        writer: String,
        groups: Groups,
    ) -> Self {
        Self {
            store: store.clone(),
            depot: depot.clone(),
            vault: Arc::new(vault),
            writer,
            groups,
            tables: Vec::new(),
            replaced: Vec::new(),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|held| &held.table)
    }

    pub fn take(&mut self, epoch: u64, state: Vec<Vec<Parcel>>) -> Result<()> {
        if !state.is_empty() {
            self.vault.check_sign(&Vault::sign_of(&self.writer))?;
        }
        for parcels in state {
            let id = self.store.next_id()?;
            let runs = self.depot.unpack(&self.vault, id, &parcels)?;
            let (table, mut transaction) = (self.store.table(id, epoch)?, Transaction::default());
            transaction.refill(&table, epoch, runs.clone());
            self.tables.push(Held {
                id,
                table,
                shown: parcels.into_iter().zip(runs).collect(),
                compacted: None,
            });
            self.store.commit(transaction)?;
        }
        Ok(())
    }

    /// Returns once the vault has all state as it was at `epoch`.
    pub fn seal(&mut self, epoch: u64) -> Result<Sealed> {
        self.commit(|transaction, table| transaction.seal(table, epoch))?;
        let snapshots: Vec<_> = self.tables().map(Table::snapshot).collect();
        // An attempt that fails leaves these tables behind, so they are never rolled back.
        self.commit(|transaction, table| transaction.settle(table, epoch))?;
        let name = |run: HeldRun| {
            let parcel = run.parcel(&self.groups, || Vault::new_name(&self.writer, epoch));
            (parcel, run)
        };
        let (mut sealed, mut new) = (Sealed::default(), Vec::new());
        self.replaced.clear();
        for (held, snapshot) in self.tables.iter_mut().zip(snapshots) {
            if let Some((runs, copied)) = held.compacted.take_if(|(_, copied)| !copied.is_empty()) {
                copied.try_iter().collect::<Result<()>>()?;
                self.replaced
                    .extend(std::mem::replace(&mut held.shown, runs));
            }
            let own = Vec::from_iter(snapshot.runs_after(epoch - 1).into_iter().map(name));
            held.shown.extend(own.clone());
            match &mut held.compacted {
                Some((runs, _)) => runs.extend(own.clone()),
                none => *none = copy_merged(&self.vault, snapshot.runs(), name)?,
            }
            new.extend(own);
            let parcels = held.shown.iter().map(|(parcel, _)| parcel.clone());
            sealed.state.push(parcels.collect());
            let coming = held.compacted.iter().flat_map(|(runs, _)| runs);
            (sealed.coming).extend(coming.map(|(parcel, _)| parcel.name().to_owned()));
        }
        copy(&self.vault, &new)?;
        rillway_failpoint::reach("part.sealed").map_err(|error| self.vault.failure(error))?;
        Ok(sealed)
    }

    fn commit(&self, change: impl Fn(&mut Transaction, &Table)) -> Result<()> {
        let mut transaction = Transaction::default();
        (self.tables()).for_each(|table| change(&mut transaction, table));
        Ok(self.store.commit(transaction)?)
    }
}

/// Starts to copy those of a table's `runs` that the vault lacks, if there are any.
fn copy_merged(
    vault: &Arc<Vault>,
    runs: Vec<HeldRun>,
    name: impl Fn(HeldRun) -> (Parcel, HeldRun),
) -> Result<Option<(Named, Receiver<Result<()>>)>> {
    let merged = runs.iter().filter(|run| run.name().is_none());
    let merged: Named = merged.cloned().map(&name).collect();
    if merged.is_empty() {
        return Ok(None);
    }
    let ((outcome, copied), vault) = (bounded(1), vault.clone());
    crate::spawn("copier", move || _ = outcome.send(copy(&vault, &merged)))?;
    Ok(Some((runs.into_iter().map(name).collect(), copied)))
}

fn copy(vault: &Vault, runs: &Named) -> Result<()> {
    for_each(runs, |(parcel, run)| vault.put(parcel.name(), run))
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut transaction = Transaction::default();
        for held in self.tables.drain(..) {
            transaction.drop_table(held.id);
            self.replaced.extend(held.shown);
        }
        self.depot.keep(self.replaced.drain(..).map(|(_, run)| run));
        self.store.commit(transaction).ok();
    }
}
