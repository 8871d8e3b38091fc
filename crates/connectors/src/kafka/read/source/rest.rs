//! A quiet source gives up its client and its thread, and takes them again when it needs them.

use std::time::{Duration, Instant};

use super::KafkaSource;
use crate::Result;
use crate::kafka::cluster::Cluster;
use crate::kafka::read::partition::{Feed, PartitionReader};
use crate::kafka::read::vigil::Vigil;

const REST_AFTER: Duration = Duration::from_secs(2);

impl KafkaSource {
    pub(super) fn rest_if_quiet(&mut self) {
        if self.fetcher.is_none() || self.last_busy.elapsed() < REST_AFTER {
            return;
        }
        let findings = self.monitor.findings();
        let is_at_end = |reader: &PartitionReader| findings.ends_at(&reader.from, reader.next);
        let is_quiet = findings.is_fresh() && self.readers.iter().all(is_at_end);
        drop(findings);
        let Some(Ok(vigil)) = is_quiet.then(|| Vigil::of(&self.table)) else {
            return;
        };
        let follow =
            |reader: &PartitionReader| vigil.tails.follow(&reader.from, reader.next, &self.wake);
        let Some(followers) = self.readers.iter().map(follow).collect::<Option<Vec<_>>>() else {
            self.last_busy = Instant::now();
            return;
        };
        self.monitor.rest(vigil);
        for (reader, follower) in self.readers.iter_mut().zip(followers) {
            reader.feed = Feed::Shared(follower);
        }
        self.fetcher = None;
    }

    pub(super) fn rise_if_disturbed(&mut self) -> Result<()> {
        let is_dropped = |reader: &PartitionReader| reader.feed.is_dropped();
        if self.fetcher.is_none()
            && (!self.monitor.is_resting() || self.readers.iter().any(is_dropped))
        {
            self.own_fetcher()?;
        }
        Ok(())
    }

    /// Ends the rest, if the source is at rest.
    pub(super) fn own_fetcher(&mut self) -> Result<Cluster> {
        match &self.fetcher {
            Some(fetcher) => Ok(fetcher.clone()),
            None => self.fetch_anew(),
        }
    }

    /// Moves every reader to a new client.
    pub(super) fn fetch_anew(&mut self) -> Result<Cluster> {
        let fetcher = self.read_ahead.fetcher(&self.table)?;
        let fetch =
            |reader: &PartitionReader| fetcher.fetch(&reader.from, reader.next, self.wake.clone());
        let queues: Vec<_> = self.readers.iter().map(fetch).collect::<Result<_>>()?;
        self.monitor.keep_probing(fetcher.clone())?;
        for (reader, queue) in self.readers.iter_mut().zip(queues) {
            (reader.feed, reader.is_drained) = (Feed::Own(queue), false);
        }
        self.last_busy = Instant::now();
        Ok(self.fetcher.insert(fetcher).clone())
    }
}
