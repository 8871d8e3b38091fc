//! How far each file has been read, kept in its stored form so that a position is one copy.

use std::collections::HashMap;

use crate::Position;

/// Stored in the top bits of the offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The offset counts the file's own bytes.
    Bytes = 0,
    /// The offset counts its rows, or the bytes that it unpacks to. It must not even grow.
    Inside = 1,
    /// The offset was its size, and all of it is read.
    Whole = 2,
    /// It was too old to be read.
    Skipped = 3,
}

const STAGE_SHIFT: u32 = 62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub offset: u64,
    /// The file's modification time when it was last read.
    pub modified: i64,
    /// Of the bytes before `offset`, or of the whole file at the stage `Inside`.
    pub fingerprint: u64,
}

impl Progress {
    /// For a file that nothing has been read from.
    pub fn none(stage: Stage, modified: i64) -> Self {
        Self {
            stage,
            offset: 0,
            modified,
            fingerprint: 0,
        }
    }
}

/// A file's id and its progress, each little-endian.
type Entry = [[u8; 8]; 4];

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    places: HashMap<u64, usize>,
}

impl Ledger {
    pub fn from_position(position: &[u8]) -> Option<Self> {
        let (words, []) = position.as_chunks() else {
            return None;
        };
        let (entries, []) = words.as_chunks() else {
            return None;
        };
        Some(Self::from_entries(entries.to_vec()))
    }

    fn from_entries(entries: Vec<Entry>) -> Self {
        Self {
            places: entries.iter().map(id_of).zip(0..).collect(),
            entries,
        }
    }

    pub fn position(&self) -> Position {
        self.entries.as_flattened().as_flattened().to_vec()
    }

    pub fn get(&self, id: u64) -> Option<Progress> {
        let [_, offset, modified, fingerprint] = self.entries[*self.places.get(&id)?];
        let offset = u64::from_le_bytes(offset);
        let stages = [Stage::Bytes, Stage::Inside, Stage::Whole, Stage::Skipped];
        Some(Progress {
            stage: stages[(offset >> STAGE_SHIFT) as usize],
            offset: offset & ((1 << STAGE_SHIFT) - 1),
            modified: i64::from_le_bytes(modified),
            fingerprint: u64::from_le_bytes(fingerprint),
        })
    }

    pub fn set(&mut self, id: u64, progress: Progress) {
        let entry = [
            id,
            progress.offset | (progress.stage as u64) << STAGE_SHIFT,
            progress.modified as u64,
            progress.fingerprint,
        ]
        .map(u64::to_le_bytes);
        let place = *self.places.entry(id).or_insert(self.entries.len());
        match self.entries.get_mut(place) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
    }

    /// The latest modification time of any file.
    pub fn newest(&self) -> Option<i64> {
        let times = self.entries.iter().map(|entry| entry[2]);
        times.map(i64::from_le_bytes).max()
    }

    pub fn retain(&mut self, keeps: impl Fn(u64) -> bool) {
        let before = self.entries.len();
        self.entries.retain(|entry| keeps(id_of(entry)));
        if self.entries.len() < before {
            *self = Self::from_entries(std::mem::take(&mut self.entries));
        }
    }
}

fn id_of(entry: &Entry) -> u64 {
    u64::from_le_bytes(entry[0])
}
