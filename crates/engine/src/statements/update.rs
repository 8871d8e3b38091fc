//! `UPDATE` and `DELETE`.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use futures::StreamExt;
use rillway_operators::Rows;
use rillway_plan::Matching;
use rillway_runtime::Endpoint;
use rillway_sql::{Statement, Update, ast, quote_name};

use super::insert::{column_index, gather, whole_table};
use crate::{Error, Response, Result, Session, blocking, bounded};

pub(crate) async fn update(session: &Session, update: Update) -> Result<Response> {
    let rows = change(
        session,
        &update.table,
        update.filter,
        Some(update.assignments),
    )
    .await?;
    Ok(Response::done(format!("UPDATE {rows}"), Vec::new()))
}

pub(crate) async fn delete(
    session: &Session,
    table: String,
    filter: Option<Box<ast::Expr>>,
) -> Result<Response> {
    let rows = change(session, &table, filter.map(|filter| *filter), None).await?;
    Ok(Response::done(format!("DELETE {rows}"), Vec::new()))
}

/// Retracts the rows that pass `filter` and, given `assignments`, inserts their new versions.
async fn change(
    session: &Session,
    table: &str,
    filter: Option<ast::Expr>,
    assignments: Option<Vec<(ast::Ident, ast::Expr)>>,
) -> Result<usize> {
    let label = format!("table \"{table}\"");
    let entry = whole_table(&session.shared, table)?.entry;
    let relation = match &entry.endpoint {
        Endpoint::Inner(relation) if relation.is_changing() => relation.clone(),
        _ => {
            return Err(Error::invalid(format!(
                "{label} only takes inserts. UPDATE and DELETE need an inner table with a PRIMARY KEY."
            )));
        }
    };
    let schema = relation.schema();
    let width = schema.fields().len();
    let name =
        |field: &Arc<Field>| ast::Expr::Identifier(ast::Ident::with_quote('"', field.name()));
    let mut selected: Vec<_> = schema.fields().iter().map(name).collect();
    if let Some(assignments) = assignments {
        selected.extend_from_within(..);
        for (column, value) in assignments {
            let index =
                column_index(&schema, &column.value).map_err(|error| error.within(&label))?;
            if entry.table.primary_key.contains(&index) {
                return Err(Error::invalid(format!(
                    "{label}: \"{}\" is in the PRIMARY KEY, and a new key could overwrite another \
                     row. DELETE the row and INSERT it again.",
                    column.value
                )));
            }
            selected[width + index] = value;
        }
    }

    let old = schema
        .fields()
        .iter()
        .map(|f| f.as_ref().clone().with_name(format!("old {}", f.name())));
    let new = schema.fields().iter().map(|field| field.as_ref().clone());
    let fields: Vec<_> = old.chain(new).take(selected.len()).collect();
    let aliases = fields
        .iter()
        .map(|field| ast::Ident::with_quote('"', format!("SET {}", field.name())));
    let items = selected.into_iter().zip(aliases);
    let items = items
        .map(|(expr, alias)| ast::SelectItem::ExprWithAlias { expr, alias })
        .collect();
    let target = rillway_plan::Target {
        table: table.to_owned(),
        schema: Arc::new(Schema::new(fields)),
        matching: Matching::ByPosition,
    };
    let query = select_from(table, items, filter)?;
    let _changing = entry.changing.lock().await;
    let plan = session
        .planning(move |scope| scope.plan(|p| p.bounded(&query, Some(&target))))
        .await?;
    let found = bounded::run(&session.shared, plan, Default::default()).await?;
    let changes = found.map(|batch| {
        let batch = batch?;
        let columns: Vec<_> = (0..batch.num_columns()).collect();
        let versions = columns
            .chunks(width)
            .zip([Rows::retractions, Rows::inserts]);
        versions
            .map(|(version, make)| Ok(make(batch.project(version)?)))
            .collect()
    });
    let (write, count) = gather(&session.shared, &relation, changes.boxed()).await?;
    blocking(move || Ok(relation.write(write).map(|()| count)?)).await
}

/// The user's expressions go in as trees, never as text.
pub(super) fn select_from(
    table: &str,
    items: Vec<ast::SelectItem>,
    filter: Option<ast::Expr>,
) -> Result<Box<ast::Query>> {
    let table: Vec<_> = table.split('.').map(quote_name).collect();
    if let Statement::Select { mut query, .. } =
        rillway_sql::parse(&format!("SELECT * FROM {}", table.join(".")))?
        && let ast::SetExpr::Select(select) = &mut *query.body
    {
        select.projection = items;
        select.selection = filter;
        return Ok(query);
    }
    Err(Error::new(
        crate::ErrorKind::Internal,
        "a SELECT did not parse as one",
    ))
}
