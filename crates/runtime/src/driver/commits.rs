//! Runs commits behind the steps, one at a time, and paces them.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use rillway_connectors::Waker;

use crate::commit::{Committer, Epoch};
use crate::supervisor::Flush;
use crate::{Failure, Result};

/// A commit is followed by this many times its cost in work, which keeps it under a tenth.
const REST_FACTOR: u32 = 9;
/// This much of a commit is taken to be waiting for the disk, which costs no CPU.
const SYNC_ALLOWANCE: Duration = Duration::from_millis(20);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// For a sink that has its results already. A commit then only bounds what a crash repeats.
const SHORTEST_INTERVAL_IF_EAGER: Duration = Duration::from_millis(250);
/// The longest rest when quiet, and the shortest in a backlog.
const USUAL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// New state is committed once each worker has this much, so the disk takes it while they go on.
const GROWTH_PER_WORKER: usize = 96 << 20;

/// The least and the most time between commits.
pub(super) struct Pace {
    when_quiet: (Duration, Duration),
    in_backlog: (Duration, Duration),
    /// The growth of the cached state that cuts a rest short.
    growth: usize,
}

impl Pace {
    pub fn by_cost(is_eager: bool, workers: usize) -> Self {
        let shortest = match is_eager {
            true => SHORTEST_INTERVAL_IF_EAGER,
            false => SHORTEST_INTERVAL,
        };
        Self {
            when_quiet: (shortest, USUAL_INTERVAL),
            in_backlog: (USUAL_INTERVAL, LONGEST_INTERVAL),
            growth: GROWTH_PER_WORKER * workers,
        }
    }

    pub fn fixed(interval: Duration) -> Self {
        Self {
            when_quiet: (interval, interval),
            in_backlog: (interval, interval),
            growth: usize::MAX,
        }
    }
}

enum Task {
    Commit(Box<Epoch>),
    /// Publishes what is committed, and then answers.
    Publish(Vec<Flush>),
}

pub(super) struct Commits {
    tasks: Option<Sender<Task>>,
    /// The cost of each commit, and last the failure that ended the thread, if one did.
    outcomes: Receiver<Result<Duration>>,
    thread: Option<JoinHandle<()>>,
    /// For the commit in flight: what the workers spent on saving its state.
    in_flight: Option<Duration>,
    ended: bool,
    last_started: Instant,
    rest: Duration,
    /// The size of the cached state at the last commit.
    cached: usize,
    pace: Pace,
}

impl Commits {
    pub fn start(mut committer: Committer, pace: Pace, wake: Waker) -> Result<Self> {
        let (tasks, queue) = unbounded();
        let (outcome, outcomes) = unbounded();
        let thread = crate::spawn("committer", move || {
            let report = |result| {
                outcome.send(result).ok();
                wake();
            };
            let work = || work(&mut committer, &queue, |cost| report(Ok(cost)));
            if let Err(failure) = Failure::catching(work) {
                report(Err(failure));
            }
        })?;
        Ok(Self {
            tasks: Some(tasks),
            outcomes,
            thread: Some(thread),
            in_flight: None,
            ended: false,
            last_started: Instant::now(),
            rest: Duration::ZERO,
            cached: 0,
            pace,
        })
    }

    /// When the next commit may start, unless one is running.
    pub fn due(&self, backlog: bool) -> Option<Instant> {
        let (least, most) = match backlog {
            true => self.pace.in_backlog,
            false => self.pace.when_quiet,
        };
        let due = self.last_started.checked_add(self.rest.clamp(least, most));
        due.filter(|_| self.in_flight.is_none())
    }

    /// Whether the state has outgrown the last commit. A commit may rewrite all of it, so the
    /// growth must also be in proportion.
    pub fn is_outgrown(&self, cached: usize) -> bool {
        let growth = self.pace.growth.max(self.cached / 4);
        self.in_flight.is_none() && cached.saturating_sub(self.cached) >= growth
    }

    pub fn submit(&mut self, epoch: Epoch, saving: Duration, cached: usize) -> Result<()> {
        self.wait()?;
        self.cached = cached;
        self.last_started = Instant::now();
        self.in_flight = Some(saving);
        self.send(Task::Commit(Box::new(epoch)));
        Ok(())
    }

    /// Answers `flushes` once everything submitted is committed and visible.
    pub fn answer(&mut self, flushes: Vec<Flush>) {
        if !flushes.is_empty() {
            self.send(Task::Publish(flushes));
        }
    }

    /// A thread that is gone has left its failure in `outcomes`.
    fn send(&self, task: Task) {
        self.tasks.as_ref().map(|tasks| tasks.send(task));
    }

    /// Whether a commit has ended since the last call.
    pub fn check(&mut self) -> Result<bool> {
        while let Ok(outcome) = self.outcomes.try_recv() {
            self.note(outcome?);
        }
        Ok(std::mem::take(&mut self.ended))
    }

    fn wait(&mut self) -> Result<()> {
        if self.in_flight.is_some() {
            let cost = self.outcomes.recv().map_err(|_| stopped())??;
            self.note(cost);
        }
        Ok(())
    }

    fn note(&mut self, cost: Duration) {
        let saving = self.in_flight.take().unwrap_or_default();
        self.rest = (saving + cost.saturating_sub(SYNC_ALLOWANCE)) * REST_FACTOR;
        self.ended = true;
    }

    /// Waits until everything submitted is committed and visible, or `check` has a failure to give.
    pub fn finish(&mut self) {
        self.tasks = None;
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Commits {
    /// The next attempt must find this one's last commit done or failed.
    fn drop(&mut self) {
        self.finish();
    }
}

fn work(
    committer: &mut Committer,
    tasks: &Receiver<Task>,
    committed: impl Fn(Duration),
) -> Result<()> {
    loop {
        let task = match committer.publish_due() {
            // A queue that is never empty must not put it off.
            Some(due) if due <= Instant::now() => {
                committer.publish()?;
                tasks.recv_timeout(SHORTEST_INTERVAL)
            }
            Some(due) => tasks.recv_deadline(due),
            None => tasks.recv().map_err(RecvTimeoutError::from),
        };
        match task {
            Ok(Task::Commit(epoch)) => committed(committer.commit(*epoch)?),
            Ok(Task::Publish(flushes)) => {
                committer.publish()?;
                flushes.into_iter().for_each(|flush| _ = flush.send(()));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return committer.publish(),
        }
    }
}

fn stopped() -> Failure {
    Failure::Fatal("internal error: the committer has stopped".into())
}
