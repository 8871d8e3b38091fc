//! The planner's entry points.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use rillway_functions::Tz;
use rillway_sql::ast::{self, SelectItem};

use crate::bind::{Binder, syntax};
use crate::session::started_state;
use crate::{
    BoundedPlan, Catalog, EmitMode, PlanError, Result, SqlFunction, StreamPlan, Table, Target,
    View, lower, names, optimize, values,
};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub timezone: Tz,
}

#[derive(Clone, Debug)]
pub struct StreamOptions {
    pub mode: EmitMode,
    pub target: Option<Target>,
    /// How long, in microseconds, unbounded operators keep a key that nothing touches.
    pub state_ttl: Option<i64>,
    /// In microseconds.
    pub max_session_length: Option<i64>,
}

/// A query's or a function's result, and what it uses directly, by lower-case name.
#[derive(Clone, Debug)]
pub struct Description {
    pub schema: SchemaRef,
    pub relations: Vec<String>,
    pub functions: Vec<String>,
}

pub struct Planner<'a> {
    catalog: &'a dyn Catalog,
    settings: Settings,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: &'a dyn Catalog, settings: Settings) -> Self {
        Self { catalog, settings }
    }

    /// Checks computed columns and the watermark. The schema has all columns in declared order.
    pub fn check_table(&self, table: &Table) -> Result<Description> {
        let mut columns = names::field_names(&table.schema);
        columns.extend(table.computed.iter().map(|column| column.name.clone()));
        if let Some(name) = names::duplicate(&columns) {
            return Err(PlanError::invalid(format!(
                "table \"{}\" has two columns named \"{name}\".",
                table.name
            )));
        }
        let mut binder = Binder::new(self.catalog, table.timezone);
        let plan = binder.bind_table(&Arc::new(table.clone()), Vec::new())?;
        Ok(binder.describe(&plan))
    }

    pub fn check_function(&self, function: &SqlFunction) -> Result<Description> {
        let refuse = |cause: &str| {
            Err(PlanError::invalid(format!(
                "function \"{}\" {cause}",
                function.name
            )))
        };
        let mut binder = self.binder();
        if binder.is_built_in(&function.name) {
            return refuse("is built in. Choose another name.");
        }
        let parameters: Vec<_> = function
            .parameters
            .iter()
            .map(|(name, _)| name.clone())
            .collect();
        if let Some(name) = names::duplicate(&parameters) {
            return refuse(&format!("has two parameters named \"{name}\"."));
        }
        let expr =
            function.instantiate(vec![ast::Expr::value(ast::Value::Null); parameters.len()])?;
        let item = SelectItem::ExprWithAlias {
            expr,
            alias: ast::Ident::new(&function.name),
        };
        let plan = binder.bind(&syntax::select(vec![item], None))?;
        if !matches!(plan.inputs()[..], [LogicalPlan::EmptyRelation(_)]) {
            return refuse(
                "must give one value for one row. Use a view for aggregates and generators.",
            );
        }
        let description = binder.describe(&plan);
        if description
            .functions
            .contains(&function.name.to_lowercase())
        {
            return refuse("cannot call itself.");
        }
        Ok(description)
    }

    /// Also refuses duplicate column names and a column list of the wrong length.
    pub fn check_view(&self, view: &View) -> Result<Description> {
        let mut binder = Binder::new(self.catalog, view.timezone);
        let plan = binder.bind_view(view)?;
        let description = binder.describe(&plan);
        match names::duplicate(&names::field_names(&description.schema)) {
            Some(name) => Err(PlanError::invalid(format!(
                "view \"{}\" has two columns named \"{name}\". Give each its own alias.",
                view.name
            ))),
            None => Ok(description),
        }
    }

    pub fn describe(&self, query: &ast::Query) -> Result<Description> {
        let mut binder = self.binder();
        let plan = binder.bind(query)?;
        Ok(binder.describe(&plan))
    }

    pub fn bounded(&self, query: &ast::Query, target: Option<&Target>) -> Result<BoundedPlan> {
        let timezone = self.settings.timezone;
        if let Some((target, rows)) = target.zip(values::plain_rows(query)) {
            let state = started_state(timezone);
            let batch = values::for_insert(rows, target, &mut self.binder(), &state, timezone)?;
            return Ok(BoundedPlan::constant(batch));
        }
        let (plan, schema) = self.bind(query, target)?;
        BoundedPlan::new(plan, schema, timezone, self.catalog)
    }

    pub fn stream(&self, query: &ast::Query, options: &StreamOptions) -> Result<StreamPlan> {
        let (plan, schema) = self.bind(query, options.target.as_ref())?;
        let mut state = started_state(self.settings.timezone);
        let plan = optimize::for_stream(plan, &mut state)?;
        lower::stream_plan(&plan, &schema, options, &state)
    }

    fn binder(&self) -> Binder<'a> {
        Binder::new(self.catalog, self.settings.timezone)
    }

    fn bind(
        &self,
        query: &ast::Query,
        target: Option<&Target>,
    ) -> Result<(LogicalPlan, SchemaRef)> {
        let mut plan = self.binder().bind(query)?;
        if let Some(target) = target {
            plan = target.conform(plan, self.settings.timezone)?;
        }
        let schema = names::result_schema(plan.schema());
        Ok((plan, schema))
    }
}
