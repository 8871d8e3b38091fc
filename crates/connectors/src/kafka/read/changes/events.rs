//! Takes each record of a changing topic apart.

use arrow::array::{BinaryArray, BinaryBuilder};
use arrow::datatypes::Fields;
use rillway_formats::{MAX_RECORD_BYTES, Malformed};

use super::images::{Image, ImageDecoder, Images, KeyDecoder, fields_of};
use crate::Result;
use crate::kafka::KafkaTable;
use crate::kafka::debezium::{self, Event};
use crate::kafka::read::messages::Messages;

/// What a record says. The numbers are rows of [`Events::after`].
pub enum Action {
    Insert(usize),
    Update(usize),
    Delete,
    Tombstone,
    Nothing,
}

pub struct Record {
    pub action: Result<Action, Malformed>,
    /// These two are a fault only where the record turns out to need them.
    pub before: Option<Image>,
    pub key: Option<Image>,
}

pub struct Events {
    pub records: Vec<Record>,
    pub after: Images,
    pub before: Images,
    pub keys: Images,
    /// By record, where no `PRIMARY KEY` is declared: its topic and its key, if it has one.
    pub identities: BinaryArray,
}

impl Events {
    /// `columns` are value columns, and include the `PRIMARY KEY`.
    pub fn decode(table: &KafkaTable, messages: &Messages, columns: &[usize]) -> Result<Self> {
        let (layout, primary) = (&table.layout, table.primary_key());
        let settings = table.debezium.unwrap_or_default();
        let old_columns = primary.map_or(columns, |key| &key.columns);
        let mut values = ValueDecoder {
            debezium: (table.debezium)
                .map(|_| debezium::Reader::new(fields_of(layout, columns), settings)),
            after: ImageDecoder::for_values(layout, columns)?,
            before: ImageDecoder::for_values(layout, old_columns)?,
        };
        let mut keys = primary
            .map(|key| KeyDecoder::new(layout, key, settings))
            .transpose()?;
        let mut connect = debezium::Reader::new(Fields::empty(), settings);
        let (mut identities, mut identity) = (BinaryBuilder::new(), Vec::new());
        let mut records = Vec::with_capacity(messages.count());
        for (key, value) in messages.keys_and_values() {
            if primary.is_none() {
                let key = key.map(|key| connect.payload(key).unwrap_or(key));
                let key = key.filter(|key| !matches!(*key, b"" | b"null"));
                identity.clear();
                for part in [messages.topic().as_bytes(), b"/", key.unwrap_or_default()] {
                    identity.extend_from_slice(part);
                }
                identities.append_option(key.map(|_| &identity));
            }
            let mut before = None;
            records.push(Record {
                action: values.push(value, &mut before),
                before,
                key: keys.as_mut().zip(key).map(|(keys, key)| keys.push(key)),
            });
        }
        Ok(Self {
            records,
            after: values.after.finish()?,
            before: values.before.finish()?,
            keys: keys.map_or_else(|| Ok(Images::default()), KeyDecoder::finish)?,
            identities: identities.finish(),
        })
    }
}

struct ValueDecoder {
    debezium: Option<debezium::Reader>,
    after: ImageDecoder,
    before: ImageDecoder,
}

impl ValueDecoder {
    fn push(
        &mut self,
        value: Option<&[u8]>,
        before: &mut Option<Image>,
    ) -> Result<Action, Malformed> {
        let Some(value) = value else {
            return Ok(Action::Tombstone);
        };
        let Some(reader) = &mut self.debezium else {
            return self.after.push(value).map(Action::Insert);
        };
        if value.len() > MAX_RECORD_BYTES {
            return Err(Malformed::too_large());
        }
        let (action, old) = match reader.event(value)? {
            Event::Insert { after } => (Action::Insert(self.after.push(reader.row(after)?)?), None),
            Event::Update { before, after } => {
                (Action::Update(self.after.push(reader.row(after)?)?), before)
            }
            Event::Delete { before } => (Action::Delete, before),
            Event::Tombstone => (Action::Tombstone, None),
            Event::Message => (Action::Nothing, None),
        };
        *before = old.map(|old| self.before.push(reader.row(old)?));
        Ok(action)
    }
}
