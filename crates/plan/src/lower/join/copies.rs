//! `INTERSECT ALL` and `EXCEPT ALL`, which DataFusion plans as joins that lose count of copies.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, col};

/// Gives each copy of a row a number to match on.
pub(crate) fn pair_off(plan: LogicalPlan) -> Result<LogicalPlan> {
    let paired = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Join(join) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let is_set_operation = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
            && join.null_equality == NullEquality::NullEqualsNull;
        if !is_set_operation || is_distinct(&join.left) {
            return Ok(Transformed::no(plan));
        }
        let numbered = |input: &Arc<LogicalPlan>, keys, name| {
            let number = row_number().partition_by(keys).build()?.alias(name);
            LogicalPlanBuilder::from(Arc::clone(input))
                .window([number])?
                .build()
                .map(Arc::new)
        };
        let (left_keys, right_keys) = join.on.iter().cloned().unzip();
        let left = numbered(&join.left, left_keys, "__left_copy")?;
        let right = numbered(&join.right, right_keys, "__right_copy")?;
        let on = [
            join.on.clone(),
            vec![(col("__left_copy"), col("__right_copy"))],
        ]
        .concat();
        let paired = Join::try_new(
            left,
            right,
            on,
            None,
            join.join_type,
            join.join_constraint,
            join.null_equality,
            false,
        )?;
        let columns = join.schema.columns().into_iter().map(Expr::Column);
        LogicalPlanBuilder::from(LogicalPlan::Join(paired))
            .project(columns)?
            .build()
            .map(Transformed::yes)
    })?;
    Ok(paired.data)
}

fn is_distinct(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_distinct(&alias.input),
        other => matches!(other, LogicalPlan::Distinct(_)),
    }
}
