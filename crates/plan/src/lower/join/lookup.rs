//! Joins with a table that is read by key, as one in a database is.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    self as logical, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr,
};
use rillway_operators::{Join, LookupJoin, LookupTable, Solo, Timer};

use super::side::Side;
use super::temporal::lineage;
use crate::fence::Fence;
use crate::lower::lineage::column_of;
use crate::lower::stateless::schema_of;
use crate::lower::{Lowering, Need, Stream};
use crate::source::CatalogSource;
use crate::stream_plan::pipeline;
use crate::{PlanError, Result};

/// `None` if neither input is such a table.
pub(super) fn lower(
    cx: &mut Lowering,
    join: &logical::Join,
    conditions: &[&Expr],
    need: Need,
) -> Result<Option<Stream>> {
    let inputs = [&join.left, &join.right];
    let found = [1, 0]
        .into_iter()
        .find_map(|side| Some((side, table_below(inputs[side])?)));
    let Some((table_side, table)) = found else {
        return Ok(None);
    };
    let solos = Solo::of(join.join_type);
    if solos[table_side] != Solo::None {
        return Err(PlanError::invalid(format!(
            "\"{}\" is looked up for each row of the stream, so a join cannot give its rows on their \
             own. Use JOIN, or put the stream on the left of a LEFT JOIN.",
            table.name()
        )));
    }

    let (mut keys, mut key_columns) = ([Vec::new(), Vec::new()], Vec::new());
    let mut residual: Vec<_> = conditions.iter().copied().cloned().collect();
    let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
    for (left, right) in &join.on {
        match key_column([left, right][table_side], inputs[table_side]).filter(|_| !nulls_match) {
            Some(column) => {
                keys[0].push(left.clone());
                keys[1].push(right.clone());
                key_columns.push(column);
            }
            None => {
                let equals = if nulls_match {
                    Operator::IsNotDistinctFrom
                } else {
                    Operator::Eq
                };
                residual.push(binary_expr(left.clone(), equals, right.clone()));
            }
        }
    }

    let residual: Vec<_> = residual.iter().collect();
    let mut side = |index: usize| {
        let stream = match index == table_side {
            true => cx.lower(inputs[index], Need::Append)?,
            false => stream_side(cx, inputs[index], table.name(), need)?,
        };
        let shown = Join::pairs(join.join_type) || solos[index] != Solo::None;
        Side::new(
            cx,
            stream,
            inputs[index].schema(),
            &keys[index],
            &residual,
            shown,
            false,
        )
    };
    let sides = [side(0)?, side(1)?];
    let Some(pipeline) = pipeline(&cx.nodes, sides[table_side].stream.node) else {
        return Err(PlanError::invalid(format!(
            "\"{}\" is looked up, so it can only be filtered and projected before its join.",
            table.name()
        )));
    };
    let stored = sides[0].stored_schema()?.join(&sides[1].stored_schema()?)?;
    let condition = conjunction(residual.into_iter().cloned());
    let (mut fields, mut times) = (Vec::new(), Vec::new());
    for (index, side) in sides.iter().enumerate().filter(|(_, side)| side.shown) {
        fields.extend(side.fields());
        let own = &side.stream.times[..side.width()];
        times.extend(own.iter().map(|time| time.filter(|_| index != table_side)));
    }
    if solos.contains(&Solo::Marked) {
        fields.push(Field::new("mark", DataType::Boolean, true));
        times.push(None);
    }
    let blueprint = LookupJoin {
        join: Join {
            kind: join.join_type,
            sides: sides.each_ref().map(Side::spec),
            condition: condition.map(|it| cx.physical(&it, &stored)).transpose()?,
            nulls_match: false,
            timer: Timer::Watermark,
            state_ttl: None,
            schema: schema_of(fields),
        },
        table_side,
        table,
        key_columns,
        pipeline,
    };
    let output = cx.operator(&[&sides[1 - table_side].stream], blueprint);
    let key = super::key_of(&sides, join.join_type);
    Ok(Some(Stream {
        times,
        key,
        ..output
    }))
}

/// A retraction could meet other rows of the table than its row did. Under `EMIT UPDATE` none is
/// given out.
fn stream_side(cx: &mut Lowering, plan: &LogicalPlan, table: &str, need: Need) -> Result<Stream> {
    let need = if need == Need::Update {
        need
    } else {
        Need::Append
    };
    cx.lower(plan, need).map_err(|error| PlanError {
        message: format!(
            "a lookup in \"{table}\" needs final rows, but {}",
            error.message
        ),
        ..error
    })
}

/// The table whose rows `plan` only filters and projects, if it is read by key.
fn table_below(plan: &LogicalPlan) -> Option<Arc<dyn LookupTable>> {
    match plan {
        LogicalPlan::TableScan(scan) => CatalogSource::of(scan)?.lookup.clone(),
        LogicalPlan::SubqueryAlias(alias) => table_below(&alias.input),
        LogicalPlan::Projection(projection) => table_below(&projection.input),
        LogicalPlan::Filter(filter) => table_below(&filter.input),
        _ => table_below(&Fence::of(plan)?.input),
    }
}

/// The stored column that `key` is, but for a wider type of number, if the table can be asked for
/// its values exactly.
fn key_column(key: &Expr, table: &LogicalPlan) -> Option<usize> {
    let schema = table.schema();
    let column = match key {
        Expr::Cast(cast) => &cast.expr,
        _ => key,
    };
    let is_exact = match (column.get_type(schema).ok()?, key.get_type(schema).ok()?) {
        (held, _) if held.is_floating() || held.is_nested() => false,
        (held, wanted) if held == wanted => true,
        (DataType::Decimal128(_, held), DataType::Decimal128(_, wanted)) => held <= wanted,
        (held, wanted) => held.is_integer() && (wanted.is_integer() || wanted.is_decimal()),
    };
    let column = column_of(column, schema).filter(|_| is_exact)?;
    let (LogicalPlan::TableScan(scan), column) = lineage(table, column).last()? else {
        return None;
    };
    Some(
        scan.projection
            .as_ref()
            .map_or(column, |projection| projection[column]),
    )
}
