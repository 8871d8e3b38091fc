//! Window functions that are not a top-N.

pub(super) mod call;
pub(super) mod layout;

use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Window;
use datafusion::logical_expr::expr::WindowFunction;
use rillway_operators::{Over, OverCall, Ranking, Release, TopN};

use super::stateless::schema_of;
use super::{Lowering, Need, Stream, rank};
use crate::{PlanError, Result, names};
use call::{Calls, window_function};
use layout::Layout;
pub(super) use layout::timer;

pub(super) fn lower(cx: &mut Lowering, window: &Window, need: Need) -> Result<Stream> {
    let mut stream = cx.lower(&window.input, need.of_inputs())?;
    let fields = names::result_schema(&window.schema);
    let functions = window
        .window_expr
        .iter()
        .map(window_function)
        .collect::<Result<Vec<_>>>()?;
    let same_rows = |a: &&WindowFunction, b: &&WindowFunction| {
        a.params.partition_by == b.params.partition_by && a.params.order_by == b.params.order_by
    };
    for functions in functions.chunk_by(same_rows) {
        let added = fields.fields()[stream.width()..][..functions.len()]
            .iter()
            .map(|field| field.as_ref().clone());
        stream = append(
            cx,
            stream,
            window.input.schema(),
            functions,
            added.collect(),
            need,
        )?;
    }
    Ok(stream)
}

/// Appends functions that share their `PARTITION BY` and `ORDER BY`.
fn append(
    cx: &mut Lowering,
    input: Stream,
    schema: &DFSchema,
    functions: &[&WindowFunction],
    added: Vec<Field>,
    need: Need,
) -> Result<Stream> {
    let (width, params) = (input.width(), &functions[0].params);
    let mut layout = Layout::new(cx, input, schema, &params.partition_by, &params.order_by)?;
    let mut planner = Calls {
        cx,
        stream: &mut layout.stream,
        schema,
    };
    let calls = functions
        .iter()
        .map(|function| planner.call(function))
        .collect::<Result<Vec<_>>>()?;
    let in_time_order = layout
        .in_time_order()
        .filter(|_| calls.iter().all(OverCall::settles));
    let release = match in_time_order {
        Some(release) => Some(release),
        None if need == Need::Changes => Some(Release::Revised),
        None => layout.when_closed(),
    };
    let mut partitioning = layout.partitioning(cx, release.unwrap_or(Release::Revised));
    if let ([OverCall::Rank(Ranking::RowNumber)], [field]) = (calls.as_slice(), added.as_slice())
        && TopN::numbers_arrivals(&partitioning, Ranking::RowNumber)
    {
        return rank::number_all(cx, layout, width, field.clone());
    }
    if release.is_none() {
        return Err(PlanError::invalid(format!(
            "{}() OVER would never be final, because a row to come can change it. Order by an event time \
             with a watermark, ascending, in a frame that does not end at UNBOUNDED FOLLOWING, or partition by a window.",
            functions[0].fun.name()
        )));
    }
    partitioning.ties_by_arrival =
        layout.sorts_by_arrival() && !calls.iter().any(OverCall::reads_peers);
    let wait = calls
        .iter()
        .try_fold(0, |wait, call| Some(call.wait()?.max(wait)));
    let columns: Vec<_> = (0..width)
        .chain((0..calls.len()).map(|call| layout.stream.width() + call))
        .collect();
    let fields = layout
        .stream
        .schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone())
        .chain(added);
    let blueprint = Over {
        partitioning: partitioning.clone(),
        calls,
        schema: schema_of(fields),
    };
    let mut output = cx.operator(&[&layout.stream], blueprint);
    output.retracts = partitioning.release == Release::Revised;
    output.key.clone_from(&layout.stream.key);
    layout.keep_times(&partitioning, wait, &mut output);
    cx.select(output, &columns)
}
