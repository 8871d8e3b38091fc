//! The commit protocol, and recovery from any point in it.
//!
//! An epoch with output for a transactional sink is (a) stored as prepared, (b) committed by the
//! sink together with a marker, and (c) stored as committed. Every other epoch is (c) alone, with
//! an inner table's rows in the same transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connectors::{Marker, Payload};
use rillway_failpoint::reach;
use rillway_state::{Parcel, Table, Transaction};
use tokio::sync::watch;

use crate::checkpoint::{Checkpoint, Prepared};
use crate::cluster::Partners;
use crate::relation::{Relation, Shape, Write};
use crate::set_aside::SetAsideRow;
use crate::sinks::OpenSink;
use crate::status::{note, waiting_for_sink};
use crate::{Failure, Result, Runtime, Status};

/// Where an epoch's output goes when it commits.
pub(crate) enum Target {
    /// The sink has had each step as it ended.
    Delivered,
    /// Likewise, and nothing is stored but state that does not fit in memory.
    Scratch,
    Transactional(OpenSink),
    Inner {
        relation: Arc<Relation>,
        overwrite: bool,
    },
}

impl Target {
    /// Whether what it has had is known after a restore.
    fn keeps_progress(&self) -> bool {
        match self {
            Self::Delivered => false,
            Self::Inner { relation, .. } => *relation.shape() != Shape::Outbox,
            Self::Transactional(open) => open.sink.marks_destination(),
            Self::Scratch => true,
        }
    }

    fn hold_spool(&self) -> Option<impl Drop + use<>> {
        match self {
            Self::Transactional(open) => open.spool.hold(),
            _ => None,
        }
    }

    fn ensure_room(&self, payloads: &[Payload]) -> Result<()> {
        match self {
            Self::Transactional(open) if !payloads.is_empty() => {
                let bytes = payloads.iter().map(|payload| payload.bytes).sum();
                Ok(open.spool.ensure_room(bytes)?)
            }
            _ => Ok(()),
        }
    }

    fn publish(&mut self) -> Result<()> {
        if let Self::Transactional(open) = self {
            reach("publish.before")?;
            open.sink.publish()?;
            reach("publish.after")?;
        }
        Ok(())
    }
}

pub(crate) struct Epoch {
    pub checkpoint: Checkpoint,
    pub payloads: Vec<Payload>,
    pub set_aside: Vec<SetAsideRow>,
}

pub(crate) struct Committer {
    runtime: Runtime,
    query: String,
    target: Target,
    status: watch::Sender<Status>,
    pub tables: Vec<Table>,
    pub partners: Option<Partners>,
    marker: Option<Marker>,
    /// Rows that the sink has rejected in this attempt, which the driver still counts as output.
    rejected: u64,
}

impl Committer {
    /// Fences the old writer, and restores the epoch that the sink holds into `checkpoint`.
    pub fn recover(
        runtime: &Runtime,
        query: &str,
        mut target: Target,
        status: watch::Sender<Status>,
        checkpoint: &mut Checkpoint,
    ) -> Result<Self> {
        let store = &runtime.store;
        let mut prepared = Prepared::load(store, checkpoint.id)?;
        let restored = checkpoint.is_restored(store)?;
        if restored && !target.keeps_progress() {
            let cause = "it was restored from a backup, and cannot tell what its sink or \
                         subscriber has had since. Going on repeats that output";
            return Err(Failure::Diverged {
                cause: cause.into(),
                held: checkpoint.marker,
            });
        }
        let _spool = target.hold_spool();
        let held = match &mut target {
            Target::Transactional(OpenSink {
                sink, rejections, ..
            }) => waiting_for_sink(&status, || {
                rejections.during(&mut prepared, || sink.recover())
            })?,
            _ => checkpoint.marker,
        };
        reach("recover.fenced")?;
        let in_doubt = prepared.is_some();
        let mut set_aside = Vec::new();
        match prepared {
            Some(prepared) if prepared.checkpoint.marker == held => {
                (*checkpoint, set_aside) = (prepared.checkpoint, prepared.set_aside);
            }
            _ if checkpoint.marker == held => {}
            _ => return Err(foreign_progress(checkpoint.marker, held, restored)),
        }
        if let Target::Transactional(OpenSink { sink, .. }) = &mut target {
            sink.tidy()?;
        }
        let tables = checkpoint
            .tables
            .iter()
            .map(|&id| store.table(id, checkpoint.epoch));
        let mut committer = Self {
            runtime: runtime.clone(),
            query: query.to_owned(),
            target,
            status,
            tables: tables.collect::<Result<_, _>>()?,
            partners: None,
            marker: held,
            rejected: 0,
        };
        reach("recover.rolled_back")?;
        if in_doubt {
            committer.conclude(
                Transaction::default(),
                checkpoint.clone(),
                &set_aside,
                Vec::new(),
            )?;
        }
        Ok(committer)
    }

    /// Returns the time spent here, which leaves out waiting for the sink.
    pub fn commit(&mut self, epoch: Epoch) -> Result<Duration> {
        let Epoch {
            mut checkpoint,
            mut payloads,
            mut set_aside,
        } = epoch;
        let started = Instant::now();
        if let Some(partners) = &self.partners {
            partners.collect(&mut checkpoint, &mut payloads)?;
        }
        let _spool = self.target.hold_spool();
        reach("commit.begun")?;
        let mut waited = Duration::ZERO;
        // A spool that grew until the disk was full could never be published.
        if self.target.ensure_room(&payloads).is_err() {
            waiting_for_sink(&self.status, || self.target.publish())?;
            waited = started.elapsed();
            self.target.ensure_room(&payloads)?;
        }
        let mut transaction = Transaction::default();
        for table in &self.tables {
            transaction.seal(table, checkpoint.epoch);
        }
        checkpoint.marker = self.marker;
        let counters = &mut checkpoint.counters;
        counters.rows_out = counters.rows_out.saturating_sub(self.rejected);
        counters.rows_rejected += self.rejected;
        let parcels = checkpoint.dispersal.iter().flat_map(|d| d.parcels());
        let own = self.tables.iter().map(Table::bytes);
        counters.state_bytes = own.chain(parcels.map(Parcel::bytes)).sum();
        if let Target::Transactional(OpenSink {
            sink, rejections, ..
        }) = &mut self.target
            && !payloads.is_empty()
        {
            // A sink's epochs only rise, even after the query has adopted a later marker.
            let next = self.marker.map_or(0, |marker| marker.epoch + 1);
            let marker = Marker {
                epoch: checkpoint.epoch.max(next),
                token: rand::random(),
            };
            checkpoint.marker = Some(marker);
            let rejected_before = checkpoint.counters.rows_rejected;
            let prepared = Prepared {
                checkpoint,
                set_aside,
            };
            prepared.store(&mut transaction)?;
            self.runtime
                .store
                .commit(std::mem::take(&mut transaction))?;
            reach("commit.prepared")?;

            let sending = Instant::now();
            let send = || sink.commit(std::mem::take(&mut payloads), marker);
            let mut prepared = Some(prepared);
            waiting_for_sink(&self.status, || rejections.during(&mut prepared, send))?;
            Prepared {
                checkpoint,
                set_aside,
            } = prepared.expect("it is given back");
            reach("commit.sent")?;
            self.rejected += checkpoint.counters.rows_rejected - rejected_before;
            self.marker = Some(marker);
            waited += sending.elapsed();
        }
        self.conclude(transaction, checkpoint, &set_aside, payloads)?;
        self.partners.iter().for_each(Partners::committed);
        let took = started.elapsed();
        note(&self.status, |activity| activity.committing += took);
        Ok(took.saturating_sub(waited))
    }

    /// Makes visible what the sink has committed and holds back.
    pub fn publish(&mut self) -> Result<()> {
        let _spool = self.target.hold_spool();
        match self.publish_due() {
            Some(_) => waiting_for_sink(&self.status, || self.target.publish()),
            None => self.target.publish(),
        }
    }

    pub fn publish_due(&self) -> Option<Instant> {
        match &self.target {
            Target::Transactional(open) => open.sink.publish_due(),
            _ => None,
        }
    }

    fn conclude(
        &mut self,
        mut transaction: Transaction,
        checkpoint: Checkpoint,
        set_aside: &[SetAsideRow],
        payloads: Vec<Payload>,
    ) -> Result<()> {
        // Once it is stored as finished, no restart opens its sink.
        if checkpoint.finished {
            self.target.publish()?;
        }
        for table in &self.tables {
            transaction.settle(table, checkpoint.epoch);
        }
        let mut staged = Vec::new();
        if let Target::Inner {
            relation,
            overwrite,
        } = &self.target
        {
            let replaces = *overwrite && !payloads.is_empty();
            let watermark = checkpoint.watermark;
            let write = Write {
                replaces,
                watermark,
                ..Write::payloads(payloads)
            };
            staged.push(relation.stage(&mut transaction, write)?);
        }
        if let Target::Scratch = self.target {
            checkpoint.store_as_scratch(&mut transaction)?;
        } else {
            checkpoint.store(&mut transaction)?;
            staged.extend(self.runtime.set_aside.stage(
                &mut transaction,
                &self.query,
                set_aside,
            )?);
        }
        self.runtime.store.commit(transaction)?;
        staged.into_iter().for_each(|staged| staged.publish());
        reach("commit.stored")?;
        self.status
            .send_modify(|status| status.committed(checkpoint));
        Ok(())
    }
}

fn foreign_progress(ours: Option<Marker>, held: Option<Marker>, restored: bool) -> Failure {
    let ours = ours.map_or(0, |marker| marker.epoch);
    let cause = match held.map(|held| held.epoch) {
        Some(held) if restored && held > ours => format!(
            "the sink is ahead of the backup that this query was restored from: it holds epoch \
             {held}, and the backup epoch {ours}. Going on repeats the output in between"
        ),
        Some(held) if held < ours => format!(
            "the sink holds another writer's progress, or has lost rows: it is at epoch {held}, \
             where this data directory last wrote epoch {ours}. Going on repeats what a copy of \
             the directory wrote, and does not bring back what is lost"
        ),
        Some(held) => format!(
            "the sink holds another writer's progress: its epoch {held}, where this data directory \
             last wrote epoch {ours}. A copy of the directory has run the query, and going on \
             repeats what that wrote"
        ),
        None => format!(
            "the sink has lost its record of epoch {ours}, which this query committed. If it has \
             lost rows too, going on does not bring them back"
        ),
    };
    Failure::Diverged { cause, held }
}
