//! `FOR SYSTEM_TIME AS OF`, from its syntax to a relational form that bounded queries share.
//!
//! As of an event time it becomes an `ASOF` join on the table's watermarked column. As of `now()`
//! it stays a plain join, whose table is wrapped in an alias that tells a stream to look it up.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{self as common, Column, JoinType, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::utils::{
    conjunction, find_valid_equijoin_key_pair, split_conjunction,
};
use datafusion::logical_expr::{
    AsOfJoin, AsOfMatch, BinaryExpr, ColumnarValue, Expr, ExprSchemable, Join, LogicalPlan,
    LogicalPlanBuilder, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit, when,
};
use rillway_sql::ast::{self, BinaryOperator, JoinConstraint, JoinOperator};

use super::bounds::reads_only;
use crate::bind::syntax;
use crate::fence::{Fence, FenceKind};
use crate::lower::lineage::{column_of, is_now};
use crate::source::CatalogSource;
use crate::{PlanError, Result};

const AS_OF: &str = "__as_of";
const LOOKUP: &str = "__lookup";

/// Moves the clause's time into the join's condition.
pub(crate) fn mark(join: &mut ast::Join, time: ast::Expr) -> Result<()> {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let (Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint)) =
        &mut join.join_operator
    else {
        return Err(PlanError::invalid(
            "FOR SYSTEM_TIME AS OF works with JOIN and LEFT JOIN only.",
        ));
    };
    let JoinConstraint::On(condition) = constraint else {
        return Err(PlanError::invalid(
            "FOR SYSTEM_TIME AS OF needs an ON condition.",
        ));
    };
    *condition = ast::Expr::BinaryOp {
        left: Box::new(ast::Expr::Nested(Box::new(condition.clone()))),
        op: BinaryOperator::And,
        right: Box::new(syntax::call(AS_OF, vec![time])),
    };
    Ok(())
}

pub(crate) fn functions() -> Vec<Arc<ScalarUDF>> {
    vec![Arc::new(
        AsOf(Signature::any(1, Volatility::Volatile)).into(),
    )]
}

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Join(join) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let (markers, conditions): (Vec<_>, Vec<_>) = join
            .filter
            .iter()
            .flat_map(split_conjunction)
            .partition(|condition| marked_time(condition).is_some());
        Ok(match markers.into_iter().find_map(marked_time) {
            Some(time) if is_now(time) => Transformed::yes(lookup(join, conditions)?),
            Some(time) => Transformed::yes(as_of(join, time, conditions)?),
            None => Transformed::no(plan),
        })
    })?;
    Ok(rewritten.data)
}

/// Whether this input of a join is read `FOR SYSTEM_TIME AS OF now()`.
pub(super) fn is_lookup(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => {
            alias.alias.table() == LOOKUP || is_lookup(&alias.input)
        }
        LogicalPlan::Projection(projection) => is_lookup(&projection.input),
        LogicalPlan::Filter(filter) => is_lookup(&filter.input),
        _ => false,
    }
}

fn marked_time(condition: &Expr) -> Option<&Expr> {
    match condition {
        Expr::ScalarFunction(call) if call.name() == AS_OF => call.args.first(),
        _ => None,
    }
}

fn lookup(join: &Join, conditions: Vec<&Expr>) -> common::Result<LogicalPlan> {
    let LogicalPlan::SubqueryAlias(table) = join.right.as_ref() else {
        return internal_err!("a table in FROM has an alias");
    };
    let right = LogicalPlanBuilder::from(Arc::clone(&join.right))
        .alias(LOOKUP)?
        .alias(table.alias.clone())?
        .build()?;
    let filter = conjunction(conditions.into_iter().cloned());
    Ok(LogicalPlan::Join(Join {
        right: Arc::new(right),
        filter,
        ..join.clone()
    }))
}

fn as_of(join: &Join, time: &Expr, conditions: Vec<&Expr>) -> common::Result<LogicalPlan> {
    let (left, right) = (join.left.schema(), join.right.schema());
    if !reads_only(time, left) && column_of(time, left).is_none() {
        return plan_err!(
            "FOR SYSTEM_TIME AS OF takes now(), or an event time of the rows on its left"
        );
    }
    let Some(version) =
        (0..right.fields().len()).find(|&column| lineage(&join.right, column).any(is_watermarked))
    else {
        return plan_err!(
            "a table read FOR SYSTEM_TIME AS OF an event time needs a WATERMARK on the time of its versions. \
             Add one, or use FOR SYSTEM_TIME AS OF now() to join the current row"
        );
    };
    let version = Expr::Column(right.qualified_field(version).into());
    if time.get_type(left)? != version.get_type(right)? {
        return plan_err!("FOR SYSTEM_TIME AS OF takes a time of the same type as {version}");
    }
    let (mut keys, mut residual) = (Vec::new(), Vec::new());
    for condition in conditions {
        let pair = match condition {
            Expr::BinaryExpr(BinaryExpr {
                left: a,
                op: Operator::Eq,
                right: b,
            }) => find_valid_equijoin_key_pair(a, b, left, right)?,
            _ => None,
        };
        match pair.filter(|(_, key)| identifies_versions(key, &join.right)) {
            Some(pair) => keys.push(pair),
            None => residual.push(condition.clone()),
        }
    }
    let in_force = AsOfMatch::new(time.clone(), Operator::GtEq, version.clone());
    let joined = AsOfJoin::try_new(
        Arc::clone(&join.left),
        Arc::clone(&join.right),
        keys,
        in_force,
        join.join_constraint,
    )?;
    let joined = LogicalPlanBuilder::from(LogicalPlan::AsOfJoin(joined));
    match (join.join_type, conjunction(residual)) {
        (JoinType::Left, None) => joined,
        (JoinType::Left, Some(residual)) => {
            let mut columns: Vec<_> = left.columns().into_iter().map(Expr::Column).collect();
            for (qualifier, field) in right.iter() {
                let value = Expr::Column(Column::from((qualifier, field)));
                let null = lit(ScalarValue::try_from(field.data_type())?);
                columns.push(
                    when(residual.clone(), value)
                        .otherwise(null)?
                        .alias_qualified(qualifier.cloned(), field.name()),
                );
            }
            joined.project(columns)?
        }
        (_, residual) => {
            joined.filter(residual.into_iter().fold(version.is_not_null(), Expr::and))?
        }
    }
    .build()
}

/// Versions of a keyed table follow its primary key, so an equality on another column tests the
/// version that was found. In a table with no key, every equality counts.
fn identifies_versions(key: &Expr, table: &LogicalPlan) -> bool {
    key.column_refs()
        .iter()
        .filter_map(|column| table.schema().maybe_index_of_column(column))
        .all(|column| {
            let Some((LogicalPlan::TableScan(scan), column)) = lineage(table, column).last() else {
                return true;
            };
            let column = scan
                .projection
                .as_ref()
                .map_or(column, |projection| projection[column]);
            CatalogSource::of(scan).is_none_or(|source| {
                source.table.primary_key.is_empty() || source.table.primary_key.contains(&column)
            })
        })
}

/// A column, and each column below it that it is a plain copy of.
pub(super) fn lineage(
    plan: &LogicalPlan,
    column: usize,
) -> impl Iterator<Item = (&LogicalPlan, usize)> {
    std::iter::successors(Some((plan, column)), |&(plan, column)| match plan {
        LogicalPlan::SubqueryAlias(alias) => Some((alias.input.as_ref(), column)),
        LogicalPlan::Filter(filter) => Some((filter.input.as_ref(), column)),
        LogicalPlan::Projection(projection) => Some((
            projection.input.as_ref(),
            column_of(&projection.expr[column], projection.input.schema())?,
        )),
        _ => Fence::of(plan).map(|fence| (&fence.input, column)),
    })
}

fn is_watermarked((plan, column): (&LogicalPlan, usize)) -> bool {
    matches!(Fence::of(plan), Some(Fence { kind: FenceKind::Watermark { time, .. }, .. }) if column_of(time, plan.schema()) == Some(column))
}

/// Carries the clause's time through DataFusion's SQL planner.
#[derive(Debug, PartialEq, Eq, Hash)]
struct AsOf(Signature);

impl ScalarUDFImpl for AsOf {
    fn name(&self) -> &str {
        AS_OF
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> common::Result<ColumnarValue> {
        plan_err!("FOR SYSTEM_TIME AS OF belongs on the table on the right of a join")
    }
}
