//! Reading topics.
//!
//! librdkafka's threads fetch each partition into a bounded queue, a poll copies from those queues
//! into chunks, and a monitor asks the leaders where the partitions end. A quiet source rests: a
//! `vigil` then does the asking for all of them, and `tail`s do the fetching.

mod bounds;
mod changes;
mod group;
mod loss;
mod messages;
mod monitor;
mod partition;
mod source;
mod subscription;
mod tail;
mod vigil;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono_tz::Tz;

use super::KafkaTable;
use super::cluster::{Cluster, TopicPartition};
use crate::{ConnectorError, Options, Position, Result, Seek};
use bounds::Bound;
pub use source::KafkaSource;
use subscription::{Listing, Subscription, differ};

pub struct ReadSettings {
    subscription: Option<Subscription>,
    /// The subscription does not come from the option `topic`, which a write may yet create.
    only_reads: bool,
    start: Option<Bound>,
    end: Option<Bound>,
    /// A partition with nothing as recent as the starting time starts at its end, or is an error.
    start_falls_back_to_latest: bool,
    fail_on_data_loss: bool,
    max_offsets_per_trigger: Option<usize>,
}

impl ReadSettings {
    pub fn take(options: &mut Options, topic: Option<&str>, timezone: Tz) -> Result<Self> {
        let strategies = [("error", false), ("latest", true)];
        let subscription = Subscription::take(options)?;
        Ok(Self {
            only_reads: subscription.is_some(),
            subscription: subscription
                .or_else(|| Some(Subscription::Topics([topic?.to_owned()].into()))),
            start: Bound::take(options, "starting", timezone)?,
            end: Bound::take(options, "ending", timezone)?,
            start_falls_back_to_latest: options
                .take_choice("startingOffsetsByTimestampStrategy", &strategies)?
                .unwrap_or(false),
            fail_on_data_loss: options.take_bool("failOnDataLoss")?.unwrap_or(true),
            max_offsets_per_trigger: options.take_positive("maxOffsetsPerTrigger")?,
        })
    }

    pub fn only_topic(&self) -> Option<String> {
        let mut topics = self.subscription.as_ref()?.named_topics();
        topics.pop().filter(|_| topics.is_empty())
    }
}

/// A position, stored as JSON.
#[derive(serde::Serialize, serde::Deserialize)]
struct Progress {
    topic_ids: BTreeMap<String, (i64, i64)>,
    /// The next offset to read.
    offsets: Vec<(TopicPartition, i64)>,
    /// Where a bounded read was told to stop.
    ends: Option<Vec<(TopicPartition, i64)>>,
}

impl Progress {
    fn decode(table: &KafkaTable, position: &[u8]) -> Result<Self> {
        serde_json::from_slice(position)
            .map_err(|_| ConnectorError::damaged_position(&table.layout.owner))
    }

    fn encode(&self) -> Position {
        serde_json::to_vec(self).expect("every key is a string")
    }
}

/// `None` while only some of the sources have seen that a topic was made again.
pub fn unite(table: &KafkaTable, positions: &[&Position]) -> Option<Position> {
    let mut parts = positions.iter().map(|part| Progress::decode(table, part));
    let mut whole = parts.next()?.ok()?;
    for part in parts {
        let part = part.ok()?;
        for (topic, id) in part.topic_ids {
            if differ(whole.topic_ids.insert(topic, id).as_ref(), Some(&id)) {
                return None;
            }
        }
        whole.offsets.extend(part.offsets);
    }
    whole.offsets.sort_unstable();
    Some(whole.encode())
}

fn subscription(table: &KafkaTable) -> Result<&Subscription> {
    let subscription = table.read.subscription.as_ref();
    subscription.ok_or_else(|| {
        table.invalid(
            "reading needs one of the options subscribe, subscribePattern, assign and topic",
        )
    })
}

/// Fails if a topic that the table subscribes to is missing. Gives a notice.
pub fn check(table: &KafkaTable, cluster: &Cluster) -> Result<Option<String>> {
    let settings = &table.read;
    let Some(subscription) = settings
        .subscription
        .as_ref()
        .filter(|_| settings.only_reads)
    else {
        return Ok(None);
    };
    let listing = subscription.list(cluster)?;
    subscription.check_exists(&listing, table, cluster)?;
    let owner = &table.layout.owner;
    let notice = || format!("{owner}: no topic matches subscribePattern yet");
    Ok(listing.partitions.is_empty().then(notice))
}

pub fn starts_at_latest(table: &KafkaTable) -> bool {
    match &table.read.start {
        Some(start) => matches!(start, Bound::Latest),
        None => !table.is_changing(),
    }
}

pub fn start_position(table: &Arc<KafkaTable>, bounded: bool) -> Result<Position> {
    let (subscription, settings) = (subscription(table)?, &table.read);
    if settings.end.is_some() && !bounded {
        return Err(table.invalid("an ending offset or timestamp is for a bounded query; remove the option, or the EMIT clause"));
    }
    let cluster = Cluster::new(table, &[], &[])?;
    let listing = subscription.list(&cluster)?;
    subscription.check_exists(&listing, table, &cluster)?;
    let default = if bounded || table.is_changing() {
        Bound::Earliest
    } else {
        Bound::Latest
    };
    let resolve = |bound: &Bound, falls_back| {
        bound
            .resolve(&listing.partitions, falls_back, table, &cluster)
            .map(Vec::from_iter)
    };
    let progress = Progress {
        offsets: resolve(
            settings.start.as_ref().unwrap_or(&default),
            settings.start_falls_back_to_latest,
        )?,
        ends: settings
            .end
            .as_ref()
            .map(|end| resolve(end, true))
            .transpose()?,
        topic_ids: listing.topic_ids,
    };
    Ok(progress.encode())
}

pub fn seek(table: &Arc<KafkaTable>, position: &Position, target: &Seek) -> Result<Position> {
    let mut progress = Progress::decode(table, position)?;
    let cluster = Cluster::new(table, &[], &[])?;
    let Listing {
        mut partitions,
        mut topic_ids,
    } = subscription(table)?.list(&cluster)?;
    let bound = match target {
        Seek::Earliest => Bound::Earliest,
        Seek::Latest => Bound::Latest,
        Seek::Time(micros) => Bound::Time((micros / 1000).max(0)),
        Seek::Offsets(json) => {
            let given = bounds::parse_offsets(json).ok_or_else(|| {
                table.invalid(r#"offsets must be JSON such as {"topic": {"0": 23}}"#)
            })?;
            partitions.retain(|partition| given.contains_key(partition));
            Bound::Offsets(given)
        }
    };
    let moved = bound.resolve(&partitions, true, table, &cluster)?;
    // Seeking is also the way past a topic that was deleted or made again.
    topic_ids.retain(|topic, _| moved.keys().any(|partition| *partition.topic == **topic));
    progress.offsets.retain(|(partition, _)| {
        let topic = &*partition.topic;
        matches!(bound, Bound::Offsets(_))
            && !moved.contains_key(partition)
            && !differ(progress.topic_ids.get(topic), topic_ids.get(topic))
    });
    progress.topic_ids.extend(topic_ids);
    progress.offsets.extend(moved);
    Ok(progress.encode())
}
