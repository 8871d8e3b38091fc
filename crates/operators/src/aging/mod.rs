//! A filter on `now()`, which lets rows in and retracts them as time passes.
//!
//! Each key group has one tree of the changes to come. An entry is a time and a row, and its count
//! is the diff to emit then, so the retraction of a row cancels what its insert scheduled.

#[cfg(test)]
mod tests;

use arrow::array::{BooleanArray, Int8Array};
use arrow::datatypes::{DataType, SchemaRef};
use rillway_keyed::{NEVER, RowCodec, key_groups};

use crate::sorted::{Listing, TIME_BYTES, Trees, columns_of, names_of, read_time, time_bytes};
use crate::{
    Blueprint, Deadlines, Operator, Output, Placement, Result, Routing, Rows, Tick, make_batch,
};

/// Passes a row from the latest of `from` until the earliest of `until`.
#[derive(Clone, Debug)]
pub struct AgingFilter {
    pub schema: SchemaRef,
    pub from: Deadlines,
    pub until: Deadlines,
}

impl AgingFilter {
    fn time_columns(&self) -> Vec<usize> {
        self.from
            .0
            .iter()
            .chain(&self.until.0)
            .map(|deadline| deadline.column)
            .collect()
    }

    fn types(&self) -> Vec<DataType> {
        self.schema
            .fields()
            .iter()
            .map(|field| field.data_type().clone())
            .collect()
    }
}

impl Blueprint for AgingFilter {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let keys = names_of(&self.schema, &self.time_columns());
        format!("AgingFilter: keys [{keys}] against now(); state freed by the clock")
    }

    fn routing(&self, _input: usize) -> Routing {
        Routing::Keys(self.time_columns())
    }

    fn state_signature(&self) -> Option<String> {
        Some(format!(
            "aging {:?} {:?} {:?}",
            self.types(),
            self.from,
            self.until
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        let (codec, trees) = (RowCodec::new(&self.types()), Trees::new(&placement, None));
        Ok(Box::new(Schedule {
            spec: self.clone(),
            codec,
            trees,
        }))
    }
}

struct Schedule {
    spec: AgingFilter,
    codec: RowCodec,
    trees: Trees,
}

impl Schedule {
    fn emit_due(&mut self, now: i64, output: &mut Output) -> Result<()> {
        let (mut due, mut diffs) = (Listing::default(), Vec::new());
        for root in self.trees.take_due(now)? {
            let (first, mut next) = (due.len(), NEVER);
            self.trees.scan(root, &[], |entry, tally| {
                if read_time(entry) > now {
                    next = read_time(entry);
                    return false;
                }
                for _ in 0..tally.count.abs() {
                    due.push(entry, TIME_BYTES as u32);
                    diffs.push(tally.count.signum() as i8);
                }
                true
            })?;
            for index in first..due.len() {
                self.trees.delete(root, due.entry(index))?;
            }
            self.trees.due_by(root, next);
            self.trees.release(root);
        }
        if !diffs.is_empty() {
            let batch = make_batch(&self.spec.schema, self.codec.decode(due.rows())?, due.len())?;
            let diffs = diffs.contains(&-1).then(|| Int8Array::from(diffs));
            output.emit(Rows {
                batch,
                diffs,
                origins: None,
            });
        }
        Ok(())
    }
}

impl Operator for Schedule {
    fn push(&mut self, _input: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        // A row that has come due must be out before its retraction is.
        self.emit_due(tick.now, output)?;
        while self.trees.is_behind() {
            self.emit_due(tick.now, output)?;
        }
        let columns = rows.batch.columns();
        let from = self.spec.from.latest(columns, rows.len())?;
        let until = self.spec.until.earliest(columns, rows.len())?;
        let groups = key_groups(&columns_of(&rows, &self.spec.time_columns()), rows.len());
        let roots = self.trees.open(groups.chunks(1), tick.now)?;
        let encoded = self.codec.encode(columns);
        let (mut passes, mut entry) = (vec![false; rows.len()], Vec::new());
        for (row, &root) in roots.iter().enumerate() {
            let Some((from, until)) = from[row]
                .zip(until[row])
                .filter(|(from, until)| from < until)
            else {
                continue;
            };
            passes[row] = (from..until).contains(&tick.now);
            for (time, diff) in [(from, rows.diff(row)), (until, -rows.diff(row))] {
                if tick.now < time && time != NEVER {
                    entry.clear();
                    entry.extend_from_slice(&time_bytes(time));
                    entry.extend_from_slice(encoded.row(row));
                    self.trees
                        .update(root, &entry, |tally| tally.count += i64::from(diff))?;
                    self.trees.due_by(root, time);
                }
            }
        }
        for root in roots {
            self.trees.release(root);
        }
        output.emit(rows.filter(&BooleanArray::from(passes))?);
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        self.emit_due(tick.now, output)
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

    fn wake_at(&self) -> Option<i64> {
        self.trees.next_due()
    }
}
