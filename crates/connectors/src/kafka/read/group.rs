//! Publishes a query's committed offsets to a consumer group, for the usual lag tools.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};

use super::Progress;
use crate::kafka::KafkaTable;
use crate::kafka::client::Consumer;
use crate::kafka::cluster::partition_list;
use crate::ticker::Ticker;
use crate::{Position, Result};

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// How long a query that stops waits for its last offsets to be published.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Group {
    unpublished: Arc<Mutex<Option<Position>>>,
    ticker: Option<Ticker>,
    /// Speaks once the publisher has had its last try.
    ended: Receiver<()>,
}

impl Group {
    pub fn join(table: &Arc<KafkaTable>, name: &str) -> Result<Self> {
        let consumer = table
            .client
            .create(&[], &[("group.id", name), ("enable.auto.commit", "false")])?;
        let unpublished = Arc::default();
        let (running, ended) = channel();
        let mut publisher = Publisher {
            running,
            name: name.to_owned(),
            has_failed: false,
            table: table.clone(),
            consumer,
            unpublished: Arc::clone(&unpublished),
        };
        let ticker = Ticker::start("kafka-group", move || {
            publisher.publish();
            PUBLISH_EVERY
        })?;
        Ok(Self {
            unpublished,
            ticker: Some(ticker),
            ended,
        })
    }

    pub fn committed(&self, position: &Position) {
        *self.unpublished.lock() = Some(position.clone());
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.ticker = None;
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

struct Publisher {
    running: Sender<()>,
    name: String,
    has_failed: bool,
    table: Arc<KafkaTable>,
    consumer: Consumer,
    unpublished: Arc<Mutex<Option<Position>>>,
}

impl Publisher {
    /// Nothing depends on the group, so a failure is only logged, and once.
    fn publish(&mut self) {
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
        let position = self.unpublished.lock().take();
        let Some(Ok(progress)) = position.map(|position| Progress::decode(&self.table, &position))
        else {
            return;
        };
        let offsets = partition_list(
            progress
                .offsets
                .iter()
                .map(|(partition, offset)| (partition, Offset::Offset(*offset))),
        );
        let outcome = self.consumer.commit(&offsets, CommitMode::Sync);
        if let (Err(error), false) = (&outcome, self.has_failed) {
            let (owner, group) = (&self.table.layout.owner, &self.name);
            tracing::warn!("{owner}: offsets are not published to the group '{group}': {error}");
        }
        self.has_failed = outcome.is_err();
        if self.has_failed {
            // A query that has gone quiet commits nothing newer.
            self.unpublished.lock().get_or_insert(progress.encode());
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.publish();
        let _ = self.running.send(());
    }
}
