//! One producer: sends records, waits for their acknowledgements, and says what a failure means.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};

use super::outgoing::{Outgoing, Record};
use crate::kafka::KafkaTable;
use crate::kafka::client::{Context, OUTAGE, REQUEST_TIMEOUT};
use crate::kafka::native::{self, Batch, TopicHandle};
use crate::{ConnectorError, Result};

/// librdkafka's default for `transaction.timeout.ms`.
const DEFAULT_TRANSACTION_MILLIS: u128 = 60_000;

const RECORDS_PER_CALL: usize = 1024;

pub struct Producer {
    table: Arc<KafkaTable>,
    producer: BaseProducer<Context>,
    /// No batch that it sends is larger.
    pub batch_bytes: usize,
    /// When the transaction began.
    started: Instant,
}

impl Producer {
    /// With a `writer` it writes in transactions, and has fenced that writer's earlier producers.
    pub fn start(
        table: &Arc<KafkaTable>,
        writer: Option<&str>,
        batch_bytes: usize,
    ) -> Result<Self> {
        let mut defaults = vec![
            // Puts a key where the Java client does.
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "32768"),
            ("topic.metadata.propagation.max.ms", "5000"),
        ];
        if writer.is_none() && table.client.get("queue.buffering.max.ms").is_none() {
            // With less, the requests of each step and partition keep a broker too busy to answer.
            defaults.push(("linger.ms", "2"));
        }
        if table.client.get("acks").is_none() {
            defaults.push(("enable.idempotence", "true"));
        }
        // librdkafka does not split a batch that the topic finds too large.
        let wanted = table.client.number("batch.size").unwrap_or(usize::MAX);
        let batch_size = batch_bytes.min(wanted).max(1).to_string();
        let transactional_id = writer.map(|writer| format!("rillway-{writer}"));
        let mut fixed = vec![
            ("delivery.report.only.error", "true"),
            ("batch.size", &batch_size),
        ];
        fixed.extend(
            transactional_id
                .as_deref()
                .map(|id| ("transactional.id", id)),
        );
        let this = Self {
            table: table.clone(),
            producer: table.client.create(&defaults, &fixed)?,
            batch_bytes,
            started: Instant::now(),
        };
        this.connect()?;
        if writer.is_some() {
            let fenced = this.producer.init_transactions(OUTAGE);
            fenced.map_err(|error| this.failure(&error, None))?;
        }
        Ok(this)
    }

    /// An idempotent producer asks for its id when metadata comes from a broker that it knows, or
    /// else after half a second. The first answer here makes the brokers known.
    fn connect(&self) -> Result<()> {
        for _ in 0..2 {
            let metadata = self
                .producer
                .client()
                .fetch_metadata(self.table.write.topic.as_deref(), REQUEST_TIMEOUT);
            if let Err(error) = metadata {
                (0..self.producer.in_flight_count())
                    .for_each(|_| self.producer.poll(Duration::ZERO));
                return Err(self.failure(&error, None));
            }
        }
        Ok(())
    }

    pub fn begin(&mut self) -> Result<()> {
        self.started = Instant::now();
        let begun = self.producer.begin_transaction();
        begun.map_err(|error| self.failure(&error, None))
    }

    pub fn commit(&self) -> Result<()> {
        self.flush()?;
        let committed = self.producer.commit_transaction(OUTAGE);
        committed.map_err(|error| self.failure(&error, None))
    }

    pub fn abort(&self) {
        self.producer.purge(PurgeConfig::default().queue());
        let _ = self.producer.flush(Duration::from_secs(1));
        let _ = self.producer.abort_transaction(Duration::from_secs(2));
    }

    pub fn flush(&self) -> Result<()> {
        self.wait_until_in_flight(0)
    }

    /// Keeps the order of each topic's records.
    pub fn send_all(&self, outgoing: &Outgoing) -> Result<()> {
        let mut batches = HashMap::new();
        let is_same_topic = |a: &Record, b: &Record| outgoing.topic(a.row) == outgoing.topic(b.row);
        for records in outgoing.records.chunk_by(is_same_topic) {
            let name = outgoing.topic(records[0].row);
            let (topic, batch) = match batches.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let topic = TopicHandle::new(&self.producer, name);
                    let topic = topic.map_err(|code| self.refusal(code, name))?;
                    new.insert((topic, Batch::default()))
                }
            };
            for record in records {
                let (key, value) = (outgoing.get(&record.key), outgoing.get(&record.value));
                let has_headers = outgoing.header_count(record.row) > 0;
                if has_headers || batch.len() == RECORDS_PER_CALL {
                    self.enqueue(name, || batch.send(topic))?;
                }
                if !has_headers {
                    batch.push(outgoing.partition(record.row), key, value);
                    continue;
                }
                let add = |all: OwnedHeaders, (key, value): (Option<&str>, _)| {
                    all.insert::<[u8]>(Header {
                        key: key.unwrap_or_default(),
                        value,
                    })
                };
                self.send(
                    || BaseRecord {
                        partition: outgoing.partition(record.row),
                        key,
                        payload: value,
                        headers: Some(outgoing.headers(record.row).fold(OwnedHeaders::new(), add)),
                        ..BaseRecord::to(name)
                    },
                    name,
                )?;
            }
        }
        batches
            .iter_mut()
            .try_for_each(|(name, (topic, batch))| self.enqueue(name, || batch.send(topic)))
    }

    pub fn send<'a>(
        &self,
        record: impl Fn() -> BaseRecord<'a, [u8], [u8]>,
        topic: &str,
    ) -> Result<()> {
        self.enqueue(topic, || {
            let sent = self.producer.send(record());
            sent.map_err(|(error, _)| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail))
        })
    }

    /// Repeats `send` while the queue is full.
    fn enqueue(
        &self,
        topic: &str,
        mut send: impl FnMut() -> Result<(), RDKafkaErrorCode>,
    ) -> Result<()> {
        let mut was_empty = false;
        loop {
            match send() {
                Ok(()) => return Ok(()),
                Err(RDKafkaErrorCode::QueueFull)
                    if !was_empty || self.producer.in_flight_count() > 0 =>
                {
                    let in_flight = self.producer.in_flight_count();
                    was_empty = in_flight == 0;
                    self.wait_until_in_flight(in_flight / 2)?;
                }
                Err(code) => {
                    self.wait_until_in_flight(i32::MAX)?;
                    return Err(self.refusal(code, topic));
                }
            }
        }
    }

    fn refusal(&self, code: RDKafkaErrorCode, topic: &str) -> ConnectorError {
        self.failure(&KafkaError::MessageProduction(code), Some(topic))
    }

    /// Waits until at most `most` records are unacknowledged, for as long as their number falls.
    fn wait_until_in_flight(&self, most: i32) -> Result<()> {
        let (mut fewest, mut progressed) = (i32::MAX, Instant::now());
        loop {
            // A failed record counts as in flight until this has handed it to the context.
            self.producer.poll(Duration::ZERO);
            if let Some((error, topic)) = self.producer.context().undelivered.lock().take() {
                return Err(self.failure(&error, Some(&topic)));
            }
            match self.producer.in_flight_count() {
                in_flight if in_flight <= most => return Ok(()),
                in_flight if in_flight < fewest => {
                    (fewest, progressed) = (in_flight, Instant::now())
                }
                _ if progressed.elapsed() >= OUTAGE => {
                    return Err(self
                        .table
                        .client
                        .unavailable("no record is being acknowledged", self.producer.context()));
                }
                _ => {}
            }
            native::flush(&self.producer, Duration::from_millis(5));
        }
    }

    fn failure(&self, error: &KafkaError, topic: Option<&str>) -> ConnectorError {
        use RDKafkaErrorCode::*;
        let code = match (self.producer.client().fatal_error(), error) {
            (Some((code, _)), _) => Some(code),
            (None, KafkaError::Transaction(error)) => Some(error.code()),
            (None, other) => other.rdkafka_error_code(),
        };
        let timeout = self.table.client.number("transaction.timeout.ms");
        // The broker also fences a transaction that outlives its timeout, which is only an outage.
        let timed_out =
            self.started.elapsed().as_millis() >= timeout.unwrap_or(DEFAULT_TRANSACTION_MILLIS);
        let cause = topic.map_or_else(
            || error.to_string(),
            |topic| format!("topic '{topic}': {error}"),
        );
        match code {
            Some(Fenced | ProducerFenced | InvalidProducerEpoch) if !timed_out => self.table.fatal(
super::sink::TAKEN_OVER,
            ),
            Some(MessageSizeTooLarge | MessageBatchTooLarge) => self.table.fatal(format!(
                "{cause}. The topic's limit has been lowered, or the brokers do not tell it: set 'kafka.message.max.bytes' to it, so that larger records follow on_error"
            )),
            Some(UnknownPartition | InvalidRecord | InvalidTopic | InvalidTimestamp | PolicyViolation) => self.table.fatal(cause),
            _ => self.table.client.unavailable(cause, self.producer.context()),
        }
    }
}
