//! The names that Spark gives to result columns that have no alias.

use rillway_sql::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, Select, SelectItem, Value,
};

use super::build::{function_name, take};

/// Past this depth a name is the text as written.
const MAX_DEPTH: usize = 32;

pub fn name_columns(select: &mut Select) {
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) = item
            && let Some(name) = column_name(expr)
        {
            *item = SelectItem::ExprWithAlias {
                expr: take(expr),
                alias: Ident::with_quote('`', name),
            };
        }
    }
}

fn column_name(expr: &Expr) -> Option<String> {
    Some(match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => return None,
        Expr::Nested(inner) => return column_name(inner),
        Expr::Function(function) => match function_name(function).as_str() {
            "window" | "session_window" => return None,
            _ => describe(expr, 0),
        },
        Expr::Cast { expr: inner, .. } => match inner.as_ref() {
            Expr::Identifier(name) => name.value.clone(),
            Expr::CompoundIdentifier(names) => names.last()?.value.clone(),
            _ => describe(expr, 0),
        },
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last() {
            Some(AccessExpr::Dot(Expr::Identifier(name))) => name.value.clone(),
            _ => describe(expr, 0),
        },
        _ => describe(expr, 0),
    })
}

fn describe(expr: &Expr, depth: usize) -> String {
    let inner = |expr: &Expr| describe(expr, depth + 1);
    match expr {
        _ if depth == MAX_DEPTH => expr.to_string(),
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(names) => names
            .last()
            .map(|name| name.value.clone())
            .unwrap_or_default(),
        Expr::Nested(value) => inner(value),
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) if !text.is_empty() => text.clone(),
            other => other.to_string(),
        },
        Expr::BinaryOp {
            left,
            op: BinaryOperator::StringConcat,
            right,
        } => format!("concat({}, {})", inner(left), inner(right)),
        Expr::BinaryOp { left, op, right } => format!("({} {op} {})", inner(left), inner(right)),
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList { .. } => format!("({expr})"),
        Expr::Subquery(_) => "scalarsubquery()".to_owned(),
        Expr::Function(function) => {
            describe_call(function, depth).unwrap_or_else(|| expr.to_string())
        }
        _ => expr.to_string(),
    }
}

fn describe_call(function: &Function, depth: usize) -> Option<String> {
    let name = function_name(function);
    let list = match &function.args {
        _ if function.over.is_some()
            || function.filter.is_some()
            || !function.within_group.is_empty() =>
        {
            return None;
        }
        FunctionArguments::List(list) => list,
        _ => return Some(format!("{name}()")),
    };
    let args = list.args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => describe(value, depth + 1),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => "1".to_owned(),
        other => other.to_string(),
    });
    let distinct = list
        .duplicate_treatment
        .map(|word| format!("{word} "))
        .unwrap_or_default();
    Some(format!(
        "{name}({distinct}{})",
        args.collect::<Vec<_>>().join(", ")
    ))
}
