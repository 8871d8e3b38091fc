//! Reads one partition in batches.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use rdkafka::bindings::*;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;

use super::{Owned, slice};
use crate::Waker;
use crate::kafka::client::Consumer;

const MESSAGES_PER_CALL: usize = 256;

/// A record, the end of the partition, or an error.
pub struct Fetched(Owned<rd_kafka_message_t>);

// SAFETY: only the first call of `headers` changes the message, and a tail makes that call before
// it shares one.
unsafe impl Sync for Fetched {}

impl Fetched {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: the message lives until `self` is dropped.
        unsafe { self.0.0.as_ref() }
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        (self.raw().err != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR)
            .then(|| self.raw().err.into())
    }

    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message owns its key.
        unsafe { slice(self.raw().key.cast(), self.raw().key_len) }
    }

    /// An error's value is its description.
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message owns its payload.
        unsafe { slice(self.raw().payload.cast(), self.raw().len) }
    }

    /// Milliseconds, and whether the broker set them.
    pub fn timestamp(&self) -> (i64, bool) {
        let mut kind = rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive.
        let millis = unsafe { rd_kafka_message_timestamp(self.raw(), &mut kind) };
        (
            millis,
            kind == rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME,
        )
    }

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = null_mut();
        // SAFETY: the message is alive, and leaves `headers` null if it has none.
        unsafe { rd_kafka_message_headers(self.raw(), &mut headers) };
        (0..).map_while(move |index| {
            let (mut name, mut value, mut length) = (null(), null(), 0);
            // SAFETY: the message owns its headers, and their names and values.
            unsafe {
                let found = !headers.is_null()
                    && rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length)
                        == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
                found.then(|| (CStr::from_ptr(name).to_bytes(), slice(value.cast(), length)))
            }
        })
    }
}

/// One partition, which librdkafka's broker thread fetches into a bounded queue of its own.
/// Not reading it is all that pausing takes.
pub struct PartitionQueue {
    // Dropped in this order: the client must outlive the rest.
    taken: VecDeque<Fetched>,
    queue: Owned<rd_kafka_queue_t>,
    topic: Owned<rd_kafka_topic_t>,
    partition: i32,
    is_started: bool,
    wake: Box<Waker>,
    _consumer: Arc<Consumer>,
}

impl PartitionQueue {
    /// `consumer` has no group. `wake` is called when the queue stops being empty.
    pub fn start(
        consumer: &Arc<Consumer>,
        topic: &str,
        partition: i32,
        offset: i64,
        wake: Waker,
    ) -> Result<Self, RDKafkaErrorCode> {
        unsafe extern "C" fn on_arrival(_: *mut rd_kafka_t, wake: *mut c_void) {
            // SAFETY: `drop` turns this callback off before it frees the waker.
            unsafe { (*wake.cast::<Waker>())() }
        }
        let name = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
        let client = consumer.client().native_ptr();
        // SAFETY: each handle is new, and is kept together with the client that it belongs to.
        unsafe {
            let topic = Owned::new(
                rd_kafka_topic_new(client, name.as_ptr(), null_mut()),
                rd_kafka_topic_destroy,
            );
            let queue = Owned::new(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
            let (topic, queue) = topic
                .zip(queue)
                .ok_or_else(|| RDKafkaErrorCode::from(rd_kafka_last_error()))?;
            let mut this = Self {
                taken: VecDeque::new(),
                queue,
                topic,
                partition,
                is_started: false,
                wake: Box::new(wake),
                _consumer: consumer.clone(),
            };
            rd_kafka_queue_cb_event_enable(
                this.queue.as_ptr(),
                Some(on_arrival),
                (&raw const *this.wake).cast_mut().cast(),
            );
            this.seek(offset)?;
            Ok(this)
        }
    }

    /// Drops what was fetched ahead, and fetches from `offset`.
    pub fn seek(&mut self, offset: i64) -> Result<(), RDKafkaErrorCode> {
        self.stop();
        // SAFETY: both handles are alive.
        unsafe {
            if rd_kafka_consume_start_queue(
                self.topic.as_ptr(),
                self.partition,
                offset,
                self.queue.as_ptr(),
            ) != 0
            {
                return Err(rd_kafka_last_error().into());
            }
        }
        self.is_started = true;
        Ok(())
    }

    /// librdkafka drops what is left in the queue as it is read.
    fn stop(&mut self) {
        self.taken.clear();
        if std::mem::take(&mut self.is_started) {
            // SAFETY: the handle is alive.
            unsafe { rd_kafka_consume_stop(self.topic.as_ptr(), self.partition) };
        }
    }

    /// What comes next, if it has arrived.
    pub fn peek(&mut self) -> Option<&Fetched> {
        if self.taken.is_empty() {
            let mut messages = [null_mut(); MESSAGES_PER_CALL];
            // SAFETY: the call fills at most the array, with messages that are ours to free.
            unsafe {
                let count = rd_kafka_consume_batch_queue(
                    self.queue.as_ptr(),
                    0,
                    messages.as_mut_ptr(),
                    messages.len(),
                );
                let messages = messages[..count.max(0) as usize].iter();
                self.taken.extend(
                    messages
                        .filter_map(|&message| Owned::new(message, rd_kafka_message_destroy))
                        .map(Fetched),
                );
            }
        }
        self.taken.front()
    }

    pub fn pop(&mut self) -> Option<Fetched> {
        self.peek()?;
        self.taken.pop_front()
    }

    pub fn advance(&mut self) {
        self.taken.pop_front();
    }

    /// Whether `peek` last found something that is still there.
    pub fn holds_more(&self) -> bool {
        !self.taken.is_empty()
    }
}

impl Drop for PartitionQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is alive, and its lock keeps this from returning during a callback.
        unsafe { rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, null_mut()) };
        self.stop();
    }
}
