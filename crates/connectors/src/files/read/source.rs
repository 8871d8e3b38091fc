//! Reads one listing after another, taking turns between the files of each.

use std::collections::{HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rillway_text::micros_since_epoch;

use super::Scan;
use super::cursor::Cursor;
use super::ledger::{Ledger, Stage};
use super::lines::SMALL_RANGE;
use crate::files::FileTable;
use crate::files::listing::Listed;
use crate::records::CHUNK_BYTES;
use crate::ticker::Ticker;
use crate::{
    Chunk, ConnectorError, Limit, Partition, PartitionState, Position, Result, Source,
    SourceRequest, Waker,
};

/// The most compressed or columnar files that are open at once.
const MAX_HEAVY_FILES: usize = 8;

pub struct FileSource {
    scan: Scan,
    wake: Waker,
    ledger: Ledger,
    /// The last commit's, where files are cleaned away.
    committed: Ledger,
    /// The files of the present listing, the next to be read first.
    reading: VecDeque<Cursor>,
    /// Files that wait for a later trigger.
    waiting: VecDeque<Cursor>,
    marked: Marked,
    records_per_byte: Option<f64>,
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
        let committed = table.read.cleaning.as_ref();
        let committed = committed.and_then(|_| Ledger::from_position(&request.position));
        let changed = Arc::new(AtomicBool::new(false));
        let mut source = Self {
            _watcher: watch(table.clone(), changed.clone(), request.wake.clone())?,
            scan: Scan {
                table,
                projection: request.projection.into(),
            },
            committed: committed.unwrap_or_default(),
            wake: request.wake,
            ledger,
            reading: VecDeque::new(),
            waiting: VecDeque::new(),
            marked: Marked::None,
            records_per_byte: None,
            changed,
        };
        source.list(Marked::None)?;
        Ok(source)
    }

    fn list(&mut self, marked: Marked) -> Result<()> {
        let table = self.scan.table.clone();
        let mut files = table
            .folder
            .list()
            .map_err(|(path, error)| table.failure("read", &path, &error))?;
        let now = micros_since_epoch(SystemTime::now());
        let max_age = i64::try_from(table.read.max_file_age.as_micros()).unwrap_or(i64::MAX);
        let oldest =
            (self.ledger.newest()).map_or(i64::MIN, |time| time.min(now).saturating_sub(max_age));
        self.clean(&mut files, marked);
        let present: HashSet<_> = files.iter().map(|file| file.id).collect();
        if let Some(gone) = self
            .reading
            .iter()
            .find(|cursor| cursor.progress.offset > 0 && !present.contains(&cursor.listed.id))
        {
            return Err(self.removed(gone));
        }
        self.ledger.retain(|id| present.contains(&id));
        files.sort_unstable_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)));
        if table.read.latest_first {
            files.reverse();
        }
        let cursors = files.into_iter().filter_map(|file| {
            let known = self.ledger.get(file.id);
            let cursor = Cursor::new(file, known, marked != Marked::None)?;
            if known.is_none_or(|known| known.stage == Stage::Skipped) {
                if cursor.listed.modified < oldest {
                    return Some(cursor.too_old());
                }
                // Once a file is accepted it is read, however long it waits.
                self.ledger.set(cursor.listed.id, cursor.progress);
            }
            Some(cursor)
        });
        self.waiting = cursors.collect();
        self.reading.clear();
        self.marked = marked;
        self.start_trigger();
        Ok(())
    }

    /// Cleans away those of `files` whose rows are all committed, and forgets them.
    fn clean(&mut self, files: &mut Vec<Listed>, marked: Marked) {
        let table = &self.scan.table;
        let Some(cleaning) = &table.read.cleaning else {
            return;
        };
        let cleaned = files.extract_if(.., |file| {
            let committed = self.committed.get(file.id);
            committed == self.ledger.get(file.id)
                && committed
                    .is_some_and(|read| cleaning.apply(table, file, read, marked != Marked::None))
        });
        let cleaned: HashSet<_> = cleaned.map(|file| file.id).collect();
        self.ledger.retain(|id| !cleaned.contains(&id));
        self.committed.retain(|id| !cleaned.contains(&id));
    }

    fn start_trigger(&mut self) {
        let count = (self.scan.table.read)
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
            "{}: {} was removed after only {} had been read. Put it back, or resume the query to go on without the rest",
            self.scan.table.layout.owner,
            cursor.listed.name,
            cursor.part_read(),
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
        let mut heavy = self
            .reading
            .iter()
            .filter(|cursor| cursor.is_heavy())
            .count();
        let mut passed_over = 0;
        while room > 0
            && passed_over < self.reading.len()
            && let Some(mut cursor) = self.reading.pop_front()
        {
            let id = cursor.listed.id;
            if paused.contains(&id) || heavy >= MAX_HEAVY_FILES && !cursor.is_open() {
                passed_over += 1;
                self.reading.push_back(cursor);
                continue;
            }
            passed_over = 0;
            let share = (room / contenders.max(1))
                .max(least_share)
                .min(limit.bytes as u64);
            contenders = contenders.saturating_sub(1);
            heavy -= usize::from(cursor.is_heavy());
            let cut = match cursor.advance(&self.scan, share) {
                Ok(cut) => cut,
                // A temporary name, most likely. The listing could as well have missed it.
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && cursor.progress.offset == 0 =>
                {
                    continue;
                }
                Err(error) => {
                    let failure = match error.kind() {
                        io::ErrorKind::NotFound => self.removed(&cursor),
                        _ => self.scan.table.failure("read", &cursor.listed.path, &error),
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
            heavy += usize::from(cursor.is_heavy());
            room = room.saturating_sub(cut.iter().map(|chunk| chunk.bytes() as u64).sum());
            chunks.extend(cut);
            self.ledger.set(id, cursor.progress);
            if let Some((records, _)) = cursor.records {
                self.records_per_byte = Some(records as f64 / cursor.listed.size.max(1) as f64);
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

    fn committed(&mut self, position: &Position) {
        if self.scan.table.read.cleaning.is_none() || *position == self.committed.position() {
            return;
        }
        self.committed = Ledger::from_position(position).unwrap_or_default();
        // If this listing fails, a later one cleans.
        if let Ok(mut files) = self.scan.table.folder.list() {
            self.clean(&mut files, self.marked);
        }
    }

    /// A file that is not yet open is taken to be like the last that was.
    fn lag(&self) -> Option<u64> {
        let unread = |cursor: &Cursor| match cursor.records {
            Some((_, unread)) => Some(unread),
            None => {
                let bytes = cursor.listed.size.saturating_sub(cursor.progress.offset);
                Some((self.records_per_byte? * bytes as f64).ceil() as u64)
            }
        };
        self.reading.iter().chain(&self.waiting).map(unread).sum()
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
        // A store charges for each request.
        let (shortest, longest) = match table.folder.store.is_remote() {
            true => (Duration::from_secs(2), Duration::from_secs(60)),
            false => (Duration::from_millis(100), Duration::from_secs(5)),
        };
        (started.elapsed() * 20).clamp(shortest, longest)
    })
}
