//! A filter that is pushed below a projection repeats the expressions that it reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, SubqueryAlias};

use crate::fence::{Fence, FenceKind};

/// Where a projection repeats a call of the filter below it, computes that before the filter. The
/// rest of the projection stays above, so that it cannot fail on a row that the filter rejects.
pub(crate) fn compute_tested_value_once(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    // Under such a name the column is labelled by its expression, so stored signatures still hold.
    const NAME: &str = "__tested";
    let LogicalPlan::Projection(projection) = plan else {
        return Ok(None);
    };
    let Some(filter) = as_filter(&projection.input)? else {
        return Ok(None);
    };
    // A filter on the clock, a rank or a window is lowered by its shape.
    if filter.predicate.is_volatile() || filter.input.exists(|plan| Ok(!is_row_by_row(plan)))? {
        return Ok(None);
    }
    let Some(call) = repeated_call(&filter.predicate, &projection.expr) else {
        return Ok(None);
    };
    let result = Column::from_name(NAME);
    let reading_result = |expr: &Expr| {
        let replaced = expr.clone().transform_down(|part| {
            Ok(match part == *call {
                true => Transformed::yes(Expr::Column(result.clone())),
                false => Transformed::no(part),
            })
        });
        replaced.map(|replaced| replaced.data)
    };
    let predicate = reading_result(&filter.predicate)?;
    let outputs = projection.expr.iter().map(reading_result);
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let schema = filter.input.schema();
    let read = outputs
        .iter()
        .chain([&predicate])
        .flat_map(Expr::column_refs);
    let places: Option<BTreeSet<usize>> = read
        .filter(|column| **column != result)
        .map(|column| schema.maybe_index_of_column(column))
        .collect();
    let Some(places) = places else {
        return Ok(None);
    };
    let inputs = places
        .into_iter()
        .map(|place| Expr::Column(Column::from(schema.qualified_field(place))))
        .chain([call.clone().alias(NAME)]);
    let computed = Projection::try_new(inputs.collect(), filter.input.clone())?;
    let filter = Filter::try_new(predicate, Arc::new(LogicalPlan::Projection(computed)))?;
    let filtered = Arc::new(LogicalPlan::Filter(filter));
    let projection = Projection::try_new_with_schema(outputs, filtered, projection.schema.clone())?;
    Ok(Some(LogicalPlan::Projection(projection)))
}

/// `plan` as a filter, which may have been pushed below the names that it is given.
fn as_filter(plan: &LogicalPlan) -> Result<Option<Filter>> {
    let named = match plan {
        LogicalPlan::Filter(filter) => return Ok(Some(filter.clone())),
        LogicalPlan::SubqueryAlias(named) => named,
        _ => return Ok(None),
    };
    let Some(filter) = as_filter(&named.input)? else {
        return Ok(None);
    };
    let renamed = filter.predicate.transform_up(|part| {
        let Expr::Column(column) = &part else {
            return Ok(Transformed::no(part));
        };
        let place = filter.input.schema().index_of_column(column)?;
        Ok(Transformed::yes(Expr::Column(
            named.schema.qualified_field(place).into(),
        )))
    })?;
    let input = SubqueryAlias::try_new(filter.input, named.alias.clone())?;
    Filter::try_new(renamed.data, Arc::new(LogicalPlan::SubqueryAlias(input))).map(Some)
}

fn is_row_by_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_) => true,
        _ => Fence::of(plan).is_some_and(|fence| !matches!(fence.kind, FenceKind::Window { .. })),
    }
}

/// An outermost call that `tested` makes for every row, and that one of `outputs` makes too.
fn repeated_call<'a>(tested: &'a Expr, outputs: &[Expr]) -> Option<&'a Expr> {
    let is_call = match tested {
        Expr::ScalarFunction(call) => call.name() != "get_field",
        other => matches!(other, Expr::Case(_)),
    };
    let repeats = |output: &Expr| output.exists(|part| Ok(part == tested)).unwrap_or(false);
    if is_call && tested.any_column_refs() && outputs.iter().any(repeats) {
        return Some(tested);
    }
    let within = |part: &'a Expr| repeated_call(part, outputs);
    match tested {
        Expr::BinaryExpr(binary) if tested.short_circuits() => within(binary.left.as_ref()),
        Expr::BinaryExpr(binary) => {
            within(binary.left.as_ref()).or_else(|| within(binary.right.as_ref()))
        }
        Expr::ScalarFunction(call) if !tested.short_circuits() => call.args.iter().find_map(within),
        Expr::Not(part) | Expr::IsNull(part) | Expr::IsNotNull(part) => within(part.as_ref()),
        Expr::Like(like) => within(like.expr.as_ref()),
        Expr::InList(list) => within(list.expr.as_ref()),
        _ => None,
    }
}
