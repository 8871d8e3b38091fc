//! The tables, views, queries, connections and functions of a server, at one moment.

mod bind;
mod bind_query;
mod bind_table;
mod lookup;
mod record;
mod row_expression;
mod scope;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use bind::{Binder, Rows};
pub(crate) use bind_query::{Target, stream_inputs};
pub(crate) use record::{Record, StoredTrigger, Text, load_floor, store_floor};
use rillway_plan::{SqlFunction, View};
use rillway_runtime::{Endpoint, Job, Relation};
use rillway_sql::{Definition, ObjectKind};
pub(crate) use scope::Scope;
pub(crate) use table::{ExternalColumns, Identity, TableEntry};

use crate::options::Pairs;
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Object {
    pub record: Record,
    pub definition: Definition,
    /// A stored object that no longer binds, as when its secret is unset, keeps its data and
    /// fails whatever uses it.
    pub bound: Result<Bound>,
}

#[derive(Clone)]
pub(crate) enum Bound {
    Table(Arc<TableEntry>),
    View(Arc<View>),
    Query(Arc<QueryEntry>),
    Connection(Pairs),
    Function(Arc<SqlFunction>),
}

/// A durable query or a materialized view.
pub(crate) struct QueryEntry {
    pub job: Job,
    /// What each scan reads, and what the query writes.
    pub sources: Vec<Identity>,
    pub sink: Identity,
    /// Where the query keeps its own results, unless they go to a table.
    pub results: Option<Arc<Relation>>,
    /// A materialized view, as other queries see it.
    pub view: Option<Arc<TableEntry>>,
}

impl Object {
    pub fn kind(&self) -> ObjectKind {
        self.definition.kind()
    }

    /// As errors name it.
    pub fn label(&self) -> String {
        label(self.kind(), &self.record.name)
    }

    pub fn table(&self) -> Option<&Arc<TableEntry>> {
        match self.bound.as_ref().ok()? {
            Bound::Table(table) => Some(table),
            Bound::Query(query) => query.view.as_ref(),
            _ => None,
        }
    }

    pub fn query(&self) -> Option<&Arc<QueryEntry>> {
        match &self.bound {
            Ok(Bound::Query(query)) => Some(query),
            _ => None,
        }
    }

    /// The rows that this object owns.
    pub fn relation(&self) -> Option<&Arc<Relation>> {
        match self.bound.as_ref().ok()? {
            Bound::Query(query) => query.results.as_ref(),
            Bound::Table(table) => match &table.endpoint {
                Endpoint::Inner(relation) => Some(relation),
                Endpoint::External(_) => None,
            },
            _ => None,
        }
    }

    pub fn is_query(&self) -> bool {
        matches!(
            self.kind(),
            ObjectKind::Query | ObjectKind::MaterializedView
        )
    }
}

pub(crate) fn label(kind: ObjectKind, name: &str) -> String {
    format!("{kind} \"{name}\"")
}

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub objects: BTreeMap<String, Arc<Object>>,
    /// `rillway.late_rows` and its kin.
    pub system: BTreeMap<String, Arc<TableEntry>>,
}

impl Catalog {
    pub fn insert(&mut self, object: Object) {
        self.objects
            .insert(object.record.name.clone(), Arc::new(object));
    }

    /// `what` says what was wanted, for the error.
    pub fn get(&self, what: &str, name: &str) -> Result<&Arc<Object>> {
        self.objects.get(name).ok_or_else(|| {
            let nearest = rillway_sql::nearest(name, self.objects.keys());
            let hint = nearest
                .map(|near| format!(" Did you mean \"{near}\"?"))
                .unwrap_or_default();
            Error::new(
                ErrorKind::NotFound,
                format!("{what} \"{name}\" does not exist.{hint}"),
            )
        })
    }

    pub fn get_query(&self, name: &str) -> Result<&Arc<Object>> {
        let object = self.get("query", name)?;
        match object.is_query() {
            true => Ok(object),
            false => Err(Error::invalid(format!(
                "{} is not a query or a materialized view.",
                object.label()
            ))),
        }
    }

    /// A table or a materialized view.
    pub fn table(&self, name: &str) -> Option<&Arc<TableEntry>> {
        self.system
            .get(name)
            .or_else(|| self.objects.get(name)?.table())
    }

    pub fn queries(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values().filter(|object| object.is_query())
    }

    /// `name` and all that uses it, however indirectly, each after what it uses.
    pub fn with_dependents(&self, name: &str) -> Vec<Arc<Object>> {
        let mut names = BTreeSet::from([name]);
        let records = self.objects.values().map(|object| &object.record);
        let mut affected = Vec::new();
        for record in in_dependency_order(records.collect()) {
            if record.name == name || record.uses.iter().any(|used| names.contains(used.as_str())) {
                names.insert(&record.name);
                affected.push(self.objects[&record.name].clone());
            }
        }
        affected
    }
}

/// Each record after those that it uses.
pub(crate) fn in_dependency_order(records: Vec<&Record>) -> Vec<&Record> {
    let mut waiting: BTreeMap<_, _> = records.into_iter().map(|r| (r.name.as_str(), r)).collect();
    let mut ordered = Vec::new();
    while let Some((_, first)) = waiting.pop_first() {
        let mut path = vec![first];
        while let Some(&last) = path.last() {
            match last
                .uses
                .iter()
                .find_map(|used| waiting.remove(used.as_str()))
            {
                Some(used) => path.push(used),
                None => ordered.extend(path.pop()),
            }
        }
    }
    ordered
}
