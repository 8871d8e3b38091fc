//! Rows that a destination rejects while its sink commits.

use std::sync::Arc;

use parking_lot::Mutex;
use rillway_connectors::{ConnectorError, OnRejected, Rejected};
use rillway_state::{Store, Transaction};

use crate::checkpoint::Prepared;
use crate::driver::Triage;
use crate::{Failure, Job, Result};

/// The runtime's end of a sink's `on_rejected`.
#[derive(Clone, Default)]
pub(crate) struct Rejections(Arc<Mutex<Inbox>>);

#[derive(Default)]
struct Inbox {
    /// The epoch that a transactional sink is committing.
    prepared: Option<Prepared>,
    triage: Triage,
    /// Why the sink was told to commit nothing.
    failure: Option<Failure>,
    /// What any other sink has reported. The driver judges it before the epoch commits.
    unjudged: Vec<Rejected>,
}

impl Rejections {
    pub fn callback(&self, job: &Job, store: &Store) -> OnRejected {
        let (inbox, job, store) = (self.0.clone(), job.clone(), store.clone());
        Arc::new(move |rows| {
            let mut inbox = inbox.lock();
            inbox
                .receive(&job, &store, rows)
                .map_err(|failure| ConnectorError::Fatal(inbox.failure.insert(failure).to_string()))
        })
    }

    /// Runs a transactional sink's commit or recovery, and adds the rejected rows to its epoch.
    pub fn during<T>(
        &self,
        prepared: &mut Option<Prepared>,
        call: impl FnOnce() -> Result<T, ConnectorError>,
    ) -> Result<T> {
        self.0.lock().prepared = prepared.take();
        let outcome = call();
        let mut inbox = self.0.lock();
        *prepared = inbox.prepared.take();
        Ok(inbox.failure.take().map_or(Ok(outcome), Err)??)
    }

    pub fn take_unjudged(&self) -> Vec<Rejected> {
        std::mem::take(&mut self.0.lock().unjudged)
    }
}

impl Inbox {
    /// The rows are durable before the sink commits, so that recovery finds them with its marker.
    fn receive(&mut self, job: &Job, store: &Store, rows: Vec<Rejected>) -> Result<()> {
        let Some(prepared) = &mut self.prepared else {
            self.unjudged.extend(rows);
            return Ok(());
        };
        let counters = &mut prepared.checkpoint.counters;
        self.triage.judge_rejected(job, rows, counters)?;
        prepared.set_aside.extend(self.triage.take());
        self.triage.tell_if_due(job);
        let mut transaction = Transaction::default();
        prepared.store(&mut transaction)?;
        Ok(store.commit(transaction)?)
    }
}
