use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::{min_max::min_udaf, sum::sum_udaf};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;

use super::FrameBound::{Range, Rows, Unbounded};
use super::{Frame, FrameBound, Over, OverCall};
use crate::sorted::testing::{
    K, Row, TS, V, check_partitioned, partitioning, rank, row_types, schema, sort_key,
};
use crate::{Partitioning, Ranking, Release};

fn aggregates(start: FrameBound, end: FrameBound) -> Vec<OverCall> {
    let call = |function| {
        let builder = AggregateExprBuilder::new(function, vec![Arc::new(Column::new("c2", V))]);
        let function = Arc::new(
            builder
                .schema(schema(&row_types()))
                .alias("f")
                .build()
                .unwrap(),
        );
        OverCall::Aggregate {
            function,
            filter: None,
            frame: Frame { start, end },
        }
    };
    vec![call(sum_udaf()), call(min_udaf())]
}

fn value(spec: &Partitioning, call: &OverCall, rows: &[Row], index: usize) -> Option<i64> {
    match call {
        OverCall::Rank(ranking) => Some(rank(spec, *ranking, rows, index)),
        OverCall::Shift {
            value,
            offset,
            default,
        } => {
            let source = index
                .checked_add_signed(*offset as isize)
                .and_then(|source| rows.get(source));
            source.map_or(default.and_then(|default| rows[index][default]), |source| {
                source[*value]
            })
        }
        OverCall::Aggregate {
            function, frame, ..
        } => {
            let beyond = |other: usize, bound| match bound {
                Unbounded => 0,
                Rows(offset) => other as i64 - index as i64 - offset,
                Range(offset) => {
                    sort_key(spec, &rows[other])[0] - sort_key(spec, &rows[index])[0] - offset
                }
            };
            let within = (0..rows.len())
                .filter(|&other| beyond(other, frame.start) >= 0 && beyond(other, frame.end) <= 0);
            let values = within.filter_map(|other| rows[other][V]);
            if function.fun().name() == "min" {
                values.min()
            } else {
                values.reduce(|a, b| a + b)
            }
        }
        _ => unreachable!("not generated"),
    }
}

fn check(spec: &Partitioning, calls: &[OverCall], seed: u64) -> usize {
    let types = [row_types(), vec![DataType::Int64; calls.len()]].concat();
    let over = Over {
        partitioning: spec.clone(),
        calls: calls.to_vec(),
        schema: schema(&types),
    };
    // In time order, the last rows wait for rows that never come.
    let ahead = |call: &OverCall| match (call.frame().end, spec.release) {
        (Rows(ahead), Release::InTimeOrder { .. }) if spec.closes.is_empty() => {
            ahead.max(0) as usize
        }
        _ => 0,
    };
    let waiting = calls.iter().map(ahead).max().unwrap_or(0);
    let recompute = |rows: &[Row]| {
        let row = |index: usize| {
            rows[index]
                .iter()
                .copied()
                .chain(calls.iter().map(|call| value(spec, call, rows, index)))
                .collect()
        };
        (0..rows.len().saturating_sub(waiting)).map(row).collect()
    };
    check_partitioned(&over, spec, seed, recompute).stored_keys()
}

#[test]
fn window_functions_equal_recomputation() {
    let shift = |offset, default| OverCall::Shift {
        value: V,
        offset,
        default,
    };
    let groups = [
        [Ranking::RowNumber, Ranking::Rank, Ranking::DenseRank]
            .map(OverCall::Rank)
            .to_vec(),
        vec![shift(-1, None), shift(-3, Some(K))],
        vec![shift(2, Some(K)), OverCall::Rank(Ranking::DenseRank)],
        aggregates(Unbounded, Rows(0)),
        aggregates(Unbounded, Range(0)),
        aggregates(Unbounded, Rows(-2)),
        aggregates(Unbounded, Range(-2)),
        aggregates(Rows(-2), Rows(1)),
        aggregates(Rows(-4), Rows(-2)),
        aggregates(Range(-3), Range(0)),
        aggregates(Range(1), Range(2)),
        [
            aggregates(Range(-2), Range(3)),
            aggregates(Unbounded, Rows(1)),
            vec![shift(-2, None)],
        ]
        .concat(),
    ];
    let layouts = [
        partitioning(
            &[K],
            &[(TS, false)],
            Release::InTimeOrder { delay: 1 },
            false,
        ),
        partitioning(
            &[TS],
            &[(TS, false)],
            Release::InTimeOrder { delay: 1 },
            false,
        ),
        partitioning(&[TS], &[(K, true)], Release::WhenClosed, false),
        partitioning(&[K], &[(TS, true)], Release::Revised, true),
    ];
    let mut seeds = 0..;
    for calls in &groups {
        for spec in &layouts {
            for seed in seeds.by_ref().take(2) {
                // A frame of NULL keys is their peers, which the recomputation does not model.
                let offsets_nulls = spec.order[0].0 == K
                    && calls.iter().any(|call| call.frame().has_range_offset());
                let spec = if offsets_nulls {
                    &Partitioning {
                        order: layouts[0].order.clone(),
                        ..spec.clone()
                    }
                } else {
                    spec
                };
                check(spec, calls, seed);
            }
        }
    }
}

#[test]
fn a_range_frame_keeps_nothing_once_the_watermark_has_passed_it() {
    let spec = partitioning(
        &[K],
        &[(TS, false)],
        Release::InTimeOrder { delay: 1 },
        false,
    );
    assert_eq!(check(&spec, &aggregates(Range(-3), Range(1)), 0), 0);
}
