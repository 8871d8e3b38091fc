//! From a query's syntax tree to a logical plan.
//!
//! DataFusion matches names exactly and knows neither views nor windows. So the binder plans each
//! item of a `FROM` first, respells the names of the `SELECT` against those items' columns, and
//! hands DataFusion a query in which the items are ready-made plans.

mod clauses;
mod expand;
mod from;
mod group_window;
mod relation;
mod resolve;
mod select;
mod sets;
pub(crate) mod syntax;
mod using;
mod wildcard;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::tokenizer::Span;
use rillway_functions::Tz;
use rillway_sql::ast::{self, Ident, Query, SetExpr};

use crate::session::{Functions, shared_state};
use crate::{Catalog, Description, PlanError, Result, names, windows};

const MAX_VIEW_DEPTH: usize = 100;
/// Views that each read another twice would otherwise double a plan at every level.
const MAX_PLAN_NODES: usize = 5_000;

pub(crate) struct Binder<'a> {
    catalog: &'a dyn Catalog,
    timezone: Tz,
    state: Arc<SessionState>,
    view_depth: usize,
    /// Shared with the binders of definitions, so that each view is planned once.
    planned_views: Rc<RefCell<HashMap<String, LogicalPlan>>>,
    /// The visible `WITH` queries, innermost last.
    with_queries: Vec<(Ident, LogicalPlan)>,
    /// The planned items of `FROM` clauses, and the columns of enclosing queries.
    context: PlannerContext,
    planned_items: usize,
    own_functions: HashMap<String, Arc<ScalarUDF>>,
    /// Function names and unresolved columns, to place an error that names one.
    suspects: Vec<(String, Span)>,
    relations: BTreeSet<String>,
    functions: BTreeSet<String>,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a dyn Catalog, timezone: Tz) -> Self {
        let mut own_functions = HashMap::from([("window_time".to_owned(), windows::window_time())]);
        let markers = crate::lower::join::temporal::functions().into_iter();
        own_functions.extend(markers.map(|function| (function.name().to_owned(), function)));
        Self {
            catalog,
            timezone,
            state: shared_state(timezone),
            view_depth: 0,
            planned_views: Rc::default(),
            with_queries: Vec::new(),
            context: PlannerContext::new(),
            planned_items: 0,
            own_functions,
            suspects: Vec::new(),
            relations: BTreeSet::new(),
            functions: BTreeSet::new(),
        }
    }

    /// A plan with Spark's types and semantics, in which windows are still calls.
    pub fn bind(&mut self, query: &Query) -> Result<LogicalPlan> {
        let mut query = query.clone();
        self.expand_functions(&mut query)?;
        let plan = self.plan_query(query)?;
        Ok(rillway_functions::spark_semantics(plan, &self.state)?)
    }

    /// An expression that reads no columns.
    pub fn bind_constant(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let mut expr = expr.clone();
        if !matches!(expr, ast::Expr::Value(_)) {
            self.expand_functions(&mut expr)?;
            self.resolve_alone(&mut expr)?;
            resolve::restore_fields(&mut expr);
        }
        rillway_functions::rewrite_expr(&mut expr, self.timezone)?;
        let functions = Functions::new(&self.state, &self.own_functions);
        let planned =
            SqlToRel::new(&functions).sql_to_expr(expr, &DFSchema::empty(), &mut self.context);
        planned.map_err(|error| self.explain(error))
    }

    pub fn describe(self, plan: &LogicalPlan) -> Description {
        Description {
            schema: names::result_schema(plan.schema()),
            relations: self.relations.into_iter().collect(),
            functions: self.functions.into_iter().collect(),
        }
    }

    pub fn is_built_in(&self, function: &str) -> bool {
        Functions::new(&self.state, &self.own_functions)
            .names()
            .contains(&function.to_lowercase())
    }

    /// A binder for a stored definition, which keeps its own zone and sees nothing of this query.
    fn for_definition(&self, timezone: Tz) -> Result<Self> {
        if self.view_depth >= MAX_VIEW_DEPTH {
            return Err(PlanError::invalid(format!(
                "views may nest at most {MAX_VIEW_DEPTH} deep."
            )));
        }
        Ok(Self {
            view_depth: self.view_depth + 1,
            planned_views: Rc::clone(&self.planned_views),
            ..Self::new(self.catalog, timezone)
        })
    }

    fn plan_query(&mut self, mut query: Query) -> Result<LogicalPlan> {
        let start = syntax::start_of(&query.body);
        self.bind_query(&mut query)
            .map_err(|error| error.at(start))?;
        self.plan_bound(query).map_err(|error| error.at(start))
    }

    fn plan_bound(&mut self, mut query: Query) -> Result<LogicalPlan> {
        resolve::restore_fields(&mut query);
        rillway_functions::rewrite_query(&mut query, self.timezone)?;
        select::mark_repeated_names(&mut query);
        let functions = Functions::new(&self.state, &self.own_functions);
        let statement = ast::Statement::Query(Box::new(query));
        let planned = SqlToRel::new(&functions)
            .sql_statement_to_plan_with_context(statement, &mut self.context);
        let plan = planned.map_err(|error| self.explain(error))?;
        check_size(&plan)?;
        Ok(plan)
    }

    /// Leaves `query` with no `WITH`, with planned `FROM` items, and with exact names.
    #[recursive::recursive]
    fn bind_query(&mut self, query: &mut Query) -> Result<()> {
        clauses::check_query(query)?;
        let visible = self.with_queries.len();
        for with in query
            .with
            .take()
            .into_iter()
            .flat_map(|with| with.cte_tables)
        {
            let name = with.alias.name.clone();
            if self.with_queries[visible..]
                .iter()
                .any(|(other, _)| names::same(&other.value, &name.value))
            {
                return Err(
                    PlanError::invalid(format!("WITH defines \"{}\" twice.", name.value))
                        .at(name.span),
                );
            }
            let plan = from::with_alias_columns(self.plan_query(*with.query)?, &with.alias)?;
            self.with_queries.push((name, plan));
        }
        match query.body.as_mut() {
            SetExpr::Select(select) => self.bind_select(select, query.order_by.as_mut())?,
            body => {
                self.bind_body(body)?;
                if let Some(order_by) = &mut query.order_by {
                    let columns = self.plan_bound(syntax::query(body.clone()))?;
                    self.resolve_against(order_by, columns.schema())?;
                }
            }
        }
        self.resolve_alone(&mut query.limit_clause)?;
        self.with_queries.truncate(visible);
        Ok(())
    }

    #[recursive::recursive]
    fn bind_body(&mut self, body: &mut SetExpr) -> Result<()> {
        match body {
            SetExpr::Select(select) => self.bind_select(select, None),
            SetExpr::Query(query) => self.bind_query(query),
            SetExpr::SetOperation { .. } => self.bind_set_operation(body),
            SetExpr::Values(values) => {
                self.resolve_alone(values)?;
                let plan = self.plan_bound(syntax::query(body.clone()))?;
                let names = (1..=plan.schema().fields().len())
                    .map(|number| format!("col{number}"))
                    .collect();
                *body = self.read(from::rename(plan, names)?);
                Ok(())
            }
            _ => Err(PlanError::invalid("a query must be a SELECT or VALUES.")),
        }
    }

    /// Runs `bind` for a subquery, which may use `columns`.
    fn enclosed<T>(
        &mut self,
        columns: DFSchemaRef,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.context.append_outer_query_schema(columns);
        let result = bind(self);
        self.context.pop_outer_query_schema();
        result
    }

    fn explain(&self, error: DataFusionError) -> PlanError {
        let first = error.iter().next().unwrap_or(&error);
        let (name, mut explained) = match first.find_root() {
            DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
                SchemaError::FieldNotFound { field, .. } => {
                    (field.flat_name(), PlanError::from(error))
                }
                _ => return error.into(),
            },
            DataFusionError::Plan(text) if text.starts_with("Invalid function '") => {
                let name = text.split('\'').nth(1).unwrap_or_default();
                let known = Functions::new(&self.state, &self.own_functions).names();
                (
                    name.to_owned(),
                    PlanError::not_found("function", name, known),
                )
            }
            _ => return error.into(),
        };
        if let Some((_, span)) = self
            .suspects
            .iter()
            .find(|(suspect, _)| names::same(suspect, &name))
        {
            explained = explained.at(*span);
        }
        explained
    }
}

fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut nodes = 0;
    plan.apply_with_subqueries(|_| {
        nodes += 1;
        Ok(if nodes > MAX_PLAN_NODES {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    if nodes > MAX_PLAN_NODES {
        return Err(PlanError::invalid(format!(
            "with its views and WITH queries written out, the query has more than {MAX_PLAN_NODES} steps. \
             Store part of it in a materialized view."
        )));
    }
    Ok(())
}
