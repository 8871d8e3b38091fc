//! Makes and takes apart syntax trees.

use rillway_sql::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, Value,
};

pub fn text(value: impl ToString) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_string()))
}

pub fn null() -> Expr {
    Expr::value(Value::Null)
}

pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

pub fn argument(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

pub fn call_with(name: ObjectName, args: Vec<FunctionArg>) -> Expr {
    Expr::Function(Function {
        name,
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

pub fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    call_with(
        vec![Ident::new(name)].into(),
        args.into_iter().map(argument).collect(),
    )
}

pub fn lower_name(name: &ObjectName) -> String {
    match &name.0[..] {
        [part] => part
            .as_ident()
            .map(|ident| ident.value.to_lowercase())
            .unwrap_or_default(),
        _ => name.to_string(),
    }
}

pub fn function_name(function: &Function) -> String {
    lower_name(&function.name)
}

/// Renames a function, keeping its place in the text for errors.
pub fn rename(function: &mut Function, name: &str) {
    let mut ident = Ident::new(name);
    if let Some(written) = function.name.0.first().and_then(|part| part.as_ident()) {
        ident.span = written.span;
    }
    function.name = vec![ident].into();
}

pub fn argument_list(function: &mut Function) -> Option<&mut FunctionArgumentList> {
    match &mut function.args {
        FunctionArguments::List(list) => Some(list),
        _ => None,
    }
}

/// The arguments that are plain expressions.
pub fn arguments(function: &mut Function) -> impl Iterator<Item = &mut Expr> {
    argument_list(function)
        .into_iter()
        .flat_map(|list| &mut list.args)
        .filter_map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        })
}
