//! Rows to Kafka records, on the workers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use hashbrown::HashMap;
use rillway_formats::{Format, Malformed, RecordEncoder};

use super::outgoing::{Outgoing, Record, Span, Topics};
use super::rules::{Rulebook, Rules};
use crate::kafka::{KafkaTable, debezium, is_topic_name, row};
use crate::{Encoded, Encoder, Payload, Result, wire};

/// After this many rows, their size predicts that of the batch.
const SAMPLE_ROWS: usize = 32;
const MOST_RESERVED_BYTES: usize = 4 << 20;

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

pub struct KafkaEncoder {
    table: Arc<KafkaTable>,
    rulebook: Arc<Rulebook>,
    /// The table's columns that a batch holds.
    columns: Vec<usize>,
}

impl KafkaEncoder {
    pub fn new(table: Arc<KafkaTable>, rulebook: Arc<Rulebook>) -> Self {
        Self {
            columns: super::written_columns(&table),
            table,
            rulebook,
        }
    }

    /// Where one of the table's columns is in a written batch.
    fn place(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|&written| written == column)
    }

    fn metadata(
        &self,
        batch: &RecordBatch,
        key: &str,
        data_type: DataType,
    ) -> Result<Option<ArrayRef>> {
        let place = self
            .table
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
        let (Some(format), Some(encoding)) = (format, &self.table.layout.encoding) else {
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
                self.table.layout.schema.field(column).name(),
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

    /// No records yet, but where each row's goes.
    fn addresses(&self, batch: &RecordBatch) -> Result<Outgoing> {
        let KafkaTable {
            write,
            debezium,
            key,
            ..
        } = &*self.table;
        let partitions = match (debezium, key) {
            // With no key to keep them together, a deletion could overtake its insert.
            (Some(_), None) => Some(Int32Array::from_value(0, batch.num_rows())),
            _ => (self.metadata(batch, "partition", DataType::Int32)?)
                .map(|array| array.as_primitive().clone()),
        };
        Ok(Outgoing {
            data: Vec::new(),
            records: Vec::with_capacity(batch.num_rows()),
            topics: match (&write.topic, self.metadata(batch, "topic", DataType::Utf8)?) {
                (None, Some(topics)) => Topics::PerRow(topics.as_string().clone()),
                (topic, _) => Topics::Fixed(topic.clone().unwrap_or_default()),
            },
            partitions,
            headers: self
                .metadata(batch, "headers", DataType::List(row::header()))?
                .map(|array| array.as_list().clone()),
        })
    }

    /// The rules of each row's topic, or one entry if all have the same. `None` for a name that no
    /// topic can have.
    fn rules(&self, outgoing: &Outgoing, rows: usize) -> Result<Vec<Option<Rules>>> {
        let is_alike = matches!(outgoing.topics, Topics::Fixed(_)) && outgoing.partitions.is_none();
        let mut seen = HashMap::new();
        let of_row = |row| {
            let topic = outgoing.topic(row);
            if !seen.contains_key(topic) {
                let rules = is_topic_name(topic).then(|| self.rulebook.of(topic));
                seen.insert(topic, (rules.transpose()?, false));
            }
            let (rules, is_fresh) = seen.get_mut(topic).expect("inserted above");
            // The topic may have grown since the brokers were asked.
            let count = rules.and_then(|rules| rules.partitions);
            if !*is_fresh && count.is_some() && outgoing.partition(row) >= count {
                (*rules, *is_fresh) = (Some(self.rulebook.ask(topic)?), true);
            }
            Ok(*rules)
        };
        (0..if is_alike { rows.min(1) } else { rows })
            .map(of_row)
            .collect()
    }
}

/// With `unwrapped` as scratch space, the value is a Debezium event.
fn write_record(
    [keys, values]: [&Part; 2],
    row: usize,
    is_retraction: bool,
    unwrapped: Option<&mut Vec<u8>>,
    data: &mut Vec<u8>,
) -> Result<Record, Malformed> {
    let key = keys.write(row, data)?;
    let (image, value) = if let Some(unwrapped) = unwrapped {
        unwrapped.clear();
        values.write(row, unwrapped)?;
        let [before, after] =
            [is_retraction, !is_retraction].map(|is| is.then_some(&unwrapped[..]));
        let start = data.len();
        (
            Some(debezium::write_event(before, after, data)),
            Some(start..data.len()),
        )
    } else {
        let image = values.write(row, data)?;
        (image.clone(), image.filter(|_| !is_retraction))
    };
    Ok(Record {
        row,
        key,
        value,
        image,
        is_retraction,
    })
}

/// Why the brokers would not take a record.
fn fault(outgoing: &Outgoing, record: &Record, rules: Option<&Rules>) -> Option<String> {
    let topic = outgoing.topic(record.row);
    let Some(rules) = rules else {
        return Some(match topic {
            "" => "the row has no topic; fill its topic column, or give the table the option topic"
                .to_owned(),
            topic => format!("'{topic}' cannot be a topic's name"),
        });
    };
    if outgoing.headers(record.row).any(|(name, _)| name.is_none()) {
        return Some("a header's key is NULL".to_owned());
    }
    let bytes = outgoing.wire_bytes(record);
    if bytes > rules.max_bytes {
        let Rules {
            max_bytes,
            limit_name,
            ..
        } = rules;
        return Some(format!(
            "the record for topic '{topic}' has about {bytes} bytes, and {limit_name} is {max_bytes}"
        ));
    }
    if rules.is_compacted && record.key.is_none() {
        return Some(format!(
            "the record has no key, which the compacted topic '{topic}' needs"
        ));
    }
    let partition = outgoing.partition(record.row)?;
    (!(0..rules.partitions.unwrap_or(i32::MAX)).contains(&partition))
        .then(|| format!("topic '{topic}' has no partition {partition}"))
}

impl Encoder for KafkaEncoder {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded> {
        let KafkaTable {
            layout,
            key,
            debezium,
            ..
        } = &*self.table;
        let format = layout.encoding.as_ref().map(|encoding| &encoding.format);
        let key_columns = key.iter().flat_map(|key| key.columns.iter().copied());
        let keys = self.part(
            batch,
            "key",
            key.as_ref().map(|key| &key.format),
            key_columns,
        )?;
        let values = self.part(batch, "value", format, layout.value_columns())?;
        let mut outgoing = self.addresses(batch)?;
        let rules = self.rules(&outgoing, batch.num_rows())?;
        let (mut refused, mut unwrapped) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            let data = &mut outgoing.data;
            if row == SAMPLE_ROWS {
                let expected = data.len() / row * (batch.num_rows() - row);
                data.reserve((expected + expected / 8).min(MOST_RESERVED_BYTES));
            }
            let is_retraction = diffs.is_some_and(|diffs| diffs[row] < 0);
            let unwrapped = debezium.map(|_| &mut unwrapped);
            let written = write_record([&keys, &values], row, is_retraction, unwrapped, data);
            let accepted = match written {
                Ok(record) => fault(&outgoing, &record, rules[row.min(rules.len() - 1)].as_ref())
                    .map_or(Ok(record), Err),
                Err(fault) => Err(fault.to_string()),
            };
            match accepted {
                Ok(record) => outgoing.records.push(record),
                // The row was set aside when it came, so there is nothing to take back.
                Err(_) if is_retraction => {}
                Err(cause) => refused.push((row as u32, format!("{}: {cause}", layout.owner))),
            }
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

    fn pack(&self, payload: Payload) -> Result<Vec<u8>> {
        wire::pack::<Outgoing>(payload)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload> {
        let payload = wire::unpack::<Outgoing>(packed)?;
        // The producer's batches must suit the topics that only a worker has met.
        if let Some(outgoing) = payload.data.downcast_ref::<Outgoing>()
            && let Topics::PerRow(topics) = &outgoing.topics
        {
            self.rules(outgoing, topics.len())?;
        }
        Ok(payload)
    }
}
