//! Publishes a query's committed offsets to a consumer group, for the usual lag tools.

use std::sync::Arc;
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

pub struct Group {
    unpublished: Arc<Mutex<Option<Position>>>,
    _ticker: Ticker,
}

impl Group {
    pub fn join(table: &Arc<KafkaTable>, name: &str) -> Result<Self> {
        let consumer = table
            .client
            .create(&[], &[("group.id", name), ("enable.auto.commit", "false")])?;
        let unpublished = Arc::default();
        let publisher = Publisher {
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
            _ticker: ticker,
        })
    }

    pub fn committed(&self, position: &Position) {
        *self.unpublished.lock() = Some(position.clone());
    }
}

struct Publisher {
    table: Arc<KafkaTable>,
    consumer: Consumer,
    unpublished: Arc<Mutex<Option<Position>>>,
}

impl Publisher {
    /// Nothing depends on the group, so a failure is only logged.
    fn publish(&self) {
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
        if let Err(error) = self.consumer.commit(&offsets, CommitMode::Sync) {
            tracing::warn!(
                "{}: offsets were not published to kafka.group.id: {error}",
                self.table.layout.owner
            );
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.publish();
    }
}
