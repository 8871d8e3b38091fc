//! Joins a stream with a table outside the server, which is asked for the keys that arrive.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use rillway_keyed::{EncodedRows, Keys, RowCodec};

use super::emit::{Emitter, Pick, Sources, take_all};
use super::probe::Condition;
use super::{Join, JoinSide, Solo};
use crate::evaluate::with_quotes;
use crate::sorted::{names_of, types_of};
use crate::{
    BATCH_ROWS, Blueprint, Operator, OperatorError, Output, Pipeline, Placement, Result, Rows, Tick,
};

/// MariaDB plans a list of 1,000 keys as a join.
const KEYS_PER_FETCH: usize = 900;
const MAX_CACHE_BYTES: usize = 64 << 20;
/// About what the cache spends on a key besides its bytes.
const ENTRY_BYTES: usize = 48;

/// The runtime's way to a table that can be read by key.
pub trait LookupTable: Send + Sync {
    fn name(&self) -> &str;

    /// How many microseconds an answer may be used for.
    fn cache_ttl(&self) -> i64;

    /// The `projection` of the rows that hold one of the keys, and perhaps of others. `keys` pairs
    /// columns of the table with values.
    fn fetch(&self, projection: &[usize], keys: &[(usize, ArrayRef)]) -> Result<RecordBatch>;
}

/// Gives each row of its one input the result of `join` at once, and keeps no state but a cache.
#[derive(Clone)]
pub struct LookupJoin {
    pub join: Join,
    /// Which of the join's sides is the table.
    pub table_side: usize,
    pub table: Arc<dyn LookupTable>,
    /// The table's column behind each of the join's keys.
    pub key_columns: Vec<usize>,
    /// From the table's rows to the join's input.
    pub pipeline: Pipeline,
}

impl LookupJoin {
    fn sides(&self) -> [&JoinSide; 2] {
        [1 - self.table_side, self.table_side].map(|side| &self.join.sides[side])
    }
}

impl Blueprint for LookupJoin {
    fn schema(&self) -> SchemaRef {
        self.join.schema.clone()
    }

    fn describe(&self) -> String {
        let [stream, table] = self.sides().map(|side| names_of(&side.input, &side.keys));
        let reads = match self.key_columns.is_empty() {
            true => "reads the whole table".to_owned(),
            false => format!("keys [{stream}] = [{table}]"),
        };
        let condition = self
            .join
            .condition
            .as_ref()
            .map(|it| format!(", where {}", with_quotes(it)));
        format!(
            "Lookup join ({}) in {}: {reads}{}; cached for {} s",
            self.join.kind,
            self.table.name(),
            condition.unwrap_or_default(),
            self.table.cache_ttl() as f64 / 1e6
        )
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        let [stream, table] = self.sides();
        Ok(Box::new(Lookups {
            condition: Condition::of(&self.join),
            emitter: Emitter::new(&self.join),
            key_codec: RowCodec::for_keys(&types_of(&stream.input, &stream.keys)),
            row_codec: RowCodec::new(&types_of(&table.input, &table.columns)),
            cache: Cache::default(),
            plan: self.clone(),
        }))
    }
}

/// Invariant: `found` has every row that the table had for each of its keys, at some time after
/// `started`. It is emptied as a whole.
#[derive(Default)]
struct Cache {
    found: HashMap<Box<[u8]>, Range<usize>>,
    rows: Keys,
    bytes: usize,
    started: i64,
}

struct Lookups {
    plan: LookupJoin,
    condition: Option<Condition>,
    emitter: Emitter,
    key_codec: RowCodec,
    row_codec: RowCodec,
    cache: Cache,
}

impl Operator for Lookups {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let age = tick.now.saturating_sub(self.cache.started);
        if age >= self.plan.table.cache_ttl() || self.cache.bytes > MAX_CACHE_BYTES {
            self.cache = Cache {
                started: tick.now,
                ..Cache::default()
            };
        }
        let matches = self.find(&rows, tick)?;
        let (mut start, mut pairs) = (0, 0);
        for (row, found) in matches.iter().enumerate() {
            pairs += found.len();
            if pairs >= BATCH_ROWS || row + 1 == matches.len() {
                self.emit(
                    &rows.slice(start, row + 1 - start),
                    &matches[start..=row],
                    tick,
                    output,
                )?;
                (start, pairs) = (row + 1, 0);
            }
        }
        Ok(())
    }

    fn advance(&mut self, _: &Tick, _: &mut Output) -> Result<()> {
        self.emitter.end_step();
        Ok(())
    }

    fn evict(&mut self) {
        self.cache = Cache::default();
    }

    fn memory(&self) -> usize {
        self.cache.bytes
    }
}

impl Lookups {
    /// For each row, the cached rows of its key.
    fn find(&mut self, rows: &Rows, tick: &Tick) -> Result<Vec<Range<usize>>> {
        let values = pick(&rows.batch, &self.plan.sides()[0].keys);
        let keys = self.key_codec.encode_rows(&values, rows.len());
        let nulls = values
            .iter()
            .fold(None, |nulls: Option<NullBuffer>, column| {
                NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
            });
        let (mut matches, mut missed, mut unknown) =
            (vec![0..0; rows.len()], Vec::new(), HashMap::new());
        for (row, key) in keys.iter().enumerate() {
            if let Some(found) = self.cache.found.get(key) {
                matches[row] = found.clone();
            } else if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                unknown.insert(key, row as u32);
                missed.push(row);
            }
        }
        for asking in Vec::from_iter(unknown.into_values()).chunks(KEYS_PER_FETCH) {
            self.load(&values, &keys, asking, tick)?;
        }
        for row in missed {
            matches[row] = self.cache.found[keys.row(row)].clone();
        }
        Ok(matches)
    }

    /// Caches the keys of the rows that are `asking`. The table may think other keys equal to them,
    /// as under a collation that ignores case, so its answer is matched again.
    fn load(
        &mut self,
        values: &[ArrayRef],
        keys: &EncodedRows,
        asking: &[u32],
        tick: &Tick,
    ) -> Result<()> {
        let LookupJoin {
            table,
            key_columns,
            pipeline,
            ..
        } = &self.plan;
        let asked = take_all(values, &UInt32Array::from(asking.to_vec()))?;
        let asked: Vec<_> = key_columns.iter().copied().zip(asked).collect();
        let answer = pipeline.run(&table.fetch(&pipeline.projection, &asked)?, tick.now)?;
        if let Some(failure) = answer.set_aside.first() {
            return Err(OperatorError::Lookup(format!(
                "table \"{}\": a row that was looked up makes an expression fail: {}",
                table.name(),
                failure.reason
            )));
        }
        let side = self.plan.sides()[1];
        let encode = |rows: &Rows| {
            let key = self
                .key_codec
                .encode_rows(&pick(&rows.batch, &side.keys), rows.len());
            (
                key,
                self.row_codec
                    .encode_rows(&pick(&rows.batch, &side.columns), rows.len()),
            )
        };
        let encoded: Vec<_> = answer.rows.iter().map(encode).collect();
        let mut found: HashMap<_, _> = asking
            .iter()
            .map(|&row| (keys.row(row as usize), Vec::new()))
            .collect();
        for (key, row) in encoded
            .iter()
            .flat_map(|(keys, rows)| keys.iter().zip(rows.iter()))
        {
            found
                .get_mut(key)
                .into_iter()
                .for_each(|rows| rows.push(row));
        }
        let cache = &mut self.cache;
        for (key, rows) in found {
            let start = cache.rows.len();
            for row in rows {
                cache.rows.push(&[row]);
                cache.bytes += row.len() + size_of::<usize>();
            }
            cache.found.insert(key.into(), start..cache.rows.len());
            cache.bytes += key.len() + ENTRY_BYTES;
        }
        Ok(())
    }

    fn emit(
        &mut self,
        rows: &Rows,
        matches: &[Range<usize>],
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        let (kind, side) = (self.plan.join.kind, 1 - self.plan.table_side);
        let own = pick(&rows.batch, &self.plan.sides()[0].columns);
        let cached = matches.iter().cloned().flatten();
        let other = self
            .row_codec
            .decode(cached.map(|row| self.cache.rows.get(row)))?;
        let owners = (0..)
            .zip(matches)
            .flat_map(|(row, found)| found.clone().map(move |_| row));
        let mut pairs: Vec<(u32, u32)> = owners.zip(0..).collect();
        if let Some(condition) = self.condition.as_ref().filter(|_| !pairs.is_empty()) {
            let mut columns = [&own[..], &other[..]];
            columns.rotate_left(side);
            pairs = condition.select(&pairs, (side, rows), columns, tick, output)?;
        }
        let sources = Sources {
            side,
            own: &own,
            other: (!pairs.is_empty()).then_some(&other),
            origins: rows.origins.as_ref(),
        };
        let (mut picks, mut pairs) = (Vec::with_capacity(rows.len()), pairs.into_iter().peekable());
        for row in 0..rows.len() {
            let mut alone = Pick::solo(row, false, rows.diff(row));
            while let Some((_, other)) = pairs.next_if(|pair| pair.0 == alone.own) {
                alone.matched = true;
                picks.extend(Join::pairs(kind).then_some(Pick {
                    other: Some(other),
                    ..alone
                }));
            }
            picks.extend(Solo::of(kind)[side].shows(alone.matched).then_some(alone));
        }
        self.emitter.emit(&sources, picks.into_iter(), output)
    }
}

fn pick(batch: &RecordBatch, columns: &[usize]) -> Vec<ArrayRef> {
    columns
        .iter()
        .map(|&column| batch.column(column).clone())
        .collect()
}
