//! Writing topics.

mod encoder;
mod fold;
mod outgoing;
mod producer;
mod progress;
mod rules;
mod sink;

use std::sync::Arc;

use super::{KafkaTable, topic_name};
use crate::records::Origin;
use crate::{Options, Result, WriteTarget};
pub use sink::KafkaSink;

pub struct WriteSettings {
    pub topic: Option<String>,
    is_exactly_once: bool,
    progress_topic: String,
}

impl WriteSettings {
    pub fn take(options: &mut Options, topic: Option<String>) -> Result<Self> {
        Ok(Self {
            is_exactly_once: options.take_exactly_once()?,
            progress_topic: options
                .take_with("progressTopic", "a topic's name", topic_name)?
                .unwrap_or_else(|| "__rillway_progress".to_owned()),
            topic,
        })
    }
}

/// The table's columns that an insert fills.
fn written_columns(table: &KafkaTable) -> Vec<usize> {
    let KafkaTable { layout, write, .. } = table;
    let is_written = |column: &usize| match &layout.origins[*column] {
        Origin::Metadata(name) if layout.encoding.is_some() => {
            name == "headers"
                || name == "key" && table.key.is_none() && table.debezium.is_none()
                || name == "topic" && write.topic.is_none()
        }
        _ => true,
    };
    (0..layout.origins.len()).filter(is_written).collect()
}

pub fn target(table: &KafkaTable) -> Result<WriteTarget> {
    let KafkaTable { layout, write, .. } = table;
    if write.topic.is_none() && layout.metadata_column("topic").is_none() {
        return Err(table.invalid("writing needs the option topic, or a topic column"));
    }
    let key_columns = table.key.as_ref().map(|key| key.columns.clone());
    let parts = [
        (&table.schemas.value, layout.value_columns().collect()),
        (&table.schemas.key, key_columns.unwrap_or_default()),
    ];
    for (subject, columns) in parts {
        if let (Some(subject), Some(encoding)) = (subject, &layout.encoding) {
            subject.check_writable(layout.schema.project(&columns)?.fields(), &encoding.encode)?;
        }
    }
    let schema = layout.schema.project(&written_columns(table))?;
    Ok(WriteTarget {
        schema: Some(Arc::new(schema)),
        by_name: layout.encoding.is_none(),
        takes_retractions: table.is_changing(),
        takes_overwrites: false,
    })
}
