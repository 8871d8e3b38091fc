//! The unread part of one file.

use std::io;
use std::sync::Arc;

use rillway_formats::{BYTE_ORDER_MARK, Format};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Scan;
use super::columnar::ColumnarReader;
use super::facts::FileFacts;
use super::ledger::{Progress, Stage};
use super::lines::{BLOCK_BYTES, SMALL_RANGE, next_line_start};
use super::report::{Report, Unread};
use super::text::TextReader;
use crate::Chunk;
use crate::files::FileFormat;
use crate::files::listing::{Age, Listed};
use crate::files::store::{Blob, invalid};

/// Cuts one file into chunks.
pub trait Reader: Send {
    /// Whether `offset` counts the file's own bytes, so that the file may grow.
    fn is_plain(&self) -> bool;

    /// Where the next chunk starts.
    fn offset(&self) -> u64;

    fn is_finished(&self) -> bool;

    /// Cuts off about `bytes`. After an error the reader is dropped.
    fn advance(&mut self, scan: &Scan, blob: &Blob, bytes: u64) -> io::Result<Vec<Arc<dyn Chunk>>>;

    /// Roughly how many records the file has, and how many of them are unread.
    fn records(&self) -> Option<(u64, u64)>;
}

enum State {
    Unopened,
    TooOld,
    Open(Box<dyn Reader>),
    /// Until the next listing.
    Finished,
}

pub struct Cursor {
    pub listed: Listed,
    pub progress: Progress,
    /// As its reader last estimated them.
    pub records: Option<(u64, u64)>,
    /// All of the file must be read, even if its writer may not have finished.
    is_marked: bool,
    state: State,
}

impl Cursor {
    /// `None` if the file has nothing new.
    pub fn new(listed: Listed, known: Option<Progress>, is_marked: bool) -> Option<Self> {
        let unread = Progress::none(Stage::Bytes, listed.modified);
        let (progress, is_new) = match known {
            Some(known) if known.stage == Stage::Skipped => {
                (unread, known.modified != listed.modified)
            }
            Some(known) if known.stage != Stage::Inside && known.offset == listed.size => {
                let differs = match &listed.version {
                    Some(version) => known.offset > 0 && known.fingerprint != version_hash(version),
                    None => known.offset > 0 && known.modified != listed.modified,
                };
                // A write sets the time before the size, so a new time alone has to last.
                (known, differs && (listed.age > Age::Fresh || is_marked))
            }
            Some(known) => (known, true),
            None => (unread, listed.size > 0),
        };
        is_new.then_some(Self {
            listed,
            progress,
            records: None,
            is_marked,
            state: State::Unopened,
        })
    }

    /// It is reported, and not read.
    pub fn too_old(self) -> Self {
        Self {
            state: State::TooOld,
            ..self
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Finished)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    /// Whether it keeps a decoder or a footer in memory between its turns.
    pub fn is_heavy(&self) -> bool {
        matches!(&self.state, State::Open(reader) if !reader.is_plain())
    }

    /// Cuts off about `bytes`.
    pub fn advance(&mut self, scan: &Scan, bytes: u64) -> io::Result<Vec<Arc<dyn Chunk>>> {
        if let State::TooOld = self.state {
            self.progress = Progress::none(Stage::Skipped, self.listed.modified);
            self.state = State::Finished;
            return Ok(vec![self.report(scan, Unread::TooOld)]);
        }
        let state = std::mem::replace(&mut self.state, State::Unopened);
        let mut blob = scan.table.folder.open(&self.listed)?;
        // So that many small files need few descriptors and requests.
        if blob.size() <= SMALL_RANGE * if blob.is_remote() { 16 } else { 1 } {
            blob = blob.in_memory()?;
        }
        // The stored position still lists a file that was cleaned away after the last commit.
        let has_grown = blob.size() > self.progress.offset
            && blob
                .created
                .is_some_and(|time| time <= self.progress.modified);
        let is_replaced =
            scan.table.read.cleaning.is_some() && self.progress.stage == Stage::Whole && !has_grown;
        if is_replaced || !self.is_unchanged(&blob)? {
            self.start_again(scan)?;
        }
        let reader = match state {
            State::Open(reader) => Some(reader),
            _ => self.open(scan, &blob)?,
        };
        let Some(mut reader) = reader else {
            self.state = State::Finished;
            return Ok(Vec::new());
        };
        if self.resumes_within_a_line(scan, &blob, &*reader)? {
            return self.pass_rest_of_line(scan, &blob);
        }
        let chunks = reader.advance(scan, &blob, bytes)?;
        let stage = match (reader.is_plain(), reader.offset()) {
            (true, offset) if offset < self.listed.size => Stage::Bytes,
            (false, _) if !reader.is_finished() => Stage::Inside,
            _ => Stage::Whole,
        };
        self.note_progress(&blob, stage, reader.offset())?;
        self.records = reader.records();
        self.state = match reader.is_finished() {
            true => State::Finished,
            false => State::Open(reader),
        };
        Ok(chunks)
    }

    fn note_progress(&mut self, blob: &Blob, stage: Stage, offset: u64) -> io::Result<()> {
        let Listed { size, modified, .. } = self.listed;
        let (offset, covered) = match stage {
            Stage::Bytes => (offset, offset),
            Stage::Inside => (offset, size),
            _ => (size, size),
        };
        self.progress = Progress {
            stage,
            offset,
            modified,
            fingerprint: self.fingerprint(blob, covered)?,
        };
        Ok(())
    }

    /// Whether a last line with no line break became a row, and the file has grown since. JSON is
    /// left out, since half of its record is never taken for a whole one.
    fn resumes_within_a_line(
        &self,
        scan: &Scan,
        blob: &Blob,
        reader: &dyn Reader,
    ) -> io::Result<bool> {
        let Progress { stage, offset, .. } = self.progress;
        let has_rows_of_any_length = matches!(
            &scan.table.format,
            FileFormat::Text(text) if !matches!(text.encoding.format, Format::Json)
        );
        let has_grown = stage == Stage::Whole && (1..self.listed.size).contains(&offset);
        if !(has_rows_of_any_length && has_grown && reader.is_plain() && reader.offset() == offset)
        {
            return Ok(false);
        }
        let tail = blob.read(offset.saturating_sub(BYTE_ORDER_MARK.len() as u64)..offset)?;
        Ok(!tail.ends_with(b"\n") && &tail[..] != BYTE_ORDER_MARK)
    }

    /// What is left of the line is no record. More than a line break shows that its row was cut.
    fn pass_rest_of_line(&mut self, scan: &Scan, blob: &Blob) -> io::Result<Vec<Arc<dyn Chunk>>> {
        let (start, size) = (self.progress.offset, self.listed.size);
        let end = next_line_start(blob, start..size)?;
        let rest = blob.read(start..end.min(start + BLOCK_BYTES))?.to_vec();
        if end < size {
            self.note_progress(blob, Stage::Bytes, end)?;
        } else {
            self.note_progress(blob, Stage::Whole, end)?;
            self.state = State::Finished;
        }
        Ok(match rest.iter().all(|byte| b"\r\n".contains(byte)) {
            true => Vec::new(),
            false => vec![self.report(scan, Unread::RestOfLine { start, rest })],
        })
    }

    fn report(&self, scan: &Scan, unread: Unread) -> Arc<dyn Chunk> {
        Arc::new(Report {
            scan: scan.clone(),
            file: self.listed.clone(),
            unread,
        })
    }

    /// `None` if the file is probably still being written.
    fn open(&mut self, scan: &Scan, blob: &Blob) -> io::Result<Option<Box<dyn Reader>>> {
        let facts = FileFacts::new(&scan.table, &self.listed)?;
        let Progress { stage, offset, .. } = self.progress;
        let inside = if stage == Stage::Inside { offset } else { 0 };
        let reader: Option<Box<dyn Reader>> = match &scan.table.format {
            FileFormat::Text(text) => {
                TextReader::open(text, facts, blob, self.progress, self.is_marked)?
                    .map(|reader| Box::new(reader) as _)
            }
            _ => ColumnarReader::open(scan, facts, blob, inside, self.is_marked)?
                .map(|reader| Box::new(reader) as _),
        };
        if stage != Stage::Inside && offset > 0 && reader.as_ref().is_some_and(|r| !r.is_plain()) {
            self.start_again(scan)?;
        }
        Ok(reader)
    }

    /// Text may grow. Any other change would lose or repeat rows.
    fn is_unchanged(&self, blob: &Blob) -> io::Result<bool> {
        let known = self.progress;
        let covered = match known.stage {
            _ if known.offset == 0 => return Ok(true),
            Stage::Inside => blob.size(),
            _ => known.offset,
        };
        let may_hide_an_edit = self.listed.version.is_none()
            && blob.size() == covered
            && known.modified != self.listed.modified
            && (covered > 2 * BLOCK_BYTES || known.stage == Stage::Inside);
        Ok(blob.size() >= covered
            && !may_hide_an_edit
            && self.fingerprint(blob, covered)? == known.fingerprint)
    }

    /// Where files go once they are read, another file under a finished one's name is a new file.
    fn start_again(&mut self, scan: &Scan) -> io::Result<()> {
        if scan.table.read.cleaning.is_some() && self.progress.stage == Stage::Whole {
            self.progress = Progress::none(Stage::Bytes, self.listed.modified);
            return Ok(());
        }
        Err(invalid(format!(
            "it changed after {} had been read. Give it a new name to have all of it read, or move it away; then resume the query",
            self.part_read()
        )))
    }

    pub fn part_read(&self) -> String {
        match self.progress.stage {
            Stage::Inside => "a part of it".into(),
            _ => format!("{} bytes of it", self.progress.offset),
        }
    }

    /// A hash of the first and last blocks before `end`, or of an object's version.
    fn fingerprint(&self, blob: &Blob, end: u64) -> io::Result<u64> {
        if let Some(version) = &self.listed.version {
            return Ok(version_hash(version));
        }
        let head = end.min(BLOCK_BYTES);
        let tail = blob.read(head.max(end.saturating_sub(BLOCK_BYTES))..end)?;
        Ok(xxh3_64_with_seed(&tail, xxh3_64(&blob.read(0..head)?)))
    }
}

fn version_hash(version: &str) -> u64 {
    xxh3_64(version.as_bytes())
}
