//! Cuts a text file into chunks.
//!
//! Where every line break ends a record, a poll reads only around the cuts, and the workers read
//! the rest. Other text must be read in order to find where its records end.

use std::io;
use std::sync::Arc;

use rillway_formats::{Format, Framing, json};

use super::Scan;
use super::cursor::Reader;
use super::facts::FileFacts;
use super::ledger::{Progress, Stage};
use super::lines::{SMALL_RANGE, TextFile, TextRange, last_line_start, next_line_start};
use super::opening::Opening;
use super::stream::Stream;
use crate::Chunk;
use crate::files::listing::Age;
use crate::files::store::Blob;
use crate::files::text_format::TextFormat;
use crate::records::{CHUNK_BYTES, RecordChunk};

enum Access {
    ByRanges,
    /// In order, from any offset.
    Plain,
    Decoded(Stream),
}

pub struct TextReader {
    file: Arc<TextFile>,
    access: Access,
    offset: u64,
    /// Of what may be read, in the file's own bytes.
    end: u64,
    /// The writer has finished, so the last record is whole.
    is_final: bool,
    is_finished: bool,
    records_per_byte: f64,
}

impl TextReader {
    /// `None` if the file is probably still being written.
    pub fn open(
        text: &TextFormat,
        facts: FileFacts,
        blob: &Blob,
        progress: Progress,
        is_marked: bool,
    ) -> io::Result<Option<Self>> {
        let (size, age) = (facts.listed.size, facts.listed.age);
        let is_final = is_marked || age > Age::Fresh;
        let layout = &facts.layout;
        let columns = layout
            .value_columns()
            .map(|c| layout.schema.field(c).name().as_str());
        let columns: Vec<_> = columns.collect();
        let Some(opening) = Opening::read(text, blob, size, is_final, Some(&columns))? else {
            return Ok(None);
        };
        let (mut stream, mut end) = (opening.stream, size);
        let is_resumed = opening.is_plain != (progress.stage == Stage::Inside);
        let offset = stream
            .offset
            .max(if is_resumed { progress.offset } else { 0 });
        let access = match opening.framing {
            _ if !opening.is_plain => stream.skip_to(offset).map(|()| Access::Decoded(stream))?,
            Framing::Lines if !blob.is_remote() => Access::ByRanges,
            _ => Access::Plain,
        };
        // Leaves out a last line with no line break, if it is probably still being written.
        if matches!(access, Access::ByRanges) && !is_marked && age < Age::OverAMinute {
            let open_line = last_line_start(blob, offset.min(size)..size)?;
            let is_whole = match opening.format {
                Format::Json => json::is_complete(&TextRange::read(blob, open_line..size)?),
                _ => is_final,
            };
            end = if is_whole { size } else { open_line };
        }
        Ok(Some(Self {
            file: TextFile::new(facts, opening.format, opening.framing, opening.header),
            access,
            offset,
            end,
            is_final,
            is_finished: false,
            records_per_byte: opening.records_per_byte,
        }))
    }

    fn cut_ranges(&mut self, blob: &Blob, goal: u64) -> io::Result<Vec<TextRange>> {
        let (mut ranges, goal) = (Vec::new(), goal.min(self.end));
        while self.offset < goal {
            let last = goal.min(self.offset + CHUNK_BYTES as u64) - 1;
            let range = self.offset..next_line_start(blob, last..self.end)?;
            self.offset = range.end;
            ranges.push(TextRange::of_lines(&self.file, blob, range)?);
        }
        self.is_finished = self.offset >= self.end;
        Ok(ranges)
    }

    fn cut_in_order(&mut self, blob: &Blob, goal: u64) -> io::Result<Vec<TextRange>> {
        let mut plain;
        let stream = match &mut self.access {
            Access::Decoded(stream) => stream,
            _ => {
                let likely = self.offset..goal.saturating_add(SMALL_RANGE);
                plain = Stream::of_range(&blob.prefetched(&[likely])?, self.offset..self.end);
                &mut plain
            }
        };
        let mut ranges = Vec::new();
        loop {
            let bytes = (goal - stream.offset).min(CHUNK_BYTES as u64);
            let piece = stream.next(&self.file.framing, bytes as usize, self.is_final)?;
            self.is_finished = piece.is_none() || stream.is_spent();
            ranges.extend(piece.map(|piece| TextRange::of_piece(&self.file, piece)));
            // The last piece may stop short of the goal, and the remainder is not worth a chunk.
            if self.is_finished || bytes < CHUNK_BYTES as u64 || stream.offset + SMALL_RANGE >= goal
            {
                self.offset = stream.offset;
                return Ok(ranges);
            }
        }
    }
}

impl Reader for TextReader {
    fn is_plain(&self) -> bool {
        !matches!(self.access, Access::Decoded(_))
    }

    fn offset(&self) -> u64 {
        self.offset
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn advance(&mut self, scan: &Scan, blob: &Blob, bytes: u64) -> io::Result<Vec<Arc<dyn Chunk>>> {
        let goal = self.offset.saturating_add(bytes);
        let ranges = match self.access {
            Access::ByRanges => self.cut_ranges(blob, goal)?,
            _ => self.cut_in_order(blob, goal)?,
        };
        let FileFacts { layout, listed, .. } = &self.file.facts;
        let chunk = |range| RecordChunk::shared(layout, &scan.projection, listed.id, range);
        Ok(ranges.into_iter().map(chunk).collect())
    }

    fn records(&self) -> Option<(u64, u64)> {
        let within = |bytes: u64| (bytes as f64 * self.records_per_byte).ceil() as u64;
        let unread = self.end.saturating_sub(self.offset);
        self.is_plain().then(|| (within(self.end), within(unread)))
    }
}
