//! Which processes run a query, and with how many workers each.

use std::sync::Arc;
use std::time::Duration;

use rillway_cluster::Member;
use rillway_keyed::KEY_GROUPS;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Cluster;
use crate::dataflow::Layout;
use crate::{Checkpoint, Endpoint, Failure, Job, Result};

/// How long a coordinator that has just started waits for the workers that it had.
const REUNION: Duration = Duration::from_secs(5);

pub(crate) struct Team {
    pub layout: Layout,
    /// The processes after the coordinator.
    pub members: Vec<Arc<Member>>,
}

impl Team {
    pub fn choose(cluster: Option<&Cluster>, job: &Job) -> Self {
        // What a socket has sent would be lost with a worker.
        let can_replay = job.inputs.iter().all(|input| match &input.endpoint {
            Endpoint::External(connector) => connector.can_replay(),
            Endpoint::Inner(_) => true,
        });
        let Some(cluster) = cluster.filter(|_| can_replay && job.recipe.is_some()) else {
            return Self {
                layout: Layout(vec![job.workers]),
                members: Vec::new(),
            };
        };
        // Queries that take only some of the workers take different ones.
        let mut members = cluster.roster.members();
        members.sort_by_key(|member| xxh3_64_with_seed(job.name.as_bytes(), member.id));
        let threads = members.iter().map(|member| member.threads);
        let threads: Vec<_> = [cluster.threads].into_iter().chain(threads).collect();
        let counts = share_out(&threads, job.parallelism);

        // By id, so that a key group moves as seldom as it can.
        let mut chosen: Vec<_> = members.into_iter().zip(&counts[1..]).collect();
        chosen.retain(|(_, count)| **count > 0);
        chosen.sort_by_key(|(member, _)| member.id);
        let (members, others): (_, Vec<usize>) = chosen.into_iter().unzip();
        let layout = Layout([counts[0]].into_iter().chain(others).collect());
        Self { layout, members }
    }

    /// Spares the coordinator from taking all state back, only to hand it out again.
    pub fn await_return(cluster: Option<&Cluster>, checkpoint: &Checkpoint) -> Result<()> {
        let had = checkpoint.dispersal.as_ref().map_or(1, |d| d.processes);
        let is_short = |cluster: &Cluster| cluster.roster.members().len() + 1 < had;
        match cluster.is_some_and(|cluster| cluster.opened.elapsed() < REUNION && is_short(cluster))
        {
            true => Err(Failure::Outage("it waits for its workers to join".into())),
            false => Ok(()),
        }
    }

    /// Each process's id, and how many key groups it has.
    pub fn placement(&self) -> Vec<(u64, usize)> {
        let ids = [0].into_iter().chain(self.members.iter().map(|m| m.id));
        let groups = (0..).map(|process| self.layout.groups_of(process).len());
        ids.zip(groups).collect()
    }
}

/// Each next worker goes to the process that is least busy for its `threads`.
fn share_out(threads: &[usize], workers: Option<usize>) -> Vec<usize> {
    let mut counts = vec![0; threads.len()];
    for _ in 0..workers.unwrap_or(threads.iter().sum()).min(KEY_GROUPS) {
        let is_busier =
            |&a: &usize, &b: &usize| (counts[a] * threads[b]).cmp(&(counts[b] * threads[a]));
        let idlest = (0..threads.len()).min_by(is_busier).unwrap_or(0);
        counts[idlest] += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::share_out;

    #[test]
    fn workers_are_shared_out_by_threads() {
        assert_eq!(share_out(&[2, 1, 3], None), [2, 1, 3]);
        assert_eq!(share_out(&[2, 2, 2], Some(2)), [1, 1, 0]);
        assert_eq!(share_out(&[1, 3], Some(8)), [2, 6]);
        assert_eq!(share_out(&[200, 200], None), [128, 128]);
    }
}
