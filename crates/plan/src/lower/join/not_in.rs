//! `NOT IN`, whose answer is unknown where a NULL might have been equal, as two plain joins.
//!
//! The first finds equal values by key. The second finds the rows that a NULL leaves in doubt.

use std::sync::Arc;

use datafusion::common::{Column, JoinType, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, col, lit, when,
};

use crate::{PlanError, Result};

const EQUAL: &str = "__equal";
const IS_NULL: &str = "__is_null";

pub(super) fn without_null_awareness(join: &Join) -> Result<LogicalPlan> {
    let mut equal = LogicalPlan::Join(Join {
        null_aware: false,
        null_aware_value_keys: 0,
        ..join.clone()
    });
    let left_columns = || join.left.schema().columns().into_iter().map(Expr::Column);
    let mark_of = |plan: &LogicalPlan| {
        Column::from(
            plan.schema()
                .qualified_field(plan.schema().fields().len() - 1),
        )
    };
    let mark = mark_of(&LogicalPlan::Join(join.clone()));
    if join.join_type == JoinType::LeftMark {
        let columns = left_columns().chain([Expr::Column(mark.clone()).alias(EQUAL)]);
        equal = LogicalPlanBuilder::from(equal).project(columns)?.build()?;
    }
    let in_doubt = possibly_equal(join, equal)?;
    if join.join_type != JoinType::LeftMark {
        return Ok(in_doubt);
    }
    let unknown = lit(ScalarValue::Boolean(None));
    let answer = when(col(EQUAL), lit(true))
        .when(Expr::Column(mark_of(&in_doubt)), unknown)
        .otherwise(lit(false))?;
    let columns = left_columns().chain([answer.alias_qualified(mark.relation, mark.name)]);
    Ok(LogicalPlanBuilder::from(in_doubt)
        .project(columns)?
        .build()?)
}

fn possibly_equal(join: &Join, left: LogicalPlan) -> Result<LogicalPlan> {
    let count = join.null_aware_value_keys.max(1);
    let mut scope = join.on.clone();
    let mut conditions: Vec<_> = join
        .filter
        .iter()
        .flat_map(split_conjunction)
        .cloned()
        .collect();
    let values: Option<Vec<_>> = match scope.len() >= count {
        true => Some(scope.drain(..count).collect()),
        false => conditions
            .drain(..count.min(conditions.len()))
            .map(operands)
            .collect(),
    };
    let values = values
        .filter(|values| values.len() == count)
        .ok_or_else(|| {
            PlanError::invalid("this NOT IN has no incremental form. Write it with NOT EXISTS.")
        })?;
    let mut right = Arc::clone(&join.right);
    match values.as_slice() {
        // Reduced to whether it is NULL, the right side has at most two distinct rows to probe.
        [(value, listed)] if super::bounds::reads_only(listed, right.schema()) => {
            let columns = right.schema().columns().into_iter().map(Expr::Column);
            let columns: Vec<_> = columns
                .chain([listed.clone().is_null().alias(IS_NULL)])
                .collect();
            right = Arc::new(LogicalPlanBuilder::from(right).project(columns)?.build()?);
            conditions.push(value.clone().is_null().or(col(IS_NULL)));
        }
        _ => conditions.extend(
            values
                .into_iter()
                .map(|(value, listed)| value.eq(listed).is_not_false()),
        ),
    }
    let Join {
        join_type,
        join_constraint,
        null_equality,
        ..
    } = *join;
    let condition = conjunction(conditions);
    Ok(LogicalPlan::Join(Join::try_new(
        Arc::new(left),
        right,
        scope,
        condition,
        join_type,
        join_constraint,
        null_equality,
        false,
    )?))
}

fn operands(equality: Expr) -> Option<(Expr, Expr)> {
    match equality {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq,
            right,
        }) => Some((*left, *right)),
        _ => None,
    }
}
