//! The coordinator's side of an attempt's parts: starting them, their steps, and their commits.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rillway_cluster::Link;
use rillway_connectors::wire::Raw;
use rillway_connectors::{Encoder, Payload, Source, SourceRequest, Waker};

use super::divided::{Divided, FarChunk, divisible};
use super::hand::{Hand, lost};
use super::lending::Lending;
use super::protocol::{Charge, Outline, Purpose, Reply, Request, Stepped, out_of_turn};
use super::{Cluster, Dispersal, Team};
use crate::dataflow::{Alarm, Cue, Layout, Report, ScanChunk, Site, Step};
use crate::{Checkpoint, Endpoint, Failure, Job, Result, Runtime};

/// On a single server it has no hands.
pub(crate) struct Crew {
    pub alarm: Arc<Alarm>,
    pub layout: Layout,
    hands: Arc<[Hand]>,
    attempt: u128,
    encoder: Arc<dyn Encoder>,
    lending: Lending,
}

impl Crew {
    /// Returns once each part has its state and its sources.
    pub fn start(
        runtime: &Runtime,
        job: &Job,
        checkpoint: &Checkpoint,
        team: Team,
        encoder: &Arc<dyn Encoder>,
        wake: &Waker,
    ) -> Result<Self> {
        let links = team
            .members
            .iter()
            .map(|member| member.call().map_err(|e| lost(member, &e)));
        let links: Vec<_> = links.collect::<Result<_>>()?;
        let (cut, ring) = (links.clone(), wake.clone());
        let alarm = Alarm::new(move |_| {
            cut.iter().for_each(Link::cut);
            ring();
        });
        let hands = team.members.iter().cloned().zip(links);
        let hands = hands.map(|(member, link)| Hand::start(member, link, &alarm, wake.clone()));
        let crew = Self {
            hands: hands.collect::<Result<_>>().map_err(|e| alarm.raise(e))?,
            attempt: rand::random(),
            encoder: encoder.clone(),
            lending: Lending::new(&team.layout),
            layout: team.layout,
            alarm,
        };
        if let (Some(cluster), Some(recipe)) = (&runtime.cluster, &job.recipe) {
            for (process, hand) in (1..).zip(&*crew.hands) {
                let charge = crew.charge(cluster, job, recipe, checkpoint, process);
                hand.send(&Purpose::Part(Box::new(charge)))?;
            }
        }
        crew.await_ready().map(|()| crew)
    }

    fn charge(
        &self,
        cluster: &Cluster,
        job: &Job,
        recipe: &[u8],
        checkpoint: &Checkpoint,
        process: usize,
    ) -> Charge {
        let later = self.hands[process..].iter();
        let positions = job.inputs.iter().zip(&checkpoint.positions);
        Charge {
            attempt: self.attempt,
            recipe: Raw(recipe.to_vec()),
            outline: Outline::of(&job.plan),
            layout: self.layout.clone(),
            process,
            doors: later.map(|hand| hand.member.door.clone()).collect(),
            vault: cluster.vault.address(),
            writer: checkpoint.writer_name(),
            restored: (checkpoint.epoch, checkpoint.watermark, checkpoint.now),
            state: Dispersal::of(checkpoint).share(&self.layout.groups_of(process)),
            positions: positions
                .map(|(input, position)| divisible(&input.endpoint).map(|_| position.clone()))
                .collect(),
        }
    }

    fn await_ready(&self) -> Result<()> {
        self.hands.iter().try_for_each(|hand| match hand.reply()? {
            Reply::Ready => Ok(()),
            Reply::CutOff(process, cause) => {
                let other = &self.hands[process - 1].member;
                let cause = format!("it cannot reach {other}: {cause}");
                if !other.is_lost() {
                    // It joins again once it can.
                    hand.member.lose(cause.clone());
                }
                Err(Failure::Outage(format!("{}: {cause}", hand.member)))
            }
            _ => Err(out_of_turn()),
        })
    }

    /// Has the parts start their workers, and gives the coordinator's own place among them.
    pub fn connect(&self, has_exchange: bool) -> Result<Site> {
        let mut links = Vec::new();
        for hand in self.hands.iter().filter(|_| has_exchange) {
            let (attempt, from) = (self.attempt, 0);
            let link = hand.member.call();
            let link = link.and_then(|link| {
                link.send(&Purpose::Exchange { attempt, from })
                    .map(|()| link)
            });
            links.push(Some(link.map_err(|error| lost(&hand.member, &error))?));
        }
        if !links.is_empty() {
            links.insert(0, None);
        }
        (self.hands.iter()).try_for_each(|hand| hand.send(&Request::Connect))?;
        self.await_ready()?;
        Ok(Site {
            layout: self.layout.clone(),
            process: 0,
            links,
            alarm: self.alarm.clone(),
        })
    }

    pub fn source(
        &self,
        scan: usize,
        endpoint: &Endpoint,
        request: SourceRequest,
    ) -> Result<Box<dyn Source>> {
        Ok(
            match divisible(endpoint).filter(|_| !self.hands.is_empty()) {
                Some(connector) => Box::new(Divided::open(connector, scan, &self.hands, request)?),
                None => endpoint.source(request)?,
            },
        )
    }

    pub fn partners(&self, runtime: &Runtime) -> Option<Partners> {
        Some(Partners {
            cluster: runtime.cluster.clone().filter(|_| !self.hands.is_empty())?,
            hands: self.hands.clone(),
            encoder: self.encoder.clone(),
        })
    }

    pub fn is_crowded(&self) -> bool {
        self.hands.iter().any(|hand| hand.is_crowded.load(Relaxed))
    }

    /// Starts the parts on a step, and returns the chunks that are left for the coordinator.
    pub fn begin(
        &mut self,
        cue: Cue,
        chunks: &[ScanChunk],
        seals: bool,
    ) -> Result<Vec<(usize, ScanChunk)>> {
        self.alarm.check()?;
        let (mut own, mut given) = (Vec::new(), vec![Vec::new(); self.hands.len()]);
        for (place, polled) in chunks.iter().enumerate() {
            match (&*polled.chunk as &dyn Any).downcast_ref::<FarChunk>() {
                Some(far) => given[far.hand].push((place, far.polled.ticket)),
                None => own.push((place, polled.clone())),
            }
        }
        self.lending.lend(&self.hands, &mut own, &mut given)?;
        for (hand, mut chunks) in self.hands.iter().zip(given) {
            chunks.sort_unstable();
            hand.send(&Request::Step { cue, chunks, seals })?;
        }
        Ok(own)
    }

    /// Adds what the parts have done to the coordinator's own `report`.
    pub fn finish(&self, step: &Step, mut report: Report) -> Result<Report> {
        for hand in &*self.hands {
            let Reply::Stepped(stepped) = hand.reply()? else {
                return Err(out_of_turn());
            };
            let Stepped {
                report: mut theirs,
                payloads,
                observations,
                is_behind,
                is_crowded,
            } = *stepped;
            for (order, Raw(packed)) in payloads {
                theirs.payloads.push((order, self.encoder.unpack(&packed)?));
            }
            theirs.memory = 0;
            report = report.merge(theirs);
            step.observe(observations);
            if is_behind {
                step.fall_behind(0);
            }
            hand.is_crowded.store(is_crowded, Relaxed);
        }
        Ok(report)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.alarm
            .raise(Failure::Outage("the attempt has ended".into()));
    }
}

/// The parts, as the committer needs them.
pub(crate) struct Partners {
    cluster: Arc<Cluster>,
    hands: Arc<[Hand]>,
    encoder: Arc<dyn Encoder>,
}

impl Partners {
    /// Waits until each has its state of the epoch in the vault, and adds that to `checkpoint`.
    pub fn collect(&self, checkpoint: &mut Checkpoint, payloads: &mut Vec<Payload>) -> Result<()> {
        let mut tables = Vec::from_iter(checkpoint.tables.iter().map(|&id| (id, Vec::new())));
        let mut coming = Vec::new();
        for hand in &*self.hands {
            let sealed = hand.sealed()?;
            coming.extend(sealed.coming);
            for ((_, all), theirs) in tables.iter_mut().zip(sealed.state) {
                all.extend(theirs);
            }
            for Raw(packed) in sealed.payloads {
                payloads.push(self.encoder.unpack(&packed)?);
            }
        }
        if let Some(dispersal) = &mut checkpoint.dispersal {
            *dispersal = Arc::new(Dispersal {
                tables,
                coming,
                ..**dispersal
            });
        }
        Ok(())
    }

    pub fn committed(&self) {
        self.cluster.note_change();
    }
}
