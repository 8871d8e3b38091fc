//! Watches over all the resting sources of one cluster, with one thread and one request.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::monitor::{LIST_EVERY, PROBE_EVERY, Prober};
use super::tail::Tails;
use crate::Result;
use crate::kafka::KafkaTable;
use crate::kafka::cluster::{Cluster, UNCOMMITTED};
use crate::kafka::pool::Pool;
use crate::ticker::Ticker;

/// After this the sources ask for themselves, so that one topic's trouble holds up no other.
const PATIENCE: Duration = Duration::from_secs(1);

type Probers = Mutex<Vec<Weak<Prober>>>;

pub struct Vigil {
    pub tails: Arc<Tails>,
    probers: Arc<Probers>,
    _ticker: Ticker,
}

impl Vigil {
    pub fn of(table: &Arc<KafkaTable>) -> Result<Arc<Self>> {
        static VIGILS: Pool<Vigil> = Pool::new();
        VIGILS.get_or_make(table.client.identity(&[]), || Self::start(table))
    }

    fn start(table: &Arc<KafkaTable>) -> Result<Self> {
        let cluster = Cluster::shared(table, &[UNCOMMITTED])?.waiting(PATIENCE);
        let (tails, probers) = (Arc::new(Tails::new(table)?), Arc::<Probers>::default());
        let (fetcher, watched) = (tails.fetcher.clone(), probers.clone());
        let mut listed = Instant::now();
        let ticker = Ticker::start("kafka-vigil", move || {
            let resting = resting(&watched);
            let lists = listed.elapsed() >= LIST_EVERY;
            if lists {
                listed = Instant::now();
            }
            if probe(&cluster, &resting, lists).is_err() {
                resting.iter().for_each(|prober| prober.disturb());
            }
            cluster.serve_events();
            fetcher.serve_events();
            let pauses = resting.iter().map(|prober| prober.pause());
            pauses.min().unwrap_or(PROBE_EVERY)
        })?;
        Ok(Self {
            tails,
            probers,
            _ticker: ticker,
        })
    }

    pub fn watch(&self, prober: &Arc<Prober>) {
        let (mut probers, prober) = (self.probers.lock(), Arc::downgrade(prober));
        probers.retain(|known| !known.ptr_eq(&prober));
        probers.push(prober);
    }
}

fn resting(probers: &Probers) -> Vec<Arc<Prober>> {
    let mut probers = probers.lock();
    probers.retain(|prober| prober.strong_count() > 0);
    let alive = probers.iter().filter_map(Weak::upgrade);
    alive.filter(|prober| prober.is_resting()).collect()
}

fn probe(cluster: &Cluster, probers: &[Arc<Prober>], lists: bool) -> Result<()> {
    let asked = Instant::now();
    let listings: Vec<_> = probers.iter().map(|prober| prober.listing()).collect();
    if lists {
        let subscriptions = probers.iter().map(|prober| prober.subscription());
        let subscriptions: Vec<_> = subscriptions.collect::<Result<_>>()?;
        let topics = super::subscription::topics_of(&subscriptions, cluster)?;
        for ((prober, subscription), known) in probers.iter().zip(subscriptions).zip(&listings) {
            if subscription.listing_among(&topics) != **known {
                prober.disturb();
            }
        }
    }
    let watched = || (probers.iter().zip(&listings)).filter(|(prober, _)| prober.is_resting());
    let partitions: BTreeSet<_> = watched()
        .flat_map(|(_, listing)| &listing.partitions)
        .collect();
    let offsets = cluster.latest(partitions)?;
    for (prober, listing) in watched() {
        if prober.record(asked, listing.clone(), &offsets, false) {
            (prober.wake)();
        }
    }
    Ok(())
}
