//! Drives an operator with small random rows `(k, ts, v)`, and sums up what it emits.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, Int64Array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rillway_keyed::MemoryBacking;

use crate::{Blueprint, Operator, Output, Placement, Rows, Tick, make_batch, timestamp_type};
use crate::{Deadline, Deadlines, Partitioning, Ranking, Release, Timer};

pub const K: usize = 0;
pub const TS: usize = 1;
pub const V: usize = 2;

pub type Row = Vec<Option<i64>>;
pub type Changes = Vec<(Row, i8)>;

pub fn row_types() -> Vec<DataType> {
    vec![DataType::Int64, timestamp_type(), DataType::Int64]
}

pub fn schema(types: &[DataType]) -> SchemaRef {
    let field = |(index, data_type): (usize, &DataType)| {
        Field::new(format!("c{index}"), data_type.clone(), true)
    };
    Arc::new(Schema::new(
        types.iter().enumerate().map(field).collect::<Vec<_>>(),
    ))
}

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

/// A random input, with the rows that it holds so far.
pub struct Input {
    random: StdRng,
    retracts: bool,
    pub live: Vec<Row>,
}

impl Input {
    pub fn new(seed: u64, retracts: bool) -> Self {
        Self {
            random: StdRng::seed_from_u64(seed),
            retracts,
            live: Vec::new(),
        }
    }

    /// Changes to rows whose time is `earliest` or a little later.
    pub fn step(&mut self, earliest: i64) -> Changes {
        let mut changes = Vec::new();
        for _ in 0..self.random.random_range(0..12) {
            let at = self.random.random_range(0..self.live.len().max(1));
            let is_open = self
                .live
                .get(at)
                .is_some_and(|row| row[TS] >= Some(earliest));
            if self.retracts && is_open && self.random.random_bool(0.7) {
                changes.push((self.live.swap_remove(at), -1));
                continue;
            }
            let mut value = |values| {
                self.random
                    .random_bool(0.9)
                    .then(|| self.random.random_range(0..values))
            };
            let row = vec![value(3), Some(earliest + value(8).unwrap_or(0)), value(4)];
            self.live.push(row.clone());
            changes.push((row, 1));
        }
        changes
    }
}

pub struct Driver<B> {
    blueprint: B,
    operator: Box<dyn Operator>,
    backing: Arc<MemoryBacking>,
    random: StdRng,
    result: BTreeMap<Row, usize>,
    pub watermark: i64,
    /// Whether steps are emitting ones, after which alone state may be saved.
    pub emit: bool,
    pub retractions: usize,
    pub set_aside: usize,
}

pub fn placement(backing: &Arc<MemoryBacking>) -> Placement {
    Placement {
        pacing: Default::default(),
        worker: 0,
        workers: 1,
        backing: Some(backing.clone()),
        restored: None,
    }
}

impl<B: Blueprint> Driver<B> {
    pub fn new(blueprint: B, seed: u64) -> Self {
        let backing = Arc::default();
        Self {
            operator: blueprint.instantiate(placement(&backing)).unwrap(),
            blueprint,
            backing,
            random: StdRng::seed_from_u64(seed),
            result: BTreeMap::new(),
            watermark: 0,
            emit: true,
            retractions: 0,
            set_aside: 0,
        }
    }

    /// Runs a step that moves both clocks to `time`, then perhaps empties the cache or restarts.
    pub fn step(&mut self, inputs: &[Changes], time: i64) {
        let tick = Tick {
            late_before: self.watermark,
            watermark: time,
            now: time,
            emit: self.emit,
        };
        let mut output = Output::default();
        for (input, changes) in inputs.iter().enumerate().rev() {
            for batch in changes.chunks(self.random.random_range(1..16)) {
                self.operator
                    .push(input, rows(batch), &tick, &mut output)
                    .unwrap();
            }
        }
        self.operator.advance(&tick, &mut output).unwrap();
        self.watermark = time;
        self.set_aside += output
            .set_aside
            .iter()
            .map(|aside| aside.rows.len())
            .sum::<usize>();
        output.rows.iter().for_each(|rows| self.absorb(rows));
        let upkeep = self.random.random_range(0..4) * i32::from(self.emit);
        if upkeep > 0 {
            self.operator.save(0).unwrap();
        }
        match upkeep {
            2 => self.operator.evict(),
            3 => {
                self.operator = self
                    .blueprint
                    .instantiate(placement(&self.backing))
                    .unwrap()
            }
            _ => {}
        }
    }

    fn absorb(&mut self, rows: &Rows) {
        let columns: Vec<_> = rows
            .batch
            .columns()
            .iter()
            .map(|column| cast(column, &DataType::Int64).unwrap())
            .collect();
        for index in 0..rows.len() {
            let value = |column: &arrow::array::ArrayRef| {
                column
                    .as_primitive::<Int64Type>()
                    .iter()
                    .nth(index)
                    .flatten()
            };
            let copies = self
                .result
                .entry(columns.iter().map(value).collect())
                .or_default();
            *copies = copies
                .checked_add_signed(rows.diff(index).into())
                .expect("a retraction follows its insert");
            self.retractions += usize::from(rows.diff(index) < 0);
        }
    }

    pub fn result(&self) -> Vec<Row> {
        self.result
            .iter()
            .flat_map(|(row, copies)| vec![row.clone(); *copies])
            .collect()
    }

    pub fn stored_keys(&mut self) -> usize {
        self.operator.save(0).unwrap();
        self.backing.key_count()
    }
}

fn rows(changes: &[(Row, i8)]) -> Rows {
    let column = |index: usize| {
        Arc::new(
            changes
                .iter()
                .map(|(row, _)| row[index])
                .collect::<Int64Array>(),
        ) as _
    };
    Rows {
        batch: make_batch(
            &schema(&row_types()),
            (0..3).map(column).collect(),
            changes.len(),
        )
        .unwrap(),
        diffs: Some(Int8Array::from_iter_values(
            changes.iter().map(|(_, diff)| *diff),
        )),
        origins: None,
    }
}

/// Partitions by `keys`, and closes them if the time is one of them.
pub fn partitioning(
    keys: &[usize],
    order: &[(usize, bool)],
    release: Release,
    input_retracts: bool,
) -> Partitioning {
    Partitioning {
        input: schema(&row_types()),
        input_retracts,
        keys: keys.to_vec(),
        order: order
            .iter()
            .map(|&(column, descending)| (column, SortOptions::new(descending, !descending)))
            .collect(),
        ties_by_arrival: false,
        release,
        closes: Deadlines(
            keys.contains(&TS)
                .then_some(Deadline {
                    column: TS,
                    delay: 1,
                })
                .into_iter()
                .collect(),
        ),
        timer: Timer::Watermark,
        state_ttl: None,
    }
}

/// A row's sort key as ascending numbers.
pub fn sort_key(spec: &Partitioning, row: &Row) -> Vec<i64> {
    let key = |&(column, options): &(usize, SortOptions)| {
        row[column].unwrap_or(-1000) * if options.descending { -1 } else { 1 }
    };
    spec.order.iter().map(key).collect()
}

pub fn sorted_partitions(spec: &Partitioning, rows: &[Row]) -> Vec<Vec<Row>> {
    let mut partitions = BTreeMap::<Row, Vec<Row>>::new();
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| (sort_key(spec, row), row.clone()));
    for row in rows {
        partitions
            .entry(spec.keys.iter().map(|&key| row[key]).collect())
            .or_default()
            .push(row);
    }
    partitions.into_values().collect()
}

pub fn rank(spec: &Partitioning, ranking: Ranking, partition: &[Row], index: usize) -> i64 {
    let keys = partition.iter().map(|row| sort_key(spec, row));
    let mut before: Vec<_> = keys
        .take_while(|key| *key < sort_key(spec, &partition[index]))
        .collect();
    if ranking == Ranking::DenseRank {
        before.dedup();
    }
    1 + if ranking == Ranking::RowNumber {
        index
    } else {
        before.len()
    } as i64
}

/// Runs random steps, and compares the result with `recompute` whenever it should be whole.
pub fn check_partitioned<B: Blueprint + Clone>(
    blueprint: &B,
    spec: &Partitioning,
    seed: u64,
    recompute: impl Fn(&[Row]) -> Vec<Row>,
) -> Driver<B> {
    let (mut driver, mut input) = (
        Driver::new(blueprint.clone(), seed),
        Input::new(seed, spec.input_retracts),
    );
    for time in [0, 1, 1, 3, 4, 7, 8, 10, 19, 20, 100] {
        driver.step(&[input.step(driver.watermark)], time);
        if spec.release == Release::Revised || time == 100 {
            let expected = sorted_partitions(spec, &input.live)
                .iter()
                .flat_map(|rows| recompute(rows))
                .collect();
            assert_eq!(
                driver.result(),
                sorted(expected),
                "seed {seed} at {time}: {}",
                blueprint.describe()
            );
        }
    }
    assert!(spec.release == Release::Revised || driver.retractions == 0);
    assert!(spec.closes.is_empty() || driver.stored_keys() == 0);
    driver
}
