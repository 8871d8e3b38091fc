//! Filters on `now()`, which rows enter and leave as time passes.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter};
use rillway_operators::{AgingFilter, Deadline, Deadlines};

use super::join::bounds::{Bound, is_instant};
use super::lineage::{is_now, mentions_now};
use super::{Lowering, Need, Stream};
use crate::{EmitMode, PlanError, Result};

pub(super) fn filter(cx: &mut Lowering, filter: &Filter, need: Need) -> Result<Option<Stream>> {
    if cx.options.mode == EmitMode::Append || !mentions_now(&filter.predicate) {
        return Ok(None);
    }
    let input = cx.lower(&filter.input, need.of_inputs())?;
    apply(
        cx,
        input,
        &split_conjunction(&filter.predicate),
        filter.input.schema(),
        need,
    )
    .map(Some)
}

/// Filters by all of `conditions`, whether or not they mention `now()`.
pub(super) fn apply(
    cx: &mut Lowering,
    mut input: Stream,
    conditions: &[&Expr],
    schema: &DFSchema,
    need: Need,
) -> Result<Stream> {
    let (aging, plain): (Vec<&Expr>, Vec<&Expr>) = conditions
        .iter()
        .partition(|condition| cx.options.mode != EmitMode::Append && mentions_now(condition));
    if let Some(predicate) = conjunction(plain.into_iter().cloned()) {
        input = cx.filter(input, &predicate, schema)?;
    }
    if aging.is_empty() {
        return Ok(input);
    }
    let width = input.width();
    let (mut from, mut until) = (Deadlines::default(), Deadlines::default());
    for condition in aging {
        let bounds = Bound::of(condition);
        if bounds.is_empty() {
            return Err(unsupported(condition));
        }
        for Bound {
            low, high, slack, ..
        } in bounds
        {
            let (deadlines, time, delay) = match is_now(low) {
                true => (&mut until, high, slack.saturating_add(1)),
                false => (&mut from, low, slack.saturating_neg()),
            };
            if !(is_now(low) || is_now(high)) || time.is_volatile() || !is_instant(time, schema) {
                return Err(unsupported(condition));
            }
            let (widened, columns) = cx.columns(input, std::slice::from_ref(time), schema)?;
            input = widened;
            deadlines.0.push(Deadline {
                column: columns[0],
                delay,
            });
        }
    }
    let retracts = input.retracts || !until.is_empty();
    if retracts && need != Need::Changes {
        return Err(PlanError::invalid(
            "a filter on now() retracts rows as they age, which this mode cannot express.",
        ));
    }
    // A row enters or leaves whatever the watermark, so no column follows it any more.
    let output = cx.operator(
        &[&input],
        AgingFilter {
            schema: Arc::clone(&input.schema),
            from,
            until,
        },
    );
    cx.select(
        Stream {
            retracts,
            key: input.key,
            ..output
        },
        &(0..width).collect::<Vec<_>>(),
    )
}

fn unsupported(condition: &Expr) -> PlanError {
    PlanError::invalid(format!(
        "there is no telling when {} changes. Compare now() with a TIMESTAMP of the row, \
         as in ts > now() - INTERVAL '1' HOUR, and join such conditions with AND.",
        condition.human_display()
    ))
}
