//! Gives each call the one form that is planned: one name, and options as arguments or clauses.

use datafusion::common::Result;
use rillway_sql::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, NullTreatment, Value,
};

use super::build::{
    argument, argument_list, arguments, call, call_with, function_name, rename, take, text,
};
use crate::bind::is_scalar_function;
use crate::error::refuse;
use crate::{aggregate, generator};

pub fn normalize(expr: &mut Expr) -> Result<()> {
    let Expr::Function(function) = expr else {
        return Ok(());
    };
    let name = function_name(function);
    let count = argument_list(function).map_or(0, |list| list.args.len());
    if is_scalar_function(&name) {
        refuse_aggregate_clauses(&name, function)?;
    }
    let now = || call("now", []);
    match (name.as_str(), count) {
        ("current_timestamp", 0) => *expr = now(),
        ("current_date" | "curdate", 0) => *expr = call("to_date", [now()]),
        ("localtimestamp", 0) => *expr = call("to_timestamp_ntz", [now()]),
        ("unix_timestamp", 0) => *expr = call("unix_timestamp", [now()]),
        // DataFusion has its own idea of this name.
        ("map", _) => rename(function, "__map"),
        ("timestampadd" | "dateadd" | "date_add", 3) => name_unit(function, "timestampadd"),
        ("timestampdiff" | "datediff" | "date_diff" | "timediff", 3) => {
            name_unit(function, "timestampdiff")
        }
        ("array_sort", 2) => rename(function, "__sort_by"),
        ("reduce", _) => rename(function, "aggregate"),
        _ if generator::is_generator(&name) => {
            refuse!(
                "{name} makes rows, so it cannot be part of an expression; select it by itself in a subquery, or use LATERAL VIEW"
            )
        }
        _ => normalize_aggregate(&name, function)?,
    }
    Ok(())
}

fn refuse_aggregate_clauses(name: &str, function: &mut Function) -> Result<()> {
    let inside = argument_list(function)
        .is_some_and(|list| list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    let after =
        function.filter.is_some() || function.over.is_some() || function.null_treatment.is_some();
    if inside || after || !function.within_group.is_empty() {
        refuse!(
            "{name} is not an aggregate, so it takes no DISTINCT, FILTER, OVER, ORDER BY or IGNORE NULLS"
        );
    }
    Ok(())
}

/// The unit in `timestampadd(HOUR, …)` is a keyword, not a column.
fn name_unit(function: &mut Function, name: &str) {
    rename(function, name);
    if let Some(unit @ Expr::Identifier(_)) = arguments(function).next() {
        *unit = text(&unit);
    }
}

fn normalize_aggregate(name: &str, function: &mut Function) -> Result<()> {
    let Some(main_name) = aggregate::main_name(name) else {
        return Ok(());
    };
    rename(function, main_name);
    let FunctionArguments::List(list) = &mut function.args else {
        return Ok(());
    };
    match main_name {
        // DataFusion counts the distinct values of one argument only.
        "count"
            if list.args.len() > 1
                && list.duplicate_treatment == Some(DuplicateTreatment::Distinct) =>
        {
            let values = std::mem::take(&mut list.args);
            list.args.push(argument(call_with(
                vec![Ident::new("__whole_row")].into(),
                values,
            )));
        }
        "count_if" => {
            let [FunctionArg::Unnamed(FunctionArgExpr::Expr(test))] = &mut list.args[..] else {
                refuse!("count_if takes one argument; write count_if(condition)")
            };
            *test = call(
                "__case",
                [
                    take(test),
                    Expr::value(Value::Boolean(true)),
                    Expr::value(Value::Null),
                ],
            );
            rename(function, "count");
        }
        "first" | "last" | "any_value" => {
            if let [_, FunctionArg::Unnamed(FunctionArgExpr::Expr(flag))] = &list.args[..] {
                function.null_treatment = Some(match flag {
                    Expr::Value(literal) if literal.value == Value::Boolean(true) => {
                        NullTreatment::IgnoreNulls
                    }
                    Expr::Value(literal) if literal.value == Value::Boolean(false) => {
                        NullTreatment::RespectNulls
                    }
                    _ => refuse!("the second argument of {name} must be true or false"),
                });
                list.args.pop();
            }
            if function.over.is_some() {
                rename(
                    function,
                    if main_name == "last" {
                        "last_value"
                    } else {
                        "first_value"
                    },
                );
            }
        }
        "percentile" | "percentile_disc" | "mode" => {
            if let [key] = &mut function.within_group[..]
                && !key.to_string().contains(" DESC")
            {
                list.args.insert(0, argument(take(&mut key.expr)));
                function.within_group.clear();
            }
        }
        _ => {}
    }
    let ordered = |clause: &_| matches!(clause, FunctionArgumentClause::OrderBy(_));
    if !function.within_group.is_empty()
        || argument_list(function).is_some_and(|list| list.clauses.iter().any(ordered))
    {
        refuse!(
            "{name} cannot order its input this way; use max_by, min_by or sort_array(collect_list(…))"
        );
    }
    Ok(())
}
