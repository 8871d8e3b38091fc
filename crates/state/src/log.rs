//! A log of numbered entries, kept as runs whose key is the number and whose due time is when it was written.
//!
//! A large entry is stored in sections. Their keys go on with the section's index, and a byte that
//! says whether another follows.

use std::sync::Arc;

use bytes::Bytes;
use rillway_keyed::Change;

use crate::Overflow;
use crate::error::{Result, StateError};
use crate::run::{Access, Cursor, Run, RunWriter, Segments};
use crate::shelf::{Listed, Listing, Shelf};

/// An entry, or one section of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    pub number: u64,
    pub section: u32,
    /// Another section follows.
    pub continues: bool,
    /// Microseconds since 1970. It never falls from one entry to the next.
    pub written_at: i64,
    pub payload: Bytes,
}

pub(crate) struct Sections {
    pub earlier: Option<Overflow>,
    pub last: Vec<u8>,
}

/// Numbers rise but may have gaps. Entries show once their commit returns.
#[derive(Clone)]
pub struct Log {
    pub(crate) shelf: Arc<Shelf>,
}

impl Log {
    /// The oldest entry that is not trimmed.
    pub fn first(&self) -> Option<u64> {
        let listing = self.shelf.listing();
        let Listed { slot, run } = listing.runs.first()?;
        let Some(from) = listing.trimmed.filter(|n| *n >= slot.first).map(|n| n + 1) else {
            return Some(slot.first);
        };
        // If the run is damaged, reading from this lower bound reports it.
        let cursor = Cursor::new(run, &from.to_be_bytes(), Access::Cached).ok();
        Some(
            cursor
                .and_then(|c| c.current().map(|entry| number(entry.key)))
                .unwrap_or(from),
        )
    }

    /// The newest entry, unless all are trimmed.
    pub fn last(&self) -> Option<u64> {
        self.shelf
            .listing()
            .runs
            .last()
            .map(|listed| listed.slot.last)
    }

    /// A reader that has not got this far has missed entries, or a gap in the numbers.
    pub fn trimmed_through(&self) -> Option<u64> {
        self.shelf.listing().trimmed
    }

    /// The entries numbered above `after`: at least one if any, and more up to about `max_bytes`.
    pub fn read(&self, after: u64, max_bytes: usize) -> Result<Vec<LogEntry>> {
        self.resume(after, 0, max_bytes)
    }

    /// Like `read`, for a reader that has had this many `sections` of the next entry.
    pub fn resume(&self, after: u64, sections: u32, max_bytes: usize) -> Result<Vec<LogEntry>> {
        let listing = self.shelf.listing();
        let mut entries = Vec::new();
        let Some(from) = after.max(listing.trimmed.unwrap_or(0)).checked_add(1) else {
            return Ok(entries);
        };
        let start = match sections > 0 && from == after + 1 {
            true => section_key(from, sections, false),
            false => from.to_be_bytes().to_vec(),
        };
        let mut bytes = 0;
        let skipped = listing
            .runs
            .partition_point(|listed| listed.slot.last < from);
        for Listed { slot, run } in &listing.runs[skipped..] {
            // Spares reading a large entry only to leave it out.
            let too_large = slot.first == slot.last && bytes + run.info.bytes as usize > max_bytes;
            if too_large && !entries.is_empty() {
                break;
            }
            let mut cursor = Cursor::new(run, &start, Access::Once)?;
            while let Some(entry) = cursor.current() {
                let payload = entry.value.unwrap_or_default();
                bytes += payload.len();
                if bytes > max_bytes && !entries.is_empty() {
                    return Ok(entries);
                }
                let (section, continues) = section(entry.key);
                entries.push(LogEntry {
                    number: number(entry.key),
                    section,
                    continues,
                    written_at: entry.due,
                    payload: cursor.share(payload),
                });
                if bytes >= max_bytes {
                    return Ok(entries);
                }
                cursor.advance()?;
            }
        }
        Ok(entries)
    }

    /// The newest entry that was written before `time` and is not trimmed.
    pub fn last_written_before(&self, time: i64) -> Option<u64> {
        let listing = self.shelf.listing();
        let runs = &listing.runs;
        let (wholly, rest) = runs.split_at(runs.partition_point(|l| l.run.info.due.max < time));
        let mut last = wholly.last().map(|listed| listed.slot.last);
        if let Some(partly) = rest.first() {
            // If the run is damaged the answer is too low, so that less is trimmed.
            let mut note = |key: &[u8]| {
                last = last.max(Some(number(key)));
                true
            };
            let _ = partly
                .run
                .due(i64::MIN, time.saturating_sub(1), &[], &mut note);
        }
        last.filter(|_| last > listing.trimmed)
    }

    /// The stored size. Trimmed entries count until the rest of their run is trimmed too.
    pub fn bytes(&self) -> u64 {
        self.shelf.listing().bytes()
    }
}

fn number(key: &[u8]) -> u64 {
    key.first_chunk().map_or(0, |key| u64::from_be_bytes(*key))
}

fn section_key(number: u64, section: u32, continues: bool) -> Vec<u8> {
    [
        &number.to_be_bytes()[..],
        &section.to_be_bytes(),
        &[u8::from(continues)],
    ]
    .concat()
}

fn section(key: &[u8]) -> (u32, bool) {
    match key.get(8..) {
        Some(&[a, b, c, d, continues]) => (u32::from_be_bytes([a, b, c, d]), continues == 1),
        _ => (0, false),
    }
}

/// Writes `entries` as a run that can follow those of `shelf`.
pub(crate) fn write_run(
    segments: &Arc<Segments>,
    shelf: &Shelf,
    entries: &[(u64, Sections)],
) -> Result<Arc<Run>> {
    let now = rillway_text::now_micros();
    let due = shelf
        .listing()
        .runs
        .last()
        .map_or(now, |listed| listed.run.info.due.max.max(now));
    let mut writer = RunWriter::new(segments, shelf.owner);
    let mut push = |key: &[u8], payload: &[u8]| {
        let value = Some(payload);
        writer.push(Change { key, value, due })
    };
    for (number, Sections { earlier, last }) in entries {
        let mut section = 0;
        for payload in earlier.iter().flat_map(Overflow::iter) {
            push(&section_key(*number, section, true), &payload?)?;
            section += 1;
        }
        match section {
            0 => push(&number.to_be_bytes(), last)?,
            _ => push(&section_key(*number, section, false), last)?,
        }
    }
    writer.finish()
}

/// Checks that `entries` may follow `listing`. Numbers start at 1, since a read starts after one.
pub(crate) fn check_numbers(
    shelf: &Shelf,
    listing: &Listing,
    entries: &[(u64, Sections)],
) -> Result<()> {
    let mut last = listing.last_number().unwrap_or(0);
    for (number, _) in entries {
        if *number <= last {
            let owner = shelf.owner;
            return Err(StateError::Misuse(format!(
                "{owner}: entry {number} cannot follow {last}"
            )));
        }
        last = *number;
    }
    Ok(())
}
