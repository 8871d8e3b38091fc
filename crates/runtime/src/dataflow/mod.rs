//! The workers of one attempt in one process, which run a step at a time.

mod alarm;
mod exchange;
mod fan_out;
mod layout;
mod mail;
mod origins;
mod pipe;
mod post;
mod step;
mod topology;
mod worker;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub(crate) use alarm::Alarm;
use crossbeam_channel::{Receiver, Sender, unbounded};
pub(crate) use layout::Layout;
use mail::Tray;
pub(crate) use origins::trace_rest;
use parking_lot::Mutex;
use pipe::Pipe;
pub use pipe::exchanged_bytes;
use post::Post;
use rillway_cluster::Link;
pub(crate) use step::{Cue, Grounds, Order, Rejection, Report, Save, ScanChunk, Slice, Step};
use timely::WorkerConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::{
    CommsGuard, initialize_networking_from_sockets,
};
use timely::communication::{Allocator, Hooks};
pub(crate) use topology::Topology;
pub(crate) use worker::Blueprints;
use worker::Worker;

use crate::{Failure, Result};

/// A step is small with this much input at most, after one whose work took less than `LIGHT_WORK`.
const SMALL_STEP_BYTES: usize = 32 << 10;
const LIGHT_WORK: Duration = Duration::from_millis(1);
/// With more than this in open windows or under timers, one row may set off a lot of work.
const LIGHT_STATE_BYTES: usize = 16 << 20;

/// A process's place in an attempt.
pub(crate) struct Site {
    pub layout: Layout,
    pub process: usize,
    /// By process. There are none if the plan has no exchange, or only one process.
    pub links: Vec<Option<Link>>,
    pub alarm: Arc<Alarm>,
}

pub(crate) struct Dataflow {
    site: Arc<Site>,
    /// Each is run by its own thread or by the caller's, never by both in one step.
    workers: Vec<Arc<Mutex<Worker>>>,
    steps: Vec<Sender<Arc<Step>>>,
    reports: Receiver<Result<Report>>,
    threads: Vec<JoinHandle<()>>,
    /// Waits for timely's network threads, once the others have ended.
    _network: Option<CommsGuard>,
    /// Without an exchange, a worker with no chunk to decode has nothing to do.
    has_exchange: bool,
    /// Going by the last step, a few rows will be little work.
    is_light: Cell<bool>,
}

impl Dataflow {
    pub fn start(blueprints: Blueprints, site: Site) -> Result<Self> {
        let mut workers = Vec::new();
        for index in site.layout.workers_of(site.process) {
            let worker = Worker::new(index, site.layout.workers(), &blueprints)?;
            workers.push(Arc::new(Mutex::new(worker)));
        }
        let (allocators, network) = allocate(&site)?;
        let (report, reports) = unbounded();
        let mut dataflow = Self {
            site: Arc::new(site),
            workers,
            steps: Vec::new(),
            reports,
            threads: Vec::new(),
            _network: network,
            has_exchange: blueprints.topology.exchanges() > 0,
            is_light: Cell::new(false),
        };
        for (place, allocator) in allocators.into_iter().enumerate() {
            let (step, steps) = unbounded();
            let (topology, report) = (blueprints.topology.clone(), report.clone());
            let (site, worker) = (dataflow.site.clone(), dataflow.workers.get(place).cloned());
            dataflow.steps.extend(worker.is_some().then_some(step));
            dataflow.threads.push(crate::spawn("worker", move || {
                // Without a timer timely never parks, and a worker would spin while it waits.
                let (config, timer) = (WorkerConfig::default(), Some(Instant::now()));
                let timely = timely::worker::Worker::new(config, allocator(), timer);
                // It outlives a panic, which would spread to the network threads through its queues.
                let mut post = Post::new(timely, site.clone(), &topology);
                let Some(worker) = worker else {
                    return post.stand_by();
                };
                let work = || work(&mut post, &worker, &steps, &report);
                if let Err(failure) = Failure::catching(work) {
                    report.send(Err(site.alarm.raise(failure))).ok();
                }
            })?);
        }
        Ok(dataflow)
    }

    /// After a failure the operators' state is of no use, and the dataflow must be dropped.
    pub fn run(&self, step: &Arc<Step>) -> Result<Report> {
        let report = match self.is_small(step) {
            true => Failure::catching(|| self.run_here(step))
                .map_err(|failure| self.site.alarm.raise(failure))?,
            false => self.run_on_threads(step)?,
        };
        self.is_light.set(is_light(&report));
        Ok(report)
    }

    /// Whether waking the threads would take longer than the work. Several processes always use
    /// them, since all must cross timely's exchanges together.
    fn is_small(&self, step: &Step) -> bool {
        self.site.layout.processes() == 1
            && self.is_light.get()
            && step.cue.save.is_none()
            && step.cue.closing_to.is_none()
            && step.own_bytes() <= SMALL_STEP_BYTES
    }

    fn run_here(&self, step: &Step) -> Result<Report> {
        let wanted = if self.has_exchange {
            self.workers.len()
        } else {
            1
        };
        let waiting = &RefCell::default();
        let mut seats: Vec<_> = (0..wanted)
            .map(|worker| (self.workers[worker].lock(), Tray { worker, waiting }))
            .collect();
        let team = seats.iter_mut().map(|(worker, tray)| (&mut **worker, tray));
        Worker::run(team.collect(), step)
    }

    fn run_on_threads(&self, step: &Arc<Step>) -> Result<Report> {
        let wanted = if self.has_exchange {
            usize::MAX
        } else {
            step.own_chunks().max(1)
        };
        let workers = &self.steps[..wanted.min(self.steps.len())];
        for worker in workers {
            // A worker that is gone has reported why.
            worker.send(step.clone()).ok();
        }
        let mut total = Report::default();
        for _ in workers {
            total = total.merge(self.reports.recv().map_err(|_| stopped())??);
        }
        Ok(total)
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        self.site.alarm.raise(stopped());
        self.site.links.iter().flatten().for_each(Link::cut);
        // Each thread then frees its own worker's state.
        self.workers.clear();
        self.steps.clear();
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
}

fn is_light(report: &Report) -> bool {
    let work: Duration = report.nodes.iter().map(|node| node.busy).sum();
    let may_close =
        report.wake_at.is_some() || report.nodes.iter().any(|node| node.closes_at.is_some());
    work < LIGHT_WORK && (!may_close || report.memory <= LIGHT_STATE_BYTES)
}

fn stopped() -> Failure {
    Failure::Outage("its workers have stopped".into())
}

/// An allocator is built on its own thread.
type Builder = Box<dyn FnOnce() -> Allocator + Send>;

fn allocate(site: &Site) -> Result<(Vec<Builder>, Option<CommsGuard>)> {
    let hooks = Hooks::default();
    let threads = match site.links.is_empty() {
        true => site.layout.0[site.process],
        false => site.layout.threads(),
    };
    let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
    if site.links.is_empty() {
        let local = local
            .into_iter()
            .map(|one| Box::new(|| Allocator::Process(one.build())) as _);
        return Ok((local.collect(), None));
    }
    let pipe = |link: &Option<Link>| Some(Pipe::new(link.as_ref()?, &site.alarm));
    let pipes = site.links.iter().map(pipe).collect();
    let (builders, network) =
        initialize_networking_from_sockets(local, pipes, site.process, threads, hooks)?;
    let builders = builders
        .into_iter()
        .map(|one| Box::new(|| Allocator::Tcp(one.build())) as _);
    Ok((builders.collect(), Some(network)))
}

fn work(
    post: &mut Post,
    worker: &Mutex<Worker>,
    steps: &Receiver<Arc<Step>>,
    reports: &Sender<Result<Report>>,
) -> Result<()> {
    for step in steps {
        let report = Worker::run(vec![(&mut *worker.lock(), &mut *post)], &step)?;
        drop(step);
        reports.send(Ok(report)).ok();
    }
    Ok(())
}
