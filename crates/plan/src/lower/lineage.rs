//! Follows time columns and keys through expressions.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::{Clock, Shape, Stream, TimeColumn};
pub(crate) use crate::optimize::is_now;
use crate::windows::is_window_time;

pub(crate) fn time_of(expr: &Expr, schema: &DFSchema, input: &Stream) -> Option<TimeColumn> {
    let (expr, offset) = split_offset(expr);
    let bound = |window: &Expr, before_end: fn(Option<i64>) -> Option<i64>| {
        let time = time_of(window, schema, input)?;
        let Shape::Window { size } = time.shape else {
            return None;
        };
        Some(TimeColumn {
            shape: Shape::Instant,
            ..time.delayed(before_end(size)?)
        })
    };
    let time = match (expr, field_of(expr)) {
        (_, Some((window, "end"))) => bound(window, |_| Some(0))?,
        (_, Some((window, "start"))) => bound(window, |size| size)?,
        (Expr::ScalarFunction(call), _) if is_window_time(&call.func) => {
            bound(&call.args[0], |_| Some(1))?
        }
        _ if is_now(expr) => TimeColumn {
            clock: Clock::Processing,
            ..TimeColumn::instant(0)
        },
        _ => input.times[column_of(expr, schema)?]?,
    };
    Some(time.delayed(offset.checked_neg()?))
}

/// Splits `x + INTERVAL a - INTERVAL b` into `x` and `a - b` in microseconds. Any other
/// expression has offset 0.
pub(crate) fn split_offset(expr: &Expr) -> (&Expr, i64) {
    let length = |expr: &Expr| match expr {
        Expr::Literal(ScalarValue::DurationMicrosecond(length), _) => *length,
        _ => None,
    };
    let shift = match expr {
        Expr::Alias(alias) => Some((&alias.expr, 0)),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Plus,
            right,
        }) => length(right)
            .map(|by| (left, by))
            .or_else(|| length(left).map(|by| (right, by))),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Minus,
            right,
        }) => length(right)
            .and_then(i64::checked_neg)
            .map(|by| (left, by)),
        _ => None,
    };
    shift.map_or((expr, 0), |(inner, by)| {
        let (base, offset) = split_offset(inner);
        (base, offset.saturating_add(by))
    })
}

pub(crate) fn mentions_now(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(is_now(expr))).unwrap_or(false)
}

/// The index of the column that `expr` is.
pub(crate) fn column_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => column_of(&alias.expr, schema),
        Expr::Column(column) => schema.maybe_index_of_column(column),
        _ => None,
    }
}

/// The `s` and `f` of `s.f`.
fn field_of(expr: &Expr) -> Option<(&Expr, &str)> {
    match expr {
        Expr::Alias(alias) => field_of(&alias.expr),
        Expr::ScalarFunction(call) if call.name() == "get_field" => match call.args.as_slice() {
            [owner, Expr::Literal(name, _)] => Some((owner, name.try_as_str()??)),
            _ => None,
        },
        _ => None,
    }
}

/// Where the input's key is among `exprs`. All the fields of a struct stand for the struct.
pub(super) fn key_of(exprs: &[Expr], schema: &DFSchema, input: &Stream) -> Option<Vec<usize>> {
    let mut key = Vec::new();
    for &column in input.key.as_ref()? {
        let is_column = |expr: &Expr| column_of(expr, schema) == Some(column);
        if let Some(whole) = exprs.iter().position(is_column) {
            key.push(whole);
            continue;
        }
        let DataType::Struct(fields) = input.schema.field(column).data_type() else {
            return None;
        };
        for field in fields {
            let is_field = |expr| {
                field_of(expr).is_some_and(|(owner, name)| is_column(owner) && name == field.name())
            };
            key.push(exprs.iter().position(is_field)?);
        }
    }
    Some(key)
}
