//! Removes from the vault what no checkpoint needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use parking_lot::{Mutex, RwLock};
use rillway_state::Store;

use super::vault::{Vault, for_each};
use crate::checkpoint::Prepared;
use crate::{Checkpoint, Result};

const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// What is copied ahead of a move is in no checkpoint until the move.
const MOVE_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Janitor {
    calls: Sender<()>,
    /// A sweep writes. Those who read count on files that no checkpoint names.
    sweeping: RwLock<()>,
    spare_until: Mutex<Instant>,
}

impl Janitor {
    pub fn start(store: &Store, vault: &Arc<Vault>) -> Result<Arc<Self>> {
        let (calls, called) = bounded(1);
        let janitor = Arc::new(Self {
            calls,
            sweeping: RwLock::new(()),
            spare_until: Mutex::new(Instant::now()),
        });
        let (store, vault, employed) = (store.clone(), vault.clone(), Arc::downgrade(&janitor));
        crate::spawn("janitor", move || {
            while let Some(janitor) = called.recv().ok().and_then(|()| employed.upgrade()) {
                match janitor.sweep(&store, &vault) {
                    Ok(true) => {}
                    Ok(false) => janitor.call(),
                    Err(cause) => {
                        tracing::debug!(%cause, "the checkpoint store is not swept");
                        janitor.call();
                    }
                }
                drop(janitor);
                std::thread::sleep(SWEEP_EVERY);
            }
        })?;
        janitor.call();
        Ok(janitor)
    }

    pub fn call(&self) {
        self.calls.try_send(()).ok();
    }

    /// Nothing is removed until the guard is dropped.
    pub fn pause(&self) -> impl Drop {
        self.sweeping.read()
    }

    pub fn expect_move(&self) {
        *self.spare_until.lock() = Instant::now() + MOVE_WITHIN;
    }

    /// Returns whether it was free to.
    fn sweep(&self, store: &Store, vault: &Vault) -> Result<bool> {
        let mut names = vault.list()?;
        let Some(_alone) = self.sweeping.try_write() else {
            return Ok(false);
        };
        if Instant::now() < *self.spare_until.lock() {
            return Ok(false);
        }
        // Checkpoints are read after the listing, so each file is older than they are.
        let (mut epochs, mut needed) = (HashMap::new(), HashSet::new());
        for id in Checkpoint::dispersed(store)? {
            let prepared = Prepared::load(store, id)?.map(|prepared| prepared.checkpoint);
            let committed = Checkpoint::load(store, id)?;
            epochs.insert(committed.writer_name(), committed.epoch);
            for dispersal in prepared
                .into_iter()
                .chain([committed])
                .flat_map(|c| c.dispersal)
            {
                needed.extend(dispersal.parcels().map(|parcel| parcel.name().to_owned()));
                needed.extend(dispersal.coming.iter().cloned());
            }
        }
        names.retain(|name| {
            let (writer, epoch) = Vault::parse_name(name);
            let is_past = |last: &u64| epoch.is_some_and(|epoch| epoch <= *last);
            !needed.contains(name) && epochs.get(writer).is_none_or(is_past)
        });
        for_each(&names, |name| vault.remove(name))?;
        let writers: HashSet<_> = names.iter().map(|name| Vault::parse_name(name).0).collect();
        (writers
            .into_iter()
            .filter(|writer| !epochs.contains_key(*writer)))
        .for_each(|writer| vault.tidy(writer));
        Ok(true)
    }
}
