//! From a definition to an object that can be used. Binding stores nothing and starts nothing.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rillway_functions::Tz;
use rillway_plan::{Description, SqlFunction, View};
use rillway_runtime::{Relation, Shape};
use rillway_sql::{Definition, FunctionDefinition, ViewDefinition};

use super::{Bound, Catalog, Object, Record, Scope, label};
use crate::{Error, Result, Shared};

/// Where an object that keeps rows gets them.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    /// Those that its record names.
    Stored,
    /// Those of the definition that it replaces if they fit, and otherwise none.
    Inherited(&'a Relation),
    None,
}

pub(crate) struct Binder<'a> {
    pub(super) scope: Scope<'a>,
    pub(super) record: Record,
    pub(super) label: String,
    pub(super) timezone: Tz,
    pub(super) notices: Vec<String>,
    rows: Rows<'a>,
}

impl<'a> Binder<'a> {
    /// Returns the object, and notices for the user.
    pub fn bind(
        shared: &'a Shared,
        catalog: &'a Catalog,
        record: &Record,
        definition: &Definition,
        rows: Rows<'a>,
    ) -> Result<(Object, Vec<String>)> {
        let timezone = record.text.zone()?;
        let mut scope = Scope::new(shared, catalog, timezone);
        scope.files = None;
        let mut binder = Self {
            scope,
            record: Record {
                uses: Vec::new(),
                reads: Vec::new(),
                ..record.clone()
            },
            label: label(definition.kind(), &record.name),
            timezone,
            notices: Vec::new(),
            rows,
        };
        let bound = match definition {
            Definition::Table(table) => binder.table(table),
            Definition::View(view) => binder.view(view),
            Definition::MaterializedView(view) => binder.materialized_view(view),
            Definition::Query(query) => binder.query(query),
            Definition::Connection(options) => {
                shared.secrets.resolve(options).map(Bound::Connection)
            }
            Definition::Function(function) => binder.function(function),
        };
        let bound = Ok(bound.map_err(|error: Error| error.within(&binder.label))?);
        let mut object = Object {
            record: binder.record,
            definition: definition.clone(),
            bound,
        };
        object.record.relation = object.relation().map(|relation| relation.id());
        Ok((object, binder.notices))
    }

    fn view(&mut self, definition: &ViewDefinition) -> Result<Bound> {
        let view = View {
            name: self.record.name.clone(),
            query: (*definition.query).clone(),
            columns: definition
                .columns
                .iter()
                .map(|column| column.value.clone())
                .collect(),
            timezone: self.timezone,
        };
        let description = self.scope.plan(|planner| planner.check_view(&view))?;
        self.note_reads(description);
        Ok(Bound::View(Arc::new(view)))
    }

    fn function(&mut self, definition: &FunctionDefinition) -> Result<Bound> {
        let parameters = definition.parameters.iter();
        let function = SqlFunction {
            name: self.record.name.clone(),
            parameters: parameters
                .map(|(name, kind)| (name.value.clone(), kind.clone()))
                .collect(),
            returns: definition.returns.clone(),
            body: definition.body.clone(),
        };
        let description = self
            .scope
            .plan(|planner| planner.check_function(&function))?;
        self.note_reads(description);
        Ok(Bound::Function(Arc::new(function)))
    }

    pub(super) fn note_reads(&mut self, description: Description) -> SchemaRef {
        for name in description
            .relations
            .into_iter()
            .chain(description.functions)
        {
            self.record.reads.push(name.clone());
            self.record.uses.push(name);
        }
        description.schema
    }

    pub(super) fn relation(&self, schema: SchemaRef, shape: Shape) -> Result<Arc<Relation>> {
        let (store, name) = (&self.scope.shared.runtime.store, &self.record.name);
        Ok(Arc::new(match (self.rows, self.record.relation) {
            (Rows::Stored, Some(id)) => Relation::open(store, id, name, schema, shape)?,
            (Rows::Inherited(old), _) if let Some(kept) = old.redefined(&schema, &shape) => kept,
            _ => Relation::create(store, name, schema, shape)?,
        }))
    }
}
