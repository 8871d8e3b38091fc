//! The workers of one attempt, which run a step at a time.

mod exchange;
mod fan_out;
mod origins;
mod step;
mod topology;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, unbounded};
pub(crate) use step::{Grounds, Rejection, Report, Save, ScanChunk, Slice, Step};
use timely::WorkerConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::{Allocator, Hooks};
pub(crate) use topology::Topology;
pub(crate) use worker::Blueprints;
use worker::Worker;

use crate::{Failure, Result};

pub(crate) struct Dataflow {
    steps: Vec<Sender<Arc<Step>>>,
    reports: Receiver<Result<Report>>,
    cancelled: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    /// Without an exchange, a worker with no chunk to decode has nothing to do.
    has_exchange: bool,
}

impl Dataflow {
    pub fn start(blueprints: Blueprints, workers: usize) -> Result<Self> {
        let hooks = Hooks::default();
        let allocators = ProcessBuilder::new_typed_vector(workers, hooks.refill, hooks.spill);
        let (report, reports) = unbounded();
        let mut dataflow = Self {
            steps: Vec::new(),
            reports,
            cancelled: Arc::default(),
            threads: Vec::new(),
            has_exchange: blueprints.topology.exchanges() > 0,
        };
        let blueprints = Arc::new(blueprints);
        for allocator in allocators {
            let (step, steps) = unbounded();
            let (blueprints, report) = (blueprints.clone(), report.clone());
            let cancelled = dataflow.cancelled.clone();
            dataflow.steps.push(step);
            dataflow.threads.push(crate::spawn("worker", move || {
                let work = || work(allocator, &blueprints, &steps, &report, &cancelled);
                let outcome = catch_unwind(AssertUnwindSafe(work));
                if let Err(failure) = outcome.unwrap_or_else(|p| Err(Failure::from_panic(p))) {
                    report.send(Err(failure)).ok();
                }
            })?);
        }
        Ok(dataflow)
    }

    /// After a failure the operators' state is of no use, and the dataflow must be dropped.
    pub fn run(&self, step: &Arc<Step>) -> Result<Report> {
        let wanted = if self.has_exchange {
            usize::MAX
        } else {
            step.slice.chunks.len().max(1)
        };
        let workers = &self.steps[..wanted.min(self.steps.len())];
        for worker in workers {
            // A worker that is gone has reported why.
            worker.send(step.clone()).ok();
        }
        let mut total = Report::default();
        for _ in workers {
            let stopped = |_| Failure::Fatal("internal error: the workers have stopped".into());
            total = total.merge(self.reports.recv().map_err(stopped)??);
        }
        total.payloads.sort_by_key(|(order, _)| *order);
        total.rejections.sort_by_key(|rejection| rejection.order);
        Ok(total)
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        self.steps.clear();
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}

fn work(
    allocator: ProcessBuilder,
    blueprints: &Blueprints,
    steps: &Receiver<Arc<Step>>,
    reports: &Sender<Result<Report>>,
    cancelled: &AtomicBool,
) -> Result<()> {
    let timely = timely::worker::Worker::new(
        WorkerConfig::default(),
        Allocator::Process(allocator.build()),
        // Without a timer timely never parks, and a worker would spin while it waits.
        Some(Instant::now()),
    );
    let mut worker = Worker::new(timely, blueprints)?;
    for step in steps {
        let Some(report) = worker.run(&step, cancelled)? else {
            break;
        };
        drop(step);
        reports.send(Ok(report)).ok();
    }
    Ok(())
}
