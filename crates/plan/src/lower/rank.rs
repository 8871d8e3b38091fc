//! Top-N and de-duplication: a filter on a ranking function, or `ORDER BY … LIMIT`.

use arrow::datatypes::Field;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, Sort};
use rillway_operators::{Ranking, Release, TopN};

use super::lineage::column_of;
use super::over::call::{integer, ranking, window_function};
use super::over::layout::Layout;
use super::stateless::schema_of;
use super::{Lowering, Need, Stream, aging};
use crate::{PlanError, Result, names};

/// The ranks above `skip` and up to `limit`.
#[derive(Clone, Copy)]
struct Ranks {
    skip: u64,
    limit: u64,
}

impl Ranks {
    const ALL: Self = Self {
        skip: 0,
        limit: u64::MAX,
    };

    /// The ranks that `condition` lets through, if it compares the rank with a constant.
    fn of(condition: &Expr, is_rank: impl Fn(&Expr) -> bool) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
            return None;
        };
        let (op, constant) = match (is_rank(left), is_rank(right)) {
            (true, _) => (*op, integer(right)?),
            (_, true) => (op.swap()?, integer(left)?),
            _ => return None,
        };
        let at = u64::try_from(constant).unwrap_or(0);
        let before = at.saturating_sub(1);
        Some(match op {
            Operator::Eq => Self {
                skip: before,
                limit: at,
            },
            Operator::LtEq => Self {
                limit: at,
                ..Self::ALL
            },
            Operator::Lt => Self {
                limit: before,
                ..Self::ALL
            },
            Operator::GtEq => Self {
                skip: before,
                ..Self::ALL
            },
            Operator::Gt => Self {
                skip: at,
                ..Self::ALL
            },
            _ => return None,
        })
    }
}

pub(super) fn filter(cx: &mut Lowering, filter: &Filter, need: Need) -> Result<Option<Stream>> {
    let (projection, below) = match filter.input.as_ref() {
        LogicalPlan::Projection(projection) => (Some(projection), projection.input.as_ref()),
        other => (None, other),
    };
    let LogicalPlan::Window(window) = below else {
        return Ok(None);
    };
    let [expr] = window.window_expr.as_slice() else {
        return Ok(None);
    };
    let function = window_function(expr)?;
    let Some(ranking) = ranking(function) else {
        return Ok(None);
    };

    let (schema, width) = (filter.input.schema(), window.input.schema().fields().len());
    let is_rank = |expr: &Expr| {
        let expr = match expr {
            Expr::Cast(cast) if cast.field.data_type().is_integer() => &cast.expr,
            other => other,
        };
        let source = |column: usize| {
            projection.map_or(Some(column), |p| column_of(&p.expr[column], &window.schema))
        };
        column_of(expr, schema).and_then(source) == Some(width)
    };
    let (mut ranks, mut others) = (Ranks::ALL, Vec::new());
    for condition in split_conjunction(&filter.predicate) {
        match Ranks::of(condition, is_rank) {
            Some(more) => {
                ranks = Ranks {
                    skip: ranks.skip.max(more.skip),
                    limit: ranks.limit.min(more.limit),
                }
            }
            None => others.push(condition),
        }
    }
    if ranks.limit == u64::MAX {
        return Ok(None);
    }

    // A row number, once given out, is only ever given to another row. Other rows can vanish.
    let replaces = ranking == Ranking::RowNumber && others.is_empty();
    let ranked_need = if need == Need::Update && !replaces {
        Need::Append
    } else {
        need
    };
    let input = cx.lower(&window.input, need.of_inputs())?;
    let layout = Layout::new(
        cx,
        input,
        window.input.schema(),
        &function.params.partition_by,
        &function.params.order_by,
    )?;
    let rank = names::result_schema(&window.schema).field(width).clone();
    let mut stream = first_rows(cx, layout, width, Some(rank), ranking, ranks, ranked_need)?;
    if let Some(projection) = projection {
        stream = cx.project(stream, &projection.expr, &window.schema)?;
    }
    aging::apply(cx, stream, &others, schema, need).map(Some)
}

pub(super) fn top_n(
    cx: &mut Lowering,
    sort: &Sort,
    skip: usize,
    fetch: usize,
    need: Need,
) -> Result<Stream> {
    let input = cx.lower(&sort.input, need.of_inputs())?;
    let width = input.width();
    let layout = Layout::new(cx, input, sort.input.schema(), &[], &sort.expr)?;
    let ranks = Ranks {
        skip: skip as u64,
        limit: (skip as u64).saturating_add(fetch as u64),
    };
    first_rows(
        cx,
        layout,
        width,
        None,
        Ranking::RowNumber,
        ranks,
        need.of_inputs(),
    )
}

/// `row_number()` with no order, over rows that are final.
pub(super) fn number_all(
    cx: &mut Lowering,
    layout: Layout,
    width: usize,
    rank: Field,
) -> Result<Stream> {
    first_rows(
        cx,
        layout,
        width,
        Some(rank),
        Ranking::RowNumber,
        Ranks::ALL,
        Need::Append,
    )
}

/// The first `width` columns of the rows within `ranks`, and then `rank`.
fn first_rows(
    cx: &mut Lowering,
    mut layout: Layout,
    width: usize,
    rank: Option<Field>,
    ranking: Ranking,
    ranks: Ranks,
    need: Need,
) -> Result<Stream> {
    layout.drop_constant_order();
    let ties_by_arrival = ranking == Ranking::RowNumber && layout.sorts_by_arrival();
    if ties_by_arrival && !layout.order[0].1.descending {
        layout.order.clear();
    }
    let mut partitioning = layout.partitioning(cx, Release::Revised);
    let on_arrival = TopN::numbers_arrivals(&partitioning, ranking);
    if need == Need::Append && !on_arrival {
        let release = layout.in_time_order().or_else(|| layout.when_closed());
        partitioning = layout.partitioning(cx, release.ok_or_else(|| never_final(rank.is_some()))?);
    }
    partitioning.ties_by_arrival = ties_by_arrival && !on_arrival;

    let rank_column = rank.as_ref().map(|_| layout.stream.width());
    let fields = layout
        .stream
        .schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone());
    let blueprint = TopN {
        partitioning: partitioning.clone(),
        ranking,
        skip: ranks.skip,
        limit: ranks.limit,
        retractions: need != Need::Update,
        schema: schema_of(fields.chain(rank)),
    };
    let mut output = cx.operator(&[&layout.stream], blueprint);
    output.retracts = need != Need::Append && !on_arrival;
    if on_arrival {
        output.times[..layout.stream.width()].copy_from_slice(&layout.stream.times);
    }
    layout.keep_times(&partitioning, Some(0), &mut output);
    let by_rank = rank_column.map(|rank| [layout.keys.as_slice(), &[rank]].concat());
    output.key = match ranking {
        Ranking::RowNumber if ranks.limit.saturating_sub(ranks.skip) <= 1 => Some(layout.keys),
        Ranking::RowNumber if need == Need::Update => by_rank,
        Ranking::RowNumber => layout.stream.key.or(by_rank),
        _ => layout.stream.key,
    };
    cx.select(output, &(0..width).chain(rank_column).collect::<Vec<_>>())
}

fn never_final(is_ranking: bool) -> PlanError {
    PlanError::invalid(if is_ranking {
        "no rank would ever be final, because a row to come can rank higher. Order by an event time with a watermark, \
         ascending, or partition by a window."
    } else {
        "the rows of ORDER BY … LIMIT would never be final, because a row to come can sort first."
    })
}
