//! The durable queries that are running, and the last status of those that are not.

use std::collections::HashMap;

use parking_lot::Mutex;
use rillway_runtime::{Checkpoint, Failure, Phase, Running, Runtime, Status};
use rillway_sql::Trigger;
use tokio::sync::{oneshot, watch};

use crate::catalog::Object;
use crate::{Error, ErrorKind, Result, hide_secrets};

struct Run {
    status: watch::Sender<Status>,
    running: Option<Running>,
}

#[derive(Default)]
pub(crate) struct Runs(Mutex<HashMap<String, Run>>);

impl Runs {
    /// Starts a query that is stopped, unless it is paused or, with `again` unset, has finished.
    pub fn start(&self, runtime: &Runtime, object: &Object, again: bool) -> Result<()> {
        let Some(id) = object.record.checkpoint else {
            return Ok(());
        };
        let checkpoint = Checkpoint::load(&runtime.store, id)?;
        let job = object.query().map(|query| &query.job);
        let finishes =
            job.is_some_and(|job| matches!(job.trigger, Trigger::AvailableNow | Trigger::Once));
        let phase = match &object.bound {
            Err(error) => Phase::Failed(Failure::Fatal(error.message.clone())),
            _ if object.record.alterations.paused => Phase::Paused,
            _ if finishes && checkpoint.finished && !again => Phase::Finished,
            _ => Phase::Running,
        };
        let status = Status::new(phase.clone(), &checkpoint);
        let mut runs = self.0.lock();
        let run = runs
            .entry(object.record.name.clone())
            .or_insert_with(|| Run {
                status: watch::Sender::new(status.clone()),
                running: None,
            });
        run.status.send_replace(status);
        if let (Phase::Running, Some(job)) = (phase, job) {
            let started = runtime.start(job.clone(), checkpoint, run.status.clone());
            let failed = |failure: &Failure| {
                run.status
                    .send_modify(|s| s.phase = Phase::Failed(failure.clone()))
            };
            run.running = Some(started.inspect_err(failed)?);
        }
        Ok(())
    }

    /// Blocks until these queries have stopped.
    pub fn stop<'a>(&self, names: impl IntoIterator<Item = &'a str>, commit: bool) {
        let mut runs = self.0.lock();
        let stopping: Vec<_> = names
            .into_iter()
            .filter_map(|n| runs.get_mut(n)?.running.take())
            .collect();
        drop(runs);
        stopping
            .iter()
            .for_each(|running| running.ask_to_stop(commit));
        stopping
            .into_iter()
            .for_each(|running| running.stop(commit));
    }

    pub fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// Closes when the query is dropped.
    pub fn watch(&self, name: &str) -> Option<watch::Receiver<Status>> {
        Some(self.0.lock().get(name)?.status.subscribe())
    }

    pub fn status(&self, name: &str) -> Option<Status> {
        Some(self.watch(name)?.borrow().clone())
    }

    pub fn flush(&self, name: &str) -> Option<oneshot::Receiver<()>> {
        Some(self.0.lock().get(name)?.running.as_ref()?.flush())
    }
}

/// What stopped or holds up a query, with the remedy.
pub(crate) fn trouble(name: &str, phase: &Phase) -> Option<String> {
    let trouble = match phase {
        Phase::Retrying(cause) => Some(cause.clone()),
        Phase::Failed(failure @ Failure::Record { .. }) => Some(format!(
            "{}. Nothing is lost: ALTER QUERY {name} RESUME SKIP sets this record aside, and \
             on_error = 'dead_letter' sets aside every such record.",
            failure.to_string().trim_end_matches('.')
        )),
        Phase::Failed(Failure::Diverged { cause, .. }) => Some(format!(
            "{cause}. To accept that, run ALTER QUERY {name} RESUME FORCE. To go on from another \
             place, PAUSE and SEEK it first, or use CREATE OR REPLACE … WITH (reset = true)."
        )),
        Phase::Failed(failure) => Some(failure.to_string()),
        _ => None,
    };
    trouble.map(|text| hide_secrets(&text).into_owned())
}

pub(crate) fn failed(name: &str, phase: &Phase) -> Error {
    let trouble = trouble(name, phase).unwrap_or_default();
    Error::new(
        ErrorKind::Failed,
        format!("query \"{name}\" failed: {trouble}"),
    )
}
