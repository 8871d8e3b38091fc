//! Plans a name in `FROM`: a `WITH` query, a view, or a table with its computed columns and watermark.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder};
use rillway_functions::type_name;
use rillway_sql::ast::{BinaryOperator, Expr, Ident, ObjectName, Query, SetExpr, Spanned, Value};

use super::{Binder, from, resolve, syntax};
use crate::catalog::is_timestamp;
use crate::fence::{Fence, FenceKind};
use crate::source::CatalogSource;
use crate::{PlanError, Relation, Result, Table, View, names};

impl Binder<'_> {
    pub(super) fn plan_named(
        &mut self,
        name: &ObjectName,
        options: &[Expr],
    ) -> Result<LogicalPlan> {
        let planned = options.iter().map(option).collect::<Result<_>>();
        planned
            .and_then(|options| self.find(name, options))
            .map_err(|error| error.at(name.span()))
    }

    fn find(&mut self, name: &ObjectName, options: Vec<(String, String)>) -> Result<LogicalPlan> {
        if let Some((path, format)) = file_path(name) {
            let format = format.map(|format| ("format".to_owned(), format));
            let table = self
                .catalog
                .files(&path, format.into_iter().chain(options).collect())?;
            return self.bind_table(&table, Vec::new());
        }
        let key = syntax::lowercase(name);
        let no_options = |options: &[_]| match options {
            [] => Ok(()),
            _ => Err(PlanError::invalid(format!(
                "\"{name}\" is not a table, so it takes no options. Put WITH (…) on the table that it reads."
            ))),
        };
        if let Some((_, plan)) = self
            .with_queries
            .iter()
            .rev()
            .find(|(name, _)| names::same(&name.value, &key))
        {
            return no_options(&options).map(|()| plan.clone());
        }
        let Some(relation) = self.catalog.relation(&key) else {
            let mut known = self.catalog.relation_names();
            known.extend(self.with_queries.iter().map(|(name, _)| name.value.clone()));
            return Err(PlanError::not_found(
                "table or view",
                &syntax::dotted(&syntax::parts(name)),
                known,
            ));
        };
        self.relations.insert(key);
        match relation {
            Relation::Table(table) => {
                let planned = self
                    .for_definition(table.timezone)?
                    .bind_table(&table, options);
                planned.map_err(|error| error.within("table", &table.name))
            }
            Relation::View(view) => {
                no_options(&options)?;
                if let Some(plan) = self.planned_views.borrow().get(&view.name) {
                    return Ok(plan.clone());
                }
                let planned = self.for_definition(view.timezone)?.bind_view(&view);
                let plan = planned.map_err(|error| {
                    if self.view_depth == 0 {
                        error.within("view", &view.name)
                    } else {
                        error
                    }
                })?;
                self.planned_views
                    .borrow_mut()
                    .insert(view.name.clone(), plan.clone());
                Ok(plan)
            }
        }
    }

    pub fn bind_view(&mut self, view: &View) -> Result<LogicalPlan> {
        from::rename(self.bind(&view.query)?, view.columns.clone())
    }

    pub fn bind_table(
        &mut self,
        table: &Arc<Table>,
        options: Vec<(String, String)>,
    ) -> Result<LogicalPlan> {
        let source = Arc::new(CatalogSource {
            table: Arc::clone(table),
            lookup: self.catalog.lookup(&table.name, &options)?,
            options,
        });
        let mut plan =
            LogicalPlanBuilder::scan(TableReference::bare(table.name.as_str()), source, None)?
                .build()?;
        if !table.computed.is_empty() {
            plan = self.add_computed_columns(plan, table)?;
        }
        if let Some(watermark) = &table.watermark {
            let time = std::slice::from_ref(&watermark.column);
            plan = with_watermark(plan, time, watermark.delay)?;
        }
        match &table.upsert_key {
            Some(key) => with_upserts(plan, table, key),
            None => Ok(plan),
        }
    }

    fn add_computed_columns(
        &mut self,
        mut plan: LogicalPlan,
        table: &Table,
    ) -> Result<LogicalPlan> {
        let mut order: Vec<usize> = (0..table.schema.fields().len()).collect();
        for column in &table.computed {
            let span = column.expr.span();
            let input = plan.clone();
            let item = self.register(plan, None);
            let mut query = syntax::select_all(
                [(column.expr.clone(), Ident::new(&column.name))],
                item.clone(),
            );
            self.expand_functions(&mut query)?;
            if let SetExpr::Select(select) = query.body.as_mut() {
                self.resolve_against(&mut select.projection, input.schema())?;
            }
            plan = self.plan_bound(query).map_err(|error| error.at(span))?;
            if !self.relations.is_empty()
                || !matches!(&plan, LogicalPlan::Projection(added) if *added.input == input)
            {
                let message = format!(
                    "computed column \"{}\" must be one value made from its own row. Use a view for aggregates, generators and subqueries.",
                    column.name
                );
                return Err(PlanError::invalid(message).at(span));
            }
            order.insert(column.position.min(order.len()), order.len());
        }
        let plan = LogicalPlanBuilder::from(plan).select(order)?.build()?;
        Ok(rillway_functions::spark_semantics(plan, &self.state)?)
    }

    /// Plans a subquery in `FROM`, which is also the form that a `WATERMARK` clause takes.
    pub(super) fn plan_subquery(&mut self, mut query: Query) -> Result<LogicalPlan> {
        let clause = match query.body.as_mut() {
            SetExpr::Select(select) => select
                .selection
                .take_if(|filter| syntax::is_call(filter, "__watermark")),
            _ => None,
        };
        let plan = self.plan_query(query)?;
        let Some(Expr::Function(clause)) = clause else {
            return Ok(plan);
        };
        if let [time, Expr::Value(delay)] = syntax::arguments(&clause)?.as_slice()
            && let Some(time) = syntax::path_of(time)
            && let Value::Number(delay, _) = &delay.value
            && let Ok(delay) = delay.parse()
        {
            return with_watermark(plan, time, delay);
        }
        Err(PlanError::invalid(
            "WATERMARK takes a column and a delay, as in WATERMARK ts DELAY OF INTERVAL '5' SECOND.",
        ))
    }
}

/// The path in `FROM 'data.csv'`, or the path and format in Spark's ``FROM csv.`data` ``.
fn file_path(name: &ObjectName) -> Option<(String, Option<String>)> {
    const FORMATS: [&str; 5] = ["csv", "json", "text", "parquet", "orc"];
    match &syntax::parts(name)[..] {
        [path] if path.quote_style == Some('\'') => Some((path.value.clone(), None)),
        [format, path]
            if path.quote_style == Some('`')
                && FORMATS
                    .iter()
                    .any(|known| names::same(known, &format.value)) =>
        {
            Some((path.value.clone(), Some(format.value.clone())))
        }
        _ => None,
    }
}

fn option(hint: &Expr) -> Result<(String, String)> {
    if let Expr::BinaryOp {
        left,
        op: BinaryOperator::Eq,
        right,
    } = hint
        && let Some(key) = syntax::path_of(left)
        && let Expr::Value(value) = right.as_ref()
        && let Value::SingleQuotedString(value) = &value.value
    {
        return Ok((syntax::dotted(key), value.clone()));
    }
    Err(PlanError::invalid(
        "a table's options are written WITH (name = 'value').",
    ))
}

/// This lies above the watermark, which must see each partition's rows before they are exchanged.
fn with_upserts(plan: LogicalPlan, table: &Table, key: &[usize]) -> Result<LogicalPlan> {
    let schema = plan.schema();
    let key = key
        .iter()
        .filter_map(|&column| names::position(schema.as_arrow(), table.schema.field(column).name()))
        .map(|column| logical::Expr::Column(schema.qualified_field(column).into()))
        .collect();
    let shown = schema.fields().len() - table.hidden_columns;
    let plan = Fence::around(plan, FenceKind::Upserts { key });
    Ok(LogicalPlanBuilder::from(plan).select(0..shown)?.build()?)
}

fn with_watermark(plan: LogicalPlan, time: &[Ident], delay: i64) -> Result<LogicalPlan> {
    let (name, schema) = (syntax::dotted(time), plan.schema());
    let span = time
        .first()
        .map_or_else(|| Ident::new("").span, |first| first.span);
    let column = resolve::column(schema, time).filter(|(parts, _)| parts.len() == time.len());
    let Some(index) =
        column.and_then(|(parts, _)| names::position(schema.as_arrow(), &parts.last()?.value))
    else {
        return Err(
            PlanError::unknown_column(&name, names::field_names(schema.as_arrow())).at(span),
        );
    };
    let data_type = schema.field(index).data_type();
    if !is_timestamp(data_type) {
        let message = format!(
            "a watermark needs a TIMESTAMP, but \"{name}\" is {}. Compute one with to_timestamp() or timestamp_millis().",
            type_name(data_type)
        );
        return Err(PlanError::invalid(message).at(span));
    }
    if delay < 0 {
        return Err(PlanError::invalid("a watermark's delay cannot be negative.").at(span));
    }
    let time = logical::Expr::Column(schema.qualified_field(index).into());
    Ok(Fence::around(plan, FenceKind::Watermark { time, delay }))
}
