//! Batch numbers as clients see them.
//!
//! A restore forgets the batches since its backup, but clients remember their numbers. So the
//! numbers that follow a restore jump ahead, and one from the forgotten time is refused.

use std::collections::BTreeMap;

use rillway_state::{RESTORED, Store, Transaction};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::catalog::Catalog;

const KEY: &str = "restores";

#[derive(Serialize, Deserialize)]
struct Restore {
    /// Its time in microseconds, which rises faster than any batch number.
    jump: u64,
    last_batches: BTreeMap<String, u64>,
}

/// For each restore, oldest first: the last batch before it, and what is added to later ones.
pub(crate) struct Numbering(Vec<(u64, u64)>);

impl Numbering {
    pub fn of(store: &Store, name: &str) -> Result<Self> {
        let last = |restore: &Restore| restore.last_batches.get(name).copied().unwrap_or(0);
        let restores = restores(store)?;
        Ok(Self(restores.iter().map(|r| (last(r), r.jump)).collect()))
    }

    pub fn shown(&self, stored: u64) -> u64 {
        let restore = self.0.iter().rfind(|(last, _)| *last < stored);
        stored.saturating_add(restore.map_or(0, |(_, jump)| *jump))
    }

    /// `None` for a number that a restore has jumped over.
    pub fn stored(&self, shown: u64) -> Option<u64> {
        let jumps = self.0.iter().map(|(_, jump)| *jump).chain([0]);
        jumps
            .filter_map(|jump| shown.checked_sub(jump))
            .find(|&stored| self.shown(stored) == shown)
    }
}

/// Records where the numbers jump, if the data directory has just been restored.
pub(crate) fn note_restore(store: &Store, catalog: &Catalog) -> Result<()> {
    if store.get(RESTORED)?.is_none() {
        return Ok(());
    }
    let last_batches = (catalog.objects.iter())
        .filter_map(|(name, object)| Some((name.clone(), object.relation()?.head().last)));
    let mut restores = restores(store)?;
    restores.push(Restore {
        jump: rillway_runtime::now_micros().unsigned_abs(),
        last_batches: last_batches.collect(),
    });
    let mut transaction = Transaction::default();
    transaction.put(KEY, serde_json::to_vec(&restores)?);
    Ok(store.commit(transaction)?)
}

fn restores(store: &Store) -> Result<Vec<Restore>> {
    let json = store.get(KEY)?;
    json.map_or(Ok(Vec::new()), |json| Ok(serde_json::from_slice(&json)?))
}
