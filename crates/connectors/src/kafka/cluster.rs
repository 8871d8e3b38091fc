//! Asks the brokers about topics and offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::KafkaTable;
use super::client::{Consumer, REQUEST_TIMEOUT, serve_events};
use super::native::{self, Owner, PartitionQueue, Topic};
use super::pool::Pool;
use crate::{ConnectorError, Result, Waker};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl Display for TopicPartition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "topic {}, partition {}", self.topic, self.partition)
    }
}

pub type Offsets = BTreeMap<TopicPartition, i64>;

/// Overrides the table's own isolation level, to see the true end of a partition.
pub const UNCOMMITTED: (&str, &str) = ("isolation.level", "read_uncommitted");

/// What a cluster has.
pub struct Survey {
    pub topics: Vec<String>,
    pub brokers: Vec<i32>,
}

/// A consumer with no group.
#[derive(Clone)]
pub struct Cluster {
    table: Arc<KafkaTable>,
    consumer: Arc<Consumer>,
    timeout: Duration,
}

impl Cluster {
    pub fn new(
        table: &Arc<KafkaTable>,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Self> {
        Ok(Self::on(
            table,
            Self::client(table, defaults, fixed)?.into(),
        ))
    }

    /// On a client that other tables use too, so it must fetch nothing.
    pub fn shared(table: &Arc<KafkaTable>, fixed: &[(&str, &str)]) -> Result<Self> {
        static CLIENTS: Pool<Consumer> = Pool::new();
        let make = || Self::client(table, &[], fixed);
        let client = CLIENTS.get_or_make(table.client.identity(fixed), make)?;
        Ok(Self::on(table, client))
    }

    fn on(table: &Arc<KafkaTable>, consumer: Arc<Consumer>) -> Self {
        Self {
            table: table.clone(),
            consumer,
            timeout: REQUEST_TIMEOUT,
        }
    }

    /// The same, with another limit on each request.
    pub fn waiting(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn client(
        table: &KafkaTable,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Consumer> {
        let own_defaults = [
            // A fetch that waits on quiet partitions also delays the busy ones on that broker.
            ("fetch.wait.max.ms", "25"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
        ];
        let own_fixed = [
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("allow.auto.create.topics", "false"),
        ];
        table.client.create(
            &[&own_defaults, defaults].concat(),
            &[&own_fixed, fixed].concat(),
        )
    }

    pub fn serve_events(&self) {
        serve_events(&self.consumer);
    }

    pub fn unavailable(&self, cause: impl Display) -> ConnectorError {
        self.serve_events();
        self.table
            .client
            .unavailable(cause, self.consumer.context())
    }

    pub fn survey(&self) -> Result<Survey> {
        self.survey_within(self.timeout)
            .map_err(|error| self.unavailable(error))
    }

    /// A survey that gives up as soon as it is clear that the brokers will not answer.
    pub fn first_contact(&self) -> Result<Survey> {
        let context = self.consumer.context();
        for (attempt, millis) in [250, 500, 1000, 4000].into_iter().enumerate() {
            if let Ok(survey) = self.survey_within(Duration::from_millis(millis)) {
                return Ok(survey);
            }
            self.serve_events();
            match context.last_error() {
                Some(RDKafkaErrorCode::Authentication) => {
                    let user = self.table.client.get("sasl.username").unwrap_or_default();
                    return Err(self.unavailable(format!("user '{user}' cannot log in")));
                }
                // The first failures may be those of one address among several.
                Some(_) if attempt == 2 && !self.table.client.has_several_servers() => break,
                _ => {}
            }
        }
        Err(self.unavailable("no broker answers"))
    }

    fn survey_within(&self, timeout: Duration) -> KafkaResult<Survey> {
        let metadata = self.consumer.fetch_metadata(None, timeout)?;
        Ok(Survey {
            topics: metadata
                .topics()
                .iter()
                .map(|topic| topic.name().to_owned())
                .collect(),
            brokers: metadata
                .brokers()
                .iter()
                .map(|broker| broker.id())
                .collect(),
        })
    }

    pub fn settings(&self, of: Owner) -> HashMap<String, String> {
        native::settings(&self.consumer, of, self.timeout)
    }

    /// Those of `names` that exist.
    pub fn describe(&self, names: &[String]) -> Result<Vec<Topic>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        native::describe_topics(&self.consumer, names, self.timeout)
            .map_err(|cause| self.unavailable(cause))
    }

    pub fn earliest<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<Offsets> {
        self.look_up(
            partitions
                .into_iter()
                .map(|partition| (partition, Offset::Beginning)),
        )
    }

    /// Where a consumer at this isolation level would stop now.
    pub fn latest<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<Offsets> {
        self.look_up(
            partitions
                .into_iter()
                .map(|partition| (partition, Offset::End)),
        )
    }

    /// The offsets that one partition holds.
    pub fn extent(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        let (earliest, latest) = (self.earliest([partition])?, self.latest([partition])?);
        let extent = earliest
            .get(partition)
            .zip(latest.get(partition))
            .map(|(&start, &end)| start..end);
        extent.ok_or_else(|| self.unavailable(format!("{partition} has no offsets")))
    }

    /// The first offset at or after each time in milliseconds, where there is one.
    pub fn at_times(&self, times: &Offsets) -> Result<Offsets> {
        self.look_up(
            times
                .iter()
                .map(|(partition, &millis)| (partition, Offset::Offset(millis))),
        )
    }

    fn look_up<'a>(
        &self,
        wanted: impl Iterator<Item = (&'a TopicPartition, Offset)>,
    ) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        let request = partition_list(wanted);
        if request.count() == 0 {
            return Ok(offsets);
        }
        let mut answers = (self.consumer).offsets_for_times(request.clone(), self.timeout);
        if is_unknown(&answers) {
            // The client remembers a topic's partitions, and does not ask again by itself.
            let asked = request.elements();
            for topic in BTreeSet::from_iter(asked.iter().map(|asked| asked.topic())) {
                let refreshed = self.consumer.fetch_metadata(Some(topic), self.timeout);
                refreshed.map_err(|error| self.unavailable(error))?;
            }
            answers = (self.consumer).offsets_for_times(request.clone(), self.timeout);
        }
        for answer in answers.map_err(|error| self.unavailable(error))?.elements() {
            let partition = TopicPartition {
                topic: answer.topic().into(),
                partition: answer.partition(),
            };
            answer
                .error()
                .map_err(|error| self.unavailable(format!("{partition}: {error}")))?;
            if let Offset::Offset(offset) = answer.offset() {
                offsets.insert(partition, offset);
            }
        }
        Ok(offsets)
    }

    pub fn fetch(&self, from: &TopicPartition, offset: i64, wake: Waker) -> Result<PartitionQueue> {
        PartitionQueue::start(&self.consumer, &from.topic, from.partition, offset, wake)
            .map_err(|error| self.unavailable(format!("{from}: {error}")))
    }
}

fn is_unknown(answers: &KafkaResult<TopicPartitionList>) -> bool {
    use RDKafkaErrorCode::{UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
    let is_unknown = |error: &KafkaError| {
        let code = error.rdkafka_error_code();
        matches!(
            code,
            Some(UnknownPartition | UnknownTopic | UnknownTopicOrPartition)
        )
    };
    match answers {
        Ok(list) => (list.elements().iter()).any(|one| one.error().is_err_and(|e| is_unknown(&e))),
        Err(error) => is_unknown(error),
    }
}

pub fn partition_list<'a>(
    offsets: impl Iterator<Item = (&'a TopicPartition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        // Only a negative offset is refused, and none is given.
        let _ = list
            .add_partition(&partition.topic, partition.partition)
            .set_offset(offset);
    }
    list
}
