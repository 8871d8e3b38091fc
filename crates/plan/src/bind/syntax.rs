//! Builds and reads pieces of syntax.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::tokenizer::Span;
use rillway_sql::ast::helpers::attached_token::AttachedToken;
use rillway_sql::ast::{
    AccessExpr, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, GroupByExpr, Ident, ObjectName, Query, Select,
    SelectFlavor, SelectItem, SetExpr, Spanned, TableAlias, TableFactor, TableWithJoins, Value,
    Visit, Visitor,
};

use crate::{PlanError, Result};

pub(crate) fn query(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

pub(crate) fn select(projection: Vec<SelectItem>, from: Option<TableFactor>) -> Query {
    let from = from.map(|relation| TableWithJoins {
        relation,
        joins: Vec::new(),
    });
    query(SetExpr::Select(Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from: from.into_iter().collect(),
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    })))
}

/// `SELECT *, more… FROM from`.
pub(crate) fn select_all(
    more: impl IntoIterator<Item = (Expr, Ident)>,
    from: TableFactor,
) -> Query {
    let mut projection = vec![SelectItem::Wildcard(Default::default())];
    projection.extend(
        more.into_iter()
            .map(|(expr, alias)| SelectItem::ExprWithAlias { expr, alias }),
    );
    select(projection, Some(from))
}

pub(crate) fn alias(name: Ident) -> TableAlias {
    TableAlias {
        explicit: true,
        name,
        columns: Vec::new(),
        at: None,
    }
}

pub(crate) fn table(name: &str, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Table {
        name: Ident::new(name).into(),
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

pub(crate) fn derived(subquery: Query, alias: Option<TableAlias>, lateral: bool) -> TableFactor {
    TableFactor::Derived {
        lateral,
        subquery: Box::new(subquery),
        alias,
        sample: None,
    }
}

pub(crate) fn call(name: &str, args: Vec<Expr>) -> Expr {
    let args = args
        .into_iter()
        .map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)));
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.collect(),
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

pub(crate) fn cast(expr: Expr, data_type: &DataType) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expr),
        data_type: data_type.clone(),
        format: None,
    }
}

pub(crate) fn dot(field: &str) -> AccessExpr {
    AccessExpr::Dot(Expr::value(Value::SingleQuotedString(field.to_owned())))
}

/// `root.a.b`.
pub(crate) fn fields(root: Expr, path: &[Ident]) -> Expr {
    if path.is_empty() {
        return root;
    }
    let access_chain = path.iter().map(|field| dot(&field.value)).collect();
    Expr::CompoundFieldAccess {
        root: Box::new(Expr::Nested(Box::new(root))),
        access_chain,
    }
}

/// The parts of a name such as `t.column.field`.
pub(crate) fn path_of(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

pub(crate) fn path(mut parts: Vec<Ident>) -> Expr {
    match parts.len() {
        1 => Expr::Identifier(parts.remove(0)),
        _ => Expr::CompoundIdentifier(parts),
    }
}

pub(crate) fn parts(name: &ObjectName) -> Vec<Ident> {
    name.0
        .iter()
        .filter_map(|part| part.as_ident().cloned())
        .collect()
}

pub(crate) fn dotted(parts: &[Ident]) -> String {
    parts
        .iter()
        .map(|part| part.value.as_str())
        .collect::<Vec<_>>()
        .join(".")
}

/// A name as the catalog wants it.
pub(crate) fn lowercase(name: &ObjectName) -> String {
    dotted(&parts(name)).to_lowercase()
}

pub(crate) fn is_call(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Function(function) if lowercase(&function.name) == name)
}

/// The arguments of a call that takes nothing but plain ones.
pub(crate) fn arguments(function: &Function) -> Result<Vec<Expr>> {
    let bare = function.filter.is_none()
        && function.over.is_none()
        && function.null_treatment.is_none()
        && function.within_group.is_empty();
    match &function.args {
        FunctionArguments::List(list)
            if bare && list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            positional(&function.name, &list.args)
        }
        _ => Err(only_positional(&function.name)),
    }
}

pub(crate) fn positional(name: &ObjectName, args: &[FunctionArg]) -> Result<Vec<Expr>> {
    let plain = |arg: &FunctionArg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr.clone()),
        _ => Err(only_positional(name)),
    };
    args.iter().map(plain).collect()
}

fn only_positional(name: &ObjectName) -> PlanError {
    PlanError::invalid(format!(
        "{name}() takes plain arguments, by position, and no other clause."
    ))
    .at(name.span())
}

/// Where a query begins. Asking the tree for its span would walk all of it.
pub(crate) fn start_of(mut body: &SetExpr) -> Span {
    loop {
        body = match body {
            SetExpr::Select(select) => return select.select_token.0.span,
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return Span::empty(),
        }
    }
}

pub(crate) fn has_subquery(node: &impl Visit) -> bool {
    struct Finder;
    impl Visitor for Finder {
        type Break = ();

        fn pre_visit_query(&mut self, _query: &Query) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }
    node.visit(&mut Finder).is_break()
}
