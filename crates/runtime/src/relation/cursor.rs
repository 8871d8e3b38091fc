//! Reading a relation: its present rows, then its batches one by one.
//!
//! A snapshot does not outlive the process. A reader that stopped within one has had the rows up to
//! some key, as they were after some batch. To go on, it takes a new snapshot, reads the changes to
//! those keys from the batches in between, and then the rest of the new snapshot.

use std::sync::Arc;

use arrow::array::BooleanArray;
use bytes::Bytes;
use rillway_connectors::Position;
use rillway_operators::{NO_WATERMARK, Rows};

use super::part::{self, Entry};
use super::present::Present;
use super::{Head, Relation};
use crate::{Failure, Result};

pub struct Cursor {
    relation: Arc<Relation>,
    /// The last batch that was read whole.
    after: Option<u64>,
    /// How much of the next one was read.
    sections: u32,
    /// Only the rows with keys up to this one have been given.
    last_key: Option<Bytes>,
    present: Option<Present>,
}

/// Some of one batch. A snapshot counts as the last batch that it holds.
pub struct Portion {
    pub batch: u64,
    pub parts: Vec<Part>,
    pub ends_batch: bool,
    pub(super) section: u32,
    pub(super) watermark: i64,
}

/// Rows that are not yet decoded.
pub enum Part {
    /// With `last_key`, the rows above it are left out.
    Logged {
        bytes: Bytes,
        last_key: Option<Bytes>,
    },
    Snapshot {
        bytes: Vec<u8>,
        ends: Vec<usize>,
    },
}

impl Part {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Logged { bytes, .. } => bytes.len(),
            Self::Snapshot { bytes, .. } => bytes.len(),
        }
    }

    pub fn decode(&self, relation: &Relation) -> Result<Rows> {
        match self {
            Self::Logged { bytes, last_key } => {
                let rows = part::decode_as(bytes, &relation.schema)?;
                let Some(last_key) = last_key else {
                    return Ok(rows);
                };
                let keys = relation.layout.keys(&rows.batch);
                let given = keys.iter().map(|key| Some(key <= &last_key[..]));
                Ok(rows.filter(&BooleanArray::from_iter(given))?)
            }
            Self::Snapshot { bytes, ends } => {
                let starts = [0].into_iter().chain(ends.iter().copied());
                let rows = starts.zip(ends).map(|(start, &end)| &bytes[start..end]);
                relation.layout.decode(rows).map(Rows::inserts)
            }
        }
    }
}

impl Cursor {
    /// Without `after`, starts with the rows that are there at the first read.
    pub fn new(relation: Arc<Relation>, after: Option<u64>) -> Self {
        Self {
            relation,
            after,
            sections: 0,
            last_key: None,
            present: None,
        }
    }

    pub(super) fn resume(relation: Arc<Relation>, position: &[u8]) -> Result<Self> {
        let mut cursor = Self::new(relation, Relation::batch_at(position));
        if let Some(partway @ [_, ..]) = position.get(size_of::<u64>()..) {
            let (sections, last_key): (_, Option<&[u8]>) = postcard::from_bytes(partway)?;
            (cursor.sections, cursor.last_key) = (sections, last_key.map(Bytes::copy_from_slice));
        }
        Ok(cursor)
    }

    pub(super) fn position(&self) -> Position {
        let mut position = Relation::position_after(self.after);
        if self.is_partway() {
            rillway_keyed::write_value(&(self.sections, self.last_key.as_deref()), &mut position);
        }
        position
    }

    /// The batch whose rows, and no others, have been given.
    pub(super) fn whole_through(&self) -> Option<u64> {
        self.after.filter(|_| !self.is_partway())
    }

    /// Whether it is within a snapshot or a batch.
    pub(super) fn is_partway(&self) -> bool {
        self.last_key.is_some() || self.is_mid_batch()
    }

    pub(super) fn is_mid_batch(&self) -> bool {
        self.sections > 0
    }

    /// A position cannot say how many copies of one row were given.
    pub(super) fn has_position(&self) -> bool {
        (self.present.as_ref()).is_none_or(|present| present.copies <= 0)
    }

    /// What comes next, up to about `max_bytes`, and no batch of the log past `through`.
    pub fn read(&mut self, max_bytes: usize, through: u64) -> Result<Vec<Portion>> {
        let head = self.relation.open_head()?;
        let starts = self.after.is_none() && self.relation.is_changing();
        if self.present.is_none() && (starts || self.last_key.is_some()) {
            let present = Present::after(&self.relation, self.last_key.get_or_insert_default())?;
            self.after.get_or_insert(present.head.last);
            self.present = Some(present);
        }
        match &mut self.present {
            Some(Present { head, .. }) if self.after < Some(head.last) => {
                let head = *head;
                self.read_log(head, max_bytes, head.last)
            }
            Some(present) => {
                let portion = read_snapshot(present, max_bytes)?;
                self.last_key = (!portion.ends_batch).then(|| present.key.clone());
                self.present.take_if(|_| portion.ends_batch);
                Ok(vec![portion])
            }
            None => self.read_log(head, max_bytes, through.min(head.last)),
        }
    }

    fn read_log(&mut self, head: Head, max_bytes: usize, through: u64) -> Result<Vec<Portion>> {
        if self.after >= Some(through) {
            return Ok(Vec::new());
        }
        let log = &self.relation.log;
        let logged = log.resume(self.after.unwrap_or(0), self.sections, max_bytes)?;
        if logged.is_empty() {
            self.follow(head.last + 1, false)?;
            self.after = Some(head.last);
        }
        let mut portions = Vec::new();
        for logged in logged {
            let entry = Entry::decode(&logged.payload)?;
            // What replaced the batches up to `through` stands for them.
            if logged.number > through && !(entry.replaces && self.after.is_none()) {
                self.after.get_or_insert(logged.number - 1);
                break;
            }
            // A query commits between batches, so it must get the chance before a large one.
            if logged.section == 0 && logged.continues && !portions.is_empty() {
                break;
            }
            self.follow(logged.number, entry.replaces)?;
            (self.after, self.sections) = match logged.continues {
                true => (Some(logged.number - 1), logged.section + 1),
                false => (Some(logged.number), 0),
            };
            let part = |bytes| Part::Logged {
                bytes,
                last_key: self.last_key.clone(),
            };
            portions.push(Portion {
                batch: logged.number,
                parts: entry.parts.into_iter().map(part).collect(),
                ends_batch: !logged.continues,
                section: logged.section,
                watermark: entry.watermark,
            });
        }
        Ok(portions)
    }

    /// Checks that `batch` comes straight after what was read.
    fn follow(&self, batch: u64, replaces: bool) -> Result<()> {
        let name = &self.relation.name;
        match self.after {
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

fn read_snapshot(present: &mut Present, max_bytes: usize) -> Result<Portion> {
    let (mut parts, mut bytes) = (Vec::new(), 0);
    while bytes < max_bytes
        && let Some(part) = present.next_part()?
    {
        bytes += part.bytes();
        parts.push(part);
    }
    Ok(Portion {
        batch: present.head.last,
        parts,
        ends_batch: present.ended,
        section: 0,
        watermark: match present.ended {
            true => present.head.watermark,
            false => NO_WATERMARK,
        },
    })
}
