//! Joins: which rows are kept, what frees them, and whether the result retracts.

mod as_of;
pub(super) mod bounds;
pub(crate) mod copies;
mod lookup;
mod not_in;
pub(crate) mod scalar;
mod side;
pub(crate) mod temporal;

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, Operator};
use rillway_operators::{Join, Solo};

use super::lineage::{mentions_now, time_of};
use super::stateless::schema_of;
use super::{Clock, Lowering, Need, Stream, aging};
use crate::source::CatalogSource;
use crate::{EmitMode, PlanError, Result};
pub(super) use as_of::lower as lower_as_of;
use bounds::{Bound, reads_only};
use side::Side;

pub(super) fn lower(cx: &mut Lowering, join: &logical::Join, need: Need) -> Result<Stream> {
    if join.null_aware {
        return cx.lower(&not_in::without_null_awareness(join)?, need);
    }
    let conjuncts = join.filter.iter().flat_map(split_conjunction);
    let (on_clock, conditions): (Vec<_>, Vec<_>) = conjuncts
        .partition(|condition| cx.options.mode != EmitMode::Append && mentions_now(condition));
    if !on_clock.is_empty() && join.join_type != JoinType::Inner {
        return Err(PlanError::invalid(
            "now() cannot be in the condition of an outer, semi or anti join. Filter the input by it in a subquery.",
        ));
    }
    let joined = match lookup::lower(cx, join, &conditions, need)? {
        Some(joined) => joined,
        None => lower_with(cx, join, &conditions, need)?,
    };
    aging::apply(cx, joined, &on_clock, &join.schema, need)
}

fn lower_with(
    cx: &mut Lowering,
    join: &logical::Join,
    conditions: &[&Expr],
    need: Need,
) -> Result<Stream> {
    let is_lookup = temporal::is_lookup(&join.right);
    let [left, right] = inputs(cx, join, is_lookup, need)?;
    let is_fixed = |stream: &Stream| stream.constant && !stream.retracts;
    let left_kept = !is_lookup && !is_fixed(&right);
    let right_kept = !left_kept || !is_fixed(&left);
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    let [left_solo, right_solo] = Solo::of(join.join_type);
    let shown = |solo| Join::pairs(join.join_type) || solo != Solo::None;
    let mut sides = [
        Side::new(
            cx,
            left,
            join.left.schema(),
            &left_keys,
            conditions,
            shown(left_solo),
            left_kept,
        )?,
        Side::new(
            cx,
            right,
            join.right.schema(),
            &right_keys,
            conditions,
            shown(right_solo),
            right_kept,
        )?,
    ];
    let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
    let keys = join.on.iter().filter(|_| !nulls_match);
    let keys = keys.flat_map(|(left, right)| Bound::between(left, Operator::Eq, right));
    let bounds: Vec<_> = keys
        .chain(conditions.iter().flat_map(|condition| Bound::of(condition)))
        .collect();
    let clock = match left_kept && right_kept {
        true => apply_bounds(cx, &mut sides, &bounds, [left_solo, right_solo])?,
        false => Clock::Watermark,
    };

    let reads_retractions = sides[0].stream.retracts || (sides[1].stream.retracts && !is_lookup);
    let mut retracts = reads_retractions;
    for (side, solo) in sides.iter_mut().zip([left_solo, right_solo]) {
        if shows_unmatched(solo) && side.spec.kept {
            side.spec.waits = !reads_retractions && !side.spec.expires.is_empty();
            retracts |= !side.spec.waits;
        }
    }
    if retracts && need != Need::Changes {
        return Err(PlanError::invalid(format!(
            "this {} would have to retract an unmatched row when its match arrives, because no time bound says \
             when to stop waiting. Bound both sides' event times, as in b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR, \
             join on equal windows, or look a table up with FOR SYSTEM_TIME AS OF now().",
            name_of(join.join_type)
        )));
    }

    let condition = match conjunction(conditions.iter().copied().cloned()) {
        Some(condition) if condition.is_volatile() && reads_retractions => {
            return Err(PlanError::invalid(
                "a join condition that changes from call to call cannot match retractions. Compute the value in a subquery.",
            ));
        }
        Some(condition) => Some(cx.physical(
            &condition,
            &sides[0].stored_schema()?.join(&sides[1].stored_schema()?)?,
        )?),
        None => None,
    };
    let in_result = || sides.iter().filter(|side| side.shown);
    let mut fields: Vec<_> = in_result().flat_map(Side::fields).collect();
    let mut times: Vec<_> = in_result()
        .flat_map(|side| side.output_times(clock))
        .collect();
    if [left_solo, right_solo].contains(&Solo::Marked) {
        fields.push(Field::new("mark", DataType::Boolean, true));
        times.push(None);
    }
    let is_unbounded =
        left_kept && right_kept && sides.iter().any(|side| side.spec.expires.is_empty());
    let blueprint = Join {
        kind: join.join_type,
        sides: sides.each_ref().map(Side::spec),
        condition,
        nulls_match,
        timer: super::over::timer(clock),
        state_ttl: cx.options.state_ttl.filter(|_| is_unbounded),
        schema: schema_of(fields),
    };
    let output = cx.operator(&[&sides[0].stream, &sides[1].stream], blueprint);
    Ok(Stream {
        retracts,
        times,
        key: key_of(&sides, join.join_type),
        ..output
    })
}

fn shows_unmatched(solo: Solo) -> bool {
    matches!(solo, Solo::Unmatched | Solo::Marked)
}

fn name_of(kind: JoinType) -> &'static str {
    match kind {
        JoinType::LeftAnti | JoinType::RightAnti => "anti join (NOT EXISTS, NOT IN or EXCEPT)",
        JoinType::LeftMark | JoinType::RightMark => "subquery",
        _ => "outer join",
    }
}

fn inputs(
    cx: &mut Lowering,
    join: &logical::Join,
    is_lookup: bool,
    need: Need,
) -> Result<[Stream; 2]> {
    if is_lookup {
        let stream = final_rows(cx, &join.left)?;
        let table = cx.lower(&join.right, Need::Changes)?;
        cx.scans(&table, |scan| {
            (scan.preload, scan.follows_when_idle) = (true, true)
        });
        return Ok([stream, table]);
    }
    let mut input = |plan: &LogicalPlan| {
        let changing = changing_tables(plan)?;
        let stream = cx.lower(plan, need.of_inputs()).map_err(|error| match changing.iter().min() {
            Some(table) if need != Need::Changes => {
                let advice = format!("To join each row with the table as it is then, write JOIN {table} FOR SYSTEM_TIME AS OF now().");
                PlanError { message: format!("{} {advice}", error.message), ..error }
            }
            _ => error,
        })?;
        cx.scans(&stream, |scan| {
            scan.preload |= changing.contains(&scan.table)
        });
        Ok::<_, PlanError>(stream)
    };
    Ok([input(&join.left)?, input(&join.right)?])
}

/// The stream side of a temporal join.
fn final_rows(cx: &mut Lowering, plan: &LogicalPlan) -> Result<Stream> {
    cx.lower(plan, Need::Append).map_err(|error| PlanError {
        message: format!(
            "FOR SYSTEM_TIME AS OF needs final rows on its left, but {}",
            error.message
        ),
        ..error
    })
}

fn changing_tables(plan: &LogicalPlan) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    plan.apply(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            let changing = CatalogSource::of(scan).filter(|source| source.table.changing);
            names.extend(changing.map(|source| source.table.name.clone()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(names)
}

/// Gives deadlines to the sides, and returns the clock that they follow.
///
/// With `low <= high + slack`, a row that holds `high` can go once the clock has ruled out every
/// such `low`, and a row that holds a `low` that was ruled out is late.
fn apply_bounds(
    cx: &mut Lowering,
    sides: &mut [Side; 2],
    bounds: &[Bound],
    solos: [Solo; 2],
) -> Result<Clock> {
    let mut usable = Vec::new();
    for bound in bounds {
        for (own, other) in [(0, 1), (1, 0)] {
            let (schema, other_schema): (&DFSchema, &DFSchema) =
                (sides[own].schema, sides[other].schema);
            if reads_only(bound.high, schema) && reads_only(bound.low, other_schema) {
                let time = time_of(bound.low, other_schema, &sides[other].stream);
                let is_time = |time: &super::TimeColumn| {
                    time.bounds_retractions
                        && (bounds::is_instant(bound.high, schema)
                            || (bound.equal && time.shape != super::Shape::Instant))
                };
                usable.extend(time.filter(is_time).map(|time| (own, bound, time)));
            }
        }
    }
    let by_watermark = usable.is_empty()
        || usable
            .iter()
            .any(|(_, _, time)| time.clock == Clock::Watermark);
    let clock = if by_watermark {
        Clock::Watermark
    } else {
        Clock::Processing
    };
    for (own, bound, time) in usable
        .into_iter()
        .filter(|(_, _, time)| time.clock == clock)
    {
        // As in Spark, a row that waits for an equal time goes out when the watermark reaches it.
        let delay = if bound.equal && shows_unmatched(solos[own]) {
            time.closing_lag()
        } else {
            time.lag.saturating_add(1)
        };
        let expires = sides[own].deadline(cx, bound.high, delay.saturating_add(bound.slack))?;
        sides[own].spec.expires.0.push(expires);
        let late = sides[1 - own].deadline(cx, bound.low, delay)?;
        sides[1 - own].spec.late.0.push(late);
    }
    Ok(clock)
}

fn key_of([left, right]: &[Side; 2], kind: JoinType) -> Option<Vec<usize>> {
    let right_key = || {
        right.key().map(|key| {
            key.iter()
                .map(|column| column + left.width())
                .collect::<Vec<_>>()
        })
    };
    match kind {
        _ if !right.shown => left.key(),
        _ if !left.shown => right.key(),
        JoinType::Inner | JoinType::Left if right.is_unique() && left.key().is_some() => left.key(),
        JoinType::Inner | JoinType::Right if left.is_unique() && right.key().is_some() => {
            right_key()
        }
        _ => Some([left.key()?, right_key()?].concat()),
    }
}
