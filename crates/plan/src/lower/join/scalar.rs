//! Makes a scalar subquery safe to run as a join.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::functions_aggregate::expr_fn::{count, min};

use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, col, create_udf,
    lit,
};
use datafusion::optimizer::utils::NamePreserver;

/// As a join, a scalar subquery with several rows would repeat the rows around it. It must fail.
pub(crate) fn check_scalar_subqueries(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|plan| {
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr
                .transform_up(check_scalar)?
                .update_data(|expr| name.restore(expr)))
        })
    })?;
    Ok(checked.data)
}

fn check_scalar(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::ScalarSubquery(scalar) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let rows = &scalar.subquery;
    if !scalar.outer_ref_columns.is_empty()
        || rows.max_rows().is_some_and(|rows| rows <= 1)
        || rows.schema().fields().len() != 1
    {
        return Ok(Transformed::no(expr));
    }
    let (qualifier, field) = rows.schema().qualified_field(0);
    let data_type = field.data_type().clone();
    let only_row = create_udf(
        "only_row",
        vec![data_type.clone(), DataType::Int64],
        data_type,
        Volatility::Immutable,
        Arc::new(only_row),
    );
    let summary = [
        min(Expr::Column((qualifier, field).into())).alias("value"),
        count(lit(1)).alias("rows"),
    ];
    let checked = LogicalPlanBuilder::from(Arc::clone(rows))
        .aggregate(Vec::<Expr>::new(), summary)?
        .project([only_row
            .call(vec![col("value"), col("rows")])
            .alias(field.name())])?;
    Ok(Transformed::yes(Expr::ScalarSubquery(Subquery {
        subquery: Arc::new(checked.build()?),
        ..scalar.clone()
    })))
}

/// Takes a value and the number of rows that it was picked from.
fn only_row(args: &[ColumnarValue]) -> Result<ColumnarValue> {
    let columns: Vec<ArrayRef> = ColumnarValue::values_to_arrays(args)?;
    match columns[1]
        .as_primitive::<Int64Type>()
        .iter()
        .flatten()
        .find(|&rows| rows > 1)
    {
        Some(rows) => exec_err!(
            "a scalar subquery has {rows} rows; aggregate it, or add ORDER BY and LIMIT 1"
        ),
        None => Ok(args[0].clone()),
    }
}
