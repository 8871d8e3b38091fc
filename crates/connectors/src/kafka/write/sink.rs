//! Sends an epoch's records and its marker in one transaction.

use std::sync::Arc;

use arrow::array::RecordBatch;
use rdkafka::producer::BaseRecord;

use super::encoder::KafkaEncoder;
use super::fold::fold;
use super::outgoing::Outgoing;
use super::producer::Producer;
use super::progress;
use super::rules::Rulebook;
use crate::kafka::KafkaTable;
use crate::kafka::cluster::{Cluster, TopicPartition, UNCOMMITTED};
use crate::{ConnectorError, Encoder, Marker, Payload, Result, Sink, SinkRequest};

pub const TAKEN_OVER: &str = "another writer has taken over this query's Kafka transactions, probably a server on a copy of this data directory. Stop one of the two";

pub struct KafkaSink {
    table: Arc<KafkaTable>,
    rulebook: Arc<Rulebook>,
    /// The query's id, if it commits in transactions.
    writer: Option<String>,
    /// Started by the recovery, or by the first commit.
    producer: Option<Producer>,
    /// Where the markers go, and the last one there.
    progress: Option<(TopicPartition, Option<Marker>)>,
}

impl KafkaSink {
    pub fn open(table: Arc<KafkaTable>, request: SinkRequest) -> Result<Self> {
        let rulebook = Arc::new(Rulebook::new(table.clone()));
        // Settles the schemas now, while an outage of their registry can be waited out.
        if let Some(schema) = super::target(&table)?.schema {
            let encoder = KafkaEncoder::new(table.clone(), rulebook.clone());
            encoder.encode(&RecordBatch::new_empty(schema), None)?;
        }
        Ok(Self {
            writer: request.writer.filter(|_| table.write.is_exactly_once),
            rulebook,
            producer: None,
            progress: None,
            table,
        })
    }

    /// Starts a producer whose batches suit every topic so far, and reads the last marker.
    fn start(&mut self) -> Result<Option<Marker>> {
        let (table, batch_bytes) = (&self.table, self.rulebook.batch_bytes());
        self.producer = None;
        let Some(writer) = &self.writer else {
            self.producer = Some(Producer::start(table, None, batch_bytes)?);
            return Ok(None);
        };
        let cluster = Cluster::new(table, &[], &[UNCOMMITTED])?;
        let place = progress::locate(table, &cluster, writer)?;
        self.producer = Some(Producer::start(table, Some(writer), batch_bytes)?);
        let marker = progress::last_marker(table, &cluster, &place, writer)?;
        self.progress = Some((place, marker));
        Ok(marker)
    }

    /// The records to send, for which a producer has then been started.
    fn prepare(&mut self, payloads: Vec<Payload>) -> Result<Vec<Outgoing>> {
        let batch_bytes = self.rulebook.batch_bytes();
        if self
            .producer
            .as_ref()
            .is_none_or(|producer| producer.batch_bytes > batch_bytes)
        {
            self.confirm()?;
            let ours = self.progress.as_ref().and_then(|(_, last)| *last);
            if self.start()? != ours {
                return Err(self.table.fatal(TAKEN_OVER));
            }
        }
        let batches = payloads
            .into_iter()
            .filter_map(|payload| payload.data.downcast().ok());
        let mut batches: Vec<Outgoing> = batches.map(|batch| *batch).collect();
        if self.table.primary_key().is_some() {
            fold(&mut batches, self.table.debezium.map(|_| batch_bytes));
        }
        Ok(batches)
    }
}

fn write_in_transaction(
    producer: &mut Producer,
    batches: Vec<Outgoing>,
    (place, writer): (&TopicPartition, &str),
    marker: Marker,
) -> Result<()> {
    producer.begin()?;
    // The marker goes first, so that its partition joins the transaction along with the others.
    let marker = serde_json::to_vec(&marker).expect("a marker is two numbers");
    let record = || {
        let record = BaseRecord::to(&place.topic).partition(place.partition);
        record.key(writer.as_bytes()).payload(marker.as_slice())
    };
    producer.send(record, &place.topic)?;
    batches
        .into_iter()
        .try_for_each(|batch| producer.send_all(&batch))?;
    producer.commit()
}

impl Sink for KafkaSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(KafkaEncoder::new(self.table.clone(), self.rulebook.clone()))
    }

    fn is_transactional(&self) -> bool {
        self.writer.is_some()
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        if let Some(topic) = &self.table.write.topic {
            self.rulebook.of(topic)?;
        }
        self.start()
    }

    fn commit(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<()> {
        if !self.is_transactional() {
            return self.deliver(payloads, marker).and_then(|_| self.confirm());
        }
        let batches = self.prepare(payloads)?;
        let (Some(producer), Some(writer), Some((place, last))) =
            (&mut self.producer, &self.writer, &mut self.progress)
        else {
            unreachable!("a transactional sink has been started");
        };
        let outcome = write_in_transaction(producer, batches, (place, writer), marker);
        match &outcome {
            Ok(()) => *last = Some(marker),
            // No recovery follows soon to end the transaction, which holds up the topic's readers.
            Err(ConnectorError::Fatal(_)) => producer.abort(),
            Err(_) => {}
        }
        outcome
    }

    fn deliver(&mut self, payloads: Vec<Payload>, _: Marker) -> Result<bool> {
        let batches = self.prepare(payloads)?;
        let producer = self.producer.as_ref().expect("it has been started");
        batches
            .iter()
            .try_for_each(|batch| producer.send_all(batch))?;
        Ok(true)
    }

    fn confirm(&mut self) -> Result<()> {
        self.producer.as_ref().map_or(Ok(()), Producer::flush)
    }
}
