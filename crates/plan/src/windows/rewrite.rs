//! Moves each window call to where it can run.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection,
};

use super::{WindowCall, Windows, relational, window_time};
use crate::fence::{Fence, FenceKind};

/// Leaves no calls.
pub(crate) fn to_relational(plan: LogicalPlan) -> Result<LogicalPlan> {
    Rewriter {
        incremental: false,
        columns: 0,
    }
    .rewrite(plan)
}

/// Leaves each call as a whole key of an aggregate or a whole column of a projection, under a fence.
pub(crate) fn to_incremental(plan: LogicalPlan) -> Result<LogicalPlan> {
    Rewriter {
        incremental: true,
        columns: 0,
    }
    .rewrite(plan)
}

struct Rewriter {
    incremental: bool,
    columns: usize,
}

impl Rewriter {
    fn rewrite(mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            if calls(&plan)?.is_empty() {
                return Ok(Transformed::no(plan));
            }
            self.node(time_inner_windows(&plan)?).map(Transformed::yes)
        })?;
        Ok(rewritten.data)
    }

    fn node(&mut self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        if let (true, LogicalPlan::Aggregate(aggregate), [_]) =
            (self.incremental, &plan, calls(&plan)?.as_slice())
            && let Some(key) = aggregate
                .group_expr
                .iter()
                .position(|key| WindowCall::of(key).is_some())
        {
            let column = Expr::Column(aggregate.schema.qualified_field(key).into());
            return Ok(Fence::around(plan, FenceKind::Window { column }));
        }
        while let Some(call) = calls(&plan)?.into_iter().next() {
            let name = format!("__window_{}", self.columns);
            self.columns += 1;
            let input = self.assign(&plan, &call, &name)?;
            let column = Expr::Column(Column::new_unqualified(name));
            plan = rebuild(&plan, input, |expr| (*expr == call).then(|| column.clone()))?;
        }
        Ok(plan)
    }

    /// The input of `plan`, with the window of `call` as one more column.
    fn assign(&self, plan: &LogicalPlan, call: &Expr, name: &str) -> Result<LogicalPlan> {
        let input = plan.inputs()[0].clone();
        let keys = match plan {
            LogicalPlan::Aggregate(aggregate) => &aggregate.group_expr[..],
            _ => &[],
        };
        let Some((windows, args)) = WindowCall::of(call) else {
            return Ok(input);
        };
        let (own, others): (Vec<_>, Vec<_>) = keys
            .iter()
            .map(|key| key.clone().unalias())
            .partition(|key| key == call);
        let keys = match windows {
            Windows::Session { keyed: true, .. } => args[1..].to_vec(),
            Windows::Session { .. }
                if own.is_empty() || others.iter().any(|key| WindowCall::of(key).is_some()) =>
            {
                return plan_err!(
                    "session_window() must be a key of GROUP BY, and its only window."
                );
            }
            _ => others,
        };
        if !self.incremental {
            return relational::assign(input, windows, args, keys, name);
        }
        let columns = input.schema().columns().into_iter().map(Expr::Column);
        let assigned = LogicalPlanBuilder::from(input)
            .project(columns.chain([call.clone().alias(name)]))?
            .build()?;
        Ok(Fence::around(
            assigned,
            FenceKind::Window {
                column: Expr::Column(Column::new_unqualified(name)),
            },
        ))
    }
}

/// Every call in the node's own expressions, a call's arguments before the call.
fn calls(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut calls = Vec::new();
    plan.apply_expressions(|expr| {
        expr.apply(|expr| {
            if matches!(expr, Expr::ScalarFunction(_)) && WindowCall::of(expr).is_some() {
                calls.push(expr.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    calls.reverse();
    Ok(calls)
}

/// A window over a window takes the inner one's last instant.
fn time_inner_windows(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let (LogicalPlan::Projection(Projection { input, .. })
    | LogicalPlan::Aggregate(Aggregate { input, .. })) = plan
    else {
        return plan_err!(
            "a window belongs in a select list or in GROUP BY. Compute it in a subquery."
        );
    };
    rebuild(plan, LogicalPlan::clone(input), |expr| match expr {
        Expr::ScalarFunction(call)
            if WindowCall::of(expr).is_some()
                && matches!(
                    call.args[0].get_type(input.schema()),
                    Ok(DataType::Struct(_))
                ) =>
        {
            let mut call = call.clone();
            call.args[0] = window_time().call(vec![call.args[0].clone()]);
            Some(Expr::ScalarFunction(call))
        }
        _ => None,
    })
}

/// `plan` over another input, with parts of its expressions replaced and its columns' names kept.
fn rebuild(
    plan: &LogicalPlan,
    input: LogicalPlan,
    replacement: impl Fn(&Expr) -> Option<Expr>,
) -> Result<LogicalPlan> {
    let names = NamePreserver::new(plan);
    let replace = |expr: &Expr| -> Result<Expr> {
        let replaced = expr.clone().transform_up(|expr| {
            Ok(replacement(&expr).map_or(Transformed::no(expr), Transformed::yes))
        })?;
        Ok(if replaced.transformed {
            names.save(expr).restore(replaced.data)
        } else {
            replaced.data
        })
    };
    let all = |exprs: &[Expr]| exprs.iter().map(replace).collect::<Result<Vec<_>>>();
    let input = Arc::new(input);
    Ok(match plan {
        LogicalPlan::Aggregate(old) => LogicalPlan::Aggregate(Aggregate::try_new(
            input,
            all(&old.group_expr)?,
            all(&old.aggr_expr)?,
        )?),
        _ => LogicalPlan::Projection(Projection::try_new(all(&plan.expressions())?, input)?),
    })
}
