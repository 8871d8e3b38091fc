//! Asks about topics and settings, on a consumer's own connections.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;

use super::{Owned, slice};
use crate::kafka::client::Consumer;

const NO_ANSWER: &str = "no broker answers";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    /// Differs once the topic has been deleted and made again. Zero on old brokers.
    pub id: (i64, i64),
    pub partitions: i32,
}

/// What has settings.
pub enum Owner<'a> {
    Topic(&'a str),
    Broker(i32),
}

/// Waits for the answer to what `send` asks. An error is a description.
fn request(
    consumer: &Consumer,
    timeout: Duration,
    send: impl FnOnce(*mut rd_kafka_t, *mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
) -> Result<Owned<rd_kafka_event_t>, String> {
    let (client, millis) = (consumer.client().native_ptr(), timeout.as_millis() as i32);
    // SAFETY: each handle is new and freed once.
    unsafe {
        let options = rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::new(options, rd_kafka_AdminOptions_destroy).ok_or(NO_ANSWER)?;
        let mut message = [0; 256];
        rd_kafka_AdminOptions_set_request_timeout(
            options.as_ptr(),
            millis,
            message.as_mut_ptr(),
            message.len(),
        );
        let queue =
            Owned::new(rd_kafka_queue_new(client), rd_kafka_queue_destroy).ok_or(NO_ANSWER)?;
        send(client, options.as_ptr(), queue.as_ptr());
        let event = rd_kafka_queue_poll(queue.as_ptr(), 2 * millis);
        let event = Owned::new(event, rd_kafka_event_destroy).ok_or(NO_ANSWER)?;
        match rd_kafka_event_error(event.as_ptr()).into() {
            RDKafkaErrorCode::NoError => Ok(event),
            RDKafkaErrorCode::OperationTimedOut => Err(NO_ANSWER.to_owned()),
            other => Err(other.to_string()),
        }
    }
}

/// Those of `names` that exist.
pub fn describe_topics(
    consumer: &Consumer,
    names: &[String],
    timeout: Duration,
) -> Result<Vec<Topic>, String> {
    let names: Vec<_> = names
        .iter()
        .filter_map(|name| CString::new(name.as_str()).ok())
        .collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the collection is freed once, and what the event owns is copied before it goes.
    unsafe {
        let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::new(topics, rd_kafka_TopicCollection_destroy).ok_or(NO_ANSWER)?;
        let event = request(consumer, timeout, |client, options, queue| {
            rd_kafka_DescribeTopics(client, topics.as_ptr(), options, queue)
        })?;
        let mut count = 0;
        let result = rd_kafka_event_DescribeTopics_result(event.as_ptr());
        let descriptions = rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let descriptions = slice(descriptions, count).unwrap_or_default();
        descriptions
            .iter()
            .filter_map(|&description| topic(description).transpose())
            .collect()
    }
}

/// # Safety
/// `description` belongs to an event that is alive.
unsafe fn topic(description: *const rd_kafka_TopicDescription_t) -> Result<Option<Topic>, String> {
    unsafe {
        let name = text(rd_kafka_TopicDescription_name(description)).unwrap_or_default();
        match rd_kafka_error_code(rd_kafka_TopicDescription_error(description)).into() {
            RDKafkaErrorCode::NoError => {}
            RDKafkaErrorCode::UnknownTopicOrPartition => return Ok(None),
            other => return Err(format!("topic '{name}': {other}")),
        }
        let mut partitions = 0;
        rd_kafka_TopicDescription_partitions(description, &mut partitions);
        let id = rd_kafka_TopicDescription_topic_id(description);
        let id = (
            rd_kafka_Uuid_most_significant_bits(id),
            rd_kafka_Uuid_least_significant_bits(id),
        );
        Ok(Some(Topic {
            name,
            id,
            partitions: partitions as i32,
        }))
    }
}

/// Empty if the brokers do not tell, as when the user may not ask.
pub fn settings(consumer: &Consumer, of: Owner, timeout: Duration) -> HashMap<String, String> {
    use rd_kafka_ResourceType_t::*;
    let (kind, name) = match of {
        Owner::Topic(name) => (RD_KAFKA_RESOURCE_TOPIC, name.to_owned()),
        Owner::Broker(id) => (RD_KAFKA_RESOURCE_BROKER, id.to_string()),
    };
    // SAFETY: the resource is freed once, and what the event owns is copied before it goes.
    let ask = || unsafe {
        let name = CString::new(name).ok()?;
        let resource = rd_kafka_ConfigResource_new(kind, name.as_ptr());
        let resource = Owned::new(resource, rd_kafka_ConfigResource_destroy)?;
        let event = request(consumer, timeout, |client, options, queue| {
            rd_kafka_DescribeConfigs(client, &mut resource.as_ptr(), 1, options, queue)
        })
        .ok()?;
        let mut count = 0;
        let result = rd_kafka_event_DescribeConfigs_result(event.as_ptr());
        let answers = rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        let entries = rd_kafka_ConfigResource_configs(*slice(answers, count)?.first()?, &mut count);
        let pair = |&entry| {
            text(rd_kafka_ConfigEntry_name(entry)).zip(text(rd_kafka_ConfigEntry_value(entry)))
        };
        Some(slice(entries, count)?.iter().filter_map(pair).collect())
    };
    ask().unwrap_or_default()
}

/// # Safety
/// `start` is null, or a C string.
unsafe fn text(start: *const c_char) -> Option<String> {
    (!start.is_null()).then(|| {
        unsafe { CStr::from_ptr(start) }
            .to_string_lossy()
            .into_owned()
    })
}
