//! A part's state: taken from the vault at the start, and copied there after each epoch.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, unbounded};
use rillway_connectors::wire::Raw;
use rillway_connectors::{Encoder, Handing};
use rillway_keyed::Groups;
use rillway_state::{HeldRun, Parcel, Store, Table, Transaction};

use super::depot::Depot;
use super::protocol::{Notice, Sealed};
use super::vault::{Vault, for_each};
use crate::dataflow::Alarm;
use crate::{Failure, Result};

pub(super) struct Holding {
    pub store: Store,
    pub depot: Arc<Depot>,
    pub vault: Vault,
    pub writer: String,
    pub groups: Groups,
    /// With their ids in this process's store.
    pub tables: Vec<(u64, Table)>,
    /// The runs of the last two seals, one of which the next attempt starts from.
    pub recent: [Vec<HeldRun>; 2],
}

impl Holding {
    pub fn take(&mut self, epoch: u64, state: &[Vec<Parcel>]) -> Result<()> {
        if !state.is_empty() {
            self.vault.check_sign(&self.writer)?;
        }
        for parcels in state {
            let id = self.store.next_id()?;
            let table = self.store.table(id, epoch)?;
            self.tables.push((id, table.clone()));
            let runs = self.depot.unpack(&self.vault, id, parcels)?;
            self.recent[1].extend(runs.clone());
            let mut transaction = Transaction::default();
            transaction.refill(&table, epoch, runs);
            self.store.commit(transaction)?;
        }
        Ok(())
    }

    fn seal(&mut self, epoch: u64) -> Result<Vec<Vec<Parcel>>> {
        // An attempt that fails leaves these tables behind, so they are never rolled back.
        let mut transaction = Transaction::default();
        for (_, table) in &self.tables {
            transaction.seal(table, epoch);
            transaction.settle(table, epoch);
        }
        self.store.commit(transaction)?;
        let (mut state, mut all, mut new) = (Vec::new(), Vec::new(), Vec::new());
        for (_, table) in &self.tables {
            let runs = table.snapshot().runs();
            let mut parcel = |run: &HeldRun| {
                let is_new = run.name().is_none();
                let parcel = run.parcel(&self.groups, || Vault::new_name(&self.writer, epoch));
                new.extend(is_new.then(|| (parcel.name().to_owned(), run.clone())));
                parcel
            };
            state.push(runs.iter().map(&mut parcel).collect());
            all.extend(runs);
        }
        for_each(&new, |(name, run)| self.vault.put(name, run))?;
        rillway_failpoint::reach("part.sealed")?;
        self.recent.swap(0, 1);
        self.recent[1] = all;
        Ok(state)
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.depot
            .keep(std::mem::take(&mut self.recent).into_iter().flatten());
        let mut transaction = Transaction::default();
        (self.tables.iter()).for_each(|(id, _)| transaction.drop_table(*id));
        self.store.commit(transaction).ok();
    }
}

/// Seals behind the steps.
pub(super) struct Sealer {
    epochs: Option<Sender<(u64, Option<Handing>)>>,
    thread: Option<JoinHandle<()>>,
}

impl Sealer {
    pub fn start(
        mut holding: Holding,
        encoder: Arc<dyn Encoder>,
        notices: Sender<Notice>,
        alarm: Arc<Alarm>,
    ) -> Result<Self> {
        let (epochs, ended) = unbounded::<(u64, Option<Handing>)>();
        let thread = crate::spawn("sealer", move || {
            for (epoch, handing) in ended {
                let sealed = Failure::catching(|| {
                    alarm.check()?;
                    let state = holding.seal(epoch)?;
                    let payloads = handing
                        .map(|hand| hand())
                        .transpose()?
                        .into_iter()
                        .flatten();
                    let payloads = payloads.map(|payload| encoder.pack(payload).map(Raw));
                    let payloads = payloads.collect::<Result<_, _>>()?;
                    Ok(Sealed { state, payloads })
                });
                match sealed {
                    Ok(sealed) => drop(notices.send(Notice::Sealed(sealed))),
                    Err(failure) => drop(alarm.raise(failure)),
                }
            }
        })?;
        Ok(Self {
            epochs: Some(epochs),
            thread: Some(thread),
        })
    }

    pub fn seal(&self, epoch: u64, handing: Option<Handing>) {
        self.epochs
            .as_ref()
            .map(|epochs| epochs.send((epoch, handing)));
    }
}

impl Drop for Sealer {
    fn drop(&mut self) {
        self.epochs = None;
        self.thread.take().map(JoinHandle::join);
    }
}
