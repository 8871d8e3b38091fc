//! Evaluating expressions so that a bad row costs only itself.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr_common::physical_expr::fmt_sql;

use crate::{Cause, OperatorError, Output, Result, Rows, Tick};

pub type Expr = Arc<dyn PhysicalExpr>;

thread_local! {
    static NOW: Cell<i64> = const { Cell::new(0) };
}

/// The type of `TIMESTAMP`.
pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Evaluates `exprs`, and gives the rows for which all succeed with one column per expression.
/// The other rows are set aside as [`Cause::Failed`].
pub fn evaluate(
    exprs: &[Expr],
    rows: Rows,
    tick: &Tick,
    output: &mut Output,
) -> Result<(Rows, Vec<ArrayRef>)> {
    NOW.set(tick.now);
    match evaluate_batch(exprs, &rows.batch) {
        Ok(columns) => return Ok((rows, columns)),
        Err(error) => {
            if let DataFusionError::ResourcesExhausted(limit) = error.find_root() {
                return Err(OperatorError::Limit(limit.clone()));
            }
        }
    }
    let mut keep = Vec::with_capacity(rows.len());
    bisect(exprs, &rows, &mut keep, output);
    let rows = rows.filter(&BooleanArray::from(keep))?;
    let columns = evaluate_batch(exprs, &rows.batch)?;
    Ok((rows, columns))
}

fn evaluate_batch(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>, DataFusionError> {
    // An expression over constants can fail even with no rows.
    let column = |expr: &Expr| match batch.num_rows() {
        0 => Ok(new_empty_array(&expr.data_type(batch.schema_ref())?)),
        rows => expr.evaluate(batch)?.into_array(rows),
    };
    exprs.iter().map(column).collect()
}

/// Appends to `keep` whether each row evaluates.
fn bisect(exprs: &[Expr], rows: &Rows, keep: &mut Vec<bool>, output: &mut Output) {
    match evaluate_batch(exprs, &rows.batch) {
        Err(error) if rows.len() == 1 => {
            keep.push(false);
            output.reject(Cause::Failed, failure_reason(&error), rows.clone());
        }
        Err(_) if rows.len() > 1 => {
            for half in rows.chunks(rows.len().div_ceil(2)) {
                bisect(exprs, &half, keep, output);
            }
        }
        _ => keep.resize(keep.len() + rows.len(), true),
    }
}

/// The cause of an error, without the names of the layers that passed it on.
pub(crate) fn failure_reason(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::Execution(message) => message.clone(),
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::CastError(message) | ArrowError::ComputeError(message) => message.clone(),
            other => other.to_string(),
        },
        other => other.strip_backtrace(),
    }
}

pub(crate) fn types_of(exprs: &[Expr], input: &Schema) -> Result<Vec<DataType>, DataFusionError> {
    exprs.iter().map(|expr| expr.data_type(input)).collect()
}

/// An expression with its columns by name, so that the text survives a change in their places.
pub(crate) fn sql_text(expr: &Expr) -> String {
    fmt_sql(expr.as_ref()).to_string()
}

/// `expr` with quotes around its strings, only to be shown. Stored signatures have them bare.
pub(crate) fn with_quotes(expr: &Expr) -> Expr {
    let quoted = expr.clone().transform_up(|part: Expr| {
        let literal = part.downcast_ref::<Literal>();
        let Some(text) = literal.and_then(|literal| literal.value().try_as_str().flatten()) else {
            return Ok(Transformed::no(part));
        };
        let text = format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"));
        let literal: Expr = Arc::new(Literal::new(ScalarValue::Utf8(Some(text))));
        Ok(Transformed::yes(literal))
    });
    quoted.map_or_else(|_| expr.clone(), |quoted| quoted.data)
}

pub(crate) fn sql_list<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    exprs
        .into_iter()
        .map(sql_text)
        .collect::<Vec<_>>()
        .join(", ")
}

/// `now()`: the [`Tick::now`] that was last given to [`evaluate`] on this thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Now;

impl fmt::Display for Now {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("now()")
    }
}

impl PhysicalExpr for Now {
    fn data_type(&self, _: &Schema) -> Result<DataType, DataFusionError> {
        Ok(timestamp_type())
    }

    fn nullable(&self, _: &Schema) -> Result<bool, DataFusionError> {
        Ok(false)
    }

    fn evaluate(&self, _: &RecordBatch) -> Result<ColumnarValue, DataFusionError> {
        let now = ScalarValue::TimestampMicrosecond(Some(NOW.get()), Some("UTC".into()));
        Ok(ColumnarValue::Scalar(now))
    }

    fn children(&self) -> Vec<&Expr> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Expr>) -> Result<Expr, DataFusionError> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }

    fn is_volatile_node(&self) -> bool {
        true
    }
}
