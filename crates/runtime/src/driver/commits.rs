//! Runs commits behind the steps, one at a time, and paces them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use rillway_connectors::Waker;

use crate::commit::{Committer, Epoch};
use crate::supervisor::Flush;
use crate::{Failure, Result};

/// A commit is followed by this many times its cost in work, which keeps it under a tenth.
const REST_FACTOR: u32 = 9;
/// This much of a commit is taken to be waiting for the disk, which costs no CPU.
const SYNC_ALLOWANCE: Duration = Duration::from_millis(20);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// The longest rest when quiet, and the shortest in a backlog.
const USUAL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);

struct InFlight {
    /// What the workers spent on saving its state.
    saving: Duration,
    flushes: Vec<Flush>,
}

pub(super) struct Commits {
    epochs: Option<Sender<Epoch>>,
    outcomes: Receiver<Result<Duration>>,
    thread: Option<JoinHandle<()>>,
    in_flight: Option<InFlight>,
    ended: bool,
    last_started: Instant,
    rest: Duration,
}

impl Commits {
    pub fn start(mut committer: Committer, wake: Waker) -> Result<Self> {
        let (epochs, queue) = bounded(1);
        let (outcome, outcomes) = bounded(1);
        let thread = crate::spawn("committer", move || {
            for epoch in queue {
                let committed = catch_unwind(AssertUnwindSafe(|| committer.commit(epoch)));
                outcome
                    .send(committed.unwrap_or_else(|p| Err(Failure::from_panic(p))))
                    .ok();
                wake();
            }
        })?;
        Ok(Self {
            epochs: Some(epochs),
            outcomes,
            thread: Some(thread),
            in_flight: None,
            ended: false,
            last_started: Instant::now(),
            rest: Duration::ZERO,
        })
    }

    /// When the next commit may start, unless one is running.
    pub fn due(&self, backlog: bool) -> Option<Instant> {
        let rest = match backlog {
            true => self.rest.clamp(USUAL_INTERVAL, LONGEST_INTERVAL),
            false => self.rest.clamp(SHORTEST_INTERVAL, USUAL_INTERVAL),
        };
        self.in_flight.is_none().then_some(self.last_started + rest)
    }

    pub fn submit(&mut self, epoch: Epoch, saving: Duration) -> Result<()> {
        self.wait()?;
        self.last_started = Instant::now();
        self.in_flight = Some(InFlight {
            saving,
            flushes: Vec::new(),
        });
        self.epochs
            .as_ref()
            .and_then(|epochs| epochs.send(epoch).ok())
            .ok_or_else(stopped)
    }

    /// Answers `flushes` once everything submitted has committed.
    pub fn answer(&mut self, flushes: Vec<Flush>) {
        match &mut self.in_flight {
            Some(in_flight) => in_flight.flushes.extend(flushes),
            None => flushes.into_iter().for_each(|flush| _ = flush.send(())),
        }
    }

    /// Whether a commit has ended since the last call.
    pub fn check(&mut self) -> Result<bool> {
        if !self.outcomes.is_empty() {
            self.wait()?;
        }
        Ok(std::mem::take(&mut self.ended))
    }

    pub fn wait(&mut self) -> Result<()> {
        let Some(InFlight { saving, flushes }) = self.in_flight.take() else {
            return Ok(());
        };
        let cost = self.outcomes.recv().map_err(|_| stopped())??;
        self.rest = (saving + cost.saturating_sub(SYNC_ALLOWANCE)) * REST_FACTOR;
        self.ended = true;
        self.answer(flushes);
        Ok(())
    }
}

impl Drop for Commits {
    /// The next attempt must find this one's last commit done or failed.
    fn drop(&mut self) {
        self.epochs = None;
        self.thread.take().map(JoinHandle::join);
    }
}

fn stopped() -> Failure {
    Failure::Fatal("internal error: the committer has stopped".into())
}
