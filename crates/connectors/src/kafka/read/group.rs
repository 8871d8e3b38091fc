//! Publishes a query's committed offsets to a consumer group, for the usual lag tools.
//!
//! Each group needs a client of its own, which is kept only while commits come. A shared client
//! could set any group's offsets, but librdkafka 2.16 aborts when such a request times out.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};

use super::Progress;
use crate::kafka::KafkaTable;
use crate::kafka::client::Consumer;
use crate::kafka::cluster::partition_list;
use crate::{Position, Result, ticker};

const PUBLISH_EVERY: Duration = Duration::from_secs(1);
/// So that a trickle of records does not start a client for each.
const RECONNECT_AFTER: Duration = Duration::from_secs(10);

/// How long a query that stops waits for its last offsets to be published.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Tray {
    unpublished: Option<Position>,
    is_closed: bool,
}

pub struct Group {
    tray: Arc<(Mutex<Tray>, Condvar)>,
    /// Speaks once the publisher has had its last try.
    ended: Receiver<()>,
}

impl Group {
    pub fn join(table: &Arc<KafkaTable>, name: String) -> Result<Self> {
        let (running, ended) = channel();
        let mut publisher = Publisher {
            name,
            table: table.clone(),
            tray: Arc::default(),
            consumer: None,
            has_failed: false,
        };
        let tray = publisher.tray.clone();
        ticker::spawn("kafka-group", move || {
            publisher.run();
            let _ = running.send(());
        })?;
        Ok(Self { tray, ended })
    }

    pub fn committed(&self, position: &Position) {
        self.tray.0.lock().unpublished = Some(position.clone());
        self.tray.1.notify_one();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.tray.0.lock().is_closed = true;
        self.tray.1.notify_one();
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

struct Publisher {
    name: String,
    table: Arc<KafkaTable>,
    tray: Arc<(Mutex<Tray>, Condvar)>,
    consumer: Option<Consumer>,
    has_failed: bool,
}

impl Publisher {
    fn run(&mut self) {
        let (shared, mut published) = (self.tray.clone(), None);
        let (tray, changed) = &*shared;
        loop {
            let mut open = tray.lock();
            if self.consumer.is_none() {
                changed.wait_while(&mut open, |t| t.unpublished.is_none() && !t.is_closed);
            }
            let (position, is_last) = (open.unpublished.take(), open.is_closed);
            drop(open);
            let pause = match position.filter(|position| Some(position) != published.as_ref()) {
                Some(position) if self.publish(&position) => {
                    published = Some(position);
                    PUBLISH_EVERY
                }
                Some(position) => {
                    // A query that has gone quiet commits nothing newer.
                    tray.lock().unpublished.get_or_insert(position);
                    PUBLISH_EVERY
                }
                None if is_last => return,
                None => self
                    .consumer
                    .take()
                    .map_or(Duration::ZERO, |_| RECONNECT_AFTER),
            };
            if is_last {
                return;
            }
            changed.wait_while_for(&mut tray.lock(), |tray| !tray.is_closed, pause);
        }
    }

    /// Nothing depends on the group, so a failure is only logged, and once.
    fn publish(&mut self, position: &Position) -> bool {
        let outcome = self.commit(position);
        if let (Err(error), false) = (&outcome, self.has_failed) {
            let (owner, group) = (&self.table.layout.owner, &self.name);
            tracing::warn!("{owner}: offsets are not published to the group '{group}': {error}");
        }
        self.has_failed = outcome.is_err();
        outcome.is_ok()
    }

    fn commit(&mut self, position: &Position) -> Result<(), Box<dyn std::error::Error>> {
        let Progress { offsets, .. } = Progress::decode(&self.table, position)?;
        if offsets.is_empty() {
            return Ok(());
        }
        let settings = [("group.id", &*self.name), ("enable.auto.commit", "false")];
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => none.insert(self.table.client.create(&[], &settings)?),
        };
        while consumer.poll(Duration::from_millis(1)).is_some() {}
        let offsets = (offsets.iter()).map(|(partition, next)| (partition, Offset::Offset(*next)));
        Ok(consumer.commit(&partition_list(offsets), CommitMode::Sync)?)
    }
}
