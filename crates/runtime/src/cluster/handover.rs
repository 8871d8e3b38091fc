//! Which state the coordinator holds itself, and moving the rest to and from the vault.

use std::path::Path;
use std::sync::Arc;

use rillway_keyed::{Groups, KEY_GROUPS};
use rillway_state::{HeldRun, Parcel, StateError, Table, Transaction};
use serde::{Deserialize, Serialize};

use super::vault::{Vault, for_each};
use super::{Cluster, Team};
use crate::{Checkpoint, Failure, Result, Runtime};

const NO_STORE: &str = "a part of its state is in a checkpoint store, and is left as it is. Start \
                        the server with the same --checkpoint-store as before";
const OTHER_STORE: &str = "it does not hold this query's state. Mount it, or start the server with \
                           the same --checkpoint-store as before";

/// The state of the key groups that other processes have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dispersal {
    /// The coordinator's tables have the key groups below this.
    pub kept: usize,
    pub processes: usize,
    /// Each table's id, and the rest of it. Parcels that share a key group are oldest first.
    pub tables: Vec<(u64, Vec<Parcel>)>,
    /// The names of runs that are on their way to the vault.
    pub coming: Vec<String>,
}

impl Dispersal {
    /// As it is, or with nothing in it.
    pub(super) fn of(checkpoint: &Checkpoint) -> Self {
        checkpoint
            .dispersal
            .as_deref()
            .cloned()
            .unwrap_or_else(|| Self {
                kept: KEY_GROUPS,
                processes: 1,
                coming: Vec::new(),
                tables: Vec::from_iter(checkpoint.tables.iter().map(|&id| (id, Vec::new()))),
            })
    }

    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.tables.iter().flat_map(|(_, parcels)| parcels)
    }

    /// Makes it what `team` needs, and returns the runs that each of the coordinator's tables
    /// must then have. Nothing is committed.
    pub(super) fn redraw(
        &mut self,
        runtime: &Runtime,
        cluster: &Cluster,
        checkpoint: &Checkpoint,
        team: &Team,
    ) -> Result<Option<Vec<Vec<HeldRun>>>> {
        let (had, keeps) = (0..self.kept, team.layout.groups_of(0));
        (self.kept, self.processes) = (keeps.end, team.layout.processes());
        if had == keeps {
            return Ok(None);
        }
        let (vault, gives) = (&*cluster.vault, keeps.end..KEY_GROUPS);
        let name = || Vault::new_name(&checkpoint.writer_name(), checkpoint.epoch);
        let redraw = |(id, parcels): &mut (u64, Vec<Parcel>)| {
            let (mut own, mut given) = (Vec::new(), Vec::new());
            for run in runtime.store.snapshot(*id).runs() {
                let whole = run.parcel(&had, name);
                own.extend(
                    whole
                        .within(&keeps)
                        .map(|kept| run.as_in(&kept))
                        .transpose()?,
                );
                given.extend(whole.within(&gives).map(|parcel| (parcel, run)));
            }
            for_each(&given, |(parcel, run)| match vault.has(parcel.name())? {
                true => Ok(()),
                false => vault.put(parcel.name(), run),
            })?;
            own.extend(cluster.depot.unpack(vault, *id, &within(parcels, &keeps))?);
            *parcels = within(parcels, &gives);
            parcels.extend(given.into_iter().map(|(parcel, _)| parcel));
            Ok(own)
        };
        self.tables
            .iter_mut()
            .map(redraw)
            .collect::<Result<_>>()
            .map(Some)
    }

    /// By table.
    pub(super) fn share(&self, groups: &Groups) -> Vec<Vec<Parcel>> {
        (self
            .tables
            .iter()
            .map(|(_, parcels)| within(parcels, groups)))
        .collect()
    }
}

fn within(parcels: &[Parcel], groups: &Groups) -> Vec<Parcel> {
    parcels
        .iter()
        .filter_map(|one| one.within(groups))
        .collect()
}

/// Leaves in `tables` the coordinator's key groups under `team`, and all others in the vault.
pub(crate) fn hand_over(
    runtime: &Runtime,
    tables: &[Table],
    checkpoint: &mut Checkpoint,
    team: &Team,
) -> Result<()> {
    let is_spread = !team.members.is_empty();
    if tables.is_empty() || !is_spread && checkpoint.dispersal.is_none() {
        return Ok(());
    }
    let cluster = runtime.cluster.as_deref();
    let cluster = cluster.ok_or_else(|| Failure::Fatal(NO_STORE.into()))?;
    let _pause = cluster.janitor.pause();
    let (mut dispersal, mut transaction) = (Dispersal::of(checkpoint), Transaction::default());
    let (vault, writer) = (&cluster.vault, checkpoint.writer_name());
    cluster.janitor.note_attempt(&writer);
    // Workers that still have the state at hand would not notice that the store lacks it.
    if dispersal.parcels().next().is_some() && !vault.has(&Vault::sign_of(&writer))? {
        return Err(vault.failure(OTHER_STORE));
    }
    if is_spread {
        vault.put_sign(&Vault::sign_of(&writer))?;
    }
    let runs = dispersal.redraw(runtime, cluster, checkpoint, team)?;
    for (table, runs) in tables.iter().zip(runs.into_iter().flatten()) {
        transaction.refill(table, checkpoint.epoch, runs);
    }
    checkpoint.disperse(&mut transaction, is_spread.then(|| Arc::new(dispersal)))?;
    runtime.store.commit(transaction)?;
    cluster.note_change();
    Ok(())
}

impl Runtime {
    /// The backup has all state in its own tables, as a single server's has.
    pub fn backup(&self, dir: &Path) -> Result<(), StateError> {
        let cluster = self.cluster.as_deref();
        let _pause = cluster.map(|cluster| cluster.janitor.pause());
        self.store.backup_with(dir, |export| {
            let dispersals = Checkpoint::take_dispersals(export);
            let refuse =
                |cause: &str| StateError::Misuse(format!("a query cannot be backed up: {cause}"));
            for dispersal in dispersals.map_err(|failure| refuse(&failure.to_string()))? {
                let vault = &cluster.ok_or_else(|| refuse(NO_STORE))?.vault;
                for (id, parcels) in &dispersal.tables {
                    export.add(*id, parcels, |parcel, file| vault.get(parcel, file))?;
                }
            }
            Ok(())
        })
    }
}
