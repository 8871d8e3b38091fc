//! Plans the items of a `FROM` clause, and gathers their columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, DFSchemaRef, TableReference};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use rillway_sql::ast::{
    Ident, Join, JoinConstraint, JoinOperator, LateralView, Select, SelectItem, SetExpr, Spanned,
    TableAlias, TableFactor, TableVersion, TableWithJoins,
};

use super::{Binder, clauses, group_window, syntax};
use crate::lower::join::temporal;
use crate::{PlanError, Result, names};

impl Binder<'_> {
    pub(super) fn bind_from(&mut self, select: &mut Select) -> Result<DFSchemaRef> {
        let mut columns = Arc::new(DFSchema::empty());
        for tables in &mut select.from {
            self.bind_joins(tables, &mut columns)?;
        }
        for view in 0..select.lateral_views.len() {
            self.resolve_against(&mut select.lateral_views[view].lateral_view, &columns)?;
            let all = SelectItem::Wildcard(Default::default());
            let generated = self.probe(all, &select.from, &select.lateral_views[..=view])?;
            Arc::make_mut(&mut columns).merge(&generated);
        }
        Ok(columns)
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

    fn bind_joins(&mut self, tables: &mut TableWithJoins, columns: &mut DFSchemaRef) -> Result<()> {
        self.bind_factor(&mut tables.relation, columns, false)?;
        for join in &mut tables.joins {
            mark_temporal(join)?;
            let by_name = matches!(
                constraint(join),
                Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
            );
            self.bind_factor(&mut join.relation, columns, by_name)?;
            self.resolve_against(&mut join.join_operator, columns)?;
            if let Some(JoinConstraint::Using(keys)) = constraint(join) {
                for key in keys {
                    let name = syntax::dotted(&syntax::parts(key));
                    let field = columns
                        .fields()
                        .iter()
                        .find(|field| names::same(field.name(), &name));
                    let unknown = || {
                        PlanError::unknown_column(&name, names::field_names(columns.as_arrow()))
                            .at(key.span())
                    };
                    *key = Ident::new(field.ok_or_else(unknown)?.name()).into();
                }
            }
        }
        Ok(())
    }

    /// With `by_name`, columns take the spelling of their namesakes to the left.
    #[recursive::recursive]
    fn bind_factor(
        &mut self,
        factor: &mut TableFactor,
        columns: &mut DFSchemaRef,
        by_name: bool,
    ) -> Result<()> {
        clauses::check_factor(factor).map_err(|error| error.at(factor.span()))?;
        let (mut plan, alias, lateral) = match factor {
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
                    false,
                )
            }
            TableFactor::Table { alias, .. } => {
                let alias = alias.take();
                (self.plan_table_function(factor.clone())?, alias, false)
            }
            TableFactor::Derived {
                lateral,
                subquery,
                alias,
                ..
            } => {
                let subquery =
                    std::mem::replace(subquery.as_mut(), syntax::select(Vec::new(), None));
                let plan = match lateral {
                    true => {
                        self.enclosed(Arc::clone(columns), |binder| binder.plan_query(subquery))?
                    }
                    false => self.plan_subquery(subquery)?,
                };
                (plan, alias.take(), *lateral)
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => {
                return self.bind_joins(table_with_joins, columns);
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
                    false,
                )
            }
            TableFactor::Function { alias, .. } | TableFactor::UNNEST { alias, .. } => {
                let alias = alias.clone();
                self.resolve_against(factor, columns)?;
                let Some(alias) = alias else { return Ok(()) };
                return add_untyped(
                    columns,
                    &alias.name.value,
                    alias.columns.iter().map(|column| &column.name),
                );
            }
            _ => return Ok(()),
        };
        if let Some(alias) = &alias {
            plan = with_alias_columns(plan, alias)?;
        }
        if by_name {
            let own = plan.schema().fields().iter().map(|field| field.name());
            let spelling = |name: &String| {
                names::position(columns.as_arrow(), name)
                    .map_or(name, |at| columns.field(at).name())
                    .clone()
            };
            let spellings = own.map(spelling).collect();
            plan = rename(plan, spellings)?;
        }
        let name = alias.map_or_else(
            || Ident::new(format!("__subquery_{}", self.planned_items)),
            |alias| alias.name,
        );
        let plan = LogicalPlanBuilder::from(plan)
            .alias(TableReference::bare(name.value.as_str()))?
            .build()?;
        *columns = Arc::new(
            columns
                .join(plan.schema())
                .map_err(|error| PlanError::from(error).at(name.span))?,
        );
        let alias = Some(syntax::alias(name));
        *factor = match lateral {
            true => syntax::derived(
                syntax::select_all([], self.register(plan, None)),
                alias,
                true,
            ),
            false => self.register(plan, alias),
        };
        Ok(())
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

fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on)
        | Inner(on)
        | Left(on)
        | LeftOuter(on)
        | Right(on)
        | RightOuter(on)
        | FullOuter(on)
        | LeftSemi(on)
        | RightSemi(on)
        | LeftAnti(on)
        | RightAnti(on)
        | AsOf { constraint: on, .. } => Some(on),
        _ => None,
    }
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

/// Adds a generator's columns, whose types only DataFusion will know.
fn add_untyped<'n>(
    columns: &mut DFSchemaRef,
    table: &str,
    added: impl Iterator<Item = &'n Ident>,
) -> Result<()> {
    let fields: Vec<_> = added
        .map(|name| Field::new(&name.value, DataType::Null, true))
        .collect();
    let added =
        DFSchema::try_from_qualified_schema(TableReference::bare(table), &Schema::new(fields))?;
    *columns = Arc::new(columns.join(&added)?);
    Ok(())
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
    if new_names.is_empty() || columns.iter().map(|column| &column.name).eq(&new_names) {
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
    let renamed = columns.into_iter().zip(new_names);
    let renamed =
        renamed.map(|(column, name)| datafusion::logical_expr::Expr::Column(column).alias(name));
    Ok(LogicalPlanBuilder::from(plan).project(renamed)?.build()?)
}
