//! Consecutive records of one partition, copied out of librdkafka.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;

use crate::Result;
use crate::kafka::cluster::TopicPartition;
use crate::kafka::native::Fetched;
use crate::kafka::row;
use crate::records::Records;

/// A range of `Messages::data`. `None` is NULL.
type Span = Option<Range<u32>>;

struct Message {
    offset: i64,
    millis: i64,
    is_log_append_time: bool,
    key: Span,
    value: Span,
    header_count: u32,
}

pub struct Messages {
    from: TopicPartition,
    data: Vec<u8>,
    messages: Vec<Message>,
    headers: Vec<(Span, Span)>,
}

impl Messages {
    pub fn new(from: &TopicPartition) -> Self {
        Self {
            from: from.clone(),
            data: Vec::new(),
            messages: Vec::new(),
            headers: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.messages.len()
    }

    pub fn topic(&self) -> &str {
        &self.from.topic
    }

    pub fn keys_and_values(&self) -> impl Iterator<Item = (Option<&[u8]>, Option<&[u8]>)> {
        let messages = self.messages.iter();
        messages.map(|message| (self.get(&message.key), self.get(&message.value)))
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.messages
            .iter()
            .filter_map(|message| self.get(&message.value))
    }

    pub fn push(&mut self, record: &Fetched, with_headers: bool) {
        let headers_before = self.headers.len();
        if with_headers {
            for (name, value) in record.headers() {
                let header = (self.keep(Some(name)), self.keep(value));
                self.headers.push(header);
            }
        }
        let (millis, is_log_append_time) = record.timestamp();
        let message = Message {
            offset: record.offset(),
            millis,
            is_log_append_time,
            key: self.keep(record.key()),
            value: self.keep(record.value()),
            header_count: (self.headers.len() - headers_before) as u32,
        };
        self.messages.push(message);
    }

    fn keep(&mut self, bytes: Option<&[u8]>) -> Span {
        let start = self.data.len() as u32;
        self.data.extend_from_slice(bytes?);
        Some(start..self.data.len() as u32)
    }

    fn get(&self, span: &Span) -> Option<&[u8]> {
        span.as_ref()
            .map(|span| &self.data[span.start as usize..span.end as usize])
    }

    /// NULL for a record that has none, as in Spark.
    fn header_lists(&self) -> ListArray {
        let names: StringArray = self
            .headers
            .iter()
            .map(|(name, _)| self.get(name).map(String::from_utf8_lossy))
            .collect();
        let values: BinaryArray = self
            .headers
            .iter()
            .map(|(_, value)| self.get(value))
            .collect();
        let headers = StructArray::new(
            row::header_fields(),
            vec![Arc::new(names), Arc::new(values)],
            None,
        );
        let counts = self
            .messages
            .iter()
            .map(|message| message.header_count as usize);
        let nulls = counts.clone().map(|count| count > 0).collect();
        ListArray::new(
            row::header(),
            OffsetBuffer::from_lengths(counts),
            Arc::new(headers),
            Some(nulls),
        )
    }
}

impl Records for Messages {
    fn bytes(&self) -> usize {
        self.data.len()
            + size_of_val(self.messages.as_slice())
            + size_of_val(self.headers.as_slice())
    }

    fn each(&self, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        self.messages
            .iter()
            .for_each(|message| visit(self.get(&message.value)));
        Ok(())
    }

    fn metadata(&self, key: &str, count: usize) -> ArrayRef {
        let messages = self.messages.iter();
        match key {
            "key" => Arc::new(
                messages
                    .map(|message| self.get(&message.key))
                    .collect::<BinaryArray>(),
            ),
            "value" => {
                let mut values = BinaryBuilder::with_capacity(count, self.data.len());
                values.extend(messages.map(|message| self.get(&message.value)));
                Arc::new(values.finish())
            }
            "topic" => Arc::new(StringArray::new_repeated(&self.from.topic, count)),
            "partition" => Arc::new(Int32Array::from_value(self.from.partition, count)),
            "offset" => Arc::new(Int64Array::from_iter_values(
                messages.map(|message| message.offset),
            )),
            "timestamp" => {
                let micros = messages.map(|message| {
                    message
                        .millis
                        .checked_mul(1000)
                        .filter(|_| message.millis != -1)
                });
                Arc::new(
                    micros
                        .collect::<TimestampMicrosecondArray>()
                        .with_timezone("UTC"),
                )
            }
            "timestampType" => Arc::new(Int32Array::from_iter_values(
                messages.map(|message| message.is_log_append_time.into()),
            )),
            _ => Arc::new(self.header_lists()),
        }
    }

    fn position(&self, record: usize) -> String {
        format!("{}, offset {}", self.from, self.messages[record].offset)
    }
}
