//! A table or a materialized view, ready to be read or written.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{FieldRef, SchemaRef};
use rillway_connectors::{ColumnSpec, Options, PathPolicy, TableSpec};
use rillway_functions::Tz;
use rillway_plan::{OutputTime, Table};
use rillway_runtime::{Endpoint, Input, InputPolicy, Relation};

use crate::Result;
use crate::options::{Pairs, find, overlay, take_input_policy};

/// Tells whether two tables stand for the same rows, so that a position in one holds in the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    Inner(u64),
    External { connector: String, place: String },
}

pub(crate) struct TableEntry {
    pub table: Arc<Table>,
    /// With the computed ones.
    pub columns: SchemaRef,
    pub endpoint: Endpoint,
    /// How long the log keeps a batch that no durable query needs.
    pub retention: Option<Duration>,
    pub options: Pairs,
    pub external: Option<ExternalColumns>,
    /// Held by a statement that reads rows in order to change them.
    pub changing: tokio::sync::Mutex<()>,
}

/// What it takes to open a connector again under other options.
#[derive(Default)]
pub(crate) struct ExternalColumns {
    pub columns: Vec<(FieldRef, Option<String>)>,
    pub primary_key: Vec<String>,
    pub paths: PathPolicy,
}

impl ExternalColumns {
    pub fn spec(&self, name: &str, timezone: Tz, options: Pairs) -> TableSpec {
        let columns = self.columns.iter().cloned();
        TableSpec {
            name: name.to_owned(),
            columns: columns
                .map(|(field, metadata)| ColumnSpec { field, metadata })
                .collect(),
            primary_key: self.primary_key.clone(),
            options,
            timezone,
            paths: self.paths.clone(),
        }
    }

    pub fn open(
        &self,
        name: &str,
        timezone: Tz,
        options: Pairs,
    ) -> Result<(Endpoint, Vec<String>)> {
        let opened = rillway_connectors::open(self.spec(name, timezone, options))?;
        Ok((Endpoint::External(opened.connector), opened.notices))
    }
}

impl TableEntry {
    /// A relation that only the server writes.
    pub fn of_relation(
        name: &str,
        relation: Arc<Relation>,
        primary_key: Vec<usize>,
        time: OutputTime,
        retention: Option<Duration>,
    ) -> Self {
        let table = Table {
            primary_key,
            changing: relation.is_changing(),
            time,
            ..plain_table(name, relation.schema())
        };
        Self {
            columns: relation.schema(),
            table: Arc::new(table),
            endpoint: Endpoint::Inner(relation),
            retention,
            options: Vec::new(),
            external: None,
            changing: Default::default(),
        }
    }

    /// The table as one query reads it, under `FROM t WITH (overrides)`.
    pub fn input(&self, overrides: &[(String, String)]) -> Result<Input> {
        let Table { name, timezone, .. } = &*self.table;
        let mut options = Options::new(
            &format!("table \"{name}\""),
            overlay(&self.options, overrides),
        );
        let policy: InputPolicy = take_input_policy(&mut options)?;
        let endpoint = match &self.external {
            Some(external) if !overrides.is_empty() => {
                external.open(name, *timezone, options.rest())?.0
            }
            Some(_) => self.endpoint.clone(),
            None => options.finish().map(|()| self.endpoint.clone())?,
        };
        Ok(Input {
            table: name.clone(),
            endpoint,
            policy,
        })
    }

    pub fn connector(&self) -> Option<&str> {
        find(&self.options, "connector")
    }

    pub fn identity(&self, overrides: &[(String, String)]) -> Identity {
        if let Endpoint::Inner(relation) = &self.endpoint {
            return Identity::Inner(relation.id());
        }
        let options = overlay(&self.options, overrides);
        let places = [
            "subscribe",
            "topic",
            "subscribePattern",
            "assign",
            "path",
            "dbtable",
        ];
        Identity::External {
            connector: self.connector().unwrap_or_default().to_lowercase(),
            place: places
                .iter()
                .find_map(|name| find(&options, name))
                .unwrap_or_default()
                .into(),
        }
    }
}

/// A table with columns and nothing more.
pub(super) fn plain_table(name: &str, schema: SchemaRef) -> Table {
    Table {
        name: name.to_owned(),
        schema,
        computed: Vec::new(),
        watermark: None,
        primary_key: Vec::new(),
        changing: false,
        upsert_key: None,
        hidden_columns: 0,
        timezone: Tz::UTC,
        time: OutputTime::default(),
    }
}
