//! A range of whole lines in a file.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, TimestampMicrosecondArray};
use parking_lot::Mutex;
use rillway_formats::{BYTE_ORDER_MARK, Format, MAX_RECORD_BYTES, lines};

use super::FileTable;
use super::listing::Listed;
use crate::Result;
use crate::records::{CHUNK_BYTES, Records};

const BLOCK_BYTES: u64 = 4096;

/// Only a range's last line can be long, and this much of it shows that it is too long.
const LONGEST_READ: u64 = (CHUNK_BYTES + MAX_RECORD_BYTES + 8) as u64;

/// What the ranges of one file share.
pub struct FileFacts {
    pub table: Arc<FileTable>,
    pub listed: Listed,
    pub header: Option<Vec<String>>,
    /// Where the records that may be read start and end.
    pub body: Range<u64>,
    /// The number of lines before some offsets, counted only when a record is reported.
    pub lines_before: Mutex<BTreeMap<u64, usize>>,
}

impl FileFacts {
    fn count_lines_before(&self, offset: u64) -> io::Result<usize> {
        let mut known = self.lines_before.lock();
        let (mut at, mut count) = known
            .range(..=offset)
            .next_back()
            .map_or((0, 0), |(&at, &count)| (at, count));
        if at < offset {
            let file = self.table.folder.open(&self.listed.path)?;
            while at < offset {
                let block = read(&file, at..offset.min(at + CHUNK_BYTES as u64))?;
                count += memchr::memchr_iter(b'\n', &block).count();
                at += block.len() as u64;
            }
            known.insert(offset, count);
        }
        Ok(count)
    }
}

pub enum Content {
    Open(Arc<File>),
    /// A small range is read at once, so that many small files need few descriptors.
    Read(Vec<u8>),
}

pub struct LineRange {
    pub facts: Arc<FileFacts>,
    pub range: Range<u64>,
    pub content: Content,
}

impl LineRange {
    fn visit_lines(&self, text: &[u8], mut visit: impl FnMut(Option<&[u8]>)) {
        let is_first = self.range.start == 0;
        let text = text
            .strip_prefix(BYTE_ORDER_MARK)
            .filter(|_| is_first)
            .unwrap_or(text);
        let keeps_blanks = matches!(self.facts.table.format, Format::Text);
        for (_, line) in lines(text) {
            let is_record = keeps_blanks || !line.trim_ascii_start().is_empty();
            visit(is_record.then_some(line));
        }
    }
}

impl Records for LineRange {
    fn bytes(&self) -> usize {
        (self.range.end - self.range.start).min(LONGEST_READ) as usize
    }

    fn each(&self, visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let file = match &self.content {
            Content::Open(file) => file,
            Content::Read(text) => {
                self.visit_lines(text, visit);
                return Ok(());
            }
        };
        let mut buffer = BUFFER.take();
        buffer.resize(buffer.len().max(self.bytes()), 0);
        let text = &mut buffer[..self.bytes()];
        read_into(file, self.range.start, text).map_err(|error| {
            self.facts
                .table
                .read_failure(&self.facts.listed.path, &error)
        })?;
        self.visit_lines(text, visit);
        if buffer.len() <= 2 * CHUNK_BYTES {
            BUFFER.set(buffer);
        }
        Ok(())
    }

    fn metadata(&self, key: &str, count: usize) -> ArrayRef {
        let Listed {
            path,
            name,
            modified,
            ..
        } = &self.facts.listed;
        match key {
            "file_path" => Arc::new(StringArray::new_repeated(name, count)),
            "file_name" => Arc::new(StringArray::new_repeated(
                path.file_name().unwrap_or_default().to_string_lossy(),
                count,
            )),
            _ => Arc::new(
                TimestampMicrosecondArray::from_value(*modified, count).with_timezone("UTC"),
            ),
        }
    }

    fn position(&self, record: usize) -> String {
        let name = &self.facts.listed.name;
        match self.facts.count_lines_before(self.range.start) {
            Ok(before) => format!("{name}, line {}", before + record + 1),
            Err(_) => format!(
                "{name}, line {} after byte {}",
                record + 1,
                self.range.start
            ),
        }
    }

    fn header(&self) -> Option<&[String]> {
        self.facts.header.as_deref()
    }

    /// Blank lines are not records.
    fn skipped(&self, _absent: u64) -> u64 {
        0
    }
}

pub fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start).min(LONGEST_READ) as usize];
    read_into(file, range.start, &mut bytes)?;
    Ok(bytes)
}

fn read_into(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
        .map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                io::Error::new(error.kind(), "it was cut short while it was being read")
            }
            _ => error,
        })
}

/// The offset after the first line break in `range`, or else its end.
pub fn next_line_start(file: &File, range: Range<u64>) -> io::Result<u64> {
    for start in range.clone().step_by(BLOCK_BYTES as usize) {
        if let Some(at) = memchr::memchr(
            b'\n',
            &read(file, start..range.end.min(start + BLOCK_BYTES))?,
        ) {
            return Ok(start + at as u64 + 1);
        }
    }
    Ok(range.end)
}

/// The offset after the last line break in `range`, or else its start.
pub fn last_line_start(file: &File, range: Range<u64>) -> io::Result<u64> {
    let mut end = range.end;
    while end > range.start {
        let start = range.start.max(end.saturating_sub(BLOCK_BYTES));
        if let Some(at) = memchr::memrchr(b'\n', &read(file, start..end)?) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(range.start)
}

/// Whether `fingerprint` sees every byte before `offset`.
pub fn fingerprint_is_whole(offset: u64) -> bool {
    offset <= 2 * BLOCK_BYTES
}

/// A hash of the first and last blocks before `offset`.
pub fn fingerprint(file: &File, offset: u64) -> io::Result<u64> {
    let head = offset.min(BLOCK_BYTES);
    let seed = xxhash_rust::xxh3::xxh3_64(&read(file, 0..head)?);
    let tail = read(file, head.max(offset.saturating_sub(BLOCK_BYTES))..offset)?;
    Ok(xxhash_rust::xxh3::xxh3_64_with_seed(&tail, seed))
}
