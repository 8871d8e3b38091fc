//! Keeps asking the brokers which partitions there are, and where they end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::subscription::{Listing, Subscription};
use super::vigil::Vigil;
use crate::kafka::KafkaTable;
use crate::kafka::client::OUTAGE;
use crate::kafka::cluster::{Cluster, Offsets, TopicPartition, UNCOMMITTED};
use crate::ticker::Ticker;
use crate::{ConnectorError, Result, Waker};

pub const PROBE_EVERY: Duration = Duration::from_millis(250);
pub const LIST_EVERY: Duration = Duration::from_secs(2);

/// An older answer says nothing about the present.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// A partition's true end, which counts records in open transactions.
#[derive(Clone, Copy)]
pub struct End {
    pub offset: i64,
    since: Instant,
    /// The end has not moved for the idle timeout, or a mark found it.
    is_steady: bool,
}

pub struct Findings {
    pub listing: Arc<Listing>,
    pub ends: BTreeMap<TopicPartition, End>,
    /// When the brokers were asked for `ends`.
    asked: Instant,
    failure: Option<ConnectorError>,
}

impl Findings {
    pub fn is_fresh(&self) -> bool {
        self.asked.elapsed() < FRESH_FOR
    }

    pub fn ends_at(&self, partition: &TopicPartition, next: i64) -> bool {
        (self.ends.get(partition)).is_some_and(|end| end.offset == next)
    }

    pub fn is_idle_at(&self, partition: &TopicPartition, next: i64) -> bool {
        self.is_fresh() && self.ends_at(partition, next) && self.ends[partition].is_steady
    }

    pub fn may_have_unread(&self, partition: &TopicPartition, next: i64) -> bool {
        !self.is_fresh() || (self.ends.get(partition)).is_some_and(|end| end.offset > next)
    }

    pub fn restart_idle_timeouts(&mut self) {
        for end in self.ends.values_mut() {
            (end.since, end.is_steady) = (Instant::now(), false);
        }
    }

    pub fn check_outage(&self) -> Result<()> {
        match &self.failure {
            Some(failure) if self.asked.elapsed() >= OUTAGE => Err(failure.clone()),
            _ => Ok(()),
        }
    }
}

pub struct Prober {
    table: Arc<KafkaTable>,
    cluster: Cluster,
    idle_timeout: Duration,
    findings: Mutex<Findings>,
    pub wake: Waker,
    /// A vigil does its asking.
    is_resting: AtomicBool,
}

impl Prober {
    pub fn subscription(&self) -> Result<&Subscription> {
        super::subscription(&self.table)
    }

    pub fn listing(&self) -> Arc<Listing> {
        self.findings.lock().listing.clone()
    }

    pub fn pause(&self) -> Duration {
        (self.idle_timeout / 2).clamp(Duration::from_millis(10), PROBE_EVERY)
    }

    pub fn is_resting(&self) -> bool {
        self.is_resting.load(Relaxed)
    }

    /// Tells the source to ask for itself again.
    pub fn disturb(&self) {
        self.is_resting.store(false, Relaxed);
        (self.wake)();
    }

    fn probe(&self, lists: bool, is_mark: bool) -> Result<Offsets> {
        let asked = Instant::now();
        let listed = lists
            .then(|| self.subscription()?.list(&self.cluster))
            .transpose()?;
        let known = self.listing();
        let listing = listed
            .filter(|listed| *listed != *known)
            .map_or(known, Arc::new);
        let offsets = self.cluster.latest(&listing.partitions)?;
        self.record(asked, listing, &offsets, is_mark);
        Ok(offsets)
    }

    /// Returns whether the source would notice a difference.
    pub fn record(
        &self,
        asked: Instant,
        listing: Arc<Listing>,
        offsets: &Offsets,
        is_mark: bool,
    ) -> bool {
        let mut findings = self.findings.lock();
        // A slow round must not undo what a mark has found since.
        if !is_mark && asked < findings.asked {
            return false;
        }
        let mut is_news = !findings.is_fresh();
        if !is_mark && asked.saturating_duration_since(findings.asked) > FRESH_FOR {
            // A leader that is back has yet to get what its producers kept for it.
            findings.restart_idle_timeouts();
        }
        let ends = listing.partitions.iter().filter_map(|partition| {
            let (&offset, known) = (offsets.get(partition)?, findings.ends.get(partition));
            let same = known.filter(|end| end.offset == offset);
            let has_waited = |end: &End| {
                end.is_steady || asked.saturating_duration_since(end.since) >= self.idle_timeout
            };
            let end = End {
                offset,
                since: same.map_or_else(Instant::now, |end| end.since),
                is_steady: is_mark || same.is_some_and(has_waited),
            };
            is_news |= same.is_none_or(|same| same.is_steady != end.is_steady);
            Some((partition.clone(), end))
        });
        *findings = Findings {
            ends: ends.collect(),
            listing,
            asked: if is_mark { Instant::now() } else { asked },
            failure: None,
        };
        is_news
    }
}

pub struct Monitor {
    prober: Arc<Prober>,
    /// One of the two, once it has started.
    ticker: Option<Ticker>,
    vigil: Option<Arc<Vigil>>,
}

impl Monitor {
    /// Returns with its first findings.
    pub fn new(table: &Arc<KafkaTable>, idle_timeout: Duration, wake: Waker) -> Result<Self> {
        let findings = Findings {
            listing: Arc::default(),
            ends: BTreeMap::new(),
            asked: Instant::now(),
            failure: None,
        };
        let prober = Arc::new(Prober {
            table: table.clone(),
            cluster: Cluster::shared(table, &[UNCOMMITTED])?,
            idle_timeout,
            findings: findings.into(),
            wake,
            is_resting: AtomicBool::new(false),
        });
        prober.probe(true, false)?;
        Ok(Self {
            prober,
            ticker: None,
            vigil: None,
        })
    }

    /// Goes on in the background, where it also serves the events of `fetcher`.
    pub fn keep_probing(&mut self, fetcher: Cluster) -> Result<()> {
        let prober = self.prober.clone();
        // What ended a rest may be a change in the listing.
        let mut listed = self.vigil.is_none().then(Instant::now);
        self.ticker = Some(Ticker::start("kafka-monitor", move || {
            let lists = listed.is_none_or(|time| time.elapsed() >= LIST_EVERY)
                || prober.findings.lock().failure.is_some();
            if lists {
                listed = Some(Instant::now());
            }
            if let Err(failure) = prober.probe(lists, false) {
                prober.findings.lock().failure = Some(failure);
            }
            prober.cluster.serve_events();
            fetcher.serve_events();
            (prober.wake)();
            prober.pause()
        })?);
        self.prober.is_resting.store(false, Relaxed);
        self.vigil = None;
        Ok(())
    }

    pub fn rest(&mut self, vigil: Arc<Vigil>) {
        self.prober.is_resting.store(true, Relaxed);
        vigil.watch(&self.prober);
        (self.ticker, self.vigil) = (None, Some(vigil));
    }

    pub fn is_resting(&self) -> bool {
        self.prober.is_resting()
    }

    /// Lists afresh. A partition that is read up to the end returned is idle at once.
    pub fn mark(&self) -> Result<Offsets> {
        self.prober.probe(true, true)
    }

    /// Its requests do not wait behind fetches.
    pub fn cluster(&self) -> &Cluster {
        &self.prober.cluster
    }

    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.prober.findings.lock()
    }
}
