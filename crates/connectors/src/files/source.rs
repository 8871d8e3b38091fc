//! Reads one listing after another, taking turns between the files of each.

use std::collections::{HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::FileTable;
use super::cursor::{Cursor, SMALL_RANGE};
use super::ledger::Ledger;
use crate::records::{CHUNK_BYTES, RecordChunk, Records};
use crate::ticker::Ticker;
use crate::{
    Chunk, ConnectorError, Limit, Partition, PartitionState, Position, Result, Source,
    SourceRequest, Waker,
};

pub struct FileSource {
    table: Arc<FileTable>,
    projection: Arc<[usize]>,
    wake: Waker,
    ledger: Ledger,
    /// The files of the present listing, the next to be read first.
    reading: VecDeque<Cursor>,
    /// Files that wait for a later trigger.
    waiting: VecDeque<Cursor>,
    marked: Marked,
    /// The folder differs from when it was last listed.
    changed: Arc<AtomicBool>,
    _watcher: Ticker,
}

/// The files that lie before the last mark.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Marked {
    None,
    Reading,
    ReadingAndWaiting,
}

impl FileSource {
    pub fn open(table: Arc<FileTable>, request: SourceRequest) -> Result<Self> {
        let ledger = Ledger::from_position(&request.position)
            .ok_or_else(|| ConnectorError::damaged_position(&table.layout.owner))?;
        let changed = Arc::new(AtomicBool::new(false));
        let mut source = Self {
            _watcher: watch(table.clone(), changed.clone(), request.wake.clone())?,
            table,
            projection: request.projection.into(),
            wake: request.wake,
            ledger,
            reading: VecDeque::new(),
            waiting: VecDeque::new(),
            marked: Marked::None,
            changed,
        };
        source.list(Marked::None)?;
        Ok(source)
    }

    fn list(&mut self, marked: Marked) -> Result<()> {
        let mut files = self
            .table
            .folder
            .list()
            .map_err(|(path, error)| self.table.read_failure(&path, &error))?;
        let present: HashSet<_> = files.iter().map(|file| file.id).collect();
        if let Some(gone) = self
            .reading
            .iter()
            .find(|cursor| cursor.offset() > 0 && !present.contains(&cursor.listed.id))
        {
            return Err(self.removed(gone));
        }
        self.ledger.retain(&present);
        files.sort_unstable_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)));
        if self.table.latest_first {
            files.reverse();
        }
        let cursors = files.into_iter().filter_map(|file| {
            let progress = self.ledger.get(file.id);
            Cursor::new(file, progress, marked != Marked::None)
        });
        self.waiting = cursors.collect();
        self.reading.clear();
        self.marked = marked;
        self.start_trigger();
        Ok(())
    }

    fn start_trigger(&mut self) {
        let count = self
            .table
            .max_files_per_trigger
            .unwrap_or(usize::MAX)
            .min(self.waiting.len());
        self.reading.extend(self.waiting.drain(..count));
    }

    /// New files join only between listings, or a busy folder would hold the watermark for ever.
    fn refill(&mut self, stop_at_mark: bool) -> Result<()> {
        if !self.reached_mark() {
            self.start_trigger();
        } else if !stop_at_mark {
            self.marked = Marked::None;
            if self.waiting.is_empty() && self.changed.swap(false, Ordering::Relaxed) {
                return self
                    .list(Marked::None)
                    .inspect_err(|_| self.changed.store(true, Ordering::Relaxed));
            }
            self.start_trigger();
        }
        Ok(())
    }

    fn removed(&self, cursor: &Cursor) -> ConnectorError {
        ConnectorError::Fatal(format!(
            "{}: {} was removed after only {} of its {} bytes were read. Put it back, or resume the query to go on without the rest",
            self.table.layout.owner,
            cursor.listed.name,
            cursor.offset(),
            cursor.listed.size
        ))
    }
}

impl Source for FileSource {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        if self.reading.is_empty() {
            self.refill(limit.stop_at_mark)?;
        }
        let mut chunks = Vec::new();
        if limit.stop_at_mark && self.reached_mark() {
            return Ok(chunks);
        }
        let paused: HashSet<_> = limit.paused.iter().collect();
        let mut room = limit.bytes as u64;
        let mut contenders = self
            .reading
            .iter()
            .filter(|cursor| !paused.contains(&cursor.listed.id))
            .count() as u64;
        let least_share = (CHUNK_BYTES as u64).min((room / 8).max(SMALL_RANGE));
        let mut passed_over = 0;
        while room > 0
            && passed_over < self.reading.len()
            && let Some(mut cursor) = self.reading.pop_front()
        {
            let id = cursor.listed.id;
            if paused.contains(&id) {
                passed_over += 1;
                self.reading.push_back(cursor);
                continue;
            }
            passed_over = 0;
            let share = (room / contenders.max(1))
                .max(least_share)
                .min(limit.bytes as u64);
            contenders = contenders.saturating_sub(1);
            let ranges = match cursor.advance(&self.table, share) {
                Ok(ranges) => ranges,
                // A temporary name, most likely. The listing could as well have missed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound && cursor.offset() == 0 => {
                    continue;
                }
                Err(error) => {
                    let failure = match error.kind() {
                        io::ErrorKind::NotFound => self.removed(&cursor),
                        _ => self.table.read_failure(&cursor.listed.path, &error),
                    };
                    // An error would lose the chunks so far. The next poll starts with this file.
                    self.reading.push_front(cursor);
                    return if chunks.is_empty() {
                        Err(failure)
                    } else {
                        Ok(chunks)
                    };
                }
            };
            for range in ranges {
                room = room.saturating_sub(range.bytes() as u64);
                chunks.push(RecordChunk::shared(
                    &self.table.layout,
                    &self.projection,
                    id,
                    range,
                ));
            }
            if let Some(progress) = cursor.progress {
                self.ledger.set(id, progress);
            }
            if !cursor.is_finished() {
                self.reading.push_back(cursor);
            }
        }
        let has_more = !self.waiting.is_empty() || self.changed.load(Ordering::Relaxed);
        if self.reading.is_empty() && has_more {
            (self.wake)();
        }
        Ok(chunks)
    }

    fn partitions(&self) -> Vec<Partition> {
        let partition = |cursor: &Cursor| Partition {
            id: cursor.listed.id,
            name: cursor.listed.name.clone(),
            state: PartitionState::Finite,
        };
        self.reading.iter().map(partition).collect()
    }

    fn mark(&mut self) -> Result<()> {
        self.list(Marked::ReadingAndWaiting)
    }

    fn mark_trigger(&mut self) -> Result<()> {
        self.list(Marked::Reading)
    }

    fn reached_mark(&self) -> bool {
        match self.marked {
            Marked::None => true,
            Marked::Reading => self.reading.is_empty(),
            Marked::ReadingAndWaiting => self.reading.is_empty() && self.waiting.is_empty(),
        }
    }

    fn position(&self) -> Position {
        self.ledger.position()
    }

    /// Unread lines are not counted.
    fn lag(&self) -> Option<u64> {
        (self.reading.is_empty() && self.waiting.is_empty()).then_some(0)
    }
}

/// Lists the folder again and again, resting longer the longer that takes.
fn watch(table: Arc<FileTable>, changed: Arc<AtomicBool>, wake: Waker) -> Result<Ticker> {
    let mut last_seen = None;
    Ticker::start("files-watch", move || {
        let started = Instant::now();
        let mut hasher = DefaultHasher::new();
        table.folder.list().ok().hash(&mut hasher);
        if last_seen.replace(hasher.finish()) != Some(hasher.finish()) {
            changed.store(true, Ordering::Relaxed);
            wake();
        }
        (started.elapsed() * 20).clamp(Duration::from_millis(100), Duration::from_secs(5))
    })
}
