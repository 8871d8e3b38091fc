//! The compacted topic that holds each query's last marker, under the query's id.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use crate::kafka::KafkaTable;
use crate::kafka::client::{Context, OUTAGE, REQUEST_TIMEOUT};
use crate::kafka::cluster::{Cluster, TopicPartition};
use crate::kafka::native::Fetched;
use crate::{Marker, Result};

/// A transaction that a dead writer left open hides later markers in its partition until it times
/// out. With many partitions, that seldom delays another query's recovery.
const PARTITIONS: i32 = 16;

/// Finds the partition for `writer`'s markers, and creates the topic if it is missing.
pub fn locate(table: &Arc<KafkaTable>, cluster: &Cluster, writer: &str) -> Result<TopicPartition> {
    let name = &table.write.progress_topic;
    let partitions = match cluster.describe(std::slice::from_ref(name))?.first() {
        Some(topic) => topic.partitions.clamp(1, PARTITIONS),
        None => create(table, cluster).map(|()| PARTITIONS)?,
    };
    let hash = xxhash_rust::xxh3::xxh3_64(writer.as_bytes());
    Ok(TopicPartition {
        topic: name.as_str().into(),
        partition: (hash % partitions as u64) as i32,
    })
}

fn create(table: &KafkaTable, cluster: &Cluster) -> Result<()> {
    let name = &table.write.progress_topic;
    let brokers = cluster.survey()?.brokers.len();
    // Only closed segments are compacted, and a recovery reads all that is left.
    let topic = NewTopic::new(
        name,
        PARTITIONS,
        TopicReplication::Fixed(brokers.clamp(1, 3) as i32),
    )
    .set("cleanup.policy", "compact")
    .set("segment.bytes", "8388608")
    .set("delete.retention.ms", "3600000");
    let admin: AdminClient<Context> = table.client.create(&[], &[])?;
    let options = AdminOptions::new()
        .request_timeout(Some(OUTAGE))
        .operation_timeout(Some(REQUEST_TIMEOUT));
    let outcomes = futures::executor::block_on(admin.create_topics([&topic], &options));
    match outcomes.map_err(|error| cluster.unavailable(error))?.pop() {
        Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(cluster.unavailable(format!(
            "the topic '{name}', which exactly-once output needs, cannot be created: {code}. Create it with cleanup.policy=compact, or name another in the option progressTopic"
        ))),
        _ => Ok(()),
    }
}

/// `writer`'s earlier transactions have all ended. `uncommitted` reads at that isolation level.
pub fn last_marker(
    table: &Arc<KafkaTable>,
    uncommitted: &Cluster,
    place: &TopicPartition,
    writer: &str,
) -> Result<Option<Marker>> {
    let is_ours = |record: &Fetched| record.key() == Some(writer.as_bytes());
    // This first pass waits for no transaction, and keeps the second from waiting for later ones.
    let mut ours: Option<RangeInclusive<i64>> = None;
    scan(uncommitted, place, extent(uncommitted, place)?, |record| {
        if is_ours(record) {
            ours =
                Some(ours.as_ref().map_or(record.offset(), |ours| *ours.start())..=record.offset());
        }
    })?;
    let Some(ours) = ours else {
        return Ok(None);
    };
    let committed = Cluster::new(table, &[], &[("isolation.level", "read_committed")])?;
    let mut last = None;
    scan(&committed, place, *ours.start()..ours.end() + 1, |record| {
        if is_ours(record) {
            last = record.value().map(serde_json::from_slice);
        }
    })?;
    last.transpose().map_err(|error| {
        table.fatal(format!(
            "the query's progress record in {place} is damaged: {error}"
        ))
    })
}

/// A topic that was just created has no leaders for a moment.
fn extent(cluster: &Cluster, place: &TopicPartition) -> Result<Range<i64>> {
    let started = Instant::now();
    loop {
        match cluster.extent(place) {
            Err(_) if started.elapsed() < REQUEST_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(50))
            }
            outcome => return outcome,
        }
    }
}

fn scan(
    cluster: &Cluster,
    place: &TopicPartition,
    offsets: Range<i64>,
    mut visit: impl FnMut(&Fetched),
) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    let (arrived, arrivals) = std::sync::mpsc::sync_channel(1);
    let mut queue = cluster.fetch(
        place,
        offsets.start,
        Arc::new(move || _ = arrived.try_send(())),
    )?;
    loop {
        let Some(fetched) = queue.peek() else {
            let stalled = || {
                format!(
                    "the query's progress in {place} cannot be read yet; another writer's transaction may be open there"
                )
            };
            arrivals
                .recv_timeout(OUTAGE)
                .map_err(|_| cluster.unavailable(stalled()))?;
            continue;
        };
        let next = match fetched.error() {
            None => {
                visit(fetched);
                fetched.offset() + 1
            }
            Some(RDKafkaErrorCode::PartitionEOF) => fetched.offset(),
            Some(code) => return Err(cluster.unavailable(format!("{place}: {code}"))),
        };
        if next >= offsets.end {
            return Ok(());
        }
        queue.advance();
    }
}
