use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::bit_and_or_xor::bit_xor_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::Operator::Gt;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::testing::*;
use crate::{Aggregate, AggregateCall, Cause, Close, Emit, Now, Windows};

fn aggregate(calls: Vec<AggregateCall>, emit: Emit) -> Aggregate {
    Aggregate {
        input: event_schema(),
        input_retracts: false,
        keys: vec![(column("k"), "k".into())],
        calls,
        window: None,
        close: Close::Never,
        emit,
        state_ttl: None,
    }
}

fn sum() -> Vec<AggregateCall> {
    vec![call(sum_udaf(), column("v"))]
}

fn calls(distinct: bool) -> Vec<AggregateCall> {
    let of_v = |function| AggregateExprBuilder::new(function, vec![column("v")]);
    let positive = |call| AggregateCall {
        filter: Some(Arc::new(BinaryExpr::new(column("v"), Gt, lit(0i64)))),
        ..call
    };
    let in_order = vec![PhysicalSortExpr::new_default(column("v"))];
    vec![
        call(count_udaf(), lit(1)),
        positive(call_with(of_v(sum_udaf()))),
        call_with(of_v(min_udaf())),
        call(max_udaf(), column("k")),
        call_with(of_v(bit_xor_udaf())),
        call_with(of_v(array_agg_udaf()).order_by(in_order)),
        call_with(of_v(count_udaf()).with_distinct(distinct)),
        positive(call_with(of_v(sum_udaf()).with_distinct(distinct))),
    ]
}

fn recompute(events: &[&Event], distinct: bool) -> String {
    let values = sorted(events.iter().filter_map(|event| event.v));
    let mut counted = values.clone();
    if distinct {
        counted.dedup();
    }
    let positive_sum = |values: &[i64]| {
        or_null(
            values
                .iter()
                .copied()
                .filter(|v| *v > 0)
                .reduce(|a, b| a + b),
        )
    };
    let all: Vec<_> = sorted(events.iter().map(|event| event.v))
        .into_iter()
        .map(or_null)
        .collect();
    let cells = [
        events.len().to_string(),
        positive_sum(&values),
        or_null(values.first()),
        or_null(events.iter().filter_map(|event| event.k.as_ref()).max()),
        or_null(values.iter().copied().reduce(|a, b| a ^ b)),
        or_null((!all.is_empty()).then(|| format!("[{}]", all.join(", ")))),
        counted.len().to_string(),
        positive_sum(&counted),
    ];
    cells.join(" ")
}

/// How rows are grouped in time, worked out by trying every start.
#[derive(Clone, Copy, Debug)]
enum Timing {
    None,
    ByKey,
    Sliding { size: i64, slide: i64, offset: i64 },
    Cumulating { size: i64, step: i64, offset: i64 },
}

impl Timing {
    fn random(random: &mut StdRng) -> Self {
        let (step, offset) = (random.random_range(1..7), random.random_range(-9..9));
        match random.random_range(0..6) {
            0 => Self::None,
            1 => Self::ByKey,
            2 => Self::Sliding {
                size: step,
                slide: step,
                offset,
            },
            3 => Self::Cumulating {
                size: step * random.random_range(1..4),
                step,
                offset,
            },
            _ => Self::Sliding {
                size: step + random.random_range(1..9),
                slide: step,
                offset,
            },
        }
    }

    /// The text and the end of each window of a time.
    fn windows(self, time: Option<i64>) -> Vec<(String, i64)> {
        let starts = |period: i64, offset: i64| {
            (-100..200).filter(move |start| (start - offset) % period == 0)
        };
        let bounds: Vec<_> = match self {
            Self::None => return vec![(String::new(), i64::MAX / 2)],
            Self::ByKey => {
                return time
                    .iter()
                    .map(|time| (format!("{time} "), *time))
                    .collect();
            }
            Self::Sliding {
                size,
                slide,
                offset,
            } => starts(slide, offset)
                .map(|start| (start, start + size))
                .collect(),
            Self::Cumulating { size, step, offset } => starts(size, offset)
                .flat_map(|start| (1..=size / step).map(move |n| (start, start + n * step)))
                .collect(),
        };
        let holding = bounds
            .into_iter()
            .filter(|&(start, end)| time.is_some_and(|time| (start..end).contains(&time)));
        holding
            .map(|(start, end)| (format!("{start}..{end} "), end))
            .collect()
    }

    fn apply(self, spec: &mut Aggregate, lag: i64) {
        let windows = match self {
            Self::None => return,
            Self::ByKey => {
                spec.close = Close::Key {
                    key: spec.keys.len(),
                    lag,
                };
                return spec.keys.push((column("ts"), "ts".into()));
            }
            Self::Sliding {
                size,
                slide,
                offset,
            } => Windows::sliding(size, slide, offset),
            Self::Cumulating { size, step, offset } => Windows::cumulating(size, step, offset),
        };
        spec.window = Some((column("ts"), windows.unwrap()));
        spec.close = Close::Watermark { lag };
    }
}

fn check_against_recomputation(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let (timing, lag, distinct) = (
        Timing::random(random),
        random.random_range(0..3),
        random.random(),
    );
    let closes = !matches!(timing, Timing::None);
    let emit = [Emit::Changes, Emit::Update, Emit::Append]
        [random.random_range(0..2 + usize::from(closes))];
    let (keyed, retracts) = (
        random.random_bool(0.7),
        emit != Emit::Update && random.random(),
    );
    let mut spec = Aggregate {
        input_retracts: retracts,
        ..aggregate(calls(distinct), emit)
    };
    spec.keys.truncate(keyed.into());
    spec.state_ttl = random.random_bool(0.3).then_some(1000);
    timing.apply(&mut spec, lag);
    let mut chain = Chain::new(spec.stages().unwrap(), random.random_range(1..4));

    let keeps_null_time = matches!(timing, Timing::ByKey) && emit != Emit::Append;
    let mut groups = BTreeMap::<(String, i64), Vec<Event>>::new();
    if spec.is_global() && emit == Emit::Changes {
        groups.insert((String::new(), i64::MAX / 2), Vec::new());
    }
    let (mut present, mut table) = (Vec::<Event>::new(), Table::default());
    for step in 0..12 {
        let is_open = |end: i64, watermark: i64| end + lag > watermark;
        let (mut events, mut diffs, mut touched) = (Vec::new(), Vec::new(), BTreeSet::new());
        let (mut late, mut unplaceable) = (Vec::new(), Vec::new());
        for origin in 0..random.random_range(0..12u64) {
            let is_retraction = retracts && !present.is_empty() && random.random_bool(0.4);
            let event = if is_retraction {
                present.swap_remove(random.random_range(0..present.len()))
            } else {
                present.push(Event::random(random, step * 5));
                present[present.len() - 1].clone()
            };
            let mut windows = timing.windows(event.ts);
            if keeps_null_time && event.ts.is_none() {
                windows.push(("- ".into(), i64::MAX / 2));
            }
            unplaceable.extend(windows.is_empty().then_some(origin));
            late.extend(
                windows
                    .iter()
                    .any(|(_, end)| !is_open(*end, chain.tick.watermark))
                    .then_some(origin),
            );
            for (window, end) in windows
                .into_iter()
                .filter(|(_, end)| is_open(*end, chain.tick.watermark))
            {
                let key = if keyed {
                    or_null(event.k.as_ref()) + " "
                } else {
                    String::new()
                };
                touched.insert((key.clone() + &window, end));
                let members = groups.entry((key + &window, end)).or_default();
                match members
                    .iter()
                    .position(|member| is_retraction && *member == event)
                {
                    Some(position) => drop(members.remove(position)),
                    None => members.push(event.clone()),
                }
            }
            events.push(event);
            diffs.push(if is_retraction { -1 } else { 1 });
        }
        // A row and its retraction come from one worker, in order.
        let batches = if retracts {
            vec![with_diffs(inserts(&events), diffs)]
        } else {
            inserts(&events).chunks(4).collect()
        };
        let watermark = if step == 11 { 1000 } else { step * 5 - 8 };
        chain.tick.emit = emit == Emit::Update || step == 11 || random.random();
        let output = chain.step(batches, watermark);
        table.apply(&output);

        for (cause, expected) in [(Cause::Late, late), (Cause::Unplaceable, unplaceable)] {
            let reported = output.set_aside.iter().filter(|aside| aside.cause == cause);
            let origins =
                reported.flat_map(|aside| aside.rows.origins.as_ref().unwrap().values().to_vec());
            assert_eq!(sorted(origins), expected, "seed {seed}");
        }
        let result = |wanted: &dyn Fn(&(String, i64)) -> bool| {
            let groups = groups.iter().filter(|(group, members)| {
                wanted(group) && (spec.is_global() || !members.is_empty())
            });
            sorted(groups.map(|((key, _), members)| {
                key.clone() + &recompute(&Vec::from_iter(members), distinct)
            }))
        };
        match emit {
            Emit::Append => assert_eq!(
                table.lines(),
                result(&|(_, end)| !is_open(*end, watermark)),
                "seed {seed}"
            ),
            Emit::Update => assert_eq!(
                sorted_lines(&output),
                result(&|group| touched.contains(group)),
                "seed {seed}"
            ),
            Emit::Changes if chain.tick.emit => {
                assert_eq!(table.lines(), result(&|_| true), "seed {seed}")
            }
            Emit::Changes => {}
        }
        chain.disturb(random);
    }
    assert!(
        !closes || keeps_null_time || chain.stored_keys() == 0,
        "seed {seed} leaves state behind"
    );
}

#[test]
fn matches_recomputation() {
    (0..150).for_each(check_against_recomputation);
}

#[test]
fn folded_and_unfolded_rows_add_up() {
    let mut chain = Chain::new(aggregate(sum(), Emit::Changes).stages().unwrap(), 2);
    let unique: Vec<_> = (0..1500)
        .map(|n| Event::new(0, &n.to_string(), 1))
        .collect();
    let mut table = Table::default();
    for _ in 0..3 {
        let repeated = vec![Event::new(0, "7", 10); 5];
        table.apply(&chain.step(vec![inserts(&unique), inserts(&repeated)], 0));
    }
    assert_eq!(
        table.lines(),
        sorted((0..1500).map(|n| format!("{n} {}", if n == 7 { 153 } else { 3 })))
    );
}

#[test]
fn an_unchanged_result_gives_no_changes() {
    let mut chain = Chain::new(aggregate(sum(), Emit::Changes).stages().unwrap(), 1);
    chain.step(vec![inserts(&[Event::new(0, "a", 4)])], 0);
    assert!(
        chain
            .step(vec![inserts(&[Event::new(0, "a", 0)])], 0)
            .rows
            .is_empty()
    );
}

#[test]
fn an_overflow_fails_its_group_alone_until_it_is_undone() {
    let mut chain = Chain::new(aggregate(sum(), Emit::Changes).stages().unwrap(), 1);
    let mut table = Table::default();
    table.apply(&chain.step(vec![inserts(&[Event::new(0, "a", i64::MAX)])], 0));
    let output = chain.step(
        vec![inserts(&[Event::new(0, "a", 1), Event::new(0, "b", 1)])],
        0,
    );
    table.apply(&output);
    assert_eq!(table.lines(), ["b 1"]);
    assert_eq!(output.set_aside[0].cause, Cause::Failed);
    assert!(
        output.set_aside[0]
            .reason
            .starts_with("sum(v): the sum overflows BIGINT")
    );
    assert_eq!(lines(&output.set_aside[0].rows), ["a -"]);
    table.apply(&chain.step(vec![inserts(&[Event::new(0, "a", -i64::MAX)])], 0));
    assert_eq!(table.lines(), ["a 1", "b 1"]);
}

#[test]
fn a_group_expires_after_its_last_row() {
    let spec = Aggregate {
        state_ttl: Some(10),
        ..aggregate(sum(), Emit::Update)
    };
    let mut chain = Chain::new(spec.stages().unwrap(), 1);
    for (now, expected) in [(0, "a 1"), (9, "a 2"), (18, "a 3"), (28, "a 1")] {
        chain.tick.now = now;
        assert_eq!(
            sorted_lines(&chain.step(vec![inserts(&[Event::new(0, "a", 1)])], 0)),
            [expected]
        );
        chain.save_and_evict();
    }
    chain.tick.now = 38;
    assert!(chain.step(Vec::new(), 0).rows.is_empty());
    assert_eq!(chain.stored_keys(), 0);
}

#[test]
fn the_clock_closes_processing_time_windows() {
    let window = Some((Arc::new(Now) as _, Windows::sliding(10, 10, 0).unwrap()));
    let spec = Aggregate {
        window,
        close: Close::Clock,
        ..aggregate(sum(), Emit::Append)
    };
    let mut chain = Chain::new(spec.stages().unwrap(), 2);
    chain.tick.now = 13;
    assert!(
        chain
            .step(vec![inserts(&[Event::new(0, "a", 1)])], 500)
            .rows
            .is_empty()
    );
    chain.save_and_evict();
    assert_eq!(chain.wake_at(), Some(20));
    chain.tick.now = 20;
    assert_eq!(sorted_lines(&chain.step(Vec::new(), 500)), ["a 10..20 1"]);
    assert_eq!(chain.wake_at(), None);
}

#[test]
fn times_at_the_edge_of_the_range_are_set_aside() {
    let window = Some((column("ts"), Windows::sliding(10, 5, 0).unwrap()));
    let mut chain = Chain::new(
        Aggregate {
            window,
            ..aggregate(sum(), Emit::Update)
        }
        .stages()
        .unwrap(),
        1,
    );
    let output = chain.step(
        vec![inserts(&[
            Event::new(i64::MIN, "a", 1),
            Event::new(i64::MAX, "a", 1),
        ])],
        0,
    );
    assert!(output.rows.is_empty());
    assert_eq!(
        (output.set_aside[0].cause, output.set_aside[0].rows.len()),
        (Cause::Unplaceable, 2)
    );
}

#[test]
fn an_expired_group_leaves_a_stream_of_changes() {
    let spec = Aggregate {
        state_ttl: Some(10),
        ..aggregate(sum(), Emit::Changes)
    };
    let mut chain = Chain::new(spec.stages().unwrap(), 1);
    let mut table = Table::default();
    for (now, key, expected) in [
        (0, "a", "a 1"),
        (5, "a", "a 2"),
        (15, "a", "a 1"),
        (25, "b", "b 1"),
    ] {
        chain.tick.now = now;
        table.apply(&chain.step(vec![inserts(&[Event::new(0, key, 1)])], 0));
        assert_eq!(table.lines(), [expected]);
        chain.save_and_evict();
        assert!(chain.wake_at().is_some_and(|time| time <= now + 10));
    }
}
