//! `EXPLAIN [ANALYZE]`.

use arrow::datatypes::SchemaRef;
use rillway_sql::{Insert, Statement};

use super::select::plan_stream;
use crate::catalog::{Binder, Bound, Object, Record, Rows, Scope, Target, Text};
use crate::monitor::notes;
use crate::{Error, Response, Result};

const COLUMN: &str = "plan";

pub(crate) fn schema() -> Result<SchemaRef> {
    Ok(Response::lines(COLUMN, "")?.schema)
}

pub(crate) fn statement(
    scope: &Scope,
    statement: Statement,
    analyze: bool,
    text: Text,
) -> Result<Response> {
    if analyze {
        return Err(not_running());
    }
    let plan = match statement {
        Statement::Select {
            query,
            emit: Some(emit),
        } => plan_stream(scope, &query, emit.mode)?.explain(),
        Statement::Select { query, emit: None } => scope
            .plan(|planner| planner.bounded(&query, None))?
            .explain(),
        Statement::Insert(Insert { target, query }) => {
            let target = Target::find(scope.catalog, &target)?.columns;
            scope
                .plan(|planner| planner.bounded(&query, target.as_ref()))?
                .explain()
        }
        Statement::Create(create) => {
            let record = Record::new(&create.name, text);
            let (object, _) = Binder::bind(
                scope.shared,
                scope.catalog,
                &record,
                &create.definition,
                Rows::None,
            )?;
            plan_of(scope, &object)?
        }
        _ => {
            return Err(Error::invalid(
                "EXPLAIN takes a SELECT, an INSERT, a CREATE or a query's name.",
            ));
        }
    };
    Response::lines(COLUMN, &plan)
}

pub(crate) fn object(scope: &Scope, name: &str, analyze: bool) -> Result<Response> {
    let object = scope.catalog.get("query or view", name)?;
    if !analyze {
        return Response::lines(COLUMN, &plan_of(scope, object)?);
    }
    let (query, status) = object
        .query()
        .zip(scope.shared.runs.status(name))
        .ok_or_else(not_running)?;
    let rows = |node: usize| {
        let work = status.activity.node(node).work;
        Some(format!("rows: {}, {}", work.rows, notes(&work).join(", ")))
    };
    Response::lines(COLUMN, &query.job.plan.explain_with(rows))
}

fn plan_of(scope: &Scope, object: &Object) -> Result<String> {
    match object.bound.clone()? {
        Bound::Query(query) => Ok(query.job.plan.explain()),
        Bound::View(view) => {
            let scope = Scope::new(scope.shared, scope.catalog, view.timezone);
            Ok(scope
                .plan(|planner| planner.bounded(&view.query, None))?
                .explain())
        }
        _ => Err(Error::invalid(format!(
            "{} has no plan. Use DESCRIBE or SHOW CREATE.",
            object.label()
        ))),
    }
}

fn not_running() -> Error {
    Error::invalid(
        "EXPLAIN ANALYZE shows the counts of a running query. Give the name of a query or a materialized view.",
    )
}
