//! Reads the parts of a run and verifies their checksums.

use std::cell::OnceCell;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::block::BlockCursor;
use super::cache::Cache;
use super::{Extent, Piece, Run, checksum};
use crate::error::{IoContext, Result, StateError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Cached,
    /// For a scan, which would only push useful blocks out of the cache.
    Once,
}

/// One read of a run. Only readers hold files open, so any number of runs needs few descriptors.
pub(super) struct Reader {
    pub run: Arc<Run>,
    access: Access,
    file: OnceCell<File>,
}

impl Reader {
    pub(super) fn new(run: &Arc<Run>, access: Access) -> Self {
        Self {
            run: Arc::clone(run),
            access,
            file: OnceCell::new(),
        }
    }

    pub(super) fn pieces(&self) -> Result<&[Piece]> {
        if let Some(pieces) = self.run.pieces.get() {
            return Ok(pieces);
        }
        let directory = self.read(self.run.info.directory)?;
        let pieces = postcard::from_bytes(&directory).map_err(|error| self.damaged(error))?;
        Ok(self.run.pieces.get_or_init(|| pieces))
    }

    /// An index or a filter.
    pub(super) fn index_part(&self, extent: Extent) -> Result<Bytes> {
        self.through(&self.run.segments.index_cache, extent)
    }

    /// The block that `index` is at, from its first key that is at least `from`.
    pub(super) fn block(&self, index: &BlockCursor, from: &[u8]) -> Result<Option<BlockCursor>> {
        let Some(entry) = index.current() else {
            return Ok(None);
        };
        let extent = entry.value.and_then(Extent::from_bytes);
        let extent = extent.ok_or_else(|| self.damaged("an index entry is malformed"))?;
        let block = self.through(&self.run.segments.data_cache, extent)?;
        Ok(Some(BlockCursor::new(block, from)))
    }

    fn through(&self, cache: &Cache, extent: Extent) -> Result<Bytes> {
        if self.access == Access::Once || self.run.chunk.is_some() {
            return self.read(extent);
        }
        cache.get_or_load((self.run.info.id, extent.offset), || self.read(extent))
    }

    fn read(&self, Extent { offset, length }: Extent) -> Result<Bytes> {
        let (start, length) = (offset as usize, length as usize);
        let mut bytes = match &self.run.chunk {
            Some(chunk) if chunk.len() < start + length + 4 => {
                return Err(self.damaged("it is missing or cut short"));
            }
            Some(chunk) => chunk.slice(start..start + length + 4),
            None => self.read_file(offset, length + 4)?,
        };
        let info = &self.run.info;
        let seed = info.origin.as_ref().map_or(info.id, |origin| origin.seed);
        if bytes[length..] != checksum(seed, offset, &bytes[..length]) {
            return Err(self.damaged(format!("the block at byte {offset} fails its checksum")));
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn read_file(&self, offset: u64, length: usize) -> Result<Bytes> {
        let path = || self.run.segments.path(self.run.info.id);
        let read = || {
            let file = match self.file.get() {
                Some(file) => file,
                None => File::open(path()).map(|file| self.file.get_or_init(|| file))?,
            };
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset)
                .map(|()| bytes.into())
        };
        read().or_else(|error| match error.kind() {
            ErrorKind::NotFound => Err(self.damaged("it is missing")),
            ErrorKind::UnexpectedEof => Err(self.damaged("it is cut short")),
            _ => Err(error).context("read", &path()),
        })
    }

    fn damaged(&self, cause: impl ToString) -> StateError {
        let Run {
            info,
            owner,
            segments,
            ..
        } = &*self.run;
        let place = match info.is_chunk {
            true => format!("chunk {:016x}", info.id),
            false => segments.path(info.id).display().to_string(),
        };
        StateError::corrupt(format!("{place} (part of {owner})"), cause)
    }
}

impl Run {
    /// Reads every byte of the run.
    pub(crate) fn verify(self: &Arc<Self>) -> Result<()> {
        let reader = Reader::new(self, Access::Once);
        for piece in reader.pieces()? {
            reader.read(piece.filter)?;
            for extent in [piece.key_index, piece.due_index] {
                let mut index = BlockCursor::new(reader.read(extent)?, &[]);
                while reader.block(&index, &[])?.is_some() {
                    index.advance();
                }
            }
        }
        Ok(())
    }
}
