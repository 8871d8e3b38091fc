//! The catalog as one statement's planner sees it.

mod file_tables;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use parking_lot::Mutex;
use rillway_functions::Tz;
use rillway_operators::LookupTable;
use rillway_plan::{PlanError, Planner, Relation, Settings, SqlFunction, Table};

use super::table::plain_table;
use super::{Bound, Catalog, TableEntry};
use crate::options::Pairs;
use crate::progress::Meters;
use crate::reader::{LeftOut, TableReader};
use crate::{Access, Error, Result, Shared, status_tables};
use file_tables::FileTables;

pub(crate) struct Scope<'a> {
    pub shared: &'a Shared,
    pub catalog: &'a Catalog,
    pub timezone: Tz,
    pub left_out: LeftOut,
    pub meters: Meters,
    pub access: Access,
    /// `None` in a stored definition, whose columns must not change with the files.
    pub(super) files: Option<FileTables>,
    /// Why a name did not bind, where the planner's own error would lose the cause or its kind.
    broken: Mutex<Option<Error>>,
}

impl<'a> Scope<'a> {
    pub fn new(shared: &'a Shared, catalog: &'a Catalog, timezone: Tz) -> Self {
        Self {
            shared,
            catalog,
            timezone,
            left_out: LeftOut::default(),
            meters: Meters::default(),
            access: Access::Full,
            files: Some(FileTables::default()),
            broken: Mutex::default(),
        }
    }

    pub fn plan<T>(&self, plan: impl FnOnce(&Planner) -> Result<T, PlanError>) -> Result<T> {
        plan(&Planner::new(
            self,
            Settings {
                timezone: self.timezone,
            },
        ))
        .map_err(|error| self.broken.lock().take().unwrap_or_else(|| error.into()))
    }

    /// A table, a materialized view, or files that this statement names.
    pub fn table(&self, name: &str) -> Option<Arc<TableEntry>> {
        let files = self.files.as_ref().and_then(|files| files.get(name));
        files.or_else(|| self.catalog.table(name).cloned())
    }

    fn bound(&self, name: &str) -> Option<&Bound> {
        let bound = self.catalog.objects.get(name)?.bound.as_ref();
        bound
            .inspect_err(|&error| *self.broken.lock() = Some(error.clone()))
            .ok()
    }
}

impl rillway_plan::Catalog for Scope<'_> {
    fn relation(&self, name: &str) -> Option<Relation> {
        if let Some(schema) = status_tables::schema(name) {
            return Some(Relation::Table(Arc::new(plain_table(name, schema))));
        }
        match self.bound(name) {
            Some(Bound::View(view)) => Some(Relation::View(view.clone())),
            _ => Some(Relation::Table(self.catalog.table(name)?.table.clone())),
        }
    }

    fn files(&self, path: &str, options: Pairs) -> Result<Arc<Table>, PlanError> {
        if let Err(error) = self.access.require_full("reading files by their path") {
            *self.broken.lock() = Some(error.clone());
            return Err(PlanError::invalid(error.message));
        }
        let Some(files) = &self.files else {
            return Err(PlanError::invalid(format!(
                "a stored definition needs fixed columns, so it cannot read '{path}' directly. \
                 Name it with CREATE TABLE t WITH (connector = 'files', path = …, format = …)."
            )));
        };
        let table = files.open(path, options, self.timezone, &self.shared.paths);
        table.map_err(|error| PlanError::invalid(error.message))
    }

    fn relation_names(&self) -> Vec<String> {
        let objects = self.catalog.objects.iter();
        let readable =
            objects.filter(|(_, o)| o.table().is_some() || matches!(o.bound, Ok(Bound::View(_))));
        let names = readable
            .map(|(name, _)| name)
            .chain(self.catalog.system.keys());
        names
            .cloned()
            .chain(status_tables::NAMES.map(str::to_owned))
            .collect()
    }

    fn function(&self, name: &str) -> Option<Arc<SqlFunction>> {
        match self.bound(name)? {
            Bound::Function(function) => Some(function.clone()),
            _ => None,
        }
    }

    fn lookup(
        &self,
        table: &str,
        options: &[(String, String)],
    ) -> Result<Option<Arc<dyn LookupTable>>, PlanError> {
        let found = self
            .catalog
            .table(table)
            .map_or(Ok(None), |entry| entry.lookup(options));
        found.map_err(|error| PlanError::invalid(error.message))
    }

    fn reader(
        &self,
        table: &str,
        options: &[(String, String)],
    ) -> Result<Arc<dyn TableProvider>, PlanError> {
        let invalid = |error: Error| PlanError::invalid(error.message);
        let Some(entry) = self.table(table) else {
            let rows = status_tables::rows(table, self.shared, self.catalog).map_err(invalid)?;
            return Ok(Arc::new(MemTable::try_new(
                rows.schema(),
                vec![vec![rows]],
            )?));
        };
        Ok(Arc::new(TableReader {
            input: entry.input(options).map_err(invalid)?,
            workers: self.shared.workers,
            buffer_bytes: self.shared.runtime.memory.budget.step(1) / 2,
            left_out: self.left_out.clone(),
            meters: self.meters.clone(),
        }))
    }
}
