//! The `cosmos` connector: a container of Azure Cosmos DB for NoSQL, read through its change feed.

mod changes;
mod container;
mod document;
mod feed;
mod intent;
mod sink;
mod source;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use rillway_formats::Format;

use crate::open::Definition;
use crate::records::{Encoding, RowLayout};
use crate::{
    ColumnSpec, Connector, ConnectorError, Options, Position, Result, Sink, SinkRequest, Source,
    SourceRequest, TableSpec, WriteTarget,
};
use container::Address;
use feed::{FeedSettings, Start};
use sink::{CosmosSink, Strategy};
use source::{CosmosSource, Place};

const RAW_BODY: &str = "_rawBody";
/// The hidden column that tells documents apart, in a changing table with no `PRIMARY KEY`.
const IDENTITY: &str = "__identity";

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    drop_spark_prefix(&mut definition.options)?;
    definition.take_needless(&[
        "read.partitioning.strategy",
        "read.inferSchema.enabled",
        "write.bulk.enabled",
        "useGatewayMode",
    ]);
    let Definition { spec, options, .. } = definition;
    let address = Address::take(options)?;
    let feed = FeedSettings::take(options, spec.timezone)?;
    let strategy = options.take_choice("write.strategy", &Strategy::NAMES)?;
    let encoding = Encoding::take(options, spec.timezone, Some(Format::Json))?;
    if !encoding.iter().all(|it| matches!(it.format, Format::Json)) {
        return Err(options.invalid("a container holds JSON; remove the format option"));
    }
    let is_raw = spec.columns.is_empty();
    add_own_columns(spec);
    let is_key = |column: &ColumnSpec| {
        let mut key = spec.primary_key.iter();
        key.any(|name| name.eq_ignore_ascii_case(column.field.name()))
    };
    let required = |column: &&ColumnSpec| !column.field.is_nullable() && !is_key(column);
    if let Some(column) = spec.columns.iter().find(required)
        && feed.all_versions
    {
        return Err(options.invalid(format!(
            "a deletion has only its key, so column \"{}\" cannot be NOT NULL",
            column.field.name()
        )));
    }
    let mut key: Vec<_> = (0..spec.columns.len())
        .filter(|&column| is_key(&spec.columns[column]))
        .collect();
    let is_keyed = !key.is_empty();
    let visible = spec.columns.len();
    if feed.all_versions && !is_keyed {
        key.push(visible);
        spec.columns.push(own_column(IDENTITY));
    }
    let offered = [RAW_BODY, IDENTITY].map(|name| Field::new(name, DataType::Utf8, true));
    let strategy = strategy.unwrap_or(Strategy::Overwrite);
    Ok(Arc::new(Cosmos(Arc::new(Table {
        layout: RowLayout::new(definition, encoding, &offered)?,
        takes_retractions: strategy == Strategy::Overwrite && (is_keyed || is_raw),
        address,
        feed,
        strategy,
        key,
        visible,
    }))))
}

fn drop_spark_prefix(options: &mut Options) -> Result<()> {
    let prefixed = options.take_prefixed("spark.cosmos.");
    if let Some((name, _)) = prefixed.iter().find(|(it, _)| options.peek(it).is_some()) {
        return Err(options.invalid(format!("option {name} is given twice; remove one")));
    }
    options.add_defaults(prefixed);
    Ok(())
}

fn add_own_columns(spec: &mut TableSpec) {
    if spec.columns.is_empty() {
        let system = [
            ("id", DataType::Utf8),
            ("_ts", DataType::Int64),
            ("_lsn", DataType::Int64),
            ("_etag", DataType::Utf8),
            (RAW_BODY, DataType::Utf8),
        ];
        spec.columns
            .extend(system.map(|(name, data_type)| ColumnSpec {
                field: Field::new(name, data_type, true).into(),
                metadata: None,
            }));
    }
    for column in &mut spec.columns {
        if column.field.name().eq_ignore_ascii_case(RAW_BODY) {
            column.metadata.get_or_insert_with(|| RAW_BODY.to_owned());
        }
    }
}

fn own_column(name: &str) -> ColumnSpec {
    ColumnSpec {
        field: Field::new(name, DataType::Utf8, true).into(),
        metadata: Some(name.to_owned()),
    }
}

struct Table {
    layout: Arc<RowLayout>,
    address: Address,
    feed: FeedSettings,
    strategy: Strategy,
    takes_retractions: bool,
    /// Empty unless the table is changing.
    key: Vec<usize>,
    /// How many columns a query sees.
    visible: usize,
}

struct Cosmos(Arc<Table>);

impl Connector for Cosmos {
    fn schema(&self) -> SchemaRef {
        self.0.layout.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        let visible = self.schema().project(&Vec::from_iter(0..self.0.visible))?;
        Ok(WriteTarget {
            schema: Some(visible.into()),
            by_name: false,
            takes_retractions: self.0.takes_retractions,
            takes_overwrites: false,
        })
    }

    fn is_changing(&self) -> bool {
        !self.0.key.is_empty()
    }

    fn upsert_key(&self) -> Option<Vec<usize>> {
        self.is_changing().then(|| self.0.key.clone())
    }

    fn hidden_columns(&self) -> usize {
        self.0.layout.origins.len() - self.0.visible
    }

    fn check(&self) -> Result<Vec<String>> {
        self.0.address.open().map(|_| Vec::new())
    }

    fn start_position(&self, bounded: bool) -> Result<Position> {
        let table = &self.0;
        if bounded && table.feed.all_versions {
            return Err(ConnectorError::Invalid(format!(
                "{} keeps no history in the mode AllVersionsAndDeletes; add EMIT CHANGES, or read it \
                 WITH ('changeFeed.mode' = 'LatestVersion')",
                table.layout.owner
            )));
        }
        Ok(Place::start(table)?.encode())
    }

    fn skips_existing(&self) -> Option<&'static str> {
        let feed = &self.0.feed;
        (feed.start == Start::Now && !feed.all_versions)
            .then_some("'changeFeed.startFrom' = 'Beginning'")
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        Ok(Box::new(CosmosSource::open(&self.0, request)?))
    }

    fn is_divisible(&self) -> bool {
        true
    }

    fn unite(&self, positions: &[&Position]) -> Option<Position> {
        Place::unite(positions)
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>> {
        Ok(Box::new(CosmosSink::open(&self.0, request)?))
    }
}
