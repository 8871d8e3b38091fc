//! Which partitions a table reads.

use std::collections::{BTreeMap, BTreeSet};

use fancy_regex::Regex;

use crate::kafka::check::missing_topic;
use crate::kafka::cluster::{Cluster, TopicPartition};
use crate::kafka::native::Topic;
use crate::kafka::{KafkaTable, is_topic_name, topic_name};
use crate::{Options, Result};

pub enum Subscription {
    Topics(BTreeSet<String>),
    Pattern(Regex),
    Assigned(BTreeMap<String, Vec<i32>>),
}

/// What a subscription matches at one moment.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Listing {
    pub topic_ids: BTreeMap<String, (i64, i64)>,
    pub partitions: BTreeSet<TopicPartition>,
}

/// An old broker gives every topic the id zero.
pub fn known(topic_id: Option<&(i64, i64)>) -> Option<(i64, i64)> {
    topic_id.copied().filter(|&id| id != (0, 0))
}

/// Whether two ids of one name show that its topic was deleted and made again.
pub fn differ(old: Option<&(i64, i64)>, new: Option<&(i64, i64)>) -> bool {
    matches!((known(old), known(new)), (Some(old), Some(new)) if old != new)
}

/// The topics that exist, among those that any of `subscriptions` reads.
pub fn topics_of(subscriptions: &[&Subscription], cluster: &Cluster) -> Result<Vec<Topic>> {
    let named = subscriptions.iter().flat_map(|one| one.named_topics());
    let mut names: BTreeSet<_> = named.collect();
    if (subscriptions.iter()).any(|one| matches!(one, Subscription::Pattern(_))) {
        let is_read = |name: &String| subscriptions.iter().any(|one| one.names(name));
        names.extend(cluster.survey()?.topics.into_iter().filter(is_read));
    }
    cluster.describe(&Vec::from_iter(names))
}

impl Subscription {
    pub fn take(options: &mut Options) -> Result<Option<Self>> {
        let topics = options.take_with("subscribe", "topic names between commas", |names| {
            names
                .split(',')
                .map(topic_name)
                .collect::<Option<_>>()
                .map(Self::Topics)
        })?;
        let pattern = options.take_with("subscribePattern", "a regular expression", |pattern| {
            Regex::new(&format!("^(?:{pattern})$"))
                .ok()
                .map(Self::Pattern)
        })?;
        let assigned =
            options.take_with("assign", r#"JSON such as {"topic": [0, 1]}"#, |json| {
                let assigned: BTreeMap<String, Vec<i32>> = serde_json::from_str(json).ok()?;
                (!assigned.is_empty() && assigned.keys().all(|name| is_topic_name(name)))
                    .then_some(Self::Assigned(assigned))
            })?;
        let mut given = [topics, pattern, assigned].into_iter().flatten();
        let chosen = given.next();
        if given.next().is_some() {
            return Err(options
                .invalid("give only one of the options subscribe, subscribePattern and assign"));
        }
        Ok(chosen)
    }

    pub fn list(&self, cluster: &Cluster) -> Result<Listing> {
        Ok(self.listing_among(&topics_of(&[self], cluster)?))
    }

    pub fn listing_among(&self, topics: &[Topic]) -> Listing {
        let mut listing = Listing::default();
        for topic in topics.iter().filter(|topic| self.names(&topic.name)) {
            let all = (0..topic.partitions).map(|partition| TopicPartition {
                topic: topic.name.as_str().into(),
                partition,
            });
            listing
                .partitions
                .extend(all.filter(|partition| self.includes(partition)));
            listing.topic_ids.insert(topic.name.clone(), topic.id);
        }
        listing
    }

    fn names(&self, topic: &str) -> bool {
        match self {
            Self::Topics(names) => names.contains(topic),
            Self::Pattern(pattern) => {
                !topic.starts_with("__") && pattern.is_match(topic).unwrap_or(false)
            }
            Self::Assigned(assigned) => assigned.contains_key(topic),
        }
    }

    pub fn includes(&self, TopicPartition { topic, partition }: &TopicPartition) -> bool {
        match self {
            Self::Assigned(assigned) => assigned
                .get(&**topic)
                .is_some_and(|numbers| numbers.contains(partition)),
            _ => self.names(topic),
        }
    }

    pub fn named_topics(&self) -> Vec<String> {
        match self {
            Self::Topics(names) => names.iter().cloned().collect(),
            Self::Pattern(_) => Vec::new(),
            Self::Assigned(assigned) => assigned.keys().cloned().collect(),
        }
    }

    /// Fails if `listing` lacks something that the options name.
    pub fn check_exists(
        &self,
        listing: &Listing,
        table: &KafkaTable,
        cluster: &Cluster,
    ) -> Result<()> {
        if let Some(missing) = self
            .named_topics()
            .iter()
            .find(|name| !listing.topic_ids.contains_key(*name))
        {
            return Err(missing_topic(table, missing, &cluster.survey()?.topics));
        }
        let Self::Assigned(assigned) = self else {
            return Ok(());
        };
        let mut partitions = assigned.iter().flat_map(|(topic, numbers)| {
            numbers.iter().map(|&partition| TopicPartition {
                topic: topic.as_str().into(),
                partition,
            })
        });
        match partitions.find(|partition| !listing.partitions.contains(partition)) {
            Some(missing) => Err(table.invalid(format!(
                "option assign names {missing}, which does not exist"
            ))),
            None => Ok(()),
        }
    }
}
