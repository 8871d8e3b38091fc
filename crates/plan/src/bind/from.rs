//! Plans the items of a `FROM` clause, and gathers their columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, DFSchemaRef, TableReference};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use rillway_sql::ast::{
    Ident, Join, JoinOperator, LateralView, Select, SelectItem, SetExpr, Spanned, TableAlias,
    TableFactor, TableVersion, TableWithJoins,
};

use super::resolve::Scope;
use super::{Binder, clauses, group_window, syntax, using};
use crate::lower::join::temporal;
use crate::{PlanError, Result, names};

impl Binder<'_> {
    pub(super) fn bind_from(&mut self, select: &mut Select) -> Result<Scope> {
        let mut scope = Scope::of(Arc::new(DFSchema::empty()));
        for tables in &mut select.from {
            self.bind_joins(tables, &mut scope)?;
        }
        for view in 0..select.lateral_views.len() {
            self.resolve(&mut select.lateral_views[view].lateral_view, &scope)?;
            let all = SelectItem::Wildcard(Default::default());
            let all = self.probe(all, &select.from, &select.lateral_views[..=view])?;
            let generated = all.iter().filter(|(table, field)| {
                scope
                    .columns
                    .index_of_column_by_name(*table, field.name())
                    .is_none()
            });
            let generated = generated
                .map(|(table, field)| (table.cloned(), Arc::clone(field)))
                .collect();
            scope.add(&DFSchema::new_with_metadata(
                generated,
                all.metadata().clone(),
            )?)?;
        }
        Ok(scope)
    }

    /// The columns that `item` would give over a bound `FROM`.
    pub(super) fn probe(
        &mut self,
        item: SelectItem,
        from: &[TableWithJoins],
        views: &[LateralView],
    ) -> Result<DFSchemaRef> {
        let mut query = syntax::select(vec![item], None);
        if let SetExpr::Select(select) = query.body.as_mut() {
            (select.from, select.lateral_views) = (from.to_vec(), views.to_vec());
        }
        Ok(Arc::clone(self.plan_bound(query)?.schema()))
    }

    fn bind_joins(&mut self, tables: &mut TableWithJoins, scope: &mut Scope) -> Result<()> {
        let left = scope.listed.len();
        self.bind_factor(&mut tables.relation, scope)?;
        for join in &mut tables.joins {
            mark_temporal(join)?;
            let right = scope.listed.len();
            self.bind_factor(&mut join.relation, scope)?;
            self.resolve(&mut join.join_operator, scope)?;
            using::merge_sides(join, scope, left, right)?;
        }
        Ok(())
    }

    #[recursive::recursive]
    fn bind_factor(&mut self, factor: &mut TableFactor, scope: &mut Scope) -> Result<()> {
        clauses::check_factor(factor).map_err(|error| error.at(factor.span()))?;
        let (plan, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                with_hints,
                ..
            } => {
                let own_name = syntax::parts(name).pop().map(syntax::alias);
                (
                    self.plan_named(name, with_hints)?,
                    alias.take().or(own_name),
                )
            }
            TableFactor::Table { alias, .. } => {
                let alias = alias.take();
                (self.plan_table_function(factor.clone())?, alias)
            }
            TableFactor::Derived {
                lateral: false,
                subquery,
                alias,
                ..
            } => {
                let subquery =
                    std::mem::replace(subquery.as_mut(), syntax::select(Vec::new(), None));
                (self.plan_subquery(subquery)?, alias.take())
            }
            // DataFusion must plan a lateral subquery itself, to see what it takes from the left.
            TableFactor::Derived {
                subquery, alias, ..
            } => {
                let plan = self.enclosed(Arc::clone(&scope.columns), |binder| {
                    binder.bind_query(subquery)?;
                    binder.plan_bound(subquery.as_ref().clone())
                })?;
                let alias = alias.get_or_insert_with(|| self.fresh_alias());
                return scope.add(aliased(plan, alias)?.schema());
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => {
                return self.bind_joins(table_with_joins, scope);
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let joined = TableFactor::NestedJoin {
                    table_with_joins: table_with_joins.clone(),
                    alias: None,
                };
                (
                    self.plan_query(syntax::select_all([], joined))?,
                    alias.take(),
                )
            }
            TableFactor::Function { alias, .. } | TableFactor::UNNEST { alias, .. } => {
                let alias = alias.clone();
                self.resolve(factor, scope)?;
                return alias.map_or(Ok(()), |alias| scope.add(&untyped_columns(&alias)?));
            }
            _ => return Ok(()),
        };
        let alias = alias.unwrap_or_else(|| self.fresh_alias());
        let plan = aliased(plan, &alias)?;
        scope
            .add(plan.schema())
            .map_err(|error| error.at(alias.name.span))?;
        *factor = self.register(plan, Some(syntax::alias(alias.name)));
        Ok(())
    }

    fn fresh_alias(&mut self) -> TableAlias {
        self.planned_items += 1;
        syntax::alias(Ident::new(format!("__subquery_{}", self.planned_items)))
    }

    /// The item by which a query can read `plan`.
    pub(super) fn register(&mut self, plan: LogicalPlan, alias: Option<TableAlias>) -> TableFactor {
        let name = format!("__relation_{}", self.planned_items);
        self.planned_items += 1;
        self.context.insert_cte(&name, plan);
        syntax::table(&name, alias)
    }

    fn plan_table_function(&mut self, mut factor: TableFactor) -> Result<LogicalPlan> {
        if let Some(window) = self.window_table(&factor)? {
            let columns = group_window::table_columns(&window.call).into_iter();
            let columns = columns.map(|(name, value)| (value, Ident::new(name)));
            return self.plan_query(syntax::select_all(
                columns,
                syntax::derived(window.input, None, false),
            ));
        }
        let span = factor.span();
        let is_range = matches!(&factor, TableFactor::Table { name, .. } if syntax::lowercase(name) == "range");
        self.resolve_alone(&mut factor)?;
        let plan = self
            .plan_bound(syntax::select_all([], factor))
            .map_err(|error| error.at(span))?;
        if is_range {
            rename(plan, vec!["id".to_owned()])
        } else {
            Ok(plan)
        }
    }
}

fn aliased(plan: LogicalPlan, alias: &TableAlias) -> Result<LogicalPlan> {
    let plan = with_alias_columns(plan, alias)?;
    // Columns that only their qualifiers told apart.
    let mut seen = HashSet::new();
    let own = plan
        .schema()
        .fields()
        .iter()
        .map(|field| field.name())
        .enumerate();
    let distinct = own
        .map(|(index, name)| {
            if seen.insert(name) {
                name.clone()
            } else {
                names::repeated(name, index)
            }
        })
        .collect();
    let builder = LogicalPlanBuilder::from(project_as(plan, distinct)?);
    Ok(builder
        .alias(TableReference::bare(alias.name.value.as_str()))?
        .build()?)
}

/// Moves `FOR SYSTEM_TIME AS OF` into the join, and gives bare `SEMI` and `ANTI` their side.
fn mark_temporal(join: &mut Join) -> Result<()> {
    match &join.join_operator {
        JoinOperator::Semi(on) => join.join_operator = JoinOperator::LeftSemi(on.clone()),
        JoinOperator::Anti(on) => join.join_operator = JoinOperator::LeftAnti(on.clone()),
        _ => {}
    }
    if let TableFactor::Table { name, version, .. } = &mut join.relation
        && let Some(TableVersion::ForSystemTimeAsOf(time)) =
            version.take_if(|version| matches!(version, TableVersion::ForSystemTimeAsOf(_)))
    {
        let span = name.span();
        temporal::mark(join, time).map_err(|error| error.at(span))?;
    }
    Ok(())
}

/// A generator's columns, whose types only DataFusion will know.
fn untyped_columns(alias: &TableAlias) -> Result<DFSchema> {
    let fields: Vec<_> = alias
        .columns
        .iter()
        .map(|column| Field::new(&column.name.value, DataType::Null, true))
        .collect();
    Ok(DFSchema::try_from_qualified_schema(
        TableReference::bare(alias.name.value.as_str()),
        &Schema::new(fields),
    )?)
}

pub(super) fn with_alias_columns(plan: LogicalPlan, alias: &TableAlias) -> Result<LogicalPlan> {
    let refuse = |error: PlanError| error.at(alias.name.span);
    if alias.at.is_some()
        || alias
            .columns
            .iter()
            .any(|column| column.data_type.is_some())
    {
        return Err(refuse(PlanError::invalid(
            "an alias lists only the names of columns. Use CAST to set a type.",
        )));
    }
    rename(
        plan,
        alias
            .columns
            .iter()
            .map(|column| column.name.value.clone())
            .collect(),
    )
    .map_err(refuse)
}

/// An empty list leaves the names as they are.
pub(super) fn rename(plan: LogicalPlan, new_names: Vec<String>) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    if new_names.is_empty() {
        return Ok(plan);
    }
    if new_names.len() != columns.len() {
        return Err(PlanError::invalid(format!(
            "{} column names are listed, but the query has {} columns.",
            new_names.len(),
            columns.len()
        )));
    }
    if let Some(name) = names::duplicate(&new_names) {
        return Err(PlanError::invalid(format!(
            "column \"{name}\" is listed twice."
        )));
    }
    project_as(plan, new_names)
}

fn project_as(plan: LogicalPlan, new_names: Vec<String>) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    if columns.iter().map(|column| &column.name).eq(&new_names) {
        return Ok(plan);
    }
    let renamed = columns.into_iter().zip(new_names);
    let renamed =
        renamed.map(|(column, name)| datafusion::logical_expr::Expr::Column(column).alias(name));
    Ok(LogicalPlanBuilder::from(plan).project(renamed)?.build()?)
}
