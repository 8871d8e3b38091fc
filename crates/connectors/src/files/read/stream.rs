//! Text that is read in order, and cut between records.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr_iter};
use rillway_formats::{Framing, MAX_RECORD_BYTES, Malformed};

use super::decoded::{Stored, Text, blame};
use crate::files::store::{Blob, invalid};
use crate::records::CHUNK_BYTES;

const FIRST_READ_BYTES: usize = 16 << 10;

/// Whole records.
pub struct Piece {
    pub offset: u64,
    pub lines_before: Option<usize>,
    pub text: Vec<u8>,
    pub is_lines: bool,
}

pub struct Stream {
    /// `None` after its end.
    rest: Option<Text>,
    buffer: Vec<u8>,
    /// Of the buffer's start.
    pub offset: u64,
    /// Counted only where they could not be counted later from the file.
    lines_before: Option<usize>,
}

impl Stream {
    pub fn of_decoded(text: Text) -> Self {
        Self {
            rest: Some(text),
            buffer: Vec::new(),
            offset: 0,
            lines_before: Some(0),
        }
    }

    pub fn of_range(blob: &Blob, range: Range<u64>) -> Self {
        Self {
            offset: range.start,
            lines_before: None,
            ..Self::of_decoded(Box::new(Stored(blob.reader(range))))
        }
    }

    pub fn is_spent(&self) -> bool {
        self.rest.is_none() && self.buffer.is_empty()
    }

    /// The next `bytes` or fewer, and whether nothing follows them.
    pub fn peek(&mut self, bytes: usize) -> io::Result<(&[u8], bool)> {
        let mut held = self.buffer.len();
        while held <= bytes
            && let Some(rest) = &mut self.rest
        {
            if held == self.buffer.len() {
                if held >= FIRST_READ_BYTES {
                    self.buffer.reserve_exact(bytes + 1 - held);
                }
                // Grows in steps, so that a small file does not cost a large buffer.
                self.buffer
                    .resize((bytes + 1).min(8 * held + FIRST_READ_BYTES), 0);
            }
            match rest.read(&mut self.buffer[held..]).map_err(blame)? {
                0 => self.rest = None,
                count => held += count,
            }
        }
        self.buffer.truncate(held);
        Ok((&self.buffer[..held.min(bytes)], held <= bytes))
    }

    /// The first `bytes` of what was peeked.
    fn take(&mut self, bytes: usize, is_lines: bool) -> Piece {
        let rest = self.buffer.split_off(bytes);
        let mut piece = Piece {
            offset: self.offset,
            lines_before: self.lines_before,
            text: std::mem::replace(&mut self.buffer, rest),
            is_lines,
        };
        if bytes < piece.text.capacity() / 4 {
            piece.text.shrink_to_fit();
        }
        self.offset += bytes as u64;
        if let Some(lines) = &mut self.lines_before {
            *lines += memchr_iter(b'\n', &piece.text).count();
        }
        piece
    }

    pub fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        while self.offset < offset && !self.is_spent() {
            let step = (offset - self.offset).min(CHUNK_BYTES as u64);
            let bytes = self.peek(step as usize)?.0.len();
            self.take(bytes, true);
        }
        Ok(())
    }

    /// About `bytes` of records, or `None` if no whole one is left. `is_final` says that the
    /// text's end is also a record's.
    pub fn next(
        &mut self,
        framing: &Framing,
        mut bytes: usize,
        is_final: bool,
    ) -> io::Result<Option<Piece>> {
        loop {
            let (text, is_all) = self.peek(bytes)?;
            let cut = framing.cut(text, is_all && is_final);
            if cut.end > 0 {
                return Ok(Some(self.take(cut.end, cut.is_lines)));
            } else if is_all {
                return Ok(None);
            } else if bytes > MAX_RECORD_BYTES {
                return self.oversized(framing).map(Some);
            }
            bytes = (2 * bytes + 1).min(MAX_RECORD_BYTES + 2);
        }
    }

    /// The first line of a record that is too large, or enough of it to show that it is.
    fn oversized(&mut self, framing: &Framing) -> io::Result<Piece> {
        if let Framing::JsonObjects = framing {
            return Err(invalid(format!(
                "after byte {}, {}",
                self.offset,
                Malformed::too_large()
            )));
        }
        let line_end = |text: &[u8]| memchr(b'\n', text).map_or(text.len(), |at| at + 1);
        let piece = self.take(line_end(&self.buffer), true);
        let mut is_ended = piece.text.ends_with(b"\n");
        while !is_ended && !self.is_spent() {
            let bytes = line_end(self.peek(CHUNK_BYTES)?.0);
            is_ended = self.take(bytes, true).text.ends_with(b"\n");
        }
        Ok(piece)
    }
}
