//! Binds `CREATE TABLE`.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Fields, Schema};
use rillway_connectors::{ConnectorError, Options, TableSpec};
use rillway_formats::ipc;
use rillway_functions::data_type;
use rillway_plan::{ComputedColumn, Table};
use rillway_runtime::{Endpoint, Shape};
use rillway_sql::{Column, ColumnKind, TableDefinition};

use super::table::{ExternalColumns, plain_table};
use super::{Binder, Bound, TableEntry};
use crate::options::{self, Pairs, take_input_policy};
use crate::{Error, Result};

/// How long a subscriber to changing rows can be away.
pub(super) const CHANGE_RETENTION: Duration = Duration::from_secs(3600);

impl Binder<'_> {
    pub(super) fn table(&mut self, definition: &TableDefinition) -> Result<Bound> {
        let name = self.record.name.clone();
        let primary_key: Vec<_> = definition
            .primary_key
            .iter()
            .map(|key| key.value.clone())
            .collect();
        let (columns, computed) = split_columns(&definition.columns, &primary_key)?;
        let options = self.table_options(definition)?;
        let mut options = Options::new(&self.label, options);
        let is_external = options::find(&options.rest(), "connector").is_some();
        let retention = if is_external {
            None
        } else {
            options.take_duration("retention")?
        };
        let read_options = options.rest();
        take_input_policy(&mut options)?;

        let (endpoint, external) = if is_external {
            let paths = self.scope.shared.paths.clone();
            let mut external = ExternalColumns {
                columns,
                primary_key: primary_key.clone(),
                paths,
            };
            if let Some(fields) =
                self.inferred_columns(&external.spec(&name, self.timezone, options.rest()))?
            {
                external
                    .columns
                    .splice(..0, fields.iter().map(|field| (field.clone(), None)));
            }
            let (endpoint, notices) = external.open(&name, self.timezone, options.rest())?;
            self.notices.extend(notices);
            (endpoint, Some(external))
        } else {
            options.also_suggest(&["connector", "connection"]);
            options.finish()?;
            (self.inner_rows(columns, &primary_key, retention)?, None)
        };

        let schema = endpoint.schema();
        let (upsert_key, hidden_columns) = match &endpoint {
            Endpoint::External(connector) => (connector.upsert_key(), connector.hidden_columns()),
            Endpoint::Inner(_) => (None, 0),
        };
        let shown = schema.fields().len() - hidden_columns;
        // A connector's own columns come first where only computed ones are declared.
        let undeclared = shown + computed.len() - definition.columns.len();
        let shift = |column: ComputedColumn| ComputedColumn {
            position: column.position + undeclared,
            ..column
        };
        let table = Table {
            computed: computed.into_iter().map(shift).collect(),
            watermark: definition.watermark.clone(),
            primary_key: key_columns(&schema, &primary_key)?,
            changing: endpoint.is_changing(),
            upsert_key,
            hidden_columns,
            timezone: self.timezone,
            ..plain_table(&name, schema)
        };
        let description = self.scope.plan(|planner| planner.check_table(&table))?;
        if let Endpoint::External(connector) = &endpoint {
            connector.compile_expressions(&mut |text| {
                let compiled = self.row_expression(&table, text);
                compiled.map_err(|error| ConnectorError::Invalid(error.message))
            })?;
        }
        Ok(Bound::Table(Arc::new(TableEntry {
            columns: self.note_reads(description),
            retention: (table.changing && !is_external)
                .then_some(CHANGE_RETENTION)
                .or(retention),
            table: Arc::new(table),
            endpoint,
            options: read_options,
            external,
            changing: Default::default(),
        })))
    }

    /// The columns found in a sample, which are fixed from the table's first binding on.
    fn inferred_columns(&mut self, spec: &TableSpec) -> Result<Option<Fields>> {
        if self.record.text.inferred.is_none()
            && let Some(fields) = rillway_connectors::infer_columns(spec)?
        {
            let no_rows = RecordBatch::new_empty(Arc::new(Schema::new(fields)));
            self.record.text.inferred = Some(ipc::encode(&no_rows)?);
        }
        let stored = self
            .record
            .text
            .inferred
            .as_deref()
            .map(ipc::decode)
            .transpose()?;
        Ok(stored.map(|no_rows| no_rows.schema().fields().clone()))
    }

    /// The table's own options over those of its connection.
    fn table_options(&mut self, definition: &TableDefinition) -> Result<Pairs> {
        let given = self.scope.shared.secrets.resolve(&definition.options)?;
        let mut own = Options::new(&self.label, given);
        let Some(name) = own.take("connection").map(|name| name.to_lowercase()) else {
            return Ok(own.rest());
        };
        let object = self.scope.catalog.get("connection", &name)?;
        let Bound::Connection(shared) = object.bound.clone()? else {
            return Err(Error::invalid(format!(
                "{} is not a connection.",
                object.label()
            )));
        };
        self.record.uses.push(name);
        Ok(options::overlay(&shared, &own.rest()))
    }

    fn inner_rows(
        &self,
        columns: Vec<(FieldRef, Option<String>)>,
        primary_key: &[String],
        retention: Option<Duration>,
    ) -> Result<Endpoint> {
        if let Some((field, _)) = columns.iter().find(|(_, metadata)| metadata.is_some()) {
            let name = field.name();
            return Err(Error::invalid(format!(
                "column \"{name}\" is METADATA, which only a table with a connector has."
            )));
        }
        if columns.is_empty() {
            return Err(Error::invalid(
                "it has no stored column. Declare one, or name a connector.",
            ));
        }
        if retention.is_some() && !primary_key.is_empty() {
            return Err(Error::invalid(
                "a table with a PRIMARY KEY keeps a row until it is deleted. Remove retention.",
            ));
        }
        let schema = Schema::new(
            columns
                .into_iter()
                .map(|(field, _)| field)
                .collect::<Vec<_>>(),
        );
        let key = key_columns(&schema, primary_key)?;
        let shape = if key.is_empty() {
            Shape::Log
        } else {
            Shape::Keyed(key)
        };
        Ok(Endpoint::Inner(self.relation(Arc::new(schema), shape)?))
    }
}

type SplitColumns = (Vec<(FieldRef, Option<String>)>, Vec<ComputedColumn>);

/// The stored and metadata columns, and the computed ones.
fn split_columns(columns: &[Column], primary_key: &[String]) -> Result<SplitColumns> {
    let (mut stored, mut computed) = (Vec::new(), Vec::new());
    for (position, Column { name, kind }) in columns.iter().enumerate() {
        let name = name.value.clone();
        if columns[..position]
            .iter()
            .any(|earlier| earlier.name.value.eq_ignore_ascii_case(&name))
        {
            return Err(Error::invalid(format!(
                "two columns are named \"{name}\". Rename one."
            )));
        }
        let is_key = primary_key
            .iter()
            .any(|key| key.eq_ignore_ascii_case(&name));
        let (declared, nullable, metadata) = match kind {
            ColumnKind::Stored {
                data_type,
                not_null,
            } => (data_type, !not_null && !is_key, None),
            ColumnKind::Metadata { data_type, key } => (data_type, true, Some(key.clone())),
            ColumnKind::Computed(expr) => {
                computed.push(ComputedColumn {
                    name,
                    position,
                    expr: (**expr).clone(),
                });
                continue;
            }
        };
        let in_column = |error| Error::from(error).within(&format!("column \"{name}\""));
        let field = Field::new(&name, data_type(declared).map_err(in_column)?, nullable);
        stored.push((Arc::new(field), metadata));
    }
    Ok((stored, computed))
}

fn key_columns(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let index = |name: &String| {
        let index = schema
            .fields()
            .iter()
            .position(|f| f.name().eq_ignore_ascii_case(name));
        index.ok_or_else(|| {
            Error::invalid(format!(
                "the PRIMARY KEY names \"{name}\", which is not a stored column."
            ))
        })
    };
    names.iter().map(index).collect()
}
