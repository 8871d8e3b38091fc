//! Reading a relation: its present rows, then its batches one by one.

use std::sync::Arc;

use bytes::Bytes;
use rillway_operators::{BATCH_ROWS, NO_WATERMARK, Rows};

use rillway_state::SnapshotIter;

use super::part::{self, Entry};
use super::{Head, Relation, Shape, fold};
use crate::{Failure, Result};

pub struct Cursor {
    relation: Arc<Relation>,
    place: Place,
}

enum Place {
    Start,
    Snapshot {
        entries: Box<SnapshotIter>,
        head: Head,
    },
    After(u64),
}

/// Some of one batch. A snapshot counts as the last batch that it holds.
pub struct Portion {
    pub batch: u64,
    pub parts: Vec<Part>,
    pub ends_batch: bool,
    pub(super) watermark: i64,
}

/// Rows that are not yet decoded.
pub enum Part {
    Logged(Bytes),
    Snapshot { bytes: Vec<u8>, ends: Vec<usize> },
}

impl Part {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Logged(bytes) => bytes.len(),
            Self::Snapshot { bytes, .. } => bytes.len(),
        }
    }

    pub fn decode(&self, relation: &Relation) -> Result<Rows> {
        match self {
            Self::Logged(bytes) => {
                let rows = part::decode(bytes)?;
                Ok(Rows {
                    batch: part::adapt(rows.batch, &relation.schema)?,
                    ..rows
                })
            }
            Self::Snapshot { bytes, ends } => {
                let starts = [0].into_iter().chain(ends.iter().copied());
                let rows = starts.zip(ends).map(|(start, &end)| &bytes[start..end]);
                relation.decode_rows(rows).map(Rows::inserts)
            }
        }
    }
}

impl Cursor {
    /// Without `after`, starts with the rows that are there at the first read.
    pub fn new(relation: Arc<Relation>, after: Option<u64>) -> Self {
        Self {
            relation,
            place: after.map_or(Place::Start, Place::After),
        }
    }

    /// The last batch that was read whole.
    pub fn after(&self) -> Option<u64> {
        match self.place {
            Place::After(batch) => Some(batch),
            _ => None,
        }
    }

    pub(super) fn is_in_snapshot(&self) -> bool {
        matches!(self.place, Place::Snapshot { .. })
    }

    /// What comes next, up to about `max_bytes`, and no batch of the log past `through`.
    pub fn read(&mut self, max_bytes: usize, through: u64) -> Result<Vec<Portion>> {
        let relation = &self.relation;
        if matches!(self.place, Place::Start) && relation.is_changing() {
            let _no_write = relation.writer.lock();
            let entries = relation.store.snapshot(relation.id).iter();
            self.place = Place::Snapshot {
                entries: Box::new(entries),
                head: relation.head(),
            };
        }
        let head = relation.open_head()?;
        match &mut self.place {
            Place::Snapshot { entries, head } => {
                let portion = read_snapshot(&relation.shape, entries, head, max_bytes)?;
                if portion.ends_batch {
                    self.place = Place::After(portion.batch);
                }
                Ok(vec![portion])
            }
            Place::After(batch) if *batch >= through.min(head.last) => Ok(Vec::new()),
            _ => self.read_log(head, max_bytes, through),
        }
    }

    fn read_log(&mut self, head: Head, max_bytes: usize, through: u64) -> Result<Vec<Portion>> {
        let logged = self
            .relation
            .log
            .read(self.after().unwrap_or(0), max_bytes)?;
        if logged.is_empty() {
            self.follow(head.last + 1, false)?;
            self.place = Place::After(head.last);
        }
        let mut portions = Vec::new();
        for logged in logged {
            let entry = Entry::decode(&logged.payload)?;
            // What replaced the batches up to `through` stands for them.
            if logged.number > through && !(entry.replaces && self.after().is_none()) {
                self.place = Place::After(self.after().unwrap_or(logged.number - 1));
                break;
            }
            self.follow(logged.number, entry.replaces)?;
            self.place = Place::After(logged.number);
            portions.push(Portion {
                batch: logged.number,
                parts: entry.parts.into_iter().map(Part::Logged).collect(),
                ends_batch: true,
                watermark: entry.watermark,
            });
        }
        Ok(portions)
    }

    /// Checks that `batch` comes straight after what was read.
    fn follow(&self, batch: u64, replaces: bool) -> Result<()> {
        let name = &self.relation.name;
        match self.after() {
            Some(_) if replaces => Err(Failure::Fatal(format!(
                "\"{name}\" was overwritten by an EMIT COMPLETE query, so it cannot be read as a \
                 stream. Give it a PRIMARY KEY, or read a materialized view."
            ))),
            Some(after) if batch != after + 1 => Err(Failure::Fatal(format!(
                "\"{name}\" no longer keeps batch {}, which this reader needs next. \
                 Read it again from the start, or give it a longer retention.",
                after + 1
            ))),
            _ => Ok(()),
        }
    }
}

fn read_snapshot(
    shape: &Shape,
    entries: &mut SnapshotIter,
    head: &Head,
    max_bytes: usize,
) -> Result<Portion> {
    let mut portion = Portion {
        batch: head.last,
        parts: Vec::new(),
        ends_batch: false,
        watermark: NO_WATERMARK,
    };
    let mut read = 0;
    while read < max_bytes && !portion.ends_batch {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        while ends.len() < BATCH_ROWS && bytes.len() < max_bytes {
            let Some((key, value)) = entries.next().transpose()? else {
                (portion.ends_batch, portion.watermark) = (true, head.watermark);
                break;
            };
            let (row, copies) = match shape {
                Shape::Multiset => (&key, fold::stored_count(&value)),
                _ => (&value, 1),
            };
            for _ in 0..copies {
                bytes.extend_from_slice(row);
                ends.push(bytes.len());
            }
        }
        read += bytes.len();
        if !ends.is_empty() {
            portion.parts.push(Part::Snapshot { bytes, ends });
        }
    }
    Ok(portion)
}
