//! `explode` and its kin, wherever they are written, take the form that `GeneratorPlanner` expands:
//!
//! ```sql
//! (SELECT …, __generate('explode', outer, args…) AS __generated FROM …) AS alias(columns…)
//! ```

use datafusion::common::{Result, internal_err};
use rillway_sql::ast::{
    Expr, Ident, LateralView, Query, Select, SelectItem, SetExpr, TableAlias, TableAliasColumnDef,
    TableFactor, TableWithJoins, Value,
};

use super::build::{
    argument, argument_list, call_with, function_name, lower_name, rename, take, text,
};
use crate::error::refuse;
use crate::generator::{GENERATED, is_generator};

pub fn lower(select: &mut Select) -> Result<()> {
    // A generator after a comma reads the relations before it, as a lateral view does.
    while let [_, .., last] = &mut select.from[..]
        && last.joins.is_empty()
        && let Some((lateral_view, alias)) = table_generator(&mut last.relation)
    {
        let (name, columns) = alias_parts(alias);
        let view = LateralView {
            lateral_view,
            lateral_view_name: vec![name].into(),
            lateral_col_alias: columns,
            outer: false,
        };
        select.lateral_views.insert(0, view);
        select.from.pop();
    }
    for view in std::mem::take(&mut select.lateral_views) {
        let mut rows = select_all(std::mem::take(&mut select.from))?;
        if rows.from.is_empty() {
            rows.projection.clear();
        }
        rows.projection
            .push(generated(view.lateral_view, view.outer)?);
        let name = view
            .lateral_view_name
            .0
            .last()
            .and_then(|part| part.as_ident())
            .cloned();
        select.from = vec![expansion(
            rows,
            name.unwrap_or_else(no_name),
            view.lateral_col_alias,
        )?];
    }
    lower_select_list(select)
}

/// `SELECT a, explode(b) AS c FROM t` becomes `SELECT * FROM` the expansion of itself.
fn lower_select_list(select: &mut Select) -> Result<()> {
    let mut columns = None;
    for item in &mut select.projection {
        let (expr, names) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, Vec::new()),
            SelectItem::ExprWithAlias { expr, alias } => (expr, vec![alias.clone()]),
            SelectItem::ExprWithAliases { expr, aliases } => (expr, aliases.clone()),
            _ => continue,
        };
        if matches!(expr, Expr::Function(function) if is_generator(&function_name(function))) {
            if columns.replace(names).is_some() {
                refuse!(
                    "a select list can hold only one generator; write the others as LATERAL VIEW"
                );
            }
            *item = generated(take(expr), false)?;
        }
    }
    if let Some(columns) = columns {
        let mut rows = std::mem::replace(select, select_all(Vec::new())?);
        select.distinct = rows.distinct.take();
        select.from = vec![expansion(rows, no_name(), columns)?];
    }
    Ok(())
}

/// `FROM explode(…) AS t(c)` is an expansion of one row.
pub fn lower_table_function(relation: &mut TableFactor) -> Result<()> {
    if let Some((call, alias)) = table_generator(relation) {
        let mut rows = select_all(Vec::new())?;
        rows.projection = vec![generated(call, false)?];
        let (name, columns) = alias_parts(alias);
        *relation = expansion(rows, name, columns)?.relation;
    }
    Ok(())
}

fn table_generator(relation: &mut TableFactor) -> Option<(Expr, Option<TableAlias>)> {
    let (name, args, alias) = match relation {
        TableFactor::Table {
            name,
            args: Some(args),
            alias,
            ..
        } => (name, &args.args, alias),
        TableFactor::Function {
            name,
            args,
            alias,
            with_ordinality: false,
            ..
        } => (name, &*args, alias),
        _ => return None,
    };
    is_generator(&lower_name(name)).then(|| (call_with(name.clone(), args.clone()), alias.take()))
}

fn alias_parts(alias: Option<TableAlias>) -> (Ident, Vec<Ident>) {
    match alias {
        Some(alias) => (
            alias.name,
            alias
                .columns
                .into_iter()
                .map(|column| column.name)
                .collect(),
        ),
        None => (no_name(), Vec::new()),
    }
}

fn no_name() -> Ident {
    Ident::new(GENERATED)
}

fn generated(call: Expr, outer: bool) -> Result<SelectItem> {
    let mut function = match call {
        Expr::Function(function) if is_generator(&function_name(&function)) => function,
        other => refuse!("LATERAL VIEW needs a generator such as explode, but has {other}"),
    };
    let name = function_name(&function);
    let plain = name.strip_suffix("_outer");
    let leading = [
        text(plain.unwrap_or(&name)),
        Expr::value(Value::Boolean(outer || plain.is_some())),
    ];
    if let Some(list) = argument_list(&mut function) {
        list.args.splice(0..0, leading.map(argument));
    }
    rename(&mut function, "__generate");
    Ok(SelectItem::ExprWithAlias {
        expr: Expr::Function(function),
        alias: Ident::new(GENERATED),
    })
}

fn expansion(rows: Select, name: Ident, columns: Vec<Ident>) -> Result<TableWithJoins> {
    let mut subquery = template()?;
    *subquery.body = SetExpr::Select(Box::new(rows));
    let columns = columns
        .into_iter()
        .map(|name| TableAliasColumnDef {
            name,
            data_type: None,
        })
        .collect();
    let alias = Some(TableAlias {
        explicit: true,
        name,
        columns,
        at: None,
    });
    Ok(TableWithJoins {
        relation: TableFactor::Derived {
            lateral: false,
            subquery,
            alias,
            sample: None,
        },
        joins: Vec::new(),
    })
}

fn select_all(from: Vec<TableWithJoins>) -> Result<Select> {
    match *template()?.body {
        SetExpr::Select(select) => Ok(Select { from, ..*select }),
        _ => internal_err!("the template is not a SELECT"),
    }
}

fn template() -> Result<Box<Query>> {
    match rillway_sql::parse_expr("(SELECT * FROM t)") {
        Ok(Expr::Subquery(query)) => Ok(query),
        _ => internal_err!("the template is not a query"),
    }
}
