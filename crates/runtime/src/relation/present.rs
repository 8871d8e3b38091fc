//! The present rows of a relation that has a snapshot: all of them, or those with given keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use bytes::Bytes;
use rillway_operators::BATCH_ROWS;
use rillway_state::StateError;

use super::{Head, Part, Relation, Shape, fold};
use crate::Result;

/// Small enough that several workers share a step's rows.
const PART_BYTES: usize = 1 << 20;

type Entries = Box<dyn Iterator<Item = Result<(Bytes, Bytes), StateError>> + Send>;

/// Rows in the order of their keys, as they were after one batch.
pub(super) struct Present {
    pub head: Head,
    entries: Entries,
    is_multiset: bool,
    /// The last that was taken from `entries`.
    pub key: Bytes,
    row: Bytes,
    /// How many times `row` has yet to be given.
    pub copies: i64,
    pub ended: bool,
}

impl Present {
    /// The rows whose keys are above `key`.
    pub fn after(relation: &Relation, key: &[u8]) -> Result<Self> {
        let (snapshot, head) = relation.snapshot()?;
        let entries = snapshot.starting_at(&[key, &[0]].concat());
        Ok(Self {
            key: Bytes::copy_from_slice(key),
            ..Self::new(relation, head, Box::new(entries))
        })
    }

    fn new(relation: &Relation, head: Head, entries: Entries) -> Self {
        Self {
            head,
            entries,
            is_multiset: matches!(relation.shape, Shape::Multiset { .. }),
            key: Bytes::new(),
            row: Bytes::new(),
            copies: 0,
            ended: false,
        }
    }

    pub fn next_part(&mut self) -> Result<Option<Part>> {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        while !self.ended && ends.len() < BATCH_ROWS && bytes.len() < PART_BYTES {
            if self.copies > 0 {
                self.copies -= 1;
                bytes.extend_from_slice(&self.row);
                ends.push(bytes.len());
            } else if let Some((key, value)) = self.entries.next().transpose()? {
                (self.row, self.copies) = match self.is_multiset {
                    true => (key.clone(), fold::stored_count(&value)),
                    false => (value, 1),
                };
                self.key = key;
            } else {
                self.ended = true;
            }
        }
        Ok((!ends.is_empty()).then_some(Part::Snapshot { bytes, ends }))
    }
}

/// The rows that have given values in the first key columns.
pub struct Lookup {
    relation: Arc<Relation>,
    rows: Present,
}

impl Lookup {
    /// Reads the disk.
    pub fn next_batch(&mut self) -> Result<RecordBatch> {
        match self.rows.next_part()? {
            Some(part) => Ok(part.decode(&self.relation)?.batch),
            None => Ok(RecordBatch::new_empty(self.relation.schema())),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.rows.ended
    }
}

impl Relation {
    /// The columns that rows are stored by, for as long as equal values have equal bytes.
    pub fn lookup_columns(&self) -> &[usize] {
        let columns = &self.layout.key_columns;
        let is_exact = |column: &&usize| is_exact(self.schema.field(**column).data_type());
        &columns[..columns.iter().take_while(is_exact).count()]
    }

    /// `values` holds an array for each of the first `lookup_columns`, with a row for each search.
    pub fn look_up(self: &Arc<Self>, values: &[ArrayRef]) -> Result<Lookup> {
        let prefixes = self.layout.key_prefixes(values);
        let mut prefixes: Vec<_> = prefixes.iter().map(<[u8]>::to_vec).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        let (snapshot, head) = self.snapshot()?;
        let entries = (prefixes.into_iter()).flat_map(move |prefix| snapshot.with_prefix(&prefix));
        Ok(Lookup {
            rows: Present::new(self, head, Box::new(entries)),
            relation: self.clone(),
        })
    }
}

fn is_exact(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested()
}
