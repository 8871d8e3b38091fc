//! Sends an epoch's records and its marker in one transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::encoder::{KafkaEncoder, Outgoing};
use super::progress;
use crate::kafka::client::{Context, OUTAGE, REQUEST_TIMEOUT};
use crate::kafka::cluster::{Cluster, TopicPartition, UNCOMMITTED};
use crate::kafka::{KafkaTable, native};
use crate::{ConnectorError, Encoder, Marker, Payload, Result, Sink, SinkRequest};

/// librdkafka's default for `transaction.timeout.ms`.
const DEFAULT_TRANSACTION_MILLIS: u128 = 60_000;

pub struct KafkaSink {
    table: Arc<KafkaTable>,
    producer: BaseProducer<Context>,
    /// The query's id, if it commits in transactions.
    writer: Option<String>,
    /// Where its markers go, once it has recovered.
    progress: Option<TopicPartition>,
    commit_started: Instant,
    is_connected: bool,
}

impl KafkaSink {
    pub fn open(table: Arc<KafkaTable>, request: SinkRequest) -> Result<Self> {
        // Settles the schemas now, while an outage of their registry can be waited out.
        if let Some(schema) = super::target(&table)?.schema {
            KafkaEncoder(table.clone()).encode(&RecordBatch::new_empty(schema), None)?;
        }
        let writer = request.writer.filter(|_| table.write.is_exactly_once);
        let mut defaults = vec![
            // Puts a key where the Java client does.
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "32768"),
            ("topic.metadata.propagation.max.ms", "5000"),
        ];

        if table.client.get("acks").is_none() {
            defaults.push(("enable.idempotence", "true"));
        }
        let transactional_id = writer.as_ref().map(|writer| format!("rillway-{writer}"));
        let mut fixed = vec![("delivery.report.only.error", "true")];
        fixed.extend(
            transactional_id
                .as_deref()
                .map(|id| ("transactional.id", id)),
        );
        let producer = table.client.create(&defaults, &fixed)?;
        Ok(Self {
            table,
            producer,
            writer,
            progress: None,
            commit_started: Instant::now(),
            is_connected: false,
        })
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

    fn write(&self, payloads: Vec<Payload>, marker: Marker) -> Result<()> {
        let progress = self.writer.as_ref().zip(self.progress.as_ref());
        if self.writer.is_some() {
            self.producer
                .begin_transaction()
                .map_err(|error| self.failure(&error, None))?;
        }
        for outgoing in payloads
            .into_iter()
            .filter_map(|payload| payload.data.downcast::<Outgoing>().ok())
        {
            outgoing
                .records()
                .try_for_each(|record| self.send(record))?;
        }
        let Some((writer, place)) = progress else {
            return self.wait_until_in_flight(0);
        };
        let marker = serde_json::to_vec(&marker).expect("a marker is two numbers");
        self.send(
            BaseRecord::to(&place.topic)
                .partition(place.partition)
                .key(writer.as_bytes())
                .payload(marker.as_slice()),
        )?;
        self.wait_until_in_flight(0)?;
        self.producer
            .commit_transaction(OUTAGE)
            .map_err(|error| self.failure(&error, None))
    }

    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent))
                    if self.producer.in_flight_count() > 0 =>
                {
                    self.wait_until_in_flight(self.producer.in_flight_count() / 2)?;
                    record = unsent;
                }
                Err((error, unsent)) => {
                    self.wait_until_in_flight(i32::MAX)?;
                    return Err(self.failure(&error, Some(unsent.topic)));
                }
            }
        }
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
        let timeout = self
            .table
            .client
            .get("transaction.timeout.ms")
            .and_then(|millis| millis.parse().ok());
        // The broker also fences a transaction that outlives its timeout, which is only an outage.
        let timed_out = self.commit_started.elapsed().as_millis()
            >= timeout.unwrap_or(DEFAULT_TRANSACTION_MILLIS);
        let cause = topic.map_or_else(
            || error.to_string(),
            |topic| format!("topic '{topic}': {error}"),
        );
        match code {
            Some(Fenced | ProducerFenced | InvalidProducerEpoch) if !timed_out => self.table.fatal(
                "another writer has taken over this query's Kafka transactions, probably a server on a copy of this data directory. Stop one of the two",
            ),
            Some(MessageSizeTooLarge | MessageBatchTooLarge) => self.table.fatal(format!(
                "{cause}. Set 'kafka.message.max.bytes' to the topic's limit, so that larger records follow on_error"
            )),
            Some(UnknownPartition | InvalidRecord | InvalidTopic | InvalidTimestamp | PolicyViolation) => self.table.fatal(cause),
            _ => self.table.client.unavailable(cause, self.producer.context()),
        }
    }
}

impl Sink for KafkaSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(KafkaEncoder(self.table.clone()))
    }

    fn is_transactional(&self) -> bool {
        self.writer.is_some()
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        let Some(writer) = &self.writer else {
            return Ok(None);
        };
        let cluster = Cluster::new(&self.table, &[], &[UNCOMMITTED])?;
        let place = progress::locate(&self.table, &cluster, writer)?;
        self.producer
            .init_transactions(OUTAGE)
            .map_err(|error| self.failure(&error, None))?;
        let marker = progress::last_marker(&self.table, &cluster, &place, writer)?;
        self.progress = Some(place);
        Ok(marker)
    }

    fn commit(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<()> {
        if self.writer.is_none() && !self.is_connected {
            self.connect()?;
            self.is_connected = true;
        }
        self.commit_started = Instant::now();
        let outcome = self.write(payloads, marker);
        if self.writer.is_some() && matches!(outcome, Err(ConnectorError::Fatal(_))) {
            // No recovery follows soon to end the transaction, which holds up the topic's readers.
            self.producer
                .purge(rdkafka::producer::PurgeConfig::default().queue());
            let _ = self.producer.flush(Duration::from_secs(1));
            let _ = self.producer.abort_transaction(Duration::from_secs(2));
        }
        outcome
    }
}
