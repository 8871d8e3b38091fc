//! What each topic takes. A record that its broker refuses would fail the whole transaction, so
//! such rows are found beforehand, where they can follow `on_error`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::kafka::KafkaTable;
use crate::kafka::cluster::Cluster;
use crate::kafka::native::Owner;

/// librdkafka's default for `message.max.bytes`.
const DEFAULT_MAX_BYTES: usize = 1_000_000;

/// A topic's limit is on a batch, and counts its header.
const BATCH_HEADER_BYTES: usize = 61;

#[derive(Clone, Copy)]
pub struct Rules {
    pub max_bytes: usize,
    /// The setting that gives `max_bytes`.
    pub limit_name: &'static str,
    pub is_compacted: bool,
    /// `None` if the topic does not exist yet.
    pub partitions: Option<i32>,
}

pub struct Rulebook {
    table: Arc<KafkaTable>,
    /// For a topic that the brokers tell nothing about.
    pub default: Rules,
    known: Mutex<HashMap<String, Rules>>,
    /// Kept only where rows name their topics.
    cluster: Mutex<Option<Cluster>>,
}

impl Rulebook {
    pub fn new(table: Arc<KafkaTable>) -> Self {
        Self {
            default: Rules {
                max_bytes: table
                    .client
                    .number("message.max.bytes")
                    .unwrap_or(DEFAULT_MAX_BYTES),
                limit_name: "the limit 'kafka.message.max.bytes'",
                is_compacted: false,
                partitions: None,
            },
            table,
            known: Mutex::default(),
            cluster: Mutex::default(),
        }
    }

    /// Asks the brokers the first time.
    pub fn of(&self, topic: &str) -> Result<Rules> {
        let known = self.known.lock().get(topic).copied();
        known.map_or_else(|| self.ask(topic), Ok)
    }

    pub fn ask(&self, topic: &str) -> Result<Rules> {
        let mut kept = self.cluster.lock();
        let cluster = kept
            .take()
            .map_or_else(|| Cluster::new(&self.table, &[], &[]), Ok)?;
        let mut rules = self.default;
        if let Some(found) = cluster.describe(&[topic.to_owned()])?.first() {
            let settings = cluster.settings(Owner::Topic(topic));
            let limit = settings
                .get("max.message.bytes")
                .and_then(|bytes| bytes.parse::<usize>().ok());
            let limit = limit.map(|limit| limit.saturating_sub(BATCH_HEADER_BYTES));
            if let Some(limit) = limit.filter(|&limit| limit < rules.max_bytes) {
                (rules.max_bytes, rules.limit_name) =
                    (limit, "the room under the topic's max.message.bytes");
            }
            rules.is_compacted = settings
                .get("cleanup.policy")
                .is_some_and(|policy| policy.contains("compact"));
            rules.partitions = Some(found.partitions);
        }
        cluster.serve_events();
        *kept = self.table.write.topic.is_none().then_some(cluster);
        self.known.lock().insert(topic.to_owned(), rules);
        Ok(rules)
    }

    /// The largest batch that every topic so far takes.
    pub fn batch_bytes(&self) -> usize {
        let limits = self.known.lock();
        limits
            .values()
            .map(|rules| rules.max_bytes)
            .fold(self.default.max_bytes, usize::min)
    }
}
