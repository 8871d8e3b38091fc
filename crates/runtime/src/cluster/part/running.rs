//! One process's part of one attempt. It does what its coordinator asks, and decides nothing.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use rillway_cluster::{Door, Link, SILENCE};
use rillway_connectors::wire::Raw;
use rillway_connectors::{Deputy, Encoder, SinkRequest, Waker};
use rillway_state::{Spool, TemporarySpool};

use super::Parts;
use super::chunks::Chunks;
use crate::cluster::holding::Holding;
use crate::cluster::protocol::{
    Charge, Notice, Outline, Purpose, Reply, Request, Stepped, Ticket, out_of_turn,
};
use crate::cluster::sealer::Sealer;
use crate::cluster::vault::Vault;
use crate::dataflow::{Alarm, Blueprints, Cue, Dataflow, Site, Step, Topology};
use crate::memory::Share;
use crate::{Destination, Endpoint, Failure, Job, Result};

/// A dataflow before it has its links.
struct Unlinked {
    blueprints: Blueprints,
    site: Site,
    attempt: u128,
    doors: Vec<Door>,
    arrivals: Receiver<(usize, Link)>,
}

pub(super) struct Part {
    // The workers end before their tables do.
    dataflow: Option<Dataflow>,
    unlinked: Option<Unlinked>,
    sealer: Sealer,
    chunks: Chunks,
    encoder: Arc<dyn Encoder>,
    deputy: Option<Box<dyn Deputy>>,
    cache: Share,
    _spool: TemporarySpool,
}

impl Part {
    pub fn open(
        Parts { runtime, depot, .. }: &Parts,
        job: Job,
        charge: Charge,
        arrivals: Receiver<(usize, Link)>,
        notices: &Sender<Notice>,
        alarm: &Arc<Alarm>,
    ) -> Result<Self> {
        if Outline::of(&job.plan) != charge.outline {
            let cause = "it plans the query in another way; run the same build on every machine";
            return Err(Failure::Outage(cause.into()));
        }
        let (topology, spool) = (Arc::new(Topology::new(&job)), runtime.spools.temporary());
        let chunks = Chunks::open(&runtime.memory, &job, &topology, &charge, notices)?;
        let (encoder, deputy) = open_output(&job, &charge, &spool.0)?;
        let (vault, groups) = (
            Vault::at(charge.vault)?,
            charge.layout.groups_of(charge.process),
        );
        let mut holding = Holding::new(&runtime.store, depot, vault, charge.writer, groups);
        holding.take(charge.restored.0, charge.state)?;
        let tables = holding.tables();
        let workers = charge.layout.0[charge.process];
        let blueprints = Blueprints::new(
            runtime,
            &job,
            topology,
            tables,
            charge.restored,
            workers,
            &encoder,
        );
        let crowded = notices.clone();
        let wake: Waker = Arc::new(move || _ = crowded.send(Notice::Crowded));
        Ok(Self {
            dataflow: None,
            unlinked: Some(Unlinked {
                blueprints,
                site: Site {
                    layout: charge.layout,
                    process: charge.process,
                    links: Vec::new(),
                    alarm: alarm.clone(),
                },
                attempt: charge.attempt,
                doors: charge.doors,
                arrivals,
            }),
            sealer: Sealer::start(holding, encoder.clone(), notices.clone(), alarm.clone())?,
            chunks,
            encoder,
            deputy,
            cache: runtime.memory.cache_share(job.cache, &wake),
            _spool: spool,
        })
    }

    pub fn answer(&mut self, request: Request) -> Result<Reply> {
        match request {
            Request::Connect => self.connect(),
            Request::Source(scan, call) => self.chunks.call(scan, &call),
            Request::Borrow(loans) => Ok(self.chunks.borrow(loans)),
            Request::Step { cue, chunks, seals } => self.step(cue, chunks, seals),
            Request::Originals(ticket, rows) => self.chunks.originals(ticket, &rows),
        }
    }

    /// Each process calls the later ones.
    fn connect(&mut self) -> Result<Reply> {
        let Unlinked {
            blueprints,
            mut site,
            attempt,
            doors,
            arrivals,
        } = self.unlinked.take().ok_or_else(out_of_turn)?;
        if blueprints.topology.exchanges() > 0 {
            let from = site.process;
            site.links = vec![None; from + 1];
            for door in doors {
                let link = door.open();
                match link.and_then(|link| {
                    link.send(&Purpose::Exchange { attempt, from })
                        .map(|()| link)
                }) {
                    Ok(link) => site.links.push(Some(link)),
                    Err(error) => return Ok(Reply::CutOff(site.links.len(), error.to_string())),
                }
            }
            for _ in 0..from {
                let silent = |_| Failure::Outage("another of its processes has not called".into());
                let (process, link) = arrivals.recv_timeout(3 * SILENCE).map_err(silent)?;
                site.links[process] = Some(link);
            }
        }
        self.dataflow = Some(Dataflow::start(blueprints, site)?);
        Ok(Reply::Ready)
    }

    fn step(&mut self, cue: Cue, tickets: Vec<(usize, Ticket)>, seals: bool) -> Result<Reply> {
        let dataflow = self.dataflow.as_ref().ok_or_else(out_of_turn)?;
        let step = Arc::new(Step::new(cue, self.chunks.take(tickets)?, None));
        let mut report = dataflow.run(&step)?;
        self.cache.record(report.memory);
        let mut payloads = std::mem::take(&mut report.payloads);
        if let Some(deputy) = &mut self.deputy {
            payloads.sort_by_key(|(order, _)| *order);
            deputy.gather(payloads.drain(..).map(|(_, payload)| payload).collect())?;
        }
        if let Some(save) = cue.save.filter(|_| seals) {
            let handing = self.deputy.as_mut().map(|deputy| deputy.cut());
            self.sealer.seal(save.epoch, handing);
        }
        let pack = |(order, payload)| Ok((order, Raw(self.encoder.pack(payload)?)));
        Ok(Reply::Stepped(Box::new(Stepped {
            report,
            payloads: payloads.into_iter().map(pack).collect::<Result<_>>()?,
            observations: step.take_observations(),
            is_behind: step.is_behind(),
            is_crowded: self.cache.is_over(),
        })))
    }
}

type Output = (Arc<dyn Encoder>, Option<Box<dyn Deputy>>);

fn open_output(job: &Job, charge: &Charge, spool: &Spool) -> Result<Output> {
    let Destination::Table { endpoint, .. } = &job.destination else {
        return Err(out_of_turn());
    };
    let connector = match endpoint {
        Endpoint::Inner(relation) => return Ok((relation.encoder(), None)),
        Endpoint::External(connector) => connector,
    };
    // It is never recovered, so it fences no writer.
    let sink = connector.sink(SinkRequest {
        schema: job.plan.schema.clone(),
        writer: Some(charge.writer.clone()),
        overwrite: false,
        console: Arc::new(drop),
        spool: spool.path.clone(),
        on_rejected: Arc::new(|_| Ok(())),
    })?;
    Ok((sink.encoder(), sink.deputy(charge.process)))
}
