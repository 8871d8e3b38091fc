//! `SHOW` and `DESCRIBE`.

use arrow::datatypes::Schema;
use rillway_functions::{Tz, type_name};
use rillway_plan::{Catalog as _, Relation, Table};
use rillway_sql::{ObjectKind, Show, redact};

use crate::catalog::{Bound, ExternalColumns, Object, Scope};
use crate::{Error, Response, Result, options, status_tables};

pub(crate) fn show(scope: &Scope, what: Show) -> Result<Response> {
    let catalog = scope.catalog;
    let list = |kinds: &[ObjectKind], detail: &str, of: fn(&Object) -> String| {
        let objects = catalog
            .objects
            .values()
            .filter(|object| kinds.contains(&object.kind()));
        Response::text(
            ["name", detail],
            objects.map(|o| [o.record.name.clone(), of(o)]).collect(),
        )
    };
    match what {
        Show::Tables => list(&[ObjectKind::Table], "connector", connector),
        Show::Connections => list(&[ObjectKind::Connection], "connector", connector),
        Show::Views => list(
            &[ObjectKind::View, ObjectKind::MaterializedView],
            "kind",
            |o| o.kind().to_string(),
        ),
        Show::Functions => list(&[ObjectKind::Function], "definition", |o| {
            redact(&o.record.text.sql)
        }),
        Show::Queries => Ok(Response::rows(status_tables::rows(
            status_tables::QUERIES,
            scope.shared,
            catalog,
        )?)),
        Show::Create(name) => {
            let text = &catalog.get("object", &name)?.record.text;
            let setting =
                (text.timezone != "UTC").then(|| format!("SET timezone = '{}';\n", text.timezone));
            Response::text(
                ["definition"],
                vec![[setting.unwrap_or_default() + &redact(&text.sql)]],
            )
        }
        Show::Topics(name) => {
            let object = catalog.get("connection", &name)?;
            let Bound::Connection(options) = object.bound.clone()? else {
                return Err(Error::invalid(format!(
                    "{} is not a connection.",
                    object.label()
                )));
            };
            let no_columns = ExternalColumns {
                paths: scope.shared.paths.clone(),
                ..ExternalColumns::default()
            };
            let topics = rillway_connectors::topics(no_columns.spec(&name, Tz::UTC, options))?;
            let row = |(topic, partitions): (String, i32)| [topic, partitions.to_string()];
            Response::text(
                ["topic", "partitions"],
                topics.into_iter().map(row).collect(),
            )
        }
        Show::Setting(name) => Err(Error::invalid(format!("there is no setting \"{name}\"."))),
    }
}

fn connector(object: &Object) -> String {
    match &object.bound {
        Ok(Bound::Table(table)) => table.connector().unwrap_or("inner").to_owned(),
        Ok(Bound::Connection(options)) => options::find(options, "connector")
            .unwrap_or_default()
            .to_owned(),
        Ok(_) => String::new(),
        Err(error) => error.message.clone(),
    }
}

pub(crate) fn describe(scope: &Scope, name: &str) -> Result<Response> {
    if let Some(entry) = scope.catalog.table(name) {
        return columns(&entry.columns, Some(&entry.table));
    }
    match scope.relation(name) {
        Some(Relation::Table(table)) => columns(&table.schema, None),
        Some(Relation::View(view)) => {
            let scope = Scope::new(scope.shared, scope.catalog, view.timezone);
            columns(
                &scope.plan(|planner| planner.check_view(&view))?.schema,
                None,
            )
        }
        None => {
            let object = scope.catalog.get("table or view", name)?;
            match object.bound.clone()? {
                Bound::Query(query) => columns(&query.job.plan.schema, None),
                _ => Err(Error::invalid(format!(
                    "{} has no columns. Use SHOW CREATE {name}.",
                    object.label()
                ))),
            }
        }
    }
}

pub(crate) fn columns(schema: &Schema, table: Option<&Table>) -> Result<Response> {
    let rows = schema.fields().iter().map(|field| {
        let details = table
            .map(|table| details(table, field.name()))
            .unwrap_or_default();
        [field.name().clone(), type_name(field.data_type()), details]
    });
    Response::text(["column", "type", "details"], rows.collect())
}

fn details(table: &Table, column: &str) -> String {
    let is_column = |name: &str| name.eq_ignore_ascii_case(column);
    let stored = table
        .schema
        .fields()
        .iter()
        .position(|field| is_column(field.name()));
    let computed = table
        .computed
        .iter()
        .find(|computed| is_column(&computed.name));
    let watermark = table
        .watermark
        .as_ref()
        .filter(|watermark| is_column(&watermark.column.value));
    let details = [
        computed.map(|computed| format!("AS {}", computed.expr)),
        stored
            .filter(|index| table.primary_key.contains(index))
            .map(|_| "key".into()),
        stored
            .filter(|&index| !table.schema.field(index).is_nullable())
            .map(|_| "not null".into()),
        watermark.map(|watermark| format!("watermark delay {} s", watermark.delay as f64 / 1e6)),
    ];
    details.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
