use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType::{self, *};
use datafusion::logical_expr::{Expr, col, lit};
use datafusion::physical_expr::create_physical_expr;

use super::{Join, JoinSide, Solo, TemporalJoin};
use crate::sorted::testing::{Driver, Input, K, Row, TS, V, row_types, schema, sorted};
use crate::{Deadline, Deadlines, Timer};

const KINDS: [JoinType; 10] = [
    Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark,
];

#[derive(Clone, Copy, Debug)]
struct Case {
    kind: JoinType,
    retracts: [bool; 2],
    /// The right time is at most 1 before and 3 after the left.
    bounded: bool,
    /// The left value is at most the right.
    compares: bool,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        KINDS.into_iter().flat_map(|kind| {
            (0..16).map(move |bits| Self {
                kind,
                retracts: [bits & 1 != 0, bits & 2 != 0],
                bounded: bits & 4 != 0,
                compares: bits & 8 != 0,
            })
        })
    }

    fn waits(self) -> bool {
        self.bounded && self.retracts == [false; 2]
    }

    fn join(self) -> Join {
        let solos = Solo::of(self.kind);
        let deadline = |delay| {
            Deadlines(
                self.bounded
                    .then_some(Deadline { column: TS, delay })
                    .into_iter()
                    .collect(),
            )
        };
        let side = |side: usize, reach: i64| JoinSide {
            input: schema(&row_types()),
            retracts: self.retracts[side],
            keys: vec![K],
            columns: vec![K, TS, V],
            kept: true,
            late: deadline(1),
            expires: deadline(reach + 1),
            waits: self.waits() && matches!(solos[side], Solo::Unmatched | Solo::Marked),
        };
        let pair = schema(&[row_types(), row_types()].concat());
        let time = |name| datafusion::logical_expr::cast(col(name), DataType::Int64);
        let bound = self
            .bounded
            .then(|| (time("c4") - time("c1")).between(lit(-1i64), lit(3i64)));
        let condition = bound
            .into_iter()
            .chain(self.compares.then(|| col("c2").lt_eq(col("c5"))))
            .reduce(Expr::and);
        let logical = Arc::clone(&pair).try_into().unwrap();
        let mark = solos.contains(&Solo::Marked).then_some(DataType::Boolean);
        Join {
            kind: self.kind,
            sides: [side(0, 3), side(1, 1)],
            condition: condition.map(|expr| {
                create_physical_expr(&expr, &logical, &Default::default(), &Default::default())
                    .unwrap()
            }),
            nulls_match: false,
            timer: Timer::Watermark,
            state_ttl: None,
            schema: if Join::pairs(self.kind) {
                pair
            } else {
                schema(&[row_types(), mark.into_iter().collect()].concat())
            },
        }
    }

    fn matches(self, left: &Row, right: &Row) -> bool {
        left[K].is_some()
            && left[K] == right[K]
            && (!self.bounded || (-1..=3).contains(&(right[TS].unwrap() - left[TS].unwrap())))
            && (!self.compares || (left[V].is_some() && left[V] <= right[V]))
    }

    fn recompute(self, left: &[Row], right: &[Row]) -> Vec<Row> {
        let (mut result, nulls) = (Vec::new(), vec![None; 3]);
        let pair = |left: &Row, right: &Row| [left.as_slice(), right].concat();
        for row in left.iter().filter(|_| Join::pairs(self.kind)) {
            result.extend(
                right
                    .iter()
                    .filter(|other| self.matches(row, other))
                    .map(|other| pair(row, other)),
            );
        }
        let lefts = left
            .iter()
            .map(|row| (0, row, right.iter().any(|other| self.matches(row, other))));
        let rights = right
            .iter()
            .map(|row| (1, row, left.iter().any(|other| self.matches(other, row))));
        for (side, row, matched) in lefts.chain(rights) {
            result.extend(match (self.kind, side, matched) {
                (Left | Full, 0, false) => Some(pair(row, &nulls)),
                (Right | Full, 1, false) => Some(pair(&nulls, row)),
                (LeftSemi, 0, true) | (RightSemi, 1, true) => Some(row.clone()),
                (LeftAnti, 0, false) | (RightAnti, 1, false) => Some(row.clone()),
                (LeftMark, 0, _) | (RightMark, 1, _) => {
                    Some(pair(row, &vec![Some(matched.into())]))
                }
                _ => None,
            });
        }
        sorted(result)
    }
}

#[test]
fn every_kind_of_join_equals_recomputation() {
    for (case, seed) in Case::all().zip(0..) {
        let mut driver = Driver::new(case.join(), seed);
        let mut inputs = [0, 1].map(|side| Input::new(2 * seed + side as u64, case.retracts[side]));
        for time in [0, 1, 1, 3, 4, 7, 8, 10, 100] {
            let changes = inputs.each_mut().map(|input| input.step(driver.watermark));
            driver.step(&changes, time);
            if !case.waits() || time == 100 {
                assert_eq!(
                    driver.result(),
                    case.recompute(&inputs[0].live, &inputs[1].live),
                    "{case:?} at {time}"
                );
            }
        }
        assert!(!case.waits() || driver.retractions == 0, "{case:?}");
        assert!(!case.bounded || driver.stored_keys() == 0, "{case:?}");
    }
}

#[test]
fn an_inner_join_that_holds_rows_back_gives_the_same_pairs() {
    for seed in 0..200 {
        let case = Case {
            kind: Inner,
            compares: seed % 2 == 0,
            ..LEFT
        };
        assert!(case.join().can_hold_rows());
        let mut driver = Driver::new(case.join(), seed);
        let mut inputs = [0, 1].map(|side| Input::new(2 * seed + side, false));
        for (step, time) in [0, 1, 1, 3, 4, 7, 8, 10, 100].into_iter().enumerate() {
            let changes = inputs.each_mut().map(|input| input.step(driver.watermark));
            driver.emit = (seed >> step) & 3 == 3;
            driver.step(&changes, time);
            if driver.emit || time == 100 {
                assert_eq!(
                    driver.result(),
                    case.recompute(&inputs[0].live, &inputs[1].live),
                    "seed {seed} at {time}"
                );
            }
        }
        assert_eq!(driver.stored_keys(), 0);
    }
}

fn row(k: i64, ts: i64, v: i64) -> Row {
    vec![Some(k), Some(ts), Some(v)]
}

const LEFT: Case = Case {
    kind: Left,
    retracts: [false; 2],
    bounded: true,
    compares: false,
};

#[test]
fn an_unmatched_row_waits_for_its_bound_and_a_late_row_is_set_aside() {
    let mut driver = Driver::new(LEFT.join(), 0);
    driver.step(&[vec![(row(1, 10, 0), 1)], vec![]], 13);
    assert!(driver.result().is_empty());
    driver.step(&[vec![], vec![(row(1, 12, 0), 1)]], 14);
    assert_eq!(
        (driver.result(), driver.set_aside),
        (vec![[row(1, 10, 0), vec![None; 3]].concat()], 1)
    );
}

#[test]
fn a_lookup_sees_the_table_as_it_is_and_never_retracts() {
    let mut join = Case {
        retracts: [false, true],
        bounded: false,
        ..LEFT
    }
    .join();
    join.sides[0].kept = false;
    let mut driver = Driver::new(join, 0);
    driver.step(&[vec![(row(1, 1, 0), 1)], vec![(row(1, 0, 7), 1)]], 0);
    driver.step(&[vec![(row(1, 2, 0), 1)], vec![(row(1, 0, 7), -1)]], 0);
    assert_eq!(
        driver.result(),
        [
            [row(1, 1, 0), row(1, 0, 7)].concat(),
            [row(1, 2, 0), vec![None; 3]].concat()
        ]
    );
    assert_eq!(driver.stored_keys(), 0);
}

fn temporal(strict: bool) -> TemporalJoin {
    TemporalJoin {
        inputs: [schema(&row_types()), schema(&row_types())],
        keys: [vec![K], vec![K]],
        times: [Deadline {
            column: TS,
            delay: 1,
        }; 2],
        strict,
        schema: schema(&[row_types(), row_types()].concat()),
    }
}

#[test]
fn a_temporal_join_finds_the_last_version_at_each_time() {
    for seed in 0..20 {
        let strict = seed % 2 == 0;
        let mut driver = Driver::new(temporal(strict), seed);
        let mut inputs = [0, 1].map(|side| Input::new(2 * seed + side, false));
        for time in [0, 1, 1, 3, 4, 7, 8, 10, 100] {
            let changes = inputs.each_mut().map(|input| input.step(driver.watermark));
            driver.step(&changes, time);
        }
        let joined = |row: &Row| {
            let seen = row[TS].map(|time| time - i64::from(strict));
            let versions = inputs[1]
                .live
                .iter()
                .filter(|version| row[K].is_some() && version[K] == row[K] && version[TS] <= seen);
            [
                row.clone(),
                versions
                    .max_by_key(|version| version[TS])
                    .cloned()
                    .unwrap_or(vec![None; 3]),
            ]
            .concat()
        };
        assert_eq!(
            driver.result(),
            sorted(inputs[0].live.iter().map(joined).collect()),
            "seed {seed}"
        );
        assert!(driver.stored_keys() <= 3);
    }
}

#[test]
fn a_deleted_version_holds_until_the_watermark_of_its_deletion() {
    let mut driver = Driver::new(temporal(false), 0);
    driver.step(&[vec![(row(1, 5, 0), 1)], vec![(row(1, 1, 7), 1)]], 10);
    driver.step(&[vec![(row(1, 10, 0), 1)], vec![(row(1, 1, 7), -1)]], 20);
    assert_eq!(
        driver.result(),
        [
            [row(1, 5, 0), row(1, 1, 7)].concat(),
            [row(1, 10, 0), vec![None; 3]].concat()
        ]
    );
    assert_eq!(driver.stored_keys(), 0);
}
