//! The rewrites that are safe on endless input.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};
use datafusion::optimizer::{self as rules, Optimizer, OptimizerRule};
use datafusion::physical_expr::PhysicalExpr;
use rillway_operators::{Now, timestamp_type};

use crate::fence::{Fence, FenceKind};
use crate::lower::join::{copies, scalar, temporal};
use crate::tested_values::compute_tested_value_once;
use crate::windows;

pub(crate) fn for_stream(
    plan: LogicalPlan,
    state: &mut SessionState,
) -> crate::Result<LogicalPlan> {
    let plan = scalar::check_scalar_subqueries(copies::pair_off(plan)?)?;
    let plan = windows::to_incremental(temporal::rewrite(plan)?)?;
    let plan = plan
        .transform_up_with_subqueries(|plan| use_step_clock(plan)?.map_data(fence_parsed_columns))?
        .data;
    state
        .config_mut()
        .options_mut()
        .optimizer
        .enable_physical_uncorrelated_scalar_subquery = false;
    let plan = state
        .analyzer()
        .execute_and_check(plan, state.config_options(), |_, _| {})?;
    let plan = Optimizer::with_rules(safe_rules()).optimize(plan, state, |_, _| {})?;
    let plan = plan.transform_up(drop_true_filter)?.data;
    let plan = plan.transform_up(|plan| {
        Ok(match compute_tested_value_once(&plan)? {
            Some(shared) => Transformed::yes(shared),
            None => Transformed::no(plan),
        })
    })?;
    Ok(plan.data)
}

/// Decorrelation leaves these behind, and they would keep equal subplans from being shared.
fn drop_true_filter(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(match plan {
        LogicalPlan::Filter(filter) if filter.predicate == lit(true) => {
            Transformed::yes(Arc::unwrap_or_clone(filter.input))
        }
        other => Transformed::no(other),
    })
}

/// Left out are the rules that remove an input, whose watermark counts even if its rows do not,
/// and those that add stateful steps: pushed-down limits, and `DISTINCT` as two aggregates.
fn safe_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(rules::rewrite_set_comparison::RewriteSetComparison::new()),
        Arc::new(rules::optimize_unions::OptimizeUnions::new()),
        Arc::new(rules::simplify_expressions::SimplifyExpressions::new()),
        Arc::new(rules::replace_distinct_aggregate::ReplaceDistinctWithAggregate::new()),
        Arc::new(rules::decorrelate_predicate_subquery::DecorrelatePredicateSubquery::new()),
        Arc::new(rules::scalar_subquery_to_join::ScalarSubqueryToJoin::new()),
        Arc::new(rules::decorrelate_lateral_join::DecorrelateLateralJoin::new()),
        Arc::new(rules::extract_equijoin_predicate::ExtractEquijoinPredicate::new()),
        Arc::new(rules::eliminate_duplicated_expr::EliminateDuplicatedExpr::new()),
        Arc::new(rules::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(rules::eliminate_outer_join::EliminateOuterJoin::new()),
        Arc::new(rules::push_down_filter::PushDownFilter::new()),
        Arc::new(rules::common_subexpr_eliminate::CommonSubexprEliminate::new()),
        Arc::new(rules::optimize_projections::OptimizeProjections::new()),
    ]
}

/// A filter pushed below a projection repeats the expressions that it reads, and would parse
/// each document twice.
fn fence_parsed_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(projection) = &plan else {
        return Ok(plan);
    };
    let input = projection.input.schema();
    let parses = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if call.name().starts_with("from_"))
                && expr
                    .get_type(input)
                    .is_ok_and(|data_type| data_type.is_nested()),
        )
    };
    let mut columns = Vec::new();
    for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
        if expr.exists(parses)? {
            columns.push(field.name().clone());
        }
    }
    Ok(if columns.is_empty() {
        plan
    } else {
        Fence::around(plan, FenceKind::Computed { columns })
    })
}

/// Keeps `now()` from being folded to the time of planning. `VALUES` is read once, so it may be.
fn use_step_clock(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Values(_)) {
        return Ok(Transformed::no(plan));
    }
    let names = rules::utils::NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        let swapped = expr.transform_up(|expr| {
            Ok(match is_now(&expr) {
                true => Transformed::yes(
                    ScalarUDF::from(StepClock(Signature::nullary(Volatility::Volatile)))
                        .call(Vec::new()),
                ),
                false => Transformed::no(expr),
            })
        })?;
        Ok(swapped.update_data(|expr| name.restore(expr)))
    })
}

pub(crate) fn is_now(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "now")
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StepClock(Signature);

impl ScalarUDFImpl for StepClock {
    fn name(&self) -> &str {
        "now"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(timestamp_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Now.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty())))
    }
}
