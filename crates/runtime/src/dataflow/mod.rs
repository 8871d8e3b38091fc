//! The workers of one attempt in one process, which run a step at a time.

mod alarm;
mod exchange;
mod fan_out;
mod layout;
mod origins;
mod pipe;
mod post;
mod step;
mod topology;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

pub(crate) use alarm::Alarm;
use crossbeam_channel::{Receiver, Sender, unbounded};
pub(crate) use layout::Layout;
pub(crate) use origins::trace_rest;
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
    steps: Vec<Sender<Arc<Step>>>,
    reports: Receiver<Result<Report>>,
    threads: Vec<JoinHandle<()>>,
    /// Waits for timely's network threads, once the others have ended.
    _network: Option<CommsGuard>,
    /// Without an exchange, a worker with no chunk to decode has nothing to do.
    has_exchange: bool,
}

impl Dataflow {
    pub fn start(blueprints: Blueprints, site: Site) -> Result<Self> {
        let (allocators, network) = allocate(&site)?;
        let (report, reports) = unbounded();
        let mut dataflow = Self {
            site: Arc::new(site),
            steps: Vec::new(),
            reports,
            threads: Vec::new(),
            _network: network,
            has_exchange: blueprints.topology.exchanges() > 0,
        };
        let blueprints = Arc::new(blueprints);
        let mut workers = dataflow.site.layout.workers_of(dataflow.site.process);
        for allocator in allocators {
            let (step, steps) = unbounded();
            let (blueprints, report) = (blueprints.clone(), report.clone());
            let (site, index) = (dataflow.site.clone(), workers.next());
            dataflow.steps.extend(index.map(|_| step));
            dataflow.threads.push(crate::spawn("worker", move || {
                // Without a timer timely never parks, and a worker would spin while it waits.
                let (config, timer) = (WorkerConfig::default(), Some(Instant::now()));
                let timely = timely::worker::Worker::new(config, allocator(), timer);
                // It outlives a panic, which would spread to the network threads through its queues.
                let mut post = Post::new(timely, site.clone(), &blueprints.topology);
                let Some(index) = index else {
                    return post.stand_by();
                };
                let work = || work(&mut post, index, &blueprints, &steps, &report);
                if let Err(failure) = Failure::catching(work) {
                    report.send(Err(site.alarm.raise(failure))).ok();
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
        self.steps.clear();
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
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
    index: usize,
    blueprints: &Blueprints,
    steps: &Receiver<Arc<Step>>,
    reports: &Sender<Result<Report>>,
) -> Result<()> {
    let mut worker = Worker::new(index, post.workers(), blueprints)?;
    for step in steps {
        let report = worker.run(&step, post)?;
        drop(step);
        reports.send(Ok(report)).ok();
    }
    Ok(())
}
