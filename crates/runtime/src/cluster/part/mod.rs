//! A worker's side: it serves each link that comes to its door.

mod chunks;
mod running;

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use rillway_cluster::Link;

use super::depot::Depot;
use super::protocol::{Charge, Notice, Purpose, Reply, Request};
use super::vault::{SIGN, Vault};
use crate::dataflow::Alarm;
use crate::{Failure, Job, Result, Runtime};
use running::Part;

/// Plans a query from the recipe in its coordinator's `Job`.
type Cook<'a> = &'a dyn Fn(&[u8]) -> Result<Job>;

/// The parts of queries that this process runs.
pub struct Parts {
    runtime: Runtime,
    depot: Arc<Depot>,
    /// By attempt: takes timely's links from the earlier processes.
    expecting: Mutex<HashMap<u128, Sender<(usize, Link)>>>,
}

impl Parts {
    pub fn new(runtime: Runtime) -> Result<Self> {
        Ok(Self {
            depot: Arc::new(Depot::start(&runtime.store)?),
            runtime,
            expecting: Mutex::default(),
        })
    }

    /// Returns when the link has served its purpose, or has been passed on.
    pub fn serve(&self, link: Link, cook: Cook) {
        match link.receive() {
            Ok(Purpose::Part(charge)) => {
                let (attempt, (arrival, arrivals)) = (charge.attempt, unbounded());
                self.expecting.lock().insert(attempt, arrival);
                if let Err(cause) = self.run(&link, *charge, arrivals, cook) {
                    tracing::warn!(%cause, "cannot run a part of a query");
                }
                self.expecting.lock().remove(&attempt);
                link.cut();
            }
            Ok(Purpose::Exchange { attempt, from }) => {
                let expecting = self.expecting.lock();
                expecting.get(&attempt).map(|part| part.send((from, link)));
            }
            Ok(Purpose::Fetch(vault, parcels)) => {
                let fetch = |vault| self.depot.fetch(&vault, 0, &parcels).map(drop);
                link.send(&Vault::at(vault).and_then(fetch)).ok();
            }
            Ok(Purpose::Trial(vault)) => {
                link.send(&Vault::at(vault).and_then(|vault| vault.check_sign(SIGN)))
                    .ok();
            }
            Err(_) => {}
        }
    }

    fn run(
        &self,
        link: &Link,
        charge: Charge,
        arrivals: Receiver<(usize, Link)>,
        cook: Cook,
    ) -> Result<()> {
        let (notices, alarm, requests) = attend(link)?;
        let reply = |reply| _ = notices.send(Notice::Reply(reply));
        // A part that has failed stays until the coordinator has heard why. Otherwise the broken
        // links might be all that it hears.
        let mut part = None;
        let outcome = Failure::catching(|| {
            let job = cook(&charge.recipe.0)?;
            let part = part.insert(Part::open(self, job, charge, arrivals, &notices, &alarm)?);
            reply(Reply::Ready);
            (requests.iter()).try_for_each(|request| part.answer(request).map(reply))
        });
        if let Err(failure) = outcome {
            alarm.raise(failure);
        }
        requests.iter().for_each(drop);
        Ok(())
    }
}

/// Gives the link a thread for each way, so that a step never keeps it waiting.
fn attend(link: &Link) -> Result<(Sender<Notice>, Arc<Alarm>, Receiver<Request>)> {
    let ((notices, outgoing), (incoming, requests)) = (unbounded(), unbounded());
    let (sender, receiver, failures) = (link.clone(), link.clone(), notices.clone());
    let alarm = Alarm::new(move |failure| _ = failures.send(Notice::Failed(failure.clone())));
    crate::spawn("part-send", move || {
        if outgoing.iter().any(|notice| sender.send(&notice).is_err()) {
            sender.cut();
        }
    })?;
    let raised = alarm.clone();
    crate::spawn("part-receive", move || {
        while let Ok(request) = receiver.receive() {
            incoming.send(request).ok();
        }
        raised.raise(Failure::Outage("the attempt has ended".into()));
    })?;
    Ok((notices, alarm, requests))
}
