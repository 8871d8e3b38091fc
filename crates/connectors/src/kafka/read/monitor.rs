//! Keeps asking the brokers which partitions there are, and where they end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::subscription::Listing;
use crate::kafka::KafkaTable;
use crate::kafka::client::OUTAGE;
use crate::kafka::cluster::{Cluster, Offsets, TopicPartition, UNCOMMITTED};
use crate::ticker::Ticker;
use crate::{ConnectorError, Result, Waker};

const PROBE_EVERY: Duration = Duration::from_millis(250);
const LIST_EVERY: Duration = Duration::from_secs(2);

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
    pub fn is_idle_at(&self, partition: &TopicPartition, next: i64) -> bool {
        self.asked.elapsed() < FRESH_FOR
            && self
                .ends
                .get(partition)
                .is_some_and(|end| end.is_steady && end.offset == next)
    }

    pub fn may_have_unread(&self, partition: &TopicPartition, next: i64) -> bool {
        let end = self.ends.get(partition);
        self.asked.elapsed() >= FRESH_FOR || end.is_some_and(|end| end.offset > next)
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

struct Prober {
    table: Arc<KafkaTable>,
    cluster: Cluster,
    idle_timeout: Duration,
    findings: Mutex<Findings>,
}

impl Prober {
    fn probe(&self, lists: bool, is_mark: bool) -> Result<Offsets> {
        let asked = Instant::now();
        let listed = lists
            .then(|| super::subscription(&self.table)?.list(&self.cluster))
            .transpose()?;
        let known = self.findings.lock().listing.clone();
        let listing = listed
            .filter(|listed| *listed != *known)
            .map_or(known, Arc::new);
        let offsets = self.cluster.latest(&listing.partitions)?;
        let mut findings = self.findings.lock();
        if !is_mark && asked.saturating_duration_since(findings.asked) > FRESH_FOR {
            // A leader that is back has yet to get what its producers kept for it.
            findings.restart_idle_timeouts();
        }
        // A slow round must not undo what a mark has found since.
        if is_mark || asked >= findings.asked {
            let end = |partition, offset| match findings.ends.get(partition) {
                Some(&end) if end.offset == offset => {
                    let has_waited =
                        asked.saturating_duration_since(end.since) >= self.idle_timeout;
                    End {
                        is_steady: end.is_steady || is_mark || has_waited,
                        ..end
                    }
                }
                _ => End {
                    offset,
                    since: Instant::now(),
                    is_steady: is_mark,
                },
            };
            let ends = offsets
                .iter()
                .map(|(partition, &offset)| (partition.clone(), end(partition, offset)))
                .collect();
            *findings = Findings {
                listing,
                ends,
                asked: if is_mark { Instant::now() } else { asked },
                failure: None,
            };
        }
        Ok(offsets)
    }
}

pub struct Monitor {
    prober: Arc<Prober>,
    ticker: Option<Ticker>,
}

impl Monitor {
    /// Returns with its first findings.
    pub fn new(table: &Arc<KafkaTable>, idle_timeout: Duration) -> Result<Self> {
        let findings = Findings {
            listing: Arc::default(),
            ends: BTreeMap::new(),
            asked: Instant::now(),
            failure: None,
        };
        let cluster = Cluster::new(table, &[], &[UNCOMMITTED])?;
        let prober = Arc::new(Prober {
            table: table.clone(),
            cluster,
            idle_timeout,
            findings: findings.into(),
        });
        prober.probe(true, false)?;
        Ok(Self {
            prober,
            ticker: None,
        })
    }

    /// Goes on in the background, where it also serves the events of `fetcher`.
    pub fn keep_probing(&mut self, fetcher: Cluster, wake: Waker) -> Result<()> {
        let prober = self.prober.clone();
        let mut listed = Instant::now();
        self.ticker = Some(Ticker::start("kafka-monitor", move || {
            let lists = listed.elapsed() >= LIST_EVERY || prober.findings.lock().failure.is_some();
            if lists {
                listed = Instant::now();
            }
            if let Err(failure) = prober.probe(lists, false) {
                prober.findings.lock().failure = Some(failure);
            }
            prober.cluster.serve_events();
            fetcher.serve_events();
            wake();
            PROBE_EVERY
                .min(prober.idle_timeout / 2)
                .max(Duration::from_millis(10))
        })?);
        Ok(())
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
