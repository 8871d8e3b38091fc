//! The `kafka` source and sink.

mod client;
mod cluster;
mod native;
mod read;
mod row;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};

use crate::open::Definition;
use crate::records::{Encoding, RowLayout};
use crate::registry::TableSchemas;
use crate::{
    Connector, ConnectorError, Position, Result, Seek, Sink, SinkRequest, Source, SourceRequest,
    TableSpec, WriteTarget,
};
use client::ClientSettings;
use cluster::Cluster;
use read::ReadSettings;
use write::WriteSettings;

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Kafka(table(definition)?)))
}

/// The name and number of partitions of each topic that users made, by name.
/// `connection` holds a connection's name and options, and no columns.
pub fn topics(mut connection: TableSpec) -> Result<Vec<(String, i32)>> {
    connection
        .options
        .retain(|(key, _)| key.to_lowercase().starts_with("kafka."));
    let cluster = Cluster::new(
        &table(&mut Definition::new("connection", connection))?,
        &[],
        &[],
    )?;
    let (mut names, _) = cluster.survey()?;
    names.retain(|name| !name.starts_with("__"));
    let mut topics: Vec<_> = cluster
        .describe(&names)?
        .into_iter()
        .map(|topic| (topic.name, topic.partitions))
        .collect();
    topics.sort();
    Ok(topics)
}

fn table(definition: &mut Definition) -> Result<Arc<KafkaTable>> {
    definition.take_needless(&[
        "minPartitions",
        "kafkaConsumer.pollTimeoutMs",
        "fetchOffset.numRetries",
        "fetchOffset.retryIntervalMs",
        "groupIdPrefix",
    ]);
    let client = ClientSettings::take(definition)?;
    let (topic, read, mut schemas) = take_topics(definition)?;
    let Definition { spec, options, .. } = definition;
    let encoding = Encoding::take_for_topic(options, spec.timezone, &mut schemas)?;
    let include_headers = options.take_bool("includeHeaders")?.unwrap_or(true);
    let layout = RowLayout::new(definition, encoding, &row::fields(include_headers))?;
    let write = WriteSettings::take(definition, topic, &layout, &mut schemas)?;
    definition
        .notices
        .extend(schemas.unused_notice(&layout.owner));
    let is_keyed = !definition.spec.primary_key.is_empty();
    Ok(Arc::new(KafkaTable {
        client,
        layout,
        read,
        write,
        schemas,
        is_keyed,
    }))
}

/// The topic that is written, what is read, and the schemas that are named after them.
fn take_topics(
    definition: &mut Definition,
) -> Result<(Option<String>, ReadSettings, TableSchemas)> {
    let Definition { spec, options, .. } = definition;
    let topic = options.take_with("topic", "a topic's name", topic_name)?;
    let read = ReadSettings::take(options, topic.as_deref(), spec.timezone)?;
    let schemas = TableSchemas::take(definition, topic.clone().or(read.only_topic()).as_deref())?;
    Ok((topic, read, schemas))
}

/// The columns of an Avro or Protobuf table that declares none but metadata.
pub fn schema_columns(spec: &TableSpec) -> Result<Option<Vec<FieldRef>>> {
    if spec.columns.iter().any(|column| column.metadata.is_none()) {
        return Ok(None);
    }
    let mut definition = Definition::new("table", spec.clone());
    let (.., mut schemas) = take_topics(&mut definition)?;
    Encoding::take_for_topic(&mut definition.options, spec.timezone, &mut schemas)?;
    schemas
        .value
        .map(|value| Ok(value.columns()?.to_vec()))
        .transpose()
}

struct KafkaTable {
    client: ClientSettings,
    layout: Arc<RowLayout>,
    read: ReadSettings,
    write: WriteSettings,
    schemas: TableSchemas,
    is_keyed: bool,
}

impl KafkaTable {
    fn invalid(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::Invalid(format!("{}: {cause}", self.layout.owner))
    }

    fn fatal(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::Fatal(format!("{}: {cause}", self.layout.owner))
    }
}

fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && !matches!(name, "." | "..")
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn topic_name(text: &str) -> Option<String> {
    is_topic_name(text.trim()).then(|| text.trim().to_owned())
}

struct Kafka(Arc<KafkaTable>);

impl Connector for Kafka {
    fn schema(&self) -> SchemaRef {
        self.0.layout.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        write::target(&self.0)
    }

    fn start_position(&self, bounded: bool) -> Result<Position> {
        self.0.schemas.check()?;
        read::start_position(&self.0, bounded)
    }

    fn seek(&self, position: &Position, target: &Seek) -> Result<Option<Position>> {
        read::seek(&self.0, position, target).map(Some)
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        Ok(Box::new(read::KafkaSource::open(self.0.clone(), request)?))
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>> {
        Ok(Box::new(write::KafkaSink::open(self.0.clone(), request)?))
    }
}
