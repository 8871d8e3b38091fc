//! The `kafka` source and sink.

mod check;
mod client;
mod cluster;
pub mod debezium;
mod key;
mod native;
mod pool;
mod read;
mod row;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

use crate::open::Definition;
use crate::records::{Encoding, RowLayout};
use crate::registry::TableSchemas;
use crate::{
    ColumnSpec, Connector, ConnectorError, Position, Result, Seek, Sink, SinkRequest, Source,
    SourceRequest, TableSpec, WriteTarget,
};
use client::ClientSettings;
use cluster::Cluster;
use key::RecordKey;
use read::ReadSettings;
use write::WriteSettings;

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Kafka(table(definition)?)))
}

/// The name and number of partitions of each topic that users made, by name.
/// `connection` holds a connection's name and options, and no columns.
pub fn topics(connection: TableSpec) -> Result<Vec<(String, i32)>> {
    let cluster = Cluster::new(&connection_table(connection)?, &[], &[])?;
    let mut names = cluster.first_contact()?.topics;
    names.retain(|name| !name.starts_with("__"));
    let mut topics: Vec<_> = cluster
        .describe(&names)?
        .into_iter()
        .map(|topic| (topic.name, topic.partitions))
        .collect();
    topics.sort();
    Ok(topics)
}

/// Finds a wrong address or password in a connection, if it holds enough to reach Kafka.
pub fn check_connection(connection: TableSpec) -> Result<()> {
    let is_address =
        |(key, _): &(String, String)| key.eq_ignore_ascii_case("kafka.bootstrap.servers");
    if connection.options.iter().any(is_address) {
        let table = connection_table(connection)?;
        if !table.client.lacks_credentials() {
            check::check(&table)?;
        }
    }
    Ok(())
}

/// A table with nothing but a connection's client options.
fn connection_table(mut connection: TableSpec) -> Result<Arc<KafkaTable>> {
    let options = &mut connection.options;
    options.retain(|(key, _)| key.to_lowercase().starts_with("kafka."));
    table(&mut Definition::new("connection", connection))
}

fn table(definition: &mut Definition) -> Result<Arc<KafkaTable>> {
    definition.take_needless(&[
        "minPartitions",
        "maxRecordsPerPartition",
        "kafkaConsumer.pollTimeoutMs",
        "fetchOffset.numRetries",
        "fetchOffset.retryIntervalMs",
    ]);
    let client = ClientSettings::take(definition)?;
    let (topic, read, mut schemas) = take_topics(definition)?;
    let Definition { spec, options, .. } = definition;
    let debezium = debezium::Settings::take(options)?;
    let encoding = Encoding::take_for_topic(options, spec.timezone, &mut schemas)?;
    if debezium.is_some() && spec.primary_key.is_empty() && !spec.columns.is_empty() {
        spec.columns.push(ColumnSpec {
            field: Field::new("__record_key", DataType::Binary, true).into(),
            metadata: Some("key".to_owned()),
        });
    }
    let include_headers = options.take_bool("includeHeaders")?.unwrap_or(true);
    let write = WriteSettings::take(options, topic)?;
    let layout = RowLayout::new(definition, encoding, &row::fields(include_headers))?;
    let key = RecordKey::take(definition, &layout, &mut schemas)?;
    definition
        .notices
        .extend(schemas.unused_notice(&layout.owner));
    if debezium.is_some() && key.as_ref().is_some_and(|key| !key.is_primary) {
        return Err(definition.options.invalid(
            "a Debezium event's key tells its row from the others; declare a PRIMARY KEY in place of keyColumns",
        ));
    }
    Ok(Arc::new(KafkaTable {
        client,
        layout,
        read,
        write,
        schemas,
        key,
        debezium,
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
    key: Option<RecordKey>,
    /// Values are change events around rows in the layout's format.
    debezium: Option<debezium::Settings>,
}

impl KafkaTable {
    fn primary_key(&self) -> Option<&RecordKey> {
        self.key.as_ref().filter(|key| key.is_primary)
    }

    /// The hidden last column that tells a Debezium table's rows apart, where it declares no key.
    fn identity_column(&self) -> Option<usize> {
        (self.debezium.is_some() && self.key.is_none()).then(|| self.layout.origins.len() - 1)
    }

    fn is_changing(&self) -> bool {
        self.debezium.is_some() || self.primary_key().is_some()
    }

    /// A deletion has NULL in all but its key, whatever the columns declare.
    fn change_schema(&self) -> Schema {
        let fields = self.layout.schema.fields().iter();
        Schema::new(Vec::from_iter(
            fields.map(|field| field.as_ref().clone().with_nullable(true)),
        ))
    }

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

    fn is_changing(&self) -> bool {
        self.0.is_changing()
    }

    fn upsert_key(&self) -> Option<Vec<usize>> {
        let declared = self.0.primary_key().map(|key| key.columns.clone());
        declared.or_else(|| Some(vec![self.0.identity_column()?]))
    }

    fn hidden_columns(&self) -> usize {
        self.0.identity_column().iter().len()
    }

    fn check(&self) -> Result<Vec<String>> {
        check::check(&self.0)
    }

    fn skips_existing(&self) -> Option<&'static str> {
        read::starts_at_latest(&self.0).then_some("startingOffsets = 'earliest'")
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

    fn is_divisible(&self) -> bool {
        true
    }

    fn unite(&self, positions: &[&Position]) -> Option<Position> {
        read::unite(&self.0, positions)
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>> {
        Ok(Box::new(write::KafkaSink::open(self.0.clone(), request)?))
    }
}
