//! A range of whole records in a text file.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use bytes::Bytes;
use memchr::{memchr, memchr_iter, memrchr};
use parking_lot::Mutex;
use rillway_formats::{Format, Framing, MAX_RECORD_BYTES, lines};

use super::facts::FileFacts;
use super::loan::{Extent, Loan, TextLoan};
use super::stream::Piece;
use crate::Result;
use crate::files::FileFormat;
use crate::files::store::Blob;
use crate::records::{CHUNK_BYTES, Records, Visitor};

pub const BLOCK_BYTES: u64 = 4096;

/// Ranges up to this size are read by the poll that cuts them.
pub const SMALL_RANGE: u64 = 64 << 10;

/// Only a range's last line can be long, and this much of it shows that it is too long.
const LONGEST_READ: u64 = (CHUNK_BYTES + MAX_RECORD_BYTES + 8) as u64;

/// Lines of JSON gain from being decoded together once this many are alike.
const WORTHWHILE_LINES: usize = 8;

/// What the ranges of one file share.
pub struct TextFile {
    pub facts: FileFacts,
    pub format: Format,
    pub framing: Framing,
    pub header: Option<Vec<String>>,
    /// The number of lines before some offsets, counted only when a record is reported.
    lines_before: Mutex<BTreeMap<u64, usize>>,
}

impl TextFile {
    pub fn new(
        mut facts: FileFacts,
        format: Format,
        framing: Framing,
        header: Option<Vec<String>>,
    ) -> Arc<Self> {
        if let Format::Csv(_) = format
            && let Some(encoding) = &mut Arc::make_mut(&mut facts.layout).encoding
        {
            encoding.format = format.clone();
        }
        Arc::new(Self {
            facts,
            format,
            framing,
            header,
            lines_before: Mutex::default(),
        })
    }

    fn count_lines_before(&self, offset: u64) -> io::Result<usize> {
        let mut known = self.lines_before.lock();
        let (mut at, mut count) = known
            .range(..=offset)
            .next_back()
            .map_or((0, 0), |(&at, &count)| (at, count));
        if at < offset {
            let blob = self.facts.table.folder.open(&self.facts.listed)?;
            while at < offset {
                let block = blob.read(at..offset.min(at + 8 * CHUNK_BYTES as u64))?;
                count += memchr_iter(b'\n', &block).count();
                at += block.len() as u64;
            }
            known.insert(offset, count);
        }
        Ok(count)
    }
}

enum Content {
    /// This many bytes, which the worker reads.
    Unread(Blob, usize),
    Read(Bytes),
}

pub struct TextRange {
    file: Arc<TextFile>,
    offset: u64,
    content: Content,
    lines_before: Option<usize>,
    /// Where records may span lines: the line and offset of each, found when one is reported.
    places: Option<OnceLock<Vec<(usize, usize)>>>,
}

impl TextRange {
    pub fn of_lines(file: &Arc<TextFile>, blob: &Blob, range: Range<u64>) -> io::Result<Self> {
        Ok(Self {
            file: file.clone(),
            offset: range.start,
            content: match range.end - range.start {
                ..=SMALL_RANGE => Content::Read(blob.read(range)?),
                length => Content::Unread(blob.clone(), length.min(LONGEST_READ) as usize),
            },
            lines_before: None,
            places: None,
        })
    }

    pub fn of_piece(file: &Arc<TextFile>, piece: Piece) -> Self {
        Self {
            file: file.clone(),
            offset: piece.offset,
            content: Content::Read(piece.text.into()),
            lines_before: piece.lines_before,
            places: (!piece.is_lines).then(OnceLock::new),
        }
    }

    pub fn borrowed(file: &Arc<TextFile>, blob: Blob, loan: &TextLoan) -> Self {
        Self {
            file: file.clone(),
            offset: loan.offset,
            content: match loan.text {
                Some(text) => Content::Read(Bytes::copy_from_slice(text)),
                None => Content::Unread(blob, loan.length),
            },
            lines_before: loan.lines_before,
            places: (!loan.is_lines).then(OnceLock::new),
        }
    }

    /// As much of `range` as any record could need.
    pub fn read(blob: &Blob, range: Range<u64>) -> io::Result<Bytes> {
        blob.read(range.start..range.end.min(range.start + LONGEST_READ))
    }

    fn with_text(&self, read: impl FnOnce(&[u8])) -> Result<()> {
        thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut buffer = BUFFER.take();
        let text = match &self.content {
            Content::Read(text) => &text[..],
            Content::Unread(blob, length) => {
                buffer.resize(buffer.len().max(*length), 0);
                blob.read_into(self.offset, &mut buffer[..*length])
                    .map_err(|error| self.file.facts.failure(&error))?;
                &buffer[..*length]
            }
        };
        read(text);
        if buffer.len() <= 2 * CHUNK_BYTES {
            BUFFER.set(buffer);
        }
        Ok(())
    }

    fn visit_records(&self, text: &[u8], mut visit: impl FnMut(Option<&[u8]>)) {
        let file = &*self.file;
        let FileFormat::Text(options) = &file.facts.table.format else {
            return;
        };
        let visit = |(_, record)| visit(options.is_record(&file.format, record).then_some(record));
        match self.places {
            Some(_) => file.framing.records(text).for_each(visit),
            None => lines(text).for_each(visit),
        }
    }

    fn place_of(&self, record: usize) -> Option<(usize, usize)> {
        let Content::Read(text) = &self.content else {
            return None;
        };
        let places = self.places.as_ref()?.get_or_init(|| {
            let (mut counted, mut line) = (0, 0);
            let line_at = |(start, _)| {
                line += memchr_iter(b'\n', &text[counted..start]).count();
                counted = start;
                (line, start)
            };
            self.file.framing.records(text).map(line_at).collect()
        });
        places.get(record).copied()
    }
}

impl Records for TextRange {
    fn bytes(&self) -> usize {
        match &self.content {
            Content::Unread(_, length) => *length,
            Content::Read(text) => text.len(),
        }
    }

    fn each(&self, visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        self.with_text(|text| self.visit_records(text, visit))
    }

    fn visit(&self, visitor: &mut impl Visitor) -> Result<()> {
        if self.places.is_some() || !matches!(self.file.format, Format::Json) {
            return self.each(|value| visitor.record(value));
        }
        self.with_text(|mut text| {
            // The fewer lines the visitor takes together, the more bytes it gets singly in between.
            let mut singly = 0;
            while !text.is_empty() {
                let line_break = text.get(singly..).and_then(|rest| memchr(b'\n', rest));
                let some;
                (some, text) = text.split_at(line_break.map_or(text.len(), |at| singly + at + 1));
                self.visit_records(some, |value| visitor.record(value));
                singly = match visitor.json_lines(&mut text) {
                    ..WORTHWHILE_LINES => (2 * some.len()).min(SMALL_RANGE as usize),
                    _ => 0,
                };
            }
        })
    }

    fn metadata(&self, key: &str, count: usize) -> ArrayRef {
        self.file.facts.metadata(key, count)
    }

    fn position(&self, record: usize) -> String {
        let (name, place) = (&self.file.facts.listed.name, self.place_of(record));
        let line = place.map_or(record, |(line, _)| line) + 1;
        let before = self.lines_before;
        let before = before.or_else(|| self.file.count_lines_before(self.offset).ok());
        let line = match before {
            Some(before) => format!("{name}, line {}", before + line),
            None => format!("{name}, line {line} after byte {}", self.offset),
        };
        // A position names one record, and a document may have all of them on one line.
        match (&self.file.framing, place) {
            (Framing::JsonObjects, Some((_, start))) => {
                format!("{line} (byte {})", self.offset + start as u64)
            }
            _ => line,
        }
    }

    fn header(&self) -> Option<&[String]> {
        self.file.header.as_deref()
    }

    fn loan(&self) -> Option<Vec<u8>> {
        let file = &*self.file;
        let (text, sample) = match &self.content {
            Content::Read(text) => (Some(&text[..]), None),
            Content::Unread(blob, length) => (None, Some((blob, self.offset + *length as u64))),
        };
        let extent = Extent::Text(TextLoan {
            dialect: match &file.format {
                Format::Csv(dialect) => Some(dialect.clone()),
                _ => None,
            },
            framing: file.framing.clone(),
            header: file.header.clone(),
            offset: self.offset,
            length: self.bytes(),
            text,
            lines_before: self.lines_before,
            is_lines: self.places.is_none(),
        });
        Loan::write(&file.facts.listed, sample, extent)
    }

    /// Blank lines are not records.
    fn skipped(&self, _absent: u64) -> u64 {
        0
    }
}

/// The offset after the first line break in `range`, or else its end.
pub fn next_line_start(blob: &Blob, range: Range<u64>) -> io::Result<u64> {
    for start in range.clone().step_by(BLOCK_BYTES as usize) {
        if let Some(at) = memchr(
            b'\n',
            &blob.read(start..range.end.min(start + BLOCK_BYTES))?,
        ) {
            return Ok(start + at as u64 + 1);
        }
    }
    Ok(range.end)
}

/// The offset after the last line break in `range`, or else its start.
pub fn last_line_start(blob: &Blob, range: Range<u64>) -> io::Result<u64> {
    let mut end = range.end;
    while end > range.start {
        let start = range.start.max(end.saturating_sub(BLOCK_BYTES));
        if let Some(at) = memrchr(b'\n', &blob.read(start..end)?) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(range.start)
}
