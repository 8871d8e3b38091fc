//! How far each file has been read, kept in its stored form so that a position is one copy.

use std::collections::{HashMap, HashSet};

use crate::Position;

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub offset: u64,
    /// The file's modification time when it was last read.
    pub modified: i64,
    /// Of the bytes before `offset`.
    pub fingerprint: u64,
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
        Some(Progress {
            offset: u64::from_le_bytes(offset),
            modified: i64::from_le_bytes(modified),
            fingerprint: u64::from_le_bytes(fingerprint),
        })
    }

    pub fn set(&mut self, id: u64, progress: Progress) {
        let entry = [
            id,
            progress.offset,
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

    /// Forgets the files that are gone.
    pub fn retain(&mut self, present: &HashSet<u64>) {
        let before = self.entries.len();
        self.entries.retain(|entry| present.contains(&id_of(entry)));
        if self.entries.len() < before {
            *self = Self::from_entries(std::mem::take(&mut self.entries));
        }
    }
}

fn id_of(entry: &Entry) -> u64 {
    u64::from_le_bytes(entry[0])
}
