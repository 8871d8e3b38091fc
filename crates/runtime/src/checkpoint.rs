//! What a query stores at each commit, beside its operators' state.

use std::sync::Arc;

use rillway_connectors::{Marker, Position};
use rillway_operators::NO_WATERMARK;
use rillway_plan::{Node, StreamPlan};
use rillway_state::{Export, RESTORED, Store, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::clock::SavedClock;
use crate::cluster::Dispersal;
use crate::set_aside::SetAsideRow;
use crate::{Failure, Job, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: u64,
    /// Names the sink's transaction and marker. Drawn at random, so a query made again under an
    /// old name is a stranger to the old one's sink.
    pub(crate) writer: u128,
    pub(crate) epoch: u64,
    /// What the sink holds. It trails `epoch` when epochs give no output.
    pub(crate) marker: Option<Marker>,
    /// The state of each stateful operator, in plan order.
    pub(crate) tables: Vec<u64>,
    /// A hash of what each of them means. Plans are made again at every start, perhaps by another
    /// version.
    pub(crate) layouts: Vec<u64>,
    /// One for each scan, in plan order.
    pub positions: Vec<Position>,
    pub(crate) clocks: Vec<SavedClock>,
    pub watermark: i64,
    /// Ahead of `watermark` while the operators have closed only a part of what lies between.
    pub(crate) closing_to: i64,
    pub(crate) now: i64,
    pub counters: Counters,
    /// It ends a run under `AVAILABLE NOW` or `ONCE`.
    pub finished: bool,
    /// The state that other processes have. It is a record of its own, where there is any.
    #[serde(skip)]
    pub(crate) dispersal: Option<Arc<Dispersal>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub rows_in: u64,
    pub rows_out: u64,
    pub rows_late: u64,
    pub rows_rejected: u64,
    pub rows_future: u64,
    pub commits: u64,
    pub state_bytes: u64,
}

/// An epoch that is durable here, and that the sink may or may not have committed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Prepared {
    pub checkpoint: Checkpoint,
    pub set_aside: Vec<SetAsideRow>,
}

const COMMITTED_PREFIX: &str = "committed/";
/// Before the key of a committed or a prepared checkpoint.
const DISPERSAL_PREFIX: &str = "dispersal/";
const SCRATCH_PREFIX: &str = "scratch/";

impl Checkpoint {
    /// A query that has read nothing.
    pub fn start(store: &Store, plan: &StreamPlan, positions: Vec<Position>) -> Result<Self> {
        let layouts = layouts(plan);
        let tables = layouts.iter().map(|_| store.next_id());
        Ok(Self {
            id: store.next_id()?,
            writer: rand::random(),
            epoch: 0,
            marker: None,
            tables: tables.collect::<Result<_, _>>()?,
            layouts,
            positions,
            clocks: Vec::new(),
            watermark: NO_WATERMARK,
            closing_to: NO_WATERMARK,
            now: 0,
            counters: Counters::default(),
            finished: false,
            dispersal: None,
        })
    }

    pub fn load(store: &Store, id: u64) -> Result<Self> {
        let missing = || Failure::Fatal("its checkpoint is missing from the store".into());
        let checkpoint: Self = read(store, &committed_key(id))?.ok_or_else(missing)?;
        // Read last, so that it is no older than the rest while the query runs.
        let dispersal = read(store, &dispersal_key(&committed_key(id)))?;
        Ok(Self {
            dispersal,
            ..checkpoint
        })
    }

    /// The ids of those that have a dispersal.
    pub(crate) fn dispersed(store: &Store) -> Result<Vec<u64>> {
        let records = store.scan(&dispersal_key(COMMITTED_PREFIX))?;
        Ok(records.iter().filter_map(|(key, _)| id_in(key)).collect())
    }

    /// Changes where the state of the committed epoch is.
    pub(crate) fn disperse(
        &mut self,
        transaction: &mut Transaction,
        dispersal: Option<Arc<Dispersal>>,
    ) -> Result<()> {
        transaction.delete(dispersal_key(&committed_key(self.id)));
        self.dispersal = dispersal;
        self.store_dispersal(transaction, &committed_key(self.id))
    }

    fn store_dispersal(&self, transaction: &mut Transaction, key: &str) -> Result<()> {
        if let Some(dispersal) = &self.dispersal {
            transaction.delete(dispersal_key(&prepared_key(self.id)));
            transaction.put(dispersal_key(key), postcard::to_stdvec(dispersal)?);
        }
        Ok(())
    }

    /// Takes the committed ones out of a backup. It then has no epoch in doubt for those queries.
    pub(crate) fn take_dispersals(export: &mut Export) -> Result<Vec<Dispersal>> {
        let records = export.records(&dispersal_key(COMMITTED_PREFIX));
        let take = |(key, bytes): (String, Vec<u8>)| {
            let prepared = id_in(&key).map(prepared_key).unwrap_or_default();
            for key in [&key, &dispersal_key(&prepared), &prepared] {
                export.delete(key);
            }
            Ok(postcard::from_bytes(&bytes)?)
        };
        records.into_iter().map(take).collect()
    }

    pub(crate) fn writer_name(&self) -> String {
        format!("{:032x}", self.writer)
    }

    pub(crate) fn check_fits(&self, job: &Job) -> Result<()> {
        if self.layouts == layouts(&job.plan) && self.positions.len() == job.inputs.len() {
            return Ok(());
        }
        Err(Failure::Fatal(
            "its stored state was written for another plan, and is left as it is. Run the version \
             of rillway that wrote it, or start again with CREATE OR REPLACE … WITH (reset = true)."
                .into(),
        ))
    }

    /// Whether only the sink can say which epoch is the last.
    pub fn is_in_doubt(&self, store: &Store) -> Result<bool> {
        Ok(Prepared::load(store, self.id)?.is_some())
    }

    /// Takes the sink's marker as its own, at the user's word.
    pub fn adopting(self, marker: Option<Marker>) -> Self {
        Self { marker, ..self }
    }

    /// Whether it comes from a backup, and has not been stored since.
    pub(crate) fn is_restored(&self, store: &Store) -> Result<bool> {
        Ok(store.get(&restored_key(self.id))?.is_some())
    }

    /// Passes the note that a restore leaves on to each query.
    pub fn note_restore(store: &Store) -> Result<()> {
        if store.get(RESTORED)?.is_none() {
            return Ok(());
        }
        let mut transaction = Transaction::default();
        transaction.delete(RESTORED);
        for (key, _) in store.scan(COMMITTED_PREFIX)? {
            transaction.put(restored_key(&key[COMMITTED_PREFIX.len()..]), Vec::new());
        }
        Ok(store.commit(transaction)?)
    }

    /// Makes this the committed epoch.
    pub fn store(&self, transaction: &mut Transaction) -> Result<()> {
        transaction.put(committed_key(self.id), postcard::to_stdvec(self)?);
        transaction.delete(prepared_key(self.id));
        transaction.delete(restored_key(self.id));
        self.store_dispersal(transaction, &committed_key(self.id))
    }

    /// Removes the checkpoint and the state.
    pub fn discard(&self, transaction: &mut Transaction) {
        for key in [committed_key(self.id), prepared_key(self.id)] {
            transaction.delete(dispersal_key(&key));
            transaction.delete(key);
        }
        transaction.delete(restored_key(self.id));
        transaction.delete(scratch_key(self.id));
        for &table in &self.tables {
            transaction.drop_table(table);
        }
    }

    /// Notes state that a query which is not durable has spilled, for `sweep_scratch`.
    pub(crate) fn store_as_scratch(&self, transaction: &mut Transaction) -> Result<()> {
        transaction.put(scratch_key(self.id), postcard::to_stdvec(self)?);
        Ok(())
    }

    /// Removes spilled state that a crash left behind.
    pub(crate) fn sweep_scratch(store: &Store) -> Result<()> {
        for (_, bytes) in store.scan(SCRATCH_PREFIX)? {
            let mut transaction = Transaction::default();
            postcard::from_bytes::<Self>(&bytes)?.discard(&mut transaction);
            store.commit(transaction)?;
        }
        Ok(())
    }
}

impl Prepared {
    pub fn load(store: &Store, id: u64) -> Result<Option<Self>> {
        let mut prepared: Option<Self> = read(store, &prepared_key(id))?;
        if let Some(Self { checkpoint, .. }) = &mut prepared {
            checkpoint.dispersal = read(store, &dispersal_key(&prepared_key(id)))?;
        }
        Ok(prepared)
    }

    pub fn store(&self, transaction: &mut Transaction) -> Result<()> {
        let key = prepared_key(self.checkpoint.id);
        transaction.put(&key, postcard::to_stdvec(self)?);
        self.checkpoint.store_dispersal(transaction, &key)
    }
}

fn layouts(plan: &StreamPlan) -> Vec<u64> {
    let signatures = plan.nodes.iter().filter_map(Node::state_signature);
    signatures
        .map(|signature| xxhash_rust::xxh3::xxh3_64(signature.as_bytes()))
        .collect()
}

pub(crate) fn read<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<T>> {
    Ok(store
        .get(key)?
        .map(|bytes| postcard::from_bytes(&bytes))
        .transpose()?)
}

fn committed_key(id: u64) -> String {
    format!("{COMMITTED_PREFIX}{id}")
}

fn prepared_key(id: u64) -> String {
    format!("prepared/{id}")
}

fn dispersal_key(key: &str) -> String {
    format!("{DISPERSAL_PREFIX}{key}")
}

fn id_in(key: &str) -> Option<u64> {
    key.rsplit('/').next()?.parse().ok()
}

fn restored_key(id: impl std::fmt::Display) -> String {
    format!("{RESTORED}/{id}")
}

fn scratch_key(id: u64) -> String {
    format!("{SCRATCH_PREFIX}{id}")
}
