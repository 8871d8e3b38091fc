//! Copies state to where it will be needed while the query still runs, so that a move is short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rillway_connectors::Waker;

use super::protocol::Purpose;
use super::vault::for_each;
use super::{Dispersal, Team};
use crate::{Checkpoint, Job, Result, Runtime};

/// Workers are often started together.
const SETTLE: Duration = Duration::from_millis(300);
const MOST_ROUNDS: usize = 3;
const SHORT_ROUND: Duration = Duration::from_millis(500);

impl Runtime {
    /// For a query that is about to be started again as `job`. What fails here is done then.
    pub fn prepare_move(&self, job: &Job, checkpoint: u64) {
        let prepare = || {
            let Some(cluster) = self.cluster.as_deref() else {
                return Ok(());
            };
            let _pause = cluster.janitor.pause();
            let (team, checkpoint) = (
                Team::choose(Some(cluster), job),
                Checkpoint::load(&self.store, checkpoint)?,
            );
            let mut dispersal = Dispersal::of(&checkpoint);
            dispersal.redraw(self, cluster, &checkpoint, &team)?;
            for_each(
                &Vec::from_iter((1..).zip(&team.members)),
                |(process, member)| {
                    let parcels = dispersal.share(&team.layout.groups_of(*process)).concat();
                    let link = member.call()?;
                    link.send(&Purpose::Fetch(cluster.vault.address(), parcels))?;
                    link.receive::<Result<()>>()?
                },
            )?;
            cluster.janitor.expect_move();
            Result::Ok(())
        };
        // State changes while it is copied, and the next round takes the difference.
        for _ in 0..MOST_ROUNDS {
            let started = Instant::now();
            if let Err::<(), crate::Failure>(cause) = prepare() {
                tracing::debug!(query = job.name, %cause, "state is not copied ahead of its move");
                return;
            }
            if started.elapsed() < SHORT_ROUND {
                return;
            }
        }
    }
}

/// Notices that a running query would be better off on other processes.
pub(crate) struct Mover {
    runtime: Runtime,
    wake: Waker,
    joins: u64,
    placement: Vec<(u64, usize)>,
    /// Once it is being prepared.
    is_prepared: Option<Arc<AtomicBool>>,
}

impl Mover {
    pub fn new(runtime: &Runtime, team: &Team, wake: &Waker) -> Option<Self> {
        runtime.cluster.as_ref()?.roster.watch(wake);
        Some(Self {
            runtime: runtime.clone(),
            wake: wake.clone(),
            joins: 0,
            placement: team.placement(),
            is_prepared: None,
        })
    }

    /// Whether the attempt should end now, for one on other processes.
    pub fn is_due(&mut self, job: &Job, checkpoint: u64) -> Result<bool> {
        if let Some(is_prepared) = &self.is_prepared {
            return Ok(is_prepared.load(Relaxed));
        }
        let cluster = self.runtime.cluster.as_deref();
        let joins = cluster.map_or(0, |cluster| cluster.roster.joins());
        if std::mem::replace(&mut self.joins, joins) != joins
            && Team::choose(cluster, job).placement() != self.placement
        {
            let (runtime, job, wake) = (self.runtime.clone(), job.clone(), self.wake.clone());
            let is_prepared = self.is_prepared.insert(Arc::default()).clone();
            crate::spawn("mover", move || {
                std::thread::sleep(SETTLE);
                runtime.prepare_move(&job, checkpoint);
                is_prepared.store(true, Relaxed);
                wake();
            })?;
        }
        Ok(false)
    }
}
