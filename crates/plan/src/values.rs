//! Evaluates constants. `INSERT … VALUES` needs no plan and no executor.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use rillway_functions::{Tz, cast_array};
use rillway_operators::make_batch;
use rillway_sql::ast::{self, Parens, Query, SetExpr, Spanned};

use crate::bind::{Binder, syntax};
use crate::{Matching, PlanError, Result, Target, names};

type Row = Parens<Vec<ast::Expr>>;

/// The rows of a query that is `VALUES` and nothing more.
pub(crate) fn plain_rows(query: &Query) -> Option<&[Row]> {
    let SetExpr::Values(values) = query.body.as_ref() else {
        return None;
    };
    let plain = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.pipe_operators.is_empty();
    (plain && !syntax::has_subquery(values)).then_some(&values.rows)
}

/// Each value is cast to its column's type on its own, so the rows need no common type.
pub(crate) fn for_insert(
    rows: &[Row],
    target: &Target,
    binder: &mut Binder,
    state: &SessionState,
    timezone: Tz,
) -> Result<RecordBatch> {
    // VALUES has no names to match by.
    let target = match target.matching {
        Matching::ByName => &Target {
            matching: Matching::ByPosition,
            ..target.clone()
        },
        _ => target,
    };
    let width = rows.first().map_or(0, |row| row.len());
    let sources = target.sources(&vec![String::new(); width])?;
    if let Some(row) = rows.iter().find(|row| row.len() != width) {
        let message = format!(
            "this row has {} values, but the first has {width}.",
            row.len()
        );
        return Err(PlanError::invalid(message).at(row.opening_token.0.span));
    }
    let mut columns = Vec::new();
    for (field, source) in target.schema.fields().iter().zip(sources) {
        let Some(source) = source else {
            columns.push(new_null_array(field.data_type(), rows.len()));
            continue;
        };
        let blame = |row: usize, error: PlanError| {
            let message = format!(
                "column \"{}\" of \"{}\": {}",
                field.name(),
                target.table,
                error.message
            );
            PlanError { message, ..error }.at(rows[row][source].span())
        };
        let mut values = Vec::with_capacity(rows.len());
        for (number, row) in rows.iter().enumerate() {
            let value = binder
                .bind_constant(&row[source])
                .and_then(|expr| Ok(evaluate(expr, state, timezone)?));
            values.push(value.map_err(|error| blame(number, error))?);
        }
        columns.push(
            column(&values, field.data_type(), timezone).map_err(|error| {
                let fails = |value| {
                    column(std::slice::from_ref(value), field.data_type(), timezone).is_err()
                };
                blame(values.iter().position(fails).unwrap_or(0), error)
            })?,
        );
    }
    let schema = names::result_schema(&DFSchema::try_from(Arc::clone(&target.schema))?);
    Ok(make_batch(&schema, columns, rows.len())?)
}

/// Casts each run of values of one type in one go.
pub(crate) fn column(values: &[ScalarValue], to: &DataType, timezone: Tz) -> Result<ArrayRef> {
    let mut runs = vec![new_null_array(to, 0)];
    for run in values.chunk_by(|a, b| a.data_type() == b.data_type()) {
        let run = ScalarValue::iter_to_array(run.iter().cloned())?;
        runs.push(match run.data_type() {
            DataType::Null => new_null_array(to, run.len()),
            from if from == to => run,
            _ => cast_array(&run, to, timezone)?,
        });
    }
    Ok(concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

pub(crate) fn evaluate(
    expr: Expr,
    state: &SessionState,
    timezone: Tz,
) -> Result<ScalarValue, DataFusionError> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value);
    }
    let no_columns = DFSchema::empty();
    let context = SimplifyContext::builder()
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time)
        .build();
    let expr = rillway_functions::bind_expr(expr, &no_columns, timezone)?;
    let expr = ExprSimplifier::new(context).simplify(expr)?;
    let expr = create_physical_expr(
        &expr,
        &no_columns,
        state.execution_props(),
        &Default::default(),
    )?;
    let one_row = make_batch(&Arc::new(Schema::empty()), Vec::new(), 1)?;
    ScalarValue::try_from_array(&expr.evaluate(&one_row)?.into_array(1)?, 0)
}
