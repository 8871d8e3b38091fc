//! Runs one query on several processes.
//!
//! The driver, the sink and the commit stay on the coordinator. Each other process runs a `part`:
//! some workers, a share of the sources, and the state of its key groups, which it copies to the
//! `vault` before each commit. A part lasts for one attempt, and any failure ends the attempt.

mod crew;
mod depot;
mod divided;
mod hand;
mod handover;
mod holding;
mod janitor;
mod lending;
mod moving;
mod part;
mod protocol;
mod sealer;
mod team;
mod vault;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use crew::{Crew, Partners};
use depot::Depot;
pub(crate) use handover::{Dispersal, hand_over};
use janitor::Janitor;
pub(crate) use moving::Mover;
pub use part::Parts;
use protocol::Purpose;
use rillway_cluster::{Link, Roster};
use rillway_connectors::Depository;
use rillway_state::{RESTORED, Store, Transaction};
pub(crate) use team::Team;
use vault::{SIGN, Vault};

use crate::Result;
use crate::checkpoint::read;

const ID: &str = "cluster";

/// What a coordinator has beside a single server.
pub struct Cluster {
    pub roster: Arc<Roster>,
    /// The coordinator's own.
    threads: usize,
    opened: Instant,
    vault: Arc<Vault>,
    depot: Depot,
    janitor: Arc<Janitor>,
}

impl Cluster {
    pub fn open(store: &Store, depository: Depository, threads: usize) -> Result<Self> {
        let id = match read(store, ID)? {
            Some(id) => id,
            None => {
                let (id, mut transaction) = (rand::random::<u64>(), Transaction::default());
                transaction.put(ID, postcard::to_stdvec(&id)?);
                store.commit(transaction).map(|()| id)?
            }
        };
        let vault = Arc::new(Vault::new(depository, format!("{id:016x}")));
        let shared = vault.clone();
        Ok(Self {
            roster: Arc::new(Roster::new(move |link| try_store(&shared, link))),
            threads,
            opened: Instant::now(),
            depot: Depot::start(store)?,
            janitor: Janitor::start(store, &vault)?,
            vault,
        })
    }

    /// A restored directory takes another folder of the store, since the first may still run.
    pub(crate) fn note_restore(store: &Store) -> Result<()> {
        if store.get(RESTORED)?.is_some() {
            let mut transaction = Transaction::default();
            transaction.delete(ID);
            store.commit(transaction)?;
        }
        Ok(())
    }

    /// Something that the store holds may no longer be needed.
    pub(crate) fn note_change(&self) {
        self.janitor.call();
    }
}

/// A worker that cannot use the store would stop every query that moved onto it.
fn try_store(vault: &Vault, link: &Link) -> std::io::Result<()> {
    // A store that is down for the coordinator too says nothing about the worker.
    if vault.put_sign(SIGN).is_err() {
        return Ok(());
    }
    link.send(&Purpose::Trial(vault.address()))?;
    let outcome: Result<()> = link.receive()?;
    outcome.map_err(|failure| std::io::Error::other(failure.to_string()))
}
