//! Writes sorted entries as a run, a piece at a time.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rillway_keyed::{Change, NEVER};

use super::block::BlockBuilder;
use super::{
    DueRange, Durability, Extent, Piece, Run, RunInfo, Segments, checksum, due_key, filter,
};
use crate::directory::{self, Purpose};
use crate::error::{IoContext, Result};
use crate::manifest::{self, Owner};

const BLOCK_BYTES: Range<usize> = 4 << 10..8 << 10;
/// Small in tests, so that they cross pieces.
const PIECE_BYTES: usize = if cfg!(test) { 48 << 10 } else { 4 << 20 };

/// How much of a run is gathered for one write. No chunk is larger.
const BUFFER_BYTES: usize = if cfg!(test) { 48 << 10 } else { 256 << 10 };
/// Low in tests, so that their merges sync on the way.
const UNSYNCED_BYTES: u64 = if cfg!(test) { 1 << 20 } else { 64 << 20 };

pub(crate) struct RunWriter {
    owner: Owner,
    info: RunInfo,
    output: Output,
    pieces: Vec<Piece>,
    // The rest is of the current piece.
    piece_start: u64,
    keys: Section,
    hashes: Vec<u64>,
    /// Each due time, with where its key lies in `due_keys`.
    dues: Vec<(i64, usize, usize)>,
    due_keys: Vec<u8>,
}

impl RunWriter {
    pub(crate) fn new(segments: &Arc<Segments>, owner: Owner) -> Self {
        Self {
            owner,
            info: RunInfo::default(),
            output: Output {
                segments: Arc::clone(segments),
                run: segments.next_run(),
                buffer: Vec::new(),
                file: None,
                written: 0,
                sync_at: u64::MAX,
            },
            pieces: Vec::new(),
            piece_start: 0,
            keys: Section::default(),
            hashes: Vec::new(),
            dues: Vec::new(),
            due_keys: Vec::new(),
        }
    }

    /// For a long merge. A start after a crash waits until all that was unsynced is on disk.
    pub(crate) fn syncing_as_it_goes(mut self) -> Self {
        if self.output.segments.durable {
            self.output.sync_at = UNSYNCED_BYTES;
        }
        self
    }

    /// Adds an entry whose key is above all before it.
    pub(crate) fn push(&mut self, change: Change<'_>) -> Result<()> {
        self.info.entries += 1;
        self.info.tombstones += u64::from(change.value.is_none());
        self.hashes.push(filter::hash(change.key));
        if change.due != NEVER {
            self.info.due.include(change.due);
            let start = self.due_keys.len();
            self.due_keys.extend_from_slice(change.key);
            self.dues.push((change.due, start, self.due_keys.len()));
        }
        self.keys.push(change, &mut self.output);
        if self.output.len() - self.piece_start >= PIECE_BYTES as u64 {
            self.end_piece();
        }
        if self.output.buffer.len() >= BUFFER_BYTES {
            self.output.write_out()?;
        }
        Ok(())
    }

    fn end_piece(&mut self) {
        if self.hashes.is_empty() {
            return;
        }
        let (key_index, last_key) = self.keys.finish(&mut self.output);
        let (mut by_due, mut due) = (Section::default(), DueRange::default());
        self.dues.sort_unstable();
        for (time, start, end) in self.dues.drain(..) {
            due.include(time);
            let entry = Change {
                key: &due_key(time),
                value: Some(&self.due_keys[start..end]),
                due: NEVER,
            };
            by_due.push(entry, &mut self.output);
        }
        self.pieces.push(Piece {
            last_key,
            key_index,
            due_index: by_due.finish(&mut self.output).0,
            filter: self.output.part(|out| filter::build(&self.hashes, out)),
            due,
            quiet: Default::default(),
        });
        self.piece_start = self.output.len();
        self.hashes.clear();
        self.due_keys.clear();
    }

    /// Ends the run as a chunk if it is small and sled has room, or else as a synced file.
    pub(crate) fn finish(self) -> Result<Arc<Run>> {
        self.end(true).and_then(synced)
    }

    pub(crate) fn finish_as_file(self) -> Result<Arc<Run>> {
        self.end(false).and_then(synced)
    }

    /// Spares the writer the wait for the disk: see [`Run::sync`].
    pub(crate) fn finish_unsynced(self) -> Result<Arc<Run>> {
        self.end(true)
    }

    /// As [`Self::finish_unsynced`], for the keys of one worker's cache.
    pub(crate) fn finish_narrow(mut self) -> Result<Arc<Run>> {
        self.info.is_narrow = true;
        self.finish_unsynced()
    }

    /// Counts bytes of the entries that replace nothing in older runs.
    pub(crate) fn add_fresh(&mut self, bytes: u64) {
        self.info.fresh_bytes += bytes;
    }

    fn end(mut self, may_be_chunk: bool) -> Result<Arc<Run>> {
        self.end_piece();
        let output = &mut self.output;
        self.info.id = output.run;
        self.info.directory =
            output.part(|out| out.extend_from_slice(&manifest::encode(&self.pieces)));
        self.info.bytes = output.len();
        self.info.is_chunk = may_be_chunk
            && output.file.is_none()
            && output.segments.has_room_for_chunk(output.buffer.len());
        let chunk = self
            .info
            .is_chunk
            .then(|| Bytes::copy_from_slice(&output.buffer));
        if chunk.is_none() {
            output.write_out()?;
        }
        self.info.fresh_bytes = self.info.fresh_bytes.min(self.info.bytes);
        let run = Run::new(&output.segments, self.owner, self.info, chunk);
        if let Some(file) = output.file.take().filter(|_| output.segments.durable) {
            *run.durability.lock() = Durability::Pending(file);
        }
        Ok(Arc::new(run))
    }
}

fn synced(run: Arc<Run>) -> Result<Arc<Run>> {
    run.sync().map(|()| run)
}

/// Blocks of entries, and an index with a key for each that is no less than its last.
#[derive(Default)]
struct Section {
    block: BlockBuilder,
    index: BlockBuilder,
}

impl Section {
    #[inline]
    fn push(&mut self, change: Change<'_>, output: &mut Output) {
        let size = change.key.len() + change.value.map_or(0, <[u8]>::len);
        if self.block.len() >= BLOCK_BYTES.start || self.block.len() + size > BLOCK_BYTES.end {
            self.end_block(Some(change.key), output);
        }
        self.block.push(change);
    }

    fn end_block(&mut self, next_key: Option<&[u8]>, output: &mut Output) {
        if self.block.len() > 0 {
            let last_key = self.block.last_key();
            let bound = next_key.and_then(|next| separator(last_key, next));
            let bound = bound.unwrap_or_else(|| last_key.to_vec());
            let extent = output.part(|out| self.block.finish(out));
            self.index.push(Change {
                key: &bound,
                value: Some(&extent.to_bytes()),
                due: NEVER,
            });
        }
    }

    /// Returns where the index is, and the last key.
    fn finish(&mut self, output: &mut Output) -> (Extent, Vec<u8>) {
        self.end_block(None, output);
        let last_key = self.index.last_key().to_vec();
        (output.part(|out| self.index.finish(out)), last_key)
    }
}

/// A short key between two, so that an index of long keys still fits in its cache.
fn separator(low: &[u8], high: &[u8]) -> Option<Vec<u8>> {
    let shared = low.iter().zip(high).take_while(|(a, b)| a == b).count();
    let raised = (shared + 1..low.len()).find(|&at| low[at] < u8::MAX)?;
    Some([&low[..raised], &[low[raised] + 1]].concat())
}

/// The run's bytes. A file is made only when needed, and is removed unless a run takes it.
struct Output {
    segments: Arc<Segments>,
    run: u64,
    buffer: Vec<u8>,
    file: Option<File>,
    written: u64,
    /// The length at which the file is next synced.
    sync_at: u64,
}

impl Output {
    fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn part(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Extent {
        let start = self.buffer.len();
        write(&mut self.buffer);
        let extent = Extent {
            offset: self.written + start as u64,
            length: (self.buffer.len() - start) as u64,
        };
        let checksum = checksum(self.run, extent.offset, &self.buffer[start..]);
        self.buffer.extend_from_slice(&checksum);
        extent
    }

    fn write_out(&mut self) -> Result<()> {
        let path = self.segments.path(self.run);
        directory::ensure_space(&self.segments.dir, self.buffer.len() as u64, Purpose::Data)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create_new(&path).context("create", &path)?),
        };
        file.write_all(&self.buffer).context("write", &path)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        if self.written >= self.sync_at {
            file.sync_data().context("sync", &path)?;
            self.sync_at = self.written + UNSYNCED_BYTES;
        }
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.file.is_some() {
            self.segments.remove(self.run);
        }
    }
}
