//! Reads runs in key order, alone or merged.

use std::sync::Arc;

use bytes::Bytes;
use rillway_keyed::Change;

use super::block::BlockCursor;
use super::reader::{Access, Reader};
use super::{Run, RunWriter};
use crate::error::Result;

pub(crate) struct Cursor {
    reader: Reader,
    next_piece: usize,
    /// At the block after the current one.
    index: BlockCursor,
    block: BlockCursor,
}

impl Cursor {
    /// Starts at the first key that is at least `from`.
    pub(crate) fn new(run: &Arc<Run>, from: &[u8], access: Access) -> Result<Self> {
        let first = (run.info.origin.as_ref()).map(|origin| [origin.groups.start as u8]);
        let from = first.as_ref().map_or(from, |first| from.max(first));
        let reader = Reader::new(run, access);
        let mut cursor = Self {
            next_piece: reader
                .pieces()?
                .partition_point(|piece| &piece.last_key[..] < from),
            reader,
            index: BlockCursor::default(),
            block: BlockCursor::default(),
        };
        cursor.fill(from)?;
        Ok(cursor)
    }

    #[inline]
    pub(crate) fn current(&self) -> Option<Change<'_>> {
        self.block.current()
    }

    /// Part of the current entry, without a copy.
    pub(crate) fn share(&self, part: &[u8]) -> Bytes {
        self.block.share(part)
    }

    pub(crate) fn advance(&mut self) -> Result<()> {
        self.block.advance();
        self.fill(&[])
    }

    fn fill(&mut self, from: &[u8]) -> Result<()> {
        while self.block.current().is_none() {
            if let Some(block) = self.reader.block(&self.index, from)? {
                self.block = block;
                self.index.advance();
            } else if let Some(piece) = self.reader.pieces()?.get(self.next_piece) {
                self.index = BlockCursor::new(self.reader.index_part(piece.key_index)?, from);
                self.next_piece += 1;
            } else {
                break;
            }
        }
        let info = &self.reader.run.info;
        if info.origin.is_some() && self.current().is_some_and(|entry| !info.shows(entry.key)) {
            (self.index, self.block) = Default::default();
            self.next_piece = usize::MAX;
        }
        Ok(())
    }
}

/// The newest entry of each key in several runs, tombstones included.
pub(crate) struct Merge {
    /// Oldest first.
    cursors: Vec<Cursor>,
    /// The cursors that have an entry. The last has the least key and, among equals, is the newest.
    order: Vec<usize>,
    fresh_bytes: u64,
}

impl Merge {
    /// `runs` are oldest first.
    pub(crate) fn new<'a>(
        runs: impl IntoIterator<Item = &'a Arc<Run>>,
        from: &[u8],
        access: Access,
    ) -> Result<Self> {
        let mut fresh_bytes = 0;
        let cursors = runs.into_iter().map(|run| {
            fresh_bytes += run.info.fresh_bytes;
            Cursor::new(run, from, access)
        });
        let mut merge = Self {
            cursors: cursors.collect::<Result<_>>()?,
            order: Vec::new(),
            fresh_bytes,
        };
        (0..merge.cursors.len()).for_each(|cursor| merge.enqueue(cursor));
        Ok(merge)
    }

    #[inline]
    pub(crate) fn cursor(&self) -> Option<&Cursor> {
        self.order.last().map(|first| &self.cursors[*first])
    }

    #[inline]
    pub(crate) fn current(&self) -> Option<Change<'_>> {
        self.cursor()?.current()
    }

    pub(crate) fn advance(&mut self) -> Result<()> {
        let Some(newest) = self.order.pop() else {
            return Ok(());
        };
        while let Some(&older) = self.order.last()
            && self.key(older) == self.key(newest)
        {
            self.order.pop();
            self.cursors[older].advance()?;
            self.enqueue(older);
        }
        self.cursors[newest].advance()?;
        self.enqueue(newest);
        Ok(())
    }

    /// Writes all that is left. `go_on` is asked now and then.
    pub(crate) fn write(
        mut self,
        writer: &mut RunWriter,
        drop_tombstones: bool,
        go_on: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut entries = 0_u64;
        writer.add_fresh(self.fresh_bytes);
        while let Some(entry) = self.current() {
            if entries.is_multiple_of(1024) {
                go_on()?;
            }
            if entry.value.is_some() || !drop_tombstones {
                writer.push(entry)?;
            }
            self.advance()?;
            entries += 1;
        }
        Ok(())
    }

    #[inline]
    fn key(&self, cursor: usize) -> Option<&[u8]> {
        self.cursors[cursor].current().map(|entry| entry.key)
    }

    fn enqueue(&mut self, cursor: usize) {
        let key @ Some(_) = self.key(cursor) else {
            return;
        };
        let comes_later =
            |other: &usize| self.key(*other).cmp(&key).then(cursor.cmp(other)).is_gt();
        // One run often supplies many keys in a row.
        let place = match self.order.last().is_none_or(comes_later) {
            true => self.order.len(),
            false => self.order.partition_point(comes_later),
        };
        self.order.insert(place, cursor);
    }
}
