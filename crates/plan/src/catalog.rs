//! What the planner needs to know about stored objects.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use rillway_functions::Tz;
use rillway_operators::LookupTable;
pub use rillway_sql::Watermark;
use rillway_sql::ast;

use crate::{OutputTime, PlanError, Result};

/// Names arrive in lower case, with their parts joined by dots (`rillway.queries`).
pub trait Catalog {
    fn relation(&self, name: &str) -> Option<Relation>;

    /// The files at `path`, as a table for this statement.
    fn files(&self, path: &str, _options: Vec<(String, String)>) -> Result<Arc<Table>> {
        Err(PlanError::not_found(
            "table or view",
            path,
            Vec::<String>::new(),
        ))
    }

    /// For suggesting the nearest name.
    fn relation_names(&self) -> Vec<String>;

    fn function(&self, name: &str) -> Option<Arc<SqlFunction>>;

    /// For a table that a stream's join reads by key.
    fn lookup(
        &self,
        _table: &str,
        _options: &[(String, String)],
    ) -> Result<Option<Arc<dyn LookupTable>>> {
        Ok(None)
    }

    /// Reads [`Table::schema`] up to the table's present end, for a bounded query.
    /// `options` come from `FROM t WITH (…)`.
    fn reader(&self, table: &str, options: &[(String, String)]) -> Result<Arc<dyn TableProvider>>;
}

#[derive(Clone, Debug)]
pub enum Relation {
    Table(Arc<Table>),
    View(Arc<View>),
}

/// A table or a materialized view.
#[derive(Clone, Debug)]
pub struct Table {
    /// Handed back as it is, in scans and to [`Catalog::reader`].
    pub name: String,
    /// The stored and metadata columns.
    pub schema: SchemaRef,
    /// In the order declared. Each may use those before it.
    pub computed: Vec<ComputedColumn>,
    pub watermark: Option<Watermark>,
    /// Indices into `schema`. Empty without a key.
    pub primary_key: Vec<usize>,
    /// Whether its stream carries retractions.
    pub changing: bool,
    /// Indices into `schema`, if its changes are upserts and deletions that name only this key.
    pub upsert_key: Option<Vec<usize>>,
    /// How many of the last columns of `schema` queries do not see.
    pub hidden_columns: usize,
    pub timezone: Tz,
    /// For a materialized view, that of the plan that fills it. Otherwise the default.
    pub time: OutputTime,
}

#[derive(Clone, Debug)]
pub struct ComputedColumn {
    pub name: String,
    /// Its index among all of the table's columns.
    pub position: usize,
    pub expr: ast::Expr,
}

#[derive(Clone, Debug)]
pub struct View {
    pub name: String,
    pub query: ast::Query,
    /// Empty when the query's own names stand.
    pub columns: Vec<String>,
    pub timezone: Tz,
}

/// `CREATE FUNCTION name(parameters) [RETURNS type] RETURN body`.
#[derive(Clone, Debug)]
pub struct SqlFunction {
    pub name: String,
    pub parameters: Vec<(String, ast::DataType)>,
    pub returns: Option<ast::DataType>,
    pub body: ast::Expr,
}

/// Where an `INSERT` puts a query's rows. The plan's result has exactly the names and types of
/// `schema`, every field nullable, with NULL in the columns that the query leaves out.
#[derive(Clone, Debug)]
pub struct Target {
    pub table: String,
    /// The columns that can be written.
    pub schema: SchemaRef,
    pub matching: Matching,
}

#[derive(Clone, Debug)]
pub enum Matching {
    ByPosition,
    /// `INSERT INTO t (a, b)`.
    Listed(Vec<String>),
    ByName,
}

/// Whether a column of this type can carry event time.
pub(crate) fn is_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..))
}
