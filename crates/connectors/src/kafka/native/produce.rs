//! Hands a producer many records in one call, which spares it a search for the topic for each.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, Producer};

use super::Owned;
use crate::kafka::client::Context;

/// Leaves a record's partition to the partitioner.
const UNASSIGNED: i32 = -1;

/// A topic as one producer knows it.
pub struct TopicHandle<'a>(
    Owned<rd_kafka_topic_t>,
    PhantomData<&'a BaseProducer<Context>>,
);

impl<'a> TopicHandle<'a> {
    pub fn new(producer: &'a BaseProducer<Context>, name: &str) -> Result<Self, RDKafkaErrorCode> {
        let name = CString::new(name).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
        // SAFETY: the handle is new, and its lifetime keeps the producer alive.
        unsafe {
            let topic =
                rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), null_mut());
            let topic = Owned::new(topic, rd_kafka_topic_destroy);
            Ok(Self(
                topic.ok_or_else(|| RDKafkaErrorCode::from(rd_kafka_last_error()))?,
                PhantomData,
            ))
        }
    }
}

/// Records that have no headers, for one topic.
#[derive(Default)]
pub struct Batch<'a> {
    messages: Vec<rd_kafka_message_t>,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Batch<'a> {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn push(&mut self, partition: Option<i32>, key: Option<&'a [u8]>, value: Option<&'a [u8]>) {
        let start = |bytes: Option<&[u8]>| {
            bytes.map_or(null_mut(), |bytes| bytes.as_ptr().cast_mut().cast())
        };
        self.messages.push(rd_kafka_message_t {
            err: rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: null_mut(),
            partition: partition.unwrap_or(UNASSIGNED),
            payload: start(value),
            len: value.map_or(0, <[u8]>::len),
            key: start(key),
            key_len: key.map_or(0, <[u8]>::len),
            offset: 0,
            _private: null_mut(),
        });
    }

    /// Copies the records into the producer's queue. Those that it did not take stay here: after
    /// `QueueFull`, all from the first that did not fit.
    pub fn send(&mut self, topic: &TopicHandle) -> Result<(), RDKafkaErrorCode> {
        // SAFETY: the call only reads, and copies, the bytes that the messages borrow.
        let taken = unsafe {
            rd_kafka_produce_batch(
                topic.0.as_ptr(),
                UNASSIGNED,
                RD_KAFKA_MSG_F_COPY | RD_KAFKA_MSG_F_PARTITION,
                self.messages.as_mut_ptr(),
                self.messages.len() as i32,
            )
        };
        if taken as usize == self.messages.len() {
            self.messages.clear();
        }
        self.messages
            .retain(|message| message.err != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR);
        self.messages
            .first()
            .map_or(Ok(()), |first| Err(first.err.into()))
    }
}

/// Sends without lingering, and waits until nothing is in flight or `timeout` has passed.
pub fn flush(producer: &BaseProducer<Context>, timeout: Duration) {
    // SAFETY: the client is alive for the length of the call.
    unsafe { rd_kafka_flush(producer.client().native_ptr(), timeout.as_millis() as i32) };
}
