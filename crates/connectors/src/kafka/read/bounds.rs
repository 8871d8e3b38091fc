//! Where a read starts or ends.

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;
use serde_json::Value;

use crate::kafka::KafkaTable;
use crate::kafka::cluster::{Cluster, Offsets, TopicPartition};
use crate::{Options, Result};

/// Spark's numbers for the two ends, in JSON offsets.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub enum Bound {
    Earliest,
    Latest,
    Offsets(Offsets),
    /// In milliseconds.
    Time(i64),
    Times(Offsets),
}

impl Bound {
    /// `side` is `starting` or `ending`.
    pub fn take(options: &mut Options, side: &str, timezone: Tz) -> Result<Option<Self>> {
        let names =
            ["Timestamp", "OffsetsByTimestamp", "Offsets"].map(|name| format!("{side}{name}"));
        let time = options.take_with(
            &names[0],
            "epoch milliseconds or an ISO 8601 timestamp",
            |text| millis(text, timezone).map(Self::Time),
        )?;
        let times = options.take_with(
            &names[1],
            r#"JSON such as {"topic": {"0": 1700000000000}}"#,
            |json| {
                let time = |value: Value| {
                    value.as_str().map_or_else(
                        || millis(&value.to_string(), timezone),
                        |text| millis(text, timezone),
                    )
                };
                per_partition(json, time).map(Self::Times)
            },
        )?;
        let offsets = options.take_with(
            &names[2],
            r#"'earliest', 'latest' or JSON such as {"topic": {"0": 23}}"#,
            |text| match text.trim().to_lowercase().as_str() {
                "earliest" => Some(Self::Earliest),
                "latest" => Some(Self::Latest),
                _ => parse_offsets(text).map(Self::Offsets),
            },
        )?;
        // This is Spark's order of precedence, and lets one query override its table.
        Ok(time.or(times).or(offsets))
    }

    /// If `falls_back`, a partition with nothing as recent as its time gives its end.
    pub fn resolve(
        &self,
        partitions: &BTreeSet<TopicPartition>,
        falls_back: bool,
        table: &KafkaTable,
        cluster: &Cluster,
    ) -> Result<Offsets> {
        if let Self::Offsets(given) | Self::Times(given) = self {
            if let Some(missing) = partitions
                .iter()
                .find(|partition| !given.contains_key(partition))
            {
                return Err(table.invalid(format!(
                    "the JSON offsets or timestamps leave out {missing}; give every partition"
                )));
            }
            if let Some(extra) = given
                .keys()
                .find(|partition| !partitions.contains(partition))
            {
                return Err(table.invalid(format!(
                    "the JSON offsets or timestamps name {extra}, which the table does not read"
                )));
            }
        }
        let times = match self {
            Self::Earliest => return cluster.earliest(partitions),
            Self::Latest => return cluster.latest(partitions),
            Self::Offsets(given) => {
                let marked = |wanted| {
                    given
                        .iter()
                        .filter(move |(_, offset)| **offset == wanted)
                        .map(|(partition, _)| partition)
                };
                let ends = cluster
                    .earliest(marked(EARLIEST))?
                    .into_iter()
                    .chain(cluster.latest(marked(LATEST))?);
                return Ok(given.clone().into_iter().chain(ends).collect());
            }
            Self::Time(time) => partitions
                .iter()
                .map(|partition| (partition.clone(), *time))
                .collect(),
            Self::Times(times) => times.clone(),
        };
        // The ends come first, so that a record which arrives in between is not passed over.
        let mut offsets = cluster.latest(partitions)?;
        let found = cluster.at_times(&times)?;
        if !falls_back
            && let Some(behind) = partitions
                .iter()
                .find(|partition| !found.contains_key(partition))
        {
            return Err(table.invalid(format!(
                "{behind} has no record at or after the starting timestamp; set startingOffsetsByTimestampStrategy = 'latest' to start at its end"
            )));
        }
        offsets.extend(found);
        Ok(offsets)
    }
}

pub fn parse_offsets(json: &str) -> Option<Offsets> {
    per_partition(json, |value| {
        value.as_i64().filter(|&offset| offset >= EARLIEST)
    })
}

fn millis(text: &str, timezone: Tz) -> Option<i64> {
    let iso = || {
        Some(
            rillway_text::parse_timestamp(text, timezone.into())?
                .div_euclid(1000)
                .max(0),
        )
    };
    text.trim()
        .parse()
        .ok()
        .or_else(iso)
        .filter(|&millis| millis >= 0)
}

fn per_partition(json: &str, number: impl Fn(Value) -> Option<i64>) -> Option<Offsets> {
    let topics: BTreeMap<String, BTreeMap<i32, Value>> = serde_json::from_str(json).ok()?;
    let mut numbers = Offsets::new();
    for (topic, partitions) in topics {
        for (partition, value) in partitions {
            numbers.insert(
                TopicPartition {
                    topic: topic.as_str().into(),
                    partition,
                },
                number(value)?,
            );
        }
    }
    Some(numbers)
}
