//! Binds every expression of a plan, from the leaves up.

use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::Call;
use super::operators::bind_node;
use crate::cast::convert_expr;
use crate::error::refuse;
use crate::session::SessionZone;

/// Calls that repeat an argument double an expression at each level of nesting.
const MAX_ADDED_NODES: usize = 20_000;

/// Gives a freshly planned query Spark's coercions, casts and checked arithmetic. Applying it
/// again changes nothing.
pub fn spark_semantics(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let timezone = state
        .config()
        .get_extension::<SessionZone>()
        .map_or(Tz::UTC, |zone| zone.0);
    let bound = plan.transform_up_with_subqueries(|node| {
        bind_plan_node(node, timezone).map(Transformed::yes)
    })?;
    TypeCoercion::new().analyze(bound.data, state.config_options())
}

/// Binds one expression over the columns of `schema`.
pub fn bind_expr(mut expr: Expr, schema: &DFSchema, timezone: Tz) -> Result<Expr> {
    if expr.exists(|node| Ok(matches!(node, Expr::HigherOrderFunction(_))))? {
        expr = expr.resolve_lambda_variables(schema)?.data;
    }
    let most = 4 * count_nodes(&expr) + MAX_ADDED_NODES;
    let bind = |node| {
        let bound = bind_node(node, schema, timezone)?;
        if count_nodes(&bound) > most {
            refuse!(
                "written out, an expression passes the limit of {MAX_ADDED_NODES} added terms, as \
                 each BETWEEN, nullif or coalesce repeats its argument; name a part in a subquery"
            );
        }
        Ok(Transformed::yes(bound))
    };
    Ok(expr.transform_up(bind)?.data)
}

fn count_nodes(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = expr.apply(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

fn bind_plan_node(node: LogicalPlan, timezone: Tz) -> Result<LogicalPlan> {
    if let LogicalPlan::Union(union) = node {
        return widen_union(union, timezone);
    }
    let mut schema = merge_schema(&node.inputs());
    if let LogicalPlan::TableScan(scan) = &node {
        schema =
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?;
    }
    let names = NamePreserver::new(&node);
    let mut bind = |expr: Expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(
            name.restore(bind_expr(expr, &schema, timezone)?),
        ))
    };
    let node = node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut bind),
        _ => bind(expr),
    })?;
    match node.data {
        // Some are planned with `on` for USING, which no comparison in an expression covers.
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                let pair = Call::new(
                    "a join",
                    vec![left.clone(), right.clone()],
                    &schema,
                    timezone,
                )?
                .unify_all()?;
                (*left, *right) = (pair.arg(0), pair.arg(1));
            }
            LogicalPlan::Join(join).recompute_schema()
        }
        node => node.recompute_schema(),
    }
}

/// Casts each input's columns to the types that all inputs have in common.
fn widen_union(union: Union, timezone: Tz) -> Result<LogicalPlan> {
    let context = Call::new("UNION", Vec::new(), &union.schema, timezone)?;
    let common = |at| {
        context.common_type(
            union
                .inputs
                .iter()
                .map(|input| input.schema().field(at).data_type()),
        )
    };
    let types = (0..union.schema.fields().len())
        .map(common)
        .collect::<Result<Vec<DataType>>>()?;
    let widen = |input: &Arc<LogicalPlan>| {
        let fields = || input.schema().iter().zip(&types);
        if fields().all(|((_, field), to)| field.data_type() == to) {
            return Ok(input.clone());
        }
        let columns = fields().map(|((qualifier, field), to)| {
            let value = convert_expr(
                Expr::from((qualifier, field)),
                field.data_type(),
                to,
                timezone,
                false,
            )?;
            Ok(value.alias_qualified(qualifier.cloned(), field.name()))
        });
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(
            columns.collect::<Result<_>>()?,
            input.clone(),
        )?)))
    };
    let inputs = union.inputs.iter().map(widen).collect::<Result<Vec<_>>>()?;
    let fields =
        union
            .schema
            .iter()
            .zip(types)
            .enumerate()
            .map(|(at, ((qualifier, field), kind))| {
                let nullable = inputs
                    .iter()
                    .any(|input| input.schema().field(at).is_nullable());
                (
                    qualifier.cloned(),
                    Arc::new(
                        field
                            .as_ref()
                            .clone()
                            .with_data_type(kind)
                            .with_nullable(nullable),
                    ),
                )
            });
    let schema = Arc::new(DFSchema::new_with_metadata(
        fields.collect(),
        union.schema.metadata().clone(),
    )?);
    Ok(LogicalPlan::Union(Union { inputs, schema }))
}
