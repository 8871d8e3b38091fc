//! Writing topics.

mod encoder;
mod progress;
mod sink;

use std::sync::Arc;

use arrow::datatypes::Schema;
use rillway_formats::Format;

use super::{KafkaTable, topic_name};
use crate::open::Definition;
use crate::records::{Origin, RowLayout};
use crate::registry::{BINARY_FORMATS, FormatName, TableSchemas};
use crate::{Result, WriteTarget};
#[cfg(test)]
pub use encoder::Outgoing;
pub use sink::KafkaSink;

pub struct WriteSettings {
    topic: Option<String>,
    is_exactly_once: bool,
    progress_topic: String,
    /// The table's columns that an insert fills.
    columns: Vec<usize>,
    /// The table's columns that make a record's key, in `key_format`.
    key_columns: Vec<usize>,
    key_format: Option<Format>,
}

impl WriteSettings {
    pub fn take(
        Definition { spec, options, .. }: &mut Definition,
        topic: Option<String>,
        layout: &RowLayout,
        schemas: &mut TableSchemas,
    ) -> Result<Self> {
        let mut key_names = spec.primary_key.clone();
        if let Some(names) = options.take("keyColumns") {
            if !key_names.is_empty() {
                return Err(options
                    .invalid("the PRIMARY KEY is the record's key; remove the option keyColumns"));
            }
            key_names = names
                .split(',')
                .map(|name| name.trim().to_owned())
                .collect();
        }
        let mut key_columns = Vec::new();
        for name in &key_names {
            let is_named = |&column: &usize| {
                layout.schema.field(column).name().to_lowercase() == name.to_lowercase()
            };
            key_columns.push(layout.value_columns().find(is_named).ok_or_else(|| {
                options.invalid(format!("the key column \"{name}\" is not among the columns that the table's format holds"))
            })?);
        }
        let plain = [("json", Format::Json), ("text", Format::Text)]
            .map(|(name, format)| (name, FormatName::Plain(format)));
        let key_format = options.take_choice("keyFormat", &[plain, BINARY_FORMATS].concat())?;
        match (&key_format, key_columns.as_slice()) {
            (Some(_), []) => {
                return Err(options
                    .invalid("option keyFormat needs a PRIMARY KEY or the option keyColumns"));
            }
            (Some(FormatName::Plain(Format::Text)), [_, _, ..]) => {
                return Err(options.invalid("keyFormat = 'text' takes one key column"));
            }
            _ => {}
        }
        let is_written = |column: &usize| match &layout.origins[*column] {
            Origin::Metadata(key) if layout.encoding.is_some() => {
                key == "headers"
                    || key == "key" && key_columns.is_empty()
                    || key == "topic" && topic.is_none()
            }
            _ => true,
        };
        Ok(Self {
            is_exactly_once: options
                .take_choice(
                    "delivery",
                    &[("exactly_once", true), ("at_least_once", false)],
                )?
                .unwrap_or(true),
            progress_topic: options
                .take_with("progressTopic", "a topic's name", topic_name)?
                .unwrap_or_else(|| "__rillway_progress".to_owned()),
            columns: (0..layout.origins.len()).filter(is_written).collect(),
            key_format: (!key_columns.is_empty())
                .then(|| schemas.take_key_format(options, key_format))
                .transpose()?,
            key_columns,
            topic,
        })
    }
}

pub fn target(table: &KafkaTable) -> Result<WriteTarget> {
    let KafkaTable { layout, write, .. } = table;
    if write.topic.is_none() && layout.metadata_column("topic").is_none() {
        return Err(table.invalid("writing needs the option topic, or a topic column"));
    }
    let parts = [
        (&table.schemas.value, layout.value_columns().collect()),
        (&table.schemas.key, write.key_columns.clone()),
    ];
    for (subject, columns) in parts {
        if let (Some(subject), Some(encoding)) = (subject, &layout.encoding) {
            subject.check_writable(layout.schema.project(&columns)?.fields(), &encoding.encode)?;
        }
    }
    let schema: Schema = layout.schema.project(&write.columns)?;
    Ok(WriteTarget {
        schema: Some(Arc::new(schema)),
        by_name: layout.encoding.is_none(),
        takes_retractions: table.is_keyed,
        takes_overwrites: false,
    })
}
