//! Finds entries of a run by key and by due time.

use std::sync::Arc;

use super::block::BlockCursor;
use super::reader::{Access, Reader};
use super::{Origin, Piece, Run, due_key, filter, group_of};
use crate::error::Result;

/// A key that a batched read is still looking for.
pub(crate) struct Probe<'a> {
    pub key: &'a [u8],
    pub hash: u64,
    /// Its place in the batch.
    pub index: usize,
    /// Set at the key's newest entry, which may be a tombstone.
    pub resolved: bool,
}

impl Run {
    /// Resolves the `probes` that this run has. They are sorted by key, so no part is read twice.
    pub(crate) fn get(
        self: &Arc<Self>,
        mut probes: &mut [Probe<'_>],
        found: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<()> {
        if let Some(Origin { groups, .. }) = &self.info.origin {
            let first = |group| probes.partition_point(|probe| group_of(probe.key) < group);
            let shown = first(groups.start)..first(groups.end);
            probes = &mut probes[shown];
        }
        let reader = Reader::new(self, Access::Cached);
        let mut pieces = reader.pieces()?;
        while let Some(first) = probes.first() {
            pieces = &pieces[pieces.partition_point(|piece| &piece.last_key[..] < first.key)..];
            let Some(piece) = pieces.first() else { break };
            let within = probes.partition_point(|probe| probe.key <= &piece.last_key[..]);
            let (these, rest) = probes.split_at_mut(within);
            get_in_piece(&reader, piece, these, found)?;
            probes = rest;
        }
        Ok(())
    }

    /// Calls `found` with the key of each entry that is due in `(after, until]`. Pieces that
    /// lie before `from`, or after a key that `found` refuses, are not read.
    pub(crate) fn due(
        self: &Arc<Self>,
        after: i64,
        until: i64,
        from: &[u8],
        found: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        if after >= until || !self.info.due.overlaps(after, until) {
            return Ok(());
        }
        let reader = Reader::new(self, Access::Cached);
        let groups = self.info.origin.as_ref().map(|origin| &origin.groups);
        let mut pieces = reader.pieces()?;
        if let Some(groups) = groups {
            let first = |group| pieces.partition_point(|piece| group_of(&piece.last_key) < group);
            pieces = &pieces[first(groups.start)..pieces.len().min(first(groups.end) + 1)];
        }
        for piece in pieces
            .iter()
            .filter(|piece| piece.due.overlaps(after, until) && &piece.last_key[..] >= from)
        {
            let (quiet_after, quiet_before) = *piece.quiet.lock();
            if after < quiet_after || until >= quiet_before {
                let mut wanted = true;
                let mut offer = |key: &[u8]| wanted &= !self.info.shows(key) || found(key);
                let next = due_in_piece(&reader, piece, after, until, &mut offer)?;
                *piece.quiet.lock() = (until, next);
                if !wanted {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn get_in_piece(
    reader: &Reader,
    piece: &Piece,
    probes: &mut [Probe<'_>],
    found: &mut dyn FnMut(usize, &[u8]),
) -> Result<()> {
    let filter = reader.index_part(piece.filter)?;
    let mut passing = (probes.iter_mut())
        .filter(|probe| filter::may_contain(&filter, probe.hash))
        .peekable();
    if passing.peek().is_none() {
        return Ok(());
    }
    let mut index = BlockCursor::new(reader.index_part(piece.key_index)?, &[]);
    let mut open: Option<BlockCursor> = None;
    for probe in passing {
        match &mut open {
            Some(block) if index.current().is_some_and(|last| probe.key <= last.key) => {
                block.seek(probe.key);
            }
            _ => {
                index.seek(probe.key);
                open = reader.block(&index, probe.key)?;
            }
        }
        if let Some(entry) = open.as_ref().and_then(BlockCursor::current)
            && entry.key == probe.key
        {
            probe.resolved = true;
            if let Some(value) = entry.value {
                found(probe.index, value);
            }
        }
    }
    Ok(())
}

/// Returns the first due time after `until`.
fn due_in_piece(
    reader: &Reader,
    piece: &Piece,
    after: i64,
    until: i64,
    found: &mut dyn FnMut(&[u8]),
) -> Result<i64> {
    let from = due_key(after + 1);
    let mut index = BlockCursor::new(reader.index_part(piece.due_index)?, &from);
    while let Some(mut block) = reader.block(&index, &from)? {
        while let Some(entry) = block.current() {
            let due = entry
                .key
                .first_chunk()
                .map_or(i64::MAX, |key| i64::from_be_bytes(*key) ^ i64::MIN);
            if due > until {
                return Ok(due);
            }
            found(entry.value.unwrap_or_default());
            block.advance();
        }
        index.advance();
    }
    Ok(i64::MAX)
}
