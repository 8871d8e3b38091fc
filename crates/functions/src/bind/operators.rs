//! Binds one node of an expression, whose children are bound.

use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{Between, InList};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, WindowFunctionDefinition, binary_expr};

use super::Call;
use super::unbound::{Unbound, bind};
use crate::aggregate::argument_types;
use crate::cast::convert_expr;
use crate::scalar::comparable;
use crate::types::{BOOLEAN, STRING};

pub fn bind_node(expr: Expr, schema: &DFSchema, timezone: Tz) -> Result<Expr> {
    let call = |name, args| Call::new(name, args, schema, timezone);
    let compare = |left, operator, right| {
        let mut sides = comparable(call("a comparison", vec![left, right])?)?.args;
        let right = sides.swap_remove(1);
        Ok::<_, datafusion::common::DataFusionError>(binary_expr(
            sides.swap_remove(0),
            operator,
            right,
        ))
    };
    let convert = |value: Expr, to: &DataType, lenient| {
        let from = call("CAST", vec![value.clone()])?.types.swap_remove(0);
        convert_expr(value, &from, to, timezone, lenient)
    };
    Ok(match expr {
        Expr::ScalarFunction(function) => match Unbound::of(&function.func) {
            Some(unbound) => bind(Call::new(
                unbound.name,
                function.args,
                schema,
                unbound.timezone,
            )?)?,
            None => Expr::ScalarFunction(function),
        },
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
            compare(*left, op, *right)?
        }
        Expr::Between(Between {
            expr,
            negated,
            low,
            high,
        }) => {
            let within = compare(*expr.clone(), Operator::GtEq, *low)?.and(compare(
                *expr,
                Operator::LtEq,
                *high,
            )?);
            if negated { !within } else { within }
        }
        Expr::InList(InList {
            expr,
            mut list,
            negated,
        }) => {
            list.insert(0, *expr);
            let mut list = comparable(call("IN", list)?)?.args;
            list.remove(0).in_list(list, negated)
        }
        Expr::Like(mut like) => {
            let mut sides = call("LIKE", vec![*like.expr, *like.pattern])?
                .taking(&[STRING])?
                .args;
            (like.pattern, like.expr) = (sides.swap_remove(1).into(), sides.swap_remove(0).into());
            Expr::Like(like)
        }
        Expr::Cast(cast) => convert(*cast.expr, cast.field.data_type(), false)?,
        Expr::TryCast(cast) => convert(*cast.expr, cast.field.data_type(), true)?,
        Expr::AggregateFunction(mut aggregate) => {
            let params = &mut aggregate.params;
            let given = call("an aggregate", std::mem::take(&mut params.args))?;
            params.args = match argument_types(&aggregate.func, &given.types)? {
                Some(types) => given.taking(&types)?.args,
                None => given.args,
            };
            if let Some(filter) = &mut params.filter {
                **filter = call("FILTER", vec![std::mem::take(filter)])?
                    .taking(&[BOOLEAN])?
                    .args
                    .swap_remove(0);
            }
            Expr::AggregateFunction(aggregate)
        }
        Expr::WindowFunction(mut window) => {
            let mut given = call("a window function", std::mem::take(&mut window.params.args))?;
            match &window.fun {
                WindowFunctionDefinition::AggregateUDF(function) => {
                    if let Some(types) = argument_types(function, &given.types)? {
                        given = given.taking(&types)?;
                    }
                }
                WindowFunctionDefinition::WindowUDF(function) => {
                    if matches!(function.name(), "lag" | "lead") && given.len() == 3 {
                        let value = given.types[0].clone();
                        given = given.coerce(2, &value)?;
                    }
                }
            }
            window.params.args = given.args;
            Expr::WindowFunction(window)
        }
        other => other,
    })
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
    )
}
