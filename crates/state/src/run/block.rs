//! A block: sorted entries, the offset of every eighth, and the count of those offsets.
//!
//! An entry is `key length, tag, [due], key, value`. The lengths are varints, and the tag is
//! `2 * (value length + 1) + has due`, with 0 for the length part of a tombstone.

use std::ops::Range;

use bytes::Bytes;
use rillway_keyed::{Change, NEVER};

const RESTART_EVERY: usize = 8;

#[derive(Default)]
pub(super) struct BlockBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    entries: usize,
    last_key: Range<usize>,
}

impl BlockBuilder {
    #[inline]
    pub(super) fn push(&mut self, change: Change<'_>) {
        if self.entries.is_multiple_of(RESTART_EVERY) {
            self.restarts.push(self.bytes.len() as u32);
        }
        self.entries += 1;
        let has_due = change.due != NEVER;
        put_varint(&mut self.bytes, change.key.len());
        let value = change.value.map_or(0, |value| value.len() + 1);
        put_varint(&mut self.bytes, 2 * value + usize::from(has_due));
        if has_due {
            self.bytes.extend_from_slice(&change.due.to_le_bytes());
        }
        self.last_key = self.bytes.len()..self.bytes.len() + change.key.len();
        self.bytes.extend_from_slice(change.key);
        self.bytes
            .extend_from_slice(change.value.unwrap_or_default());
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn last_key(&self) -> &[u8] {
        &self.bytes[self.last_key.clone()]
    }

    /// Appends the block to `out` and starts afresh.
    pub(super) fn finish(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.bytes);
        self.restarts.push(self.restarts.len() as u32);
        out.extend(self.restarts.drain(..).flat_map(u32::to_le_bytes));
        self.entries = 0;
        self.last_key = 0..0;
    }
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn take_varint(bytes: &[u8], at: &mut usize) -> usize {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = bytes[*at];
        *at += 1;
        value |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}

/// Where an entry's parts lie in its block.
#[derive(Clone, Copy)]
struct Position {
    key: usize,
    value: usize,
    end: usize,
    live: bool,
    due: i64,
}

/// A position in a block whose checksum has been verified.
#[derive(Default)]
pub(super) struct BlockCursor {
    bytes: Bytes,
    entries_end: usize,
    current: Option<Position>,
}

impl BlockCursor {
    /// Starts at the first entry whose key is at least `from`.
    pub(super) fn new(bytes: Bytes, from: &[u8]) -> Self {
        let restarts = bytes
            .last_chunk()
            .map_or(0, |n| u32::from_le_bytes(*n) as usize);
        let mut cursor = Self {
            entries_end: bytes.len().saturating_sub(4 * (restarts + 1)),
            bytes,
            current: None,
        };
        cursor.seek(from);
        cursor
    }

    /// Moves to the first entry whose key is at least `key`.
    pub(super) fn seek(&mut self, key: &[u8]) {
        let (restarts, _) = self.bytes[self.entries_end..].as_chunks::<4>();
        let restarts = &restarts[..restarts.len().saturating_sub(1)];
        let offset = |restart: &[u8; 4]| u32::from_le_bytes(*restart) as usize;
        let precedes =
            |at: Option<Position>| at.is_some_and(|at| &self.bytes[at.key..at.value] < key);
        let after = restarts.partition_point(|restart| precedes(self.parse(offset(restart))));
        let mut current = self.parse(restarts[..after].last().map_or(0, offset));
        while precedes(current) {
            current = current.and_then(|at| self.parse(at.end));
        }
        self.current = current;
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.current = self.current.and_then(|at| self.parse(at.end));
    }

    #[inline]
    pub(super) fn current(&self) -> Option<Change<'_>> {
        self.current.map(|at| Change {
            key: &self.bytes[at.key..at.value],
            value: at.live.then(|| &self.bytes[at.value..at.end]),
            due: at.due,
        })
    }

    /// Part of the current entry, without a copy.
    pub(super) fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    #[inline]
    fn parse(&self, mut at: usize) -> Option<Position> {
        if at >= self.entries_end {
            return None;
        }
        let key_length = take_varint(&self.bytes, &mut at);
        let tag = take_varint(&self.bytes, &mut at);
        let mut due = NEVER;
        if tag % 2 == 1 {
            due = i64::from_le_bytes(*self.bytes[at..].first_chunk()?);
            at += 8;
        }
        Some(Position {
            key: at,
            value: at + key_length,
            end: at + key_length + (tag / 2).saturating_sub(1),
            live: tag >= 2,
            due,
        })
    }
}
