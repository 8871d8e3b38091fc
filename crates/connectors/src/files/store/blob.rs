//! An open file or object, read by ranges.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rillway_text::micros_since_epoch;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use super::bucket::Object;

#[derive(Clone)]
pub struct Blob {
    origin: Origin,
    size: u64,
    /// When the file was made, where its file system records that.
    pub created: Option<i64>,
    /// Parts that are in memory, each with its offset.
    held: Vec<(u64, Bytes)>,
}

#[derive(Clone)]
enum Origin {
    File(Arc<File>),
    Object(Arc<Object>),
    /// All of it is held.
    Closed,
}

impl Blob {
    pub(super) fn of_file(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            size: metadata.len(),
            created: metadata.created().ok().map(micros_since_epoch),
            origin: Origin::File(Arc::new(file)),
            held: Vec::new(),
        })
    }

    pub(super) fn of_object(object: Object, size: u64) -> Self {
        Self {
            origin: Origin::Object(Arc::new(object)),
            size,
            created: None,
            held: Vec::new(),
        }
    }

    /// When it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.origin, Origin::Object(_))
    }

    /// The same bytes, which need no descriptor and no more requests.
    pub fn in_memory(&self) -> io::Result<Self> {
        Ok(Self {
            origin: Origin::Closed,
            held: vec![(0, self.read(0..self.size)?)],
            ..*self
        })
    }

    /// The same bytes, where reads within `ranges` need no more requests.
    pub fn prefetched(&self, ranges: &[Range<u64>]) -> io::Result<Self> {
        let mut blob = self.clone();
        if let Origin::Object(object) = &self.origin {
            let within = |range: &Range<u64>| range.start..range.end.min(self.size);
            let ranges: Vec<_> = ranges.iter().map(within).collect();
            let starts = ranges.iter().map(|range| range.start);
            blob.held.extend(starts.zip(object.fetch(&ranges)?));
        }
        Ok(blob)
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(cut_short());
        }
        if let Some(bytes) = self.held(&range) {
            return Ok(bytes);
        }
        match &self.origin {
            Origin::Object(object) => object.fetch(&[range])?.pop().ok_or_else(cut_short),
            Origin::File(file) => read_range(file, range),
            Origin::Closed => Err(cut_short()),
        }
    }

    pub fn read_into(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let outcome = match &self.origin {
            Origin::File(file) => file.read_exact_at(bytes, offset),
            _ => (&self.read(offset..offset + bytes.len() as u64)?[..]).read_exact(bytes),
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => cut_short(),
            _ => error,
        })
    }

    fn held(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, bytes) = self.held.iter().find(|(start, bytes)| {
            *start <= range.start && range.end <= start + bytes.len() as u64
        })?;
        Some(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
    }

    pub fn reader(&self, range: Range<u64>) -> BlobReader {
        BlobReader {
            blob: self.clone(),
            range,
        }
    }
}

pub struct BlobReader {
    blob: Blob,
    range: Range<u64>,
}

impl Read for BlobReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.range;
        // A read stops where a held part does, so that it makes no request for bytes it may not need.
        let held_end = self.blob.held.iter().find_map(|(at, held)| {
            let held = *at..at + held.len() as u64;
            held.contains(&start).then_some(held.end)
        });
        let length = held_end
            .map_or(end, |held| held.min(end))
            .saturating_sub(start);
        let length = length.min(bytes.len() as u64) as usize;
        if length > 0 {
            self.blob.read_into(start, &mut bytes[..length])?;
        }
        self.range.start += length as u64;
        Ok(length)
    }
}

/// Into memory that has not been zeroed first.
fn read_range(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let length = (range.end - range.start) as usize;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let offset = range.start + bytes.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), offset))? == 0 {
            return Err(cut_short());
        }
    }
    bytes.truncate(length);
    Ok(bytes.into())
}

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "it is cut short")
}
