//! Removes from the vault what no checkpoint needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use parking_lot::{Mutex, RwLock};
use rillway_state::Store;

use super::vault::{SIGN, Vault, for_each};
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
    /// What the last sweep left for epochs to come, and whether the attempt that wrote it is over.
    ahead: Mutex<HashMap<String, bool>>,
}

impl Janitor {
    pub fn start(store: &Store, vault: &Arc<Vault>) -> Result<Arc<Self>> {
        let (calls, called) = bounded(1);
        let janitor = Arc::new(Self {
            calls,
            sweeping: RwLock::new(()),
            spare_until: Mutex::new(Instant::now()),
            ahead: Mutex::default(),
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

    /// Call it under a pause. Attempts that never commit would otherwise fill the store.
    pub fn note_attempt(&self, writer: &str) {
        for (name, is_abandoned) in self.ahead.lock().iter_mut() {
            *is_abandoned |= Vault::parse_name(name).0 == writer;
        }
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
        let (mut epochs, mut needed) = (HashMap::new(), HashSet::from([SIGN.to_owned()]));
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
        let mut ahead = self.ahead.lock();
        let earlier = std::mem::take(&mut *ahead);
        names.retain(|name| {
            let (writer, epoch) = Vault::parse_name(name);
            match (epochs.get(writer), epoch) {
                _ if needed.contains(name) => false,
                (Some(_), None) => false,
                (Some(&last), Some(epoch)) if epoch > last && earlier.get(name) != Some(&true) => {
                    ahead.insert(name.clone(), false);
                    false
                }
                _ => true,
            }
        });
        drop(ahead);
        for_each(&names, |name| vault.remove(name))?;
        let writers: HashSet<_> = names.iter().map(|name| Vault::parse_name(name).0).collect();
        (writers
            .into_iter()
            .filter(|writer| !epochs.contains_key(*writer)))
        .for_each(|writer| vault.tidy(writer));
        Ok(true)
    }
}
