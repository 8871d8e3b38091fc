//! Rows to Kafka records, on the workers.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int32Array, ListArray, RecordBatch, StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rillway_formats::{Format, Malformed, RecordEncoder};

use crate::kafka::{KafkaTable, is_topic_name, row};
use crate::{Encoded, Encoder, Payload, Result};

/// librdkafka's default for `message.max.bytes`.
const DEFAULT_MAX_BYTES: usize = 1_000_000;

/// More than the framing of a record, or of one of its headers.
const FRAMING_BYTES: usize = 40;

/// A range of `Outgoing::data`. `None` is NULL.
type Span = Option<Range<usize>>;

struct Record {
    row: usize,
    key: Span,
    value: Span,
}

/// The records of one batch.
pub struct Outgoing {
    data: Vec<u8>,
    records: Vec<Record>,
    topics: Topics,
    partitions: Option<Int32Array>,
    headers: Option<ListArray>,
}

enum Topics {
    Fixed(String),
    PerRow(StringArray),
}

impl Outgoing {
    pub fn records(&self) -> impl Iterator<Item = BaseRecord<'_, [u8], [u8]>> {
        self.records.iter().map(|record| BaseRecord {
            topic: self.topic(record.row),
            partition: self.partition(record.row),
            payload: self.get(&record.value),
            key: self.get(&record.key),
            timestamp: None,
            headers: self.headers(record.row).fold(
                None,
                |all: Option<OwnedHeaders>, (key, value)| {
                    Some(all.unwrap_or_default().insert(Header {
                        key: key.unwrap_or_default(),
                        value,
                    }))
                },
            ),
            delivery_opaque: (),
        })
    }

    fn get(&self, span: &Span) -> Option<&[u8]> {
        span.clone().map(|span| &self.data[span])
    }

    fn topic(&self, row: usize) -> &str {
        match &self.topics {
            Topics::Fixed(topic) => topic,
            Topics::PerRow(topics) if topics.is_null(row) => "",
            Topics::PerRow(topics) => topics.value(row),
        }
    }

    fn partition(&self, row: usize) -> Option<i32> {
        self.partitions
            .as_ref()
            .filter(|partitions| partitions.is_valid(row))
            .map(|partitions| partitions.value(row))
    }

    fn headers(&self, row: usize) -> impl Iterator<Item = (Option<&str>, Option<&[u8]>)> {
        self.headers
            .iter()
            .filter(move |lists| lists.is_valid(row))
            .flat_map(move |lists| {
                let headers = lists.values().as_struct();
                let (names, values) = (
                    headers.column(0).as_string::<i32>(),
                    headers.column(1).as_binary::<i32>(),
                );
                (lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize).map(
                    move |header| {
                        let is_named = headers.is_valid(header) && names.is_valid(header);
                        (
                            is_named.then(|| names.value(header)),
                            values.is_valid(header).then(|| values.value(header)),
                        )
                    },
                )
            })
    }

    /// Why the brokers would not take a record.
    fn fault(&self, record: &Record, max_bytes: usize) -> Option<String> {
        let mut bytes = FRAMING_BYTES
            + [&record.key, &record.value]
                .into_iter()
                .flatten()
                .map(Range::len)
                .sum::<usize>();
        for (name, value) in self.headers(record.row) {
            let Some(name) = name else {
                return Some("a header's key is NULL".to_owned());
            };
            bytes += FRAMING_BYTES + name.len() + value.map_or(0, <[u8]>::len);
        }
        if bytes > max_bytes {
            return Some(format!(
                "the record has about {bytes} bytes, and the limit 'kafka.message.max.bytes' is {max_bytes}"
            ));
        }
        if matches!(self.topics, Topics::PerRow(_)) && !is_topic_name(self.topic(record.row)) {
            return Some(match self.topic(record.row) {
                "" => "the row has no topic; fill its topic column, or give the table the option topic".to_owned(),
                topic => format!("'{topic}' cannot be a topic's name"),
            });
        }
        self.partition(record.row)
            .filter(|&partition| partition < 0)
            .map(|partition| format!("there is no partition {partition}"))
    }

    /// A retraction needs no tombstone if its key is written again in the same batch.
    fn drop_needless_tombstones(&mut self) {
        let mut later_keys = HashSet::new();
        self.records.reverse();
        self.records.retain(|record| {
            later_keys.insert(record.key.clone().map(|key| &self.data[key]))
                || record.value.is_some()
        });
        self.records.reverse();
    }
}

/// Where a record's key or value comes from.
enum Part {
    Absent,
    Raw(BinaryArray),
    Formatted(RecordEncoder),
}

impl Part {
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<Span, Malformed> {
        let start = out.len();
        match self {
            Self::Raw(values) if values.is_valid(row) => out.extend_from_slice(values.value(row)),
            Self::Formatted(encoder) if encoder.write(row, out)? => {}
            _ => return Ok(None),
        }
        Ok(Some(start..out.len()))
    }
}

pub struct KafkaEncoder(pub Arc<KafkaTable>);

impl KafkaEncoder {
    /// Where one of the table's columns is in a written batch.
    fn place(&self, column: usize) -> Option<usize> {
        self.0
            .write
            .columns
            .iter()
            .position(|&written| written == column)
    }

    fn metadata(
        &self,
        batch: &RecordBatch,
        key: &str,
        data_type: DataType,
    ) -> Result<Option<ArrayRef>> {
        let place = self
            .0
            .layout
            .metadata_column(key)
            .and_then(|column| self.place(column));
        Ok(place
            .map(|place| cast(batch.column(place), &data_type))
            .transpose()?)
    }

    fn part(
        &self,
        batch: &RecordBatch,
        key: &str,
        format: Option<&Format>,
        columns: impl Iterator<Item = usize>,
    ) -> Result<Part> {
        let (Some(format), Some(encoding)) = (format, &self.0.layout.encoding) else {
            let raw = self.metadata(batch, key, DataType::Binary)?;
            return Ok(raw.map_or(Part::Absent, |raw| Part::Raw(raw.as_binary().clone())));
        };
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (column, place) in columns.filter_map(|column| Some((column, self.place(column)?))) {
            let array = match format {
                Format::Text => cast(batch.column(place), &DataType::Utf8)?,
                _ => batch.column(place).clone(),
            };
            fields.push(Field::new(
                self.0.layout.schema.field(column).name(),
                array.data_type().clone(),
                true,
            ));
            arrays.push(array);
        }
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?;
        Ok(Part::Formatted(RecordEncoder::new(
            format,
            &batch,
            &encoding.encode,
        )?))
    }
}

impl Encoder for KafkaEncoder {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded> {
        let KafkaTable {
            client,
            layout,
            write,
            ..
        } = &*self.0;
        let format = layout.encoding.as_ref().map(|encoding| &encoding.format);
        let keys = self.part(
            batch,
            "key",
            write.key_format.as_ref(),
            write.key_columns.iter().copied(),
        )?;
        let values = self.part(batch, "value", format, layout.value_columns())?;
        let mut outgoing = Outgoing {
            data: Vec::new(),
            records: Vec::with_capacity(batch.num_rows()),
            topics: match (&write.topic, self.metadata(batch, "topic", DataType::Utf8)?) {
                (None, Some(topics)) => Topics::PerRow(topics.as_string().clone()),
                (topic, _) => Topics::Fixed(topic.clone().unwrap_or_default()),
            },
            partitions: self
                .metadata(batch, "partition", DataType::Int32)?
                .map(|array| array.as_primitive().clone()),
            headers: self
                .metadata(batch, "headers", DataType::List(row::header()))?
                .map(|array| array.as_list().clone()),
        };
        let max_bytes = client
            .get("message.max.bytes")
            .and_then(|bytes| bytes.parse().ok())
            .unwrap_or(DEFAULT_MAX_BYTES);
        let mut refused = Vec::new();
        for row in 0..batch.num_rows() {
            let is_retraction = diffs.is_some_and(|diffs| diffs[row] < 0);
            let key = keys.write(row, &mut outgoing.data);
            let value = if is_retraction {
                Ok(None)
            } else {
                values.write(row, &mut outgoing.data)
            };
            let cause = match (key, value) {
                (Ok(key), Ok(value)) => {
                    let record = Record { row, key, value };
                    let Some(cause) = outgoing.fault(&record, max_bytes) else {
                        outgoing.records.push(record);
                        continue;
                    };
                    cause
                }
                (Err(fault), _) | (_, Err(fault)) => fault.to_string(),
            };
            refused.push((row as u32, format!("{}: {cause}", layout.owner)));
        }
        if diffs.is_some_and(|diffs| diffs.contains(&-1)) {
            outgoing.drop_needless_tombstones();
        }
        let bytes = outgoing.data.len() + size_of_val(outgoing.records.as_slice());
        Ok(Encoded {
            payload: Payload {
                bytes,
                data: Box::new(outgoing),
            },
            refused,
        })
    }
}
