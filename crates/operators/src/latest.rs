//! Turns upserts and deletions by key into inserts and retractions of whole rows.

use arrow::array::{Array, BooleanArray, UInt32Array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, SchemaRef};
use rillway_keyed::{Cache, KeyCodec, Keys, RowCodec, Slot, Value, Values};

use crate::accumulate::Blob;
use crate::sorted::{columns_of, names_of, types_of};
use crate::{BATCH_ROWS, Blueprint, Cause, Operator, Output, Placement, Result};
use crate::{Routing, Rows, Tick, make_batch};

const ROWS_SPACE: u8 = 0;
const KEYLESS_SPACE: u8 = 1;

/// Keeps each key's row. An insert replaces it, and a retraction deletes it whatever its other
/// columns hold, so a change that comes twice gives nothing the second time.
///
/// Rows whose key is all NULL have no key: they are counted, and a retraction must equal one.
#[derive(Clone, Debug)]
pub struct Latest {
    pub keys: Vec<usize>,
    pub schema: SchemaRef,
}

impl Latest {
    fn row_types(&self) -> Vec<DataType> {
        types_of(&self.schema, &Vec::from_iter(0..self.schema.fields().len()))
    }
}

impl Blueprint for Latest {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let keys = names_of(&self.schema, &self.keys);
        format!("Latest: keys [{keys}]; keeps each key's row until it is deleted")
    }

    fn routing(&self, _: usize) -> Routing {
        Routing::Keys(self.keys.clone())
    }

    fn state_signature(&self) -> Option<String> {
        Some(format!("latest {:?} {:?}", self.keys, self.row_types()))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(LatestRows {
            key_codec: KeyCodec::new(&types_of(&self.schema, &self.keys)),
            row_codec: RowCodec::new(&self.row_types()),
            rows: placement.cache(ROWS_SPACE, Values::default()),
            keyless: placement.cache(KEYLESS_SPACE, Values::default()),
            spec: self.clone(),
        }))
    }
}

impl Value for Blob {
    fn heap_bytes(&self) -> usize {
        Blob::heap_bytes(self)
    }
}

/// Invariant: between calls, `rows` holds no empty row and `keyless` no count of zero.
struct LatestRows {
    spec: Latest,
    key_codec: KeyCodec,
    row_codec: RowCodec,
    rows: Cache<Values<Blob>>,
    /// The copies of each row that has no key.
    keyless: Cache<Values<u64>>,
}

/// What one batch does to the table, in order.
#[derive(Default)]
struct Changes {
    /// The input row behind each change.
    causes: Vec<u32>,
    diffs: Vec<i8>,
    /// The row of each retraction.
    retracted: Keys,
}

impl Changes {
    fn insert(&mut self, cause: usize) {
        self.causes.push(cause as u32);
        self.diffs.push(1);
    }

    fn retract(&mut self, cause: usize, row: &[u8]) {
        self.causes.push(cause as u32);
        self.diffs.push(-1);
        self.retracted.push(&[row]);
    }
}

impl LatestRows {
    fn apply_keyed(&mut self, rows: &Rows) -> Result<Changes> {
        let key_columns = columns_of(rows, &self.spec.keys);
        let keys = self.key_codec.encode(&key_columns, rows.len());
        let encoded = self.row_codec.encode(rows.batch.columns());
        let slots = self.rows.open(keys.iter())?;
        let mut changes = Changes::default();
        let mut deleted: Vec<Slot> = Vec::new();
        for (row, &slot) in slots.iter().enumerate() {
            let is_deletion = rows.diff(row) < 0;
            let new = if is_deletion { &[] } else { encoded.row(row) };
            let mut held = self.rows.get_mut(slot);
            if **held != *new {
                if !held.is_empty() {
                    changes.retract(row, &held);
                }
                if !is_deletion {
                    changes.insert(row);
                }
                held.set(new);
            }
            deleted.extend(is_deletion.then_some(slot));
        }
        for slot in deleted {
            if self.rows.get(slot).is_empty() {
                self.rows.remove(slot);
            }
        }
        Ok(changes)
    }

    fn apply_keyless(&mut self, rows: &Rows, output: &mut Output) -> Result<Changes> {
        let no_key = self
            .key_codec
            .encode(&columns_of(&rows.slice(0, 1), &self.spec.keys), 1);
        let encoded = self.row_codec.encode(rows.batch.columns());
        let mut keys = Keys::default();
        encoded
            .iter()
            .for_each(|row| keys.push(&[no_key.row(0), row]));
        let slots = self.keyless.open(keys.iter())?;
        let (mut changes, mut unknown) = (Changes::default(), Vec::new());
        for (row, &slot) in slots.iter().enumerate() {
            let mut copies = self.keyless.get_mut(slot);
            if rows.diff(row) > 0 {
                *copies += 1;
                changes.insert(row);
            } else if *copies > 0 {
                *copies -= 1;
                changes.retract(row, encoded.row(row));
            } else {
                unknown.push(row as u32);
            }
        }
        for slot in slots {
            if *self.keyless.get(slot) == 0 {
                self.keyless.remove(slot);
            }
        }
        output.reject(
            Cause::Failed,
            "it has no key, and takes back a row that the table does not hold. Give the table a PRIMARY KEY",
            rows.take(&unknown.into())?,
        );
        Ok(changes)
    }

    fn emit(&self, rows: &Rows, changes: Changes, output: &mut Output) -> Result<()> {
        let causes = UInt32Array::from(changes.causes);
        let old = self.row_codec.decode(changes.retracted.iter())?;
        let mut retractions = 0..;
        let picks: Vec<_> = (causes.values().iter().zip(&changes.diffs))
            .map(|(&cause, &diff)| match diff {
                1 => (0, cause as usize),
                _ => (1, retractions.next().unwrap_or_default()),
            })
            .collect();
        let old = make_batch(&self.spec.schema, old, changes.retracted.len())?;
        let new = make_batch(&self.spec.schema, rows.batch.columns().to_vec(), rows.len())?;
        let columns = (new.columns().iter().zip(old.columns()))
            .map(|(new, old)| interleave(&[new, old], &picks))
            .collect::<Result<_, _>>()?;
        let origins = rows.origins.as_ref().map(|origins| {
            let of_causes = causes.values().iter();
            of_causes.map(|&row| origins.value(row as usize)).collect()
        });
        output.emit(Rows {
            batch: make_batch(&self.spec.schema, columns, picks.len())?,
            diffs: Some(changes.diffs.into()),
            origins,
        });
        Ok(())
    }
}

impl Operator for LatestRows {
    fn push(&mut self, _: usize, mut rows: Rows, _: &Tick, output: &mut Output) -> Result<()> {
        let keys = columns_of(&rows, &self.spec.keys);
        if keys.iter().all(|key| key.null_count() > 0) {
            let has_key = |row: usize| keys.iter().any(|key| key.is_valid(row));
            let with_key = |wanted: bool| -> BooleanArray {
                (0..rows.len())
                    .map(|row| Some(has_key(row) == wanted))
                    .collect()
            };
            for keyless in rows.filter(&with_key(false))?.chunks(BATCH_ROWS) {
                let changes = self.apply_keyless(&keyless, output)?;
                self.emit(&keyless, changes, output)?;
            }
            rows = rows.filter(&with_key(true))?;
        }
        // Half batches, so that a retraction and the row that replaces it go out in one.
        for keyed in rows.chunks(BATCH_ROWS / 2) {
            let changes = self.apply_keyed(&keyed)?;
            self.emit(&keyed, changes, output)?;
        }
        Ok(())
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.rows.save(epoch)?;
        Ok(self.keyless.save(epoch)?)
    }

    fn evict(&mut self) {
        self.rows.evict();
        self.keyless.evict();
    }

    fn memory(&self) -> usize {
        self.rows.memory() + self.keyless.memory()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::testing::{Chain, Event, Table, event_schema, inserts, lines, sorted, with_diffs};

    #[test]
    fn the_result_is_each_keys_last_row() {
        for seed in 0..20 {
            let mut random = StdRng::seed_from_u64(seed);
            let latest = Latest {
                keys: vec![1],
                schema: event_schema(),
            };
            let mut chain = Chain::new(vec![Arc::new(latest)], 2);
            let (mut result, mut expected) = (Table::default(), BTreeMap::new());
            for _ in 0..20 {
                let (mut events, mut diffs) = (Vec::new(), Vec::new());
                for _ in 0..random.random_range(1..12) {
                    let key = format!("k{}", random.random_range(0..5));
                    let event = Event::new(0, &key, random.random_range(0..3));
                    let diff = if random.random_bool(0.3) { -1 } else { 1 };
                    match diff {
                        1 => expected.insert(key, event.clone()),
                        _ => expected.remove(&key),
                    };
                    events.push(event);
                    diffs.push(diff);
                }
                result.apply(&chain.step(vec![with_diffs(inserts(&events), diffs)], 0));
                let rows: Vec<_> = expected.values().cloned().collect();
                assert_eq!(result.lines(), sorted(lines(&inserts(&rows))));
                chain.disturb(&mut random);
            }
            assert_eq!(chain.stored_keys(), expected.len());
        }
    }
}
