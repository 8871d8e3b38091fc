//! The temporal join of two streams by event time.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{AsOfJoin, Expr, Operator};
use rillway_operators::{Deadline, TemporalJoin};

use crate::lower::stateless::schema_of;
use crate::lower::{Clock, Lowering, Need, Shape, Stream, TimeColumn};
use crate::{PlanError, Result};

struct Input {
    stream: Stream,
    keys: Vec<usize>,
    time: TimeColumn,
    deadline: Deadline,
}

impl Input {
    fn new(
        cx: &mut Lowering,
        stream: Stream,
        schema: &DFSchema,
        keys: Vec<Expr>,
        time: &Expr,
    ) -> Result<Self> {
        let (stream, mut keys) =
            cx.columns(stream, &[keys, vec![time.clone()]].concat(), schema)?;
        let column = keys.pop().unwrap_or_default();
        let is_event_time =
            |time: &TimeColumn| time.clock == Clock::Watermark && time.shape == Shape::Instant;
        let time = stream.times[column].filter(is_event_time).ok_or_else(|| {
            PlanError::invalid(format!(
                "a temporal join waits for the watermark, but {} has none. Use an event time with a WATERMARK, \
                 or FOR SYSTEM_TIME AS OF now() to join the current row.",
                time.human_display()
            ))
        })?;
        Ok(Self {
            stream,
            keys,
            time,
            deadline: Deadline {
                column,
                delay: time.lag.saturating_add(1),
            },
        })
    }
}

pub(in crate::lower) fn lower(cx: &mut Lowering, join: &AsOfJoin, _need: Need) -> Result<Stream> {
    let condition = &join.match_condition;
    if !matches!(condition.op, Operator::GtEq | Operator::Gt) {
        return Err(PlanError::invalid(
            "an ASOF JOIN on a stream looks back in time. Write its MATCH_CONDITION with >= or >.",
        ));
    }
    let (left_keys, right_keys) = join.on.iter().cloned().unzip();
    let rows = super::final_rows(cx, &join.left)?;
    let rows = Input::new(cx, rows, join.left.schema(), left_keys, &condition.left)?;
    let versions = cx
        .attempt(|cx| cx.lower(&join.right, Need::Append))
        .or_else(|_| cx.lower(&join.right, Need::Changes))?;
    let versions = Input::new(
        cx,
        versions,
        join.right.schema(),
        right_keys,
        &condition.right,
    )?;
    let is_keyed = versions
        .stream
        .key
        .as_ref()
        .is_some_and(|key| key.iter().all(|column| versions.keys.contains(column)));
    if versions.stream.retracts && !is_keyed {
        return Err(PlanError::invalid(
            "a temporal join with a changing table needs an equality on each column of its PRIMARY KEY.",
        ));
    }
    let changing = versions.stream.retracts;
    cx.scans(&versions.stream, |scan| {
        (scan.preload, scan.follows_when_idle) = (changing, true)
    });

    let inputs = [&rows, &versions];
    let fields = inputs
        .iter()
        .flat_map(|input| input.stream.schema.fields())
        .map(|field| field.as_ref().clone());
    let blueprint = TemporalJoin {
        inputs: inputs.map(|input| Arc::clone(&input.stream.schema)),
        keys: inputs.map(|input| input.keys.clone()),
        times: inputs.map(|input| input.deadline),
        strict: condition.op == Operator::Gt,
        schema: schema_of(fields),
    };
    let lag = blueprint.delay().saturating_sub(1);
    let mut output = cx.operator(&[&rows.stream, &versions.stream], blueprint);
    (output.retracts, output.key) = (false, rows.stream.key.clone());
    output.times[rows.deadline.column] = Some(TimeColumn {
        lag,
        declared: false,
        ..rows.time
    });
    let right_columns =
        (0..join.right.schema().fields().len()).map(|column| rows.stream.width() + column);
    cx.select(
        output,
        &(0..join.left.schema().fields().len())
            .chain(right_columns)
            .collect::<Vec<_>>(),
    )
}
