//! Joins each row with the version of a table that held at the row's time.
//!
//! A key's versions and its waiting rows share one tree, in time order. An entry is a time, one of
//! the kinds below, and the row. Invariant: of the entries behind the watermark, only the last
//! version remains.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use rillway_keyed::{KeyCodec, NEVER, RowCodec, Slot};

use super::emit::take_all;
use crate::sorted::{Listing, TIME_BYTES, Trees, columns_of, instants, names_of};
use crate::sorted::{read_time, time_bytes, types_of};
use crate::{BATCH_ROWS, Blueprint, Deadline, Deadlines, Operator, Output, Placement, Result};
use crate::{Routing, Rows, Tick, make_batch};

// At equal times a version comes before the rows that see it.
const VERSION: u8 = 0;
const DELETION: u8 = 1;
const WAITING: u8 = 2;
const HEAD: u32 = TIME_BYTES as u32 + 1;

/// A left join that gives each row of input 0 at most one version from input 1.
#[derive(Clone, Debug)]
pub struct TemporalJoin {
    pub inputs: [SchemaRef; 2],
    pub keys: [Vec<usize>; 2],
    /// Each input's time column, and how long after that time the watermark has ruled it out.
    pub times: [Deadline; 2],
    /// Whether a version is seen only by strictly later rows.
    pub strict: bool,
    /// The columns of both inputs.
    pub schema: SchemaRef,
}

impl TemporalJoin {
    /// How long after its time a row goes out.
    pub fn delay(&self) -> i64 {
        self.times[0]
            .delay
            .saturating_add(self.strict.into())
            .max(self.times[1].delay)
    }

    fn row_types(&self, side: usize) -> Vec<arrow::datatypes::DataType> {
        self.inputs[side]
            .fields()
            .iter()
            .map(|field| field.data_type().clone())
            .collect()
    }
}

impl Blueprint for TemporalJoin {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!(
            "TemporalJoin: keys [{}] = [{}] as of {}; state freed by the watermark, but for each key's last version",
            names_of(&self.inputs[0], &self.keys[0]),
            names_of(&self.inputs[1], &self.keys[1]),
            self.inputs[0].field(self.times[0].column).name(),
        )
    }

    fn routing(&self, input: usize) -> Routing {
        Routing::Keys(self.keys[input].clone())
    }

    fn state_signature(&self) -> Option<String> {
        let (left, right) = (self.row_types(0), self.row_types(1));
        Some(format!(
            "temporal join {left:?} {right:?} {:?} {:?} {}",
            self.keys, self.times, self.strict
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Versions {
            key_codec: KeyCodec::new(&types_of(&self.inputs[0], &self.keys[0])),
            codecs: [0, 1].map(|side| RowCodec::new(&self.row_types(side))),
            trees: Trees::new(&placement, None),
            retracted: HashMap::new(),
            spec: self.clone(),
        }))
    }
}

struct Versions {
    spec: TemporalJoin,
    key_codec: KeyCodec,
    codecs: [RowCodec; 2],
    trees: Trees,
    /// The keys whose row this step has retracted and not replaced, with that row's time.
    retracted: HashMap<Slot, i64>,
}

/// Rows that are ready, each with the index of its version.
#[derive(Default)]
struct Ready {
    rows: Listing,
    versions: Listing,
    picks: Vec<Option<u32>>,
}

impl Versions {
    fn add(
        &mut self,
        root: Slot,
        time: i64,
        kind: u8,
        row: &[u8],
        entry: &mut Vec<u8>,
    ) -> Result<()> {
        let at = time_bytes(time);
        if kind != WAITING {
            entry.clear();
            self.trees.scan(root, &at, |first, _| {
                if first.starts_with(&at) && first[TIME_BYTES] != WAITING {
                    entry.extend_from_slice(first);
                }
                false
            })?;
            self.trees.delete(root, entry)?;
        }
        entry.clear();
        for part in [&at[..], &[kind], row] {
            entry.extend_from_slice(part);
        }
        self.trees.update(root, entry, |tally| tally.count += 1)?;
        self.trees
            .due_by(root, time.saturating_add(self.spec.delay()));
        Ok(())
    }

    /// Moves the rows that are final to `ready`, and drops the versions that no row will see.
    fn resolve(
        &mut self,
        root: Slot,
        watermark: i64,
        passed: &mut Listing,
        ready: &mut Ready,
    ) -> Result<()> {
        let (delay, mut next) = (self.spec.delay(), NEVER);
        let mut current = None;
        self.trees.scan(root, &[], |entry, tally| {
            let due = read_time(entry).saturating_add(delay);
            if due > watermark {
                next = due;
                return false;
            }
            match entry[TIME_BYTES] {
                VERSION => {
                    current = Some((passed.len(), ready.versions.len() as u32));
                    ready.versions.push(entry, HEAD);
                }
                DELETION => current = None,
                _ => {
                    for _ in 0..tally.count {
                        ready.rows.push(entry, HEAD);
                        ready.picks.push(current.map(|(_, version)| version));
                    }
                }
            }
            passed.push(entry, HEAD);
            true
        })?;
        for index in
            (0..passed.len()).filter(|&index| current.is_none_or(|(kept, _)| kept != index))
        {
            self.trees.delete(root, passed.entry(index))?;
        }
        passed.clear();
        self.trees.due_by(root, next);
        self.trees.release(root);
        Ok(())
    }

    fn emit(&self, ready: Ready, output: &mut Output) -> Result<()> {
        if !ready.picks.is_empty() {
            let mut columns = self.codecs[0].decode(ready.rows.rows())?;
            let versions = self.codecs[1].decode(ready.versions.rows())?;
            columns.extend(take_all(&versions, &ready.picks.into())?);
            output.emit(Rows::inserts(make_batch(
                &self.spec.schema,
                columns,
                ready.rows.len(),
            )?));
        }
        Ok(())
    }
}

impl Operator for Versions {
    fn push(
        &mut self,
        input: usize,
        mut rows: Rows,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        let time = Deadlines(vec![self.spec.times[input]]);
        rows = time.drop_timeless(rows, output)?;
        // The watermark does not wait for the table, so its versions are taken however old.
        if input == 0 {
            rows = time.drop_late(
                rows,
                "it is behind the watermark in a temporal join",
                tick,
                output,
            )?;
        }
        let key_columns: Vec<ArrayRef> = columns_of(&rows, &self.spec.keys[input]);
        let nulls: Vec<_> = key_columns
            .iter()
            .filter_map(|key| key.logical_nulls())
            .collect();
        let keys = self.key_codec.encode(&key_columns, rows.len());
        let is_used = |row: &usize| input == 0 || nulls.iter().all(|nulls| nulls.is_valid(*row));
        let used: Vec<_> = (0..rows.len()).filter(is_used).collect();
        let roots = self
            .trees
            .open(used.iter().map(|&row| keys.row(row)), tick.now)?;
        let times = instants(rows.batch.column(self.spec.times[input].column))?;
        let encoded = self.codecs[input].encode(rows.batch.columns());
        let mut entry = Vec::new();
        for (row, root) in used.into_iter().zip(roots) {
            let time = times.value(row);
            if input == 0 {
                let seen = time.saturating_sub(self.spec.strict.into());
                self.add(root, seen, WAITING, encoded.row(row), &mut entry)?;
            } else if rows.diff(row) < 0 {
                self.retracted.insert(root, time);
            } else {
                self.retracted.remove(&root);
                self.add(root, time, VERSION, encoded.row(row), &mut entry)?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        // A deletion has no time of its own, so it holds from the earliest time that is still open.
        for (root, time) in std::mem::take(&mut self.retracted) {
            self.add(
                root,
                time.max(tick.late_before),
                DELETION,
                &[],
                &mut Vec::new(),
            )?;
        }
        let (mut passed, mut ready) = (Listing::default(), Ready::default());
        for root in self.trees.take_due(tick.watermark)? {
            self.resolve(root, tick.watermark, &mut passed, &mut ready)?;
            if ready.picks.len() >= BATCH_ROWS {
                self.emit(std::mem::take(&mut ready), output)?;
            }
        }
        self.emit(ready, output)
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.trees.save(epoch)
    }

    fn evict(&mut self) {
        self.trees.evict();
    }

    fn memory(&self) -> usize {
        self.trees.memory()
    }
}
