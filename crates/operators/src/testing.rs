//! A small runtime for tests: a chain of operators on several workers, in one thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int8Array, Int64Array, RecordBatch, StringArray, UInt64Array,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use rand::Rng;
use rand::rngs::StdRng;
use rillway_keyed::{Backing, MemoryBacking, key_groups, owner};

use crate::window::micros;
use crate::{AggregateCall, Blueprint, Expr, Operator, Output, Placement, Routing, Rows, Tick};
use crate::{NO_WATERMARK, timestamp_type};

struct Stage {
    blueprint: Arc<dyn Blueprint>,
    backing: Arc<MemoryBacking>,
    operators: Vec<Box<dyn Operator>>,
}

pub struct Chain {
    stages: Vec<Stage>,
    pub tick: Tick,
}

impl Chain {
    pub fn new(blueprints: Vec<Arc<dyn Blueprint>>, workers: usize) -> Self {
        let stage = |blueprint| Stage {
            blueprint,
            backing: Arc::default(),
            operators: Vec::new(),
        };
        let tick = Tick {
            late_before: NO_WATERMARK,
            watermark: NO_WATERMARK,
            now: 0,
            emit: true,
        };
        let mut chain = Self {
            stages: blueprints.into_iter().map(stage).collect(),
            tick,
        };
        chain.start(workers);
        chain
    }

    fn start(&mut self, workers: usize) {
        for stage in &mut self.stages {
            let backing: Arc<dyn Backing> = stage.backing.clone();
            let placement = |worker| Placement {
                pacing: Default::default(),
                worker,
                workers,
                backing: Some(backing.clone()),
                restored: None,
            };
            let operators =
                (0..workers).map(|worker| stage.blueprint.instantiate(placement(worker)).unwrap());
            stage.operators = operators.collect();
        }
    }

    /// Deals `batches` to the workers in turn, and moves the watermark.
    pub fn step(&mut self, batches: Vec<Rows>, watermark: i64) -> Output<'static> {
        (self.tick.late_before, self.tick.watermark) = (self.tick.watermark, watermark);
        let mut flowing: Vec<_> = batches.into_iter().enumerate().collect();
        let mut set_aside = Vec::new();
        for stage in &mut self.stages {
            let workers = stage.operators.len();
            let input = std::mem::take(&mut flowing);
            for (worker, operator) in stage.operators.iter_mut().enumerate() {
                let mut output = Output::default();
                for rows in share(&input, &stage.blueprint.routing(0), worker, workers) {
                    operator.push(0, rows, &self.tick, &mut output).unwrap();
                }
                operator.advance(&self.tick, &mut output).unwrap();
                assert!(
                    output
                        .rows
                        .iter()
                        .all(|rows| rows.batch.schema() == stage.blueprint.schema())
                );
                flowing.extend(output.rows.into_iter().map(|rows| (worker, rows)));
                set_aside.extend(output.set_aside);
            }
        }
        Output {
            rows: flowing.into_iter().map(|(_, rows)| rows).collect(),
            set_aside,
            downstream: None,
        }
    }

    pub fn save_and_evict(&mut self) {
        for operator in self
            .stages
            .iter_mut()
            .flat_map(|stage| &mut stage.operators)
        {
            operator.save(0).unwrap();
            operator.evict();
        }
    }

    pub fn restart(&mut self, workers: usize) {
        self.save_and_evict();
        self.start(workers);
    }

    /// After an emitting step, perhaps evicts or restarts with another number of workers.
    pub fn disturb(&mut self, random: &mut StdRng) {
        match random.random_range(0..4) {
            0 if self.tick.emit => self.save_and_evict(),
            1 if self.tick.emit => self.restart(random.random_range(1..4)),
            _ => {}
        }
    }

    pub fn stored_keys(&mut self) -> usize {
        self.save_and_evict();
        self.stages
            .iter()
            .map(|stage| stage.backing.key_count())
            .sum()
    }

    pub fn wake_at(&self) -> Option<i64> {
        let operators = self.stages.iter().flat_map(|stage| &stage.operators);
        operators.filter_map(|operator| operator.wake_at()).min()
    }
}

/// A worker's batches. Exchanged inserts arrive joined into one, as the runtime may give them.
fn share(input: &[(usize, Rows)], routing: &Routing, worker: usize, workers: usize) -> Vec<Rows> {
    let Routing::Keys(keys) = routing else {
        let own = input
            .iter()
            .filter(|(source, _)| source % workers == worker);
        return own.map(|(_, rows)| rows.clone()).collect();
    };
    let owned = |(_, rows): &(usize, Rows)| {
        let groups = key_groups(rows.batch.project(keys).unwrap().columns(), rows.len());
        let mask: BooleanArray = groups
            .iter()
            .map(|&group| owner(group, workers) == worker)
            .collect();
        rows.filter(&mask).unwrap()
    };
    let batches: Vec<_> = input
        .iter()
        .map(owned)
        .filter(|rows| !rows.is_empty())
        .collect();
    if batches.is_empty() || batches.iter().any(|rows| rows.diffs.is_some()) {
        return batches;
    }
    let joined = concat_batches(
        batches[0].batch.schema_ref(),
        batches.iter().map(|rows| &rows.batch),
    );
    vec![Rows::inserts(joined.unwrap())]
}

/// A row of the table `(ts TIMESTAMP, k STRING, v BIGINT)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub ts: Option<i64>,
    pub k: Option<String>,
    pub v: Option<i64>,
}

impl Event {
    pub fn new(ts: i64, k: &str, v: i64) -> Self {
        Self {
            ts: Some(ts),
            k: Some(k.into()),
            v: Some(v),
        }
    }

    pub fn random(random: &mut StdRng, around: i64) -> Self {
        Self {
            ts: random
                .random_bool(0.95)
                .then(|| around + random.random_range(-15..15)),
            k: random
                .random_bool(0.9)
                .then(|| random.random_range('a'..='c').to_string()),
            v: random.random_bool(0.9).then(|| random.random_range(-3..8)),
        }
    }
}

pub fn event_schema() -> SchemaRef {
    let fields = [
        ("ts", timestamp_type()),
        ("k", DataType::Utf8),
        ("v", DataType::Int64),
    ];
    Arc::new(Schema::new(
        fields
            .map(|(name, data_type)| Field::new(name, data_type, true))
            .to_vec(),
    ))
}

/// Inserts, with their indices as origins.
pub fn inserts(events: &[Event]) -> Rows {
    let columns: Vec<ArrayRef> = vec![
        cast(
            &Int64Array::from_iter(events.iter().map(|event| event.ts)),
            &timestamp_type(),
        )
        .unwrap(),
        Arc::new(StringArray::from_iter(
            events.iter().map(|event| event.k.as_deref()),
        )),
        Arc::new(Int64Array::from_iter(events.iter().map(|event| event.v))),
    ];
    let origins = Some(UInt64Array::from_iter_values(0..events.len() as u64));
    Rows {
        batch: RecordBatch::try_new(event_schema(), columns).unwrap(),
        diffs: None,
        origins,
    }
}

pub fn with_diffs(rows: Rows, diffs: Vec<i8>) -> Rows {
    Rows {
        diffs: Some(Int8Array::from(diffs)),
        ..rows
    }
}

pub fn column(name: &str) -> Expr {
    col(name, &event_schema()).unwrap()
}

pub fn call(function: Arc<AggregateUDF>, argument: Expr) -> AggregateCall {
    call_with(AggregateExprBuilder::new(function, vec![argument]))
}

pub fn call_with(builder: AggregateExprBuilder) -> AggregateCall {
    let function = builder
        .schema(event_schema())
        .alias("result")
        .build()
        .unwrap();
    AggregateCall {
        function: Arc::new(function),
        filter: None,
    }
}

/// Each row as text, with times in microseconds and windows as `start..end`.
pub fn lines(rows: &Rows) -> Vec<String> {
    let cell = |column: &ArrayRef, row| {
        let time = |column| or_null(micros(column).unwrap().iter().nth(row).unwrap());
        match column.as_struct_opt() {
            Some(window) => format!("{}..{}", time(window.column(0)), time(window.column(1))),
            None if column.data_type().is_temporal() => time(column),
            None => {
                let options = FormatOptions::new().with_null("-");
                ArrayFormatter::try_new(column, &options)
                    .unwrap()
                    .value(row)
                    .to_string()
            }
        }
    };
    let line = |row| {
        rows.batch
            .columns()
            .iter()
            .map(|column| cell(column, row))
            .collect::<Vec<_>>()
            .join(" ")
    };
    (0..rows.len()).map(line).collect()
}

pub fn or_null(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn sorted_lines(output: &Output) -> Vec<String> {
    sorted(output.rows.iter().flat_map(lines))
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

/// What a stream of changes adds up to.
#[derive(Default)]
pub struct Table(BTreeMap<String, usize>);

impl Table {
    pub fn apply(&mut self, output: &Output) {
        for rows in &output.rows {
            for (row, line) in lines(rows).into_iter().enumerate() {
                let copies = self.0.entry(line).or_default();
                *copies = copies
                    .checked_add_signed(rows.diff(row).into())
                    .expect("only rows that exist are retracted");
            }
        }
    }

    pub fn lines(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(|(line, &copies)| vec![line.clone(); copies])
            .collect()
    }
}
