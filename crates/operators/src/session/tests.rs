use std::collections::BTreeMap;

use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::testing::*;
use crate::{Cause, Close, Emit, Gap, SessionAggregate};

fn sessions(gap: Gap, emit: Emit) -> SessionAggregate {
    SessionAggregate {
        input: event_schema(),
        keys: vec![(column("k"), "k".into())],
        calls: vec![
            call(count_udaf(), lit(1)),
            call(sum_udaf(), column("v")),
            call_with(AggregateExprBuilder::new(count_udaf(), vec![column("v")]).distinct()),
        ],
        time: column("ts"),
        gap,
        max_length: None,
        close: Close::Watermark { lag: 0 },
        emit,
        state_ttl: None,
    }
}

#[derive(Clone)]
struct Span {
    start: i64,
    end: i64,
    values: Vec<Option<i64>>,
    touched: bool,
}

fn join_touching(spans: &mut Vec<Span>) {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
            earlier.values.append(&mut later.values);
            earlier.touched |= later.touched;
        }
        touches
    });
}

fn line(key: &str, span: &Span) -> String {
    let mut values = sorted(span.values.iter().flatten().copied());
    let sum = or_null(values.iter().copied().reduce(|a, b| a + b));
    values.dedup();
    format!(
        "{key} {}..{} {} {sum} {}",
        span.start,
        span.end,
        span.values.len(),
        values.len()
    )
}

fn check_against_recomputation(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let emit = [Emit::Append, Emit::Update, Emit::Changes][random.random_range(0..3)];
    let fixed_gap = random.random_bool(0.5).then(|| random.random_range(1..8));
    let mut spec = sessions(fixed_gap.map_or(Gap::PerRow(column("v")), Gap::Fixed), emit);
    let closes = emit == Emit::Append || random.random_bool(0.7);
    if !closes {
        spec.close = Close::Never;
    }
    let mut chain = Chain::new(spec.stages().unwrap(), random.random_range(1..4));
    let mut open = BTreeMap::<String, Vec<Span>>::new();
    let (mut closed, mut table) = (Vec::new(), Table::default());
    for step in 0..12 {
        let events: Vec<_> = (0..random.random_range(0..14))
            .map(|_| Event::random(random, step * 6))
            .collect();
        let mut left_out = Vec::new();
        for event in &events {
            match (event.ts, fixed_gap.or(event.v).filter(|gap| *gap > 0)) {
                (Some(start), Some(gap)) if closes && start + gap <= chain.tick.watermark => {
                    left_out.push(true)
                }
                (Some(start), Some(gap)) => {
                    let span = Span {
                        start,
                        end: start + gap,
                        values: vec![event.v],
                        touched: true,
                    };
                    open.entry(or_null(event.k.as_ref()))
                        .or_default()
                        .push(span);
                }
                _ => left_out.push(false),
            }
        }
        let watermark = if step == 11 { 1000 } else { step * 6 - 9 };
        chain.tick.emit = emit == Emit::Update || step == 11 || random.random();
        let output = chain.step(inserts(&events).chunks(5).collect(), watermark);
        table.apply(&output);
        let reported = output
            .set_aside
            .iter()
            .flat_map(|aside| vec![aside.cause == Cause::Late; aside.rows.len()]);
        assert_eq!(sorted(reported), sorted(left_out), "seed {seed}");

        let (mut touched, mut still_open) = (Vec::new(), Vec::new());
        for (key, spans) in &mut open {
            join_touching(spans);
            spans.retain_mut(|span| {
                touched.extend(std::mem::take(&mut span.touched).then(|| line(key, span)));
                let stays = !closes || span.end > watermark;
                if stays { &mut still_open } else { &mut closed }.push(line(key, span));
                stays
            });
        }
        match emit {
            Emit::Append => assert_eq!(table.lines(), sorted(closed.clone()), "seed {seed}"),
            Emit::Update => assert_eq!(sorted_lines(&output), sorted(touched), "seed {seed}"),
            Emit::Changes if chain.tick.emit => {
                assert_eq!(
                    table.lines(),
                    sorted([closed.clone(), still_open].concat()),
                    "seed {seed}"
                );
            }
            Emit::Changes => {}
        }
        chain.disturb(random);
    }
    assert!(
        !closes || chain.stored_keys() == 0,
        "seed {seed} leaves state behind"
    );
}

#[test]
fn matches_recomputation() {
    (0..150).for_each(check_against_recomputation);
}

#[test]
fn a_maximum_length_ends_a_session_that_never_pauses() {
    let spec = SessionAggregate {
        max_length: Some(10),
        ..sessions(Gap::Fixed(5), Emit::Append)
    };
    let mut chain = Chain::new(spec.stages().unwrap(), 1);
    let events = [1, 5, 9, 11, 15].map(|time| Event::new(time, "a", 1));
    assert_eq!(
        sorted_lines(&chain.step(vec![inserts(&events)], 11)),
        ["a 1..11 3 3 1"]
    );
    assert_eq!(
        sorted_lines(&chain.step(Vec::new(), 100)),
        ["a 11..20 2 2 1"]
    );
}

#[test]
fn an_early_row_that_would_make_a_session_too_long_stays_apart() {
    let spec = SessionAggregate {
        max_length: Some(10),
        ..sessions(Gap::Fixed(5), Emit::Append)
    };
    let mut chain = Chain::new(spec.stages().unwrap(), 1);
    let events = [20, 24, 28, 19, 17].map(|time| Event::new(time, "a", 1));
    assert_eq!(
        sorted_lines(&chain.step(vec![inserts(&events)], 100)),
        ["a 17..19 1 1 1", "a 19..29 4 4 1"]
    );
}

#[test]
fn expired_sessions_leave_a_stream_of_changes() {
    let spec = SessionAggregate {
        close: Close::Never,
        state_ttl: Some(10),
        ..sessions(Gap::Fixed(5), Emit::Changes)
    };
    let mut chain = Chain::new(spec.stages().unwrap(), 1);
    let mut table = Table::default();
    table.apply(&chain.step(
        vec![inserts(&[Event::new(1, "a", 1), Event::new(50, "a", 1)])],
        0,
    ));
    chain.save_and_evict();
    chain.tick.now = 10;
    table.apply(&chain.step(vec![inserts(&[Event::new(2, "a", 7)])], 0));
    assert_eq!(table.lines(), ["a 2..7 1 7 1"]);
}
