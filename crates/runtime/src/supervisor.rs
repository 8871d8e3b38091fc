//! Keeps one query running: a thread that makes attempt after attempt.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError, unbounded};
use rillway_connectors::Waker;
use rillway_state::Transaction;
use tokio::sync::{oneshot, watch};

use crate::checkpoint::Checkpoint;
use crate::driver::{Driver, Ending};
use crate::{Failure, Job, Phase, Result, Runtime, Status};

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3);
/// How long a new attempt that commits no rows must last before its outage counts as over.
const PROBATION: Duration = Duration::from_secs(2);

pub(crate) type Flush = oneshot::Sender<()>;

pub(crate) enum Command {
    Flush(Flush),
    Stop { commit: bool },
}

/// Dropping it stops the query without a commit, and without waiting.
pub struct Running {
    commands: Sender<Command>,
    wake: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    /// Answers once all input that exists now is committed. If the attempt ends first the answer
    /// is dropped, and the status says why.
    pub fn flush(&self) -> oneshot::Receiver<()> {
        let (flush, answer) = oneshot::channel();
        self.send(Command::Flush(flush));
        answer
    }

    /// Starts to stop, so that many queries can do so at once.
    pub fn ask_to_stop(&self, commit: bool) {
        self.send(Command::Stop { commit });
    }

    /// Blocks until the query has stopped. The phase is left for the caller to set.
    pub fn stop(mut self, commit: bool) {
        self.ask_to_stop(commit);
        self.thread.take().map(JoinHandle::join);
    }

    fn send(&self, command: Command) {
        self.commands.send(command).ok();
        (self.wake)();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.ask_to_stop(false);
    }
}

/// The query's own end of its handle.
pub(crate) struct Control {
    /// For the log. A client's query has none, and the client is told instead.
    name: Option<String>,
    pub status: watch::Sender<Status>,
    pub wake: Waker,
    /// An attempt has shown that the query multiplies its rows too much for ordinary steps.
    pub small_steps: bool,
    /// Not crossbeam's, which yields before it sleeps: a thread that has yielded is not woken early.
    woken: mpsc::Receiver<()>,
    commands: Receiver<Command>,
    /// Arrived between attempts.
    flushes: Vec<Flush>,
    stop: Option<bool>,
    back_off: Duration,
    /// The end of `PROBATION`, and the rows that had been committed when it began.
    probation: Option<(Instant, u64)>,
}

impl Control {
    pub fn next_command(&mut self) -> Option<Command> {
        let has_passed = |(end, rows): &mut (Instant, u64)| {
            *end <= Instant::now() || self.status.borrow().counters.rows_in > *rows
        };
        if self.probation.take_if(has_passed).is_some() {
            self.recovered();
        }
        self.collect();
        let stop = self.stop.map(|commit| Command::Stop { commit });
        stop.or_else(|| self.flushes.pop().map(Command::Flush))
    }

    fn collect(&mut self) {
        while self.stop.is_none() {
            match self.commands.try_recv() {
                Ok(Command::Flush(flush)) => self.flushes.push(flush),
                Ok(Command::Stop { commit }) => self.stop = Some(commit),
                Err(TryRecvError::Disconnected) => self.stop = Some(false),
                Err(TryRecvError::Empty) => break,
            }
        }
    }

    /// Sleeps until a source, a commit or a command has news.
    pub fn wait(&self, deadline: Option<Instant>) {
        let probation = self.probation.map(|(end, _)| end);
        match deadline.into_iter().chain(probation).min() {
            Some(deadline) => {
                let time = deadline.saturating_duration_since(Instant::now());
                self.woken.recv_timeout(time).ok()
            }
            None => self.woken.recv().ok(),
        };
    }

    /// Shows an outage, and sleeps longer each time. Only a stop cuts it short.
    pub fn back_off(&mut self, cause: String) {
        if let Some(query) = &self.name
            && self.back_off == FIRST_BACK_OFF
        {
            tracing::warn!(query, cause, "a query is retrying");
        }
        self.probation = None;
        self.status
            .send_modify(|status| status.phase = Phase::Retrying(cause));
        let deadline = Instant::now() + self.back_off;
        self.back_off = (self.back_off * 2).min(LONGEST_BACK_OFF);
        self.collect();
        while self.stop.is_none() && Instant::now() < deadline {
            self.wait(Some(deadline));
            self.collect();
        }
    }

    /// That an attempt starts and reads does not show that it can commit.
    fn begin_probation(&mut self, rows: u64) {
        if self.back_off != FIRST_BACK_OFF {
            self.probation = Some((Instant::now() + PROBATION, rows));
        }
    }

    pub fn recovered(&mut self) {
        if self.probation.is_none()
            && std::mem::replace(&mut self.back_off, FIRST_BACK_OFF) != FIRST_BACK_OFF
        {
            if let Some(query) = &self.name {
                tracing::info!(query, "a query has recovered");
            }
            self.status
                .send_modify(|status| status.phase = Phase::Running);
        }
    }
}

impl Runtime {
    /// Runs `job` from `checkpoint`, which a durable job must have stored.
    pub fn start(
        &self,
        job: Job,
        checkpoint: Checkpoint,
        status: watch::Sender<Status>,
    ) -> Result<Running> {
        let (waker, woken) = mpsc::sync_channel(1);
        let wake: Waker = Arc::new(move || _ = waker.try_send(()));
        let (sender, commands) = unbounded();
        status.send_replace(Status::new(Phase::Running, &checkpoint));
        let control = Control {
            name: job.is_durable().then(|| job.name.clone()),
            status,
            wake: wake.clone(),
            small_steps: false,
            woken,
            commands,
            flushes: Vec::new(),
            stop: None,
            back_off: FIRST_BACK_OFF,
            probation: None,
        };
        let runtime = self.clone();
        let thread = crate::spawn("driver", move || {
            runtime.supervise(&job, &checkpoint, control)
        })?;
        Ok(Running {
            commands: sender,
            wake,
            thread: Some(thread),
        })
    }

    fn supervise(&self, job: &Job, start: &Checkpoint, mut control: Control) {
        let phase = loop {
            match Failure::catching(|| self.attempt(job, start, &mut control)) {
                Ok(Ending::Finished) => break Some(Phase::Finished),
                Ok(Ending::Stopped) => break None,
                Ok(Ending::Moved) => {}
                Err(Failure::Outage(cause)) => control.back_off(cause),
                Err(Failure::Swollen(_)) if job.is_durable() && !control.small_steps => {
                    control.small_steps = true;
                }
                Err(failure) => break Some(Phase::Failed(failure)),
            }
            if control.stop.is_some() {
                break None;
            }
        };
        if !job.is_durable() && !start.tables.is_empty() {
            let mut transaction = Transaction::default();
            start.discard(&mut transaction);
            // What this leaves behind is swept at the next start.
            self.store.commit(transaction).ok();
        }
        if let Some(phase) = phase {
            match (&control.name, &phase) {
                (Some(query), Phase::Failed(cause)) => {
                    tracing::error!(query, %cause, "a query has failed")
                }
                (Some(query), _) => tracing::info!(query, "a query has finished"),
                (None, _) => {}
            }
            control.status.send_modify(|status| status.phase = phase);
        }
    }

    fn attempt(&self, job: &Job, start: &Checkpoint, control: &mut Control) -> Result<Ending> {
        let checkpoint = if job.is_durable() {
            let checkpoint = Checkpoint::load(&self.store, start.id)?;
            control.begin_probation(checkpoint.counters.rows_in);
            checkpoint
        } else {
            start.clone()
        };
        let mut driver = Driver::start(self, job, checkpoint, control)?;
        match driver.run() {
            // Starting again would send the client its rows twice.
            Err(Failure::Outage(cause)) if !job.is_durable() && driver.has_stepped() => {
                Err(Failure::Fatal(cause))
            }
            ending => ending,
        }
    }
}
