//! Merges runs in the background. Small merges have their own thread, so a large one never delays them.

pub(crate) mod policy;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};

use crate::commit::commit;
use crate::error::{IoContext, Result, StateError};
use crate::manifest::Owner;
use crate::run::{Access, Merge, Run, RunWriter};
use crate::shelf::{Listed, Shelf, ShelfState};
use crate::store::Shared;
use crate::transaction::Transaction;

/// Low in tests, so that they have large merges.
const SMALL_MERGE_BYTES: u64 = if cfg!(test) { 256 << 10 } else { 4 << 20 };
/// The small merges that share one commit.
const SMALL_MERGES_AT_ONCE: usize = 32;
/// Each input holds a file open and a block in memory.
const MAX_INPUTS: usize = 128;
/// Only the end of a log has runs to merge.
const LOG_TAIL: usize = 1024;
/// With more settled runs than this, a table is written faster than it is merged.
const MAX_BACKLOG: usize = 96;
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A finished merge.
pub(crate) struct Replacement {
    pub inputs: Vec<Listed>,
    pub merged: Arc<Run>,
}

struct Job {
    shelf: Arc<Shelf>,
    inputs: Vec<Listed>,
    drop_tombstones: bool,
    as_file: bool,
}

impl Job {
    fn is_large(&self) -> bool {
        self.inputs
            .iter()
            .map(|input| input.run.info.bytes)
            .sum::<u64>()
            > SMALL_MERGE_BYTES
    }
}

#[derive(Default)]
pub(crate) struct Compactor {
    queue: Mutex<Queue>,
    job_finished: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Queue {
    /// For small and for large merges; empty when stopped.
    lanes: Vec<Sender<Job>>,
    unfinished: usize,
}

impl Compactor {
    pub(crate) fn start(store: &Arc<Shared>) -> Result<()> {
        for at_once in [SMALL_MERGES_AT_ONCE, 1] {
            let (lane, jobs) = crossbeam_channel::unbounded();
            let shared = Arc::clone(store);
            let thread = std::thread::Builder::new()
                .name("rillway-compact".into())
                .spawn(move || work(&shared, &jobs, at_once))
                .context("start compaction of", &store.dir)?;
            store.compactor.queue.lock().lanes.push(lane);
            store.compactor.threads.lock().push(thread);
        }
        Ok(())
    }

    pub(crate) fn stop(&self) {
        self.queue.lock().lanes.clear();
        for thread in self.threads.lock().drain(..) {
            let _ = thread.join();
        }
    }

    pub(crate) fn wait_until_idle(&self) {
        self.job_finished
            .wait_while(&mut self.queue.lock(), |queue| queue.unfinished > 0);
    }

    /// Holds back a table's writer while its merges are far behind, which bounds disk use and reads.
    pub(crate) fn wait_for_backlog(&self, shelf: &Shelf) {
        loop {
            let state = shelf.state.lock();
            if state.merging.is_empty() || settled(&state).len() <= MAX_BACKLOG {
                return;
            }
            let mut queue = self.queue.lock();
            drop(state);
            if queue.unfinished == 0 {
                return;
            }
            self.job_finished.wait(&mut queue);
        }
    }

    /// Starts the merges that `shelf` needs.
    pub(crate) fn consider(&self, shelf: &Arc<Shelf>) {
        let mut state = shelf.state.lock();
        if state
            .merge_failed_at
            .is_some_and(|at| at.elapsed() < RETRY_AFTER)
        {
            return;
        }
        while let Some(job) = choose(shelf, &state) {
            state
                .merging
                .extend(job.inputs.iter().map(|input| input.run.info.id));
            state.has_large_merge |= job.is_large();
            let mut queue = self.queue.lock();
            let lane = queue.lanes.get(usize::from(job.is_large()));
            let queued = lane.is_some_and(|lane| lane.send(job).is_ok());
            queue.unfinished += usize::from(queued);
        }
    }

    fn finish(&self, job: Job, outcome: &Result<()>) {
        let mut state = job.shelf.state.lock();
        for input in &job.inputs {
            state.merging.remove(&input.run.info.id);
        }
        state.has_large_merge &= !job.is_large();
        match outcome {
            Ok(()) | Err(StateError::Closed | StateError::Stale(_)) => {}
            Err(error) => {
                tracing::warn!("cannot compact {}: {error}", job.shelf.owner);
                state.merge_failed_at = Some(Instant::now());
            }
        }
        drop(state);
        drop(job.inputs);
        self.consider(&job.shelf);
        self.queue.lock().unfinished -= 1;
        self.job_finished.notify_all();
    }
}

fn settled(state: &ShelfState) -> &[Listed] {
    let runs = &state.listing.runs;
    &runs[..runs.partition_point(|listed| Some(listed.slot.last) <= state.listing.settled)]
}

fn choose(shelf: &Arc<Shelf>, state: &ShelfState) -> Option<Job> {
    let runs = &state.listing.runs;
    let is_table = matches!(shelf.owner, Owner::Table(_));
    let mut candidates = match is_table {
        true => settled(state),
        false => &runs[runs.len().saturating_sub(LOG_TAIL)..],
    };
    if state.has_large_merge {
        let mut bytes = 0;
        let small = candidates.iter().rev().take_while(|listed| {
            bytes += listed.run.info.bytes;
            bytes <= SMALL_MERGE_BYTES
        });
        candidates = &candidates[candidates.len() - small.count()..];
    }
    let is_oldest = |listed: &Listed| Arc::ptr_eq(&listed.run, &runs[0].run);
    let mut stretches = candidates.split(|listed| state.merging.contains(&listed.run.info.id));
    stretches.find_map(|free| {
        let infos: Vec<_> = free.iter().map(|listed| &listed.run.info).collect();
        let (range, as_file) = match is_table {
            true => (policy::for_table(&infos, is_oldest(free.first()?))?, false),
            false => policy::for_log(&infos)?,
        };
        Some(Job {
            shelf: Arc::clone(shelf),
            drop_tombstones: is_oldest(&free[range.start]),
            inputs: free[range].iter().take(MAX_INPUTS).cloned().collect(),
            as_file,
        })
    })
}

fn work(store: &Shared, jobs: &Receiver<Job>, at_once: usize) {
    while let Ok(first) = jobs.recv() {
        let mut transaction = Transaction::default();
        let mut merged_jobs = Vec::new();
        for job in std::iter::once(first).chain(jobs.try_iter()).take(at_once) {
            match merge(store, &job) {
                Ok(merged) => {
                    let inputs = job.inputs.clone();
                    transaction
                        .intent(&job.shelf)
                        .replacements
                        .push(Replacement { inputs, merged });
                    merged_jobs.push(job);
                }
                Err(error) => store.compactor.finish(job, &Err(error)),
            }
        }
        let outcome = commit(store, transaction);
        merged_jobs
            .into_iter()
            .for_each(|job| store.compactor.finish(job, &outcome));
    }
}

fn merge(store: &Shared, job: &Job) -> Result<Arc<Run>> {
    let still_wanted = || match job.shelf.state.lock().dropped {
        true => Err(StateError::Stale(job.shelf.owner.to_string())),
        false => store.ensure_open(),
    };
    still_wanted()?;
    let inputs = job.inputs.iter().map(|input| &input.run);
    let mut writer = RunWriter::new(&store.segments, job.shelf.owner).syncing_as_it_goes();
    Merge::new(inputs, &[], Access::Once)?.write(&mut writer, job.drop_tombstones, still_wanted)?;
    match job.as_file {
        true => writer.finish_as_file(),
        false => writer.finish(),
    }
}
