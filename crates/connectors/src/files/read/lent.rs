//! A file in a library's hands. Libraries flatten errors into text, so the store's are kept here.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::files::store::{Blob, BlobReader, invalid};

#[derive(Clone)]
pub struct Lent {
    pub blob: Blob,
    failure: Arc<Mutex<Option<io::Error>>>,
}

impl Lent {
    pub fn new(blob: &Blob) -> Self {
        Self {
            blob: blob.clone(),
            failure: Arc::default(),
        }
    }

    fn noting<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => error,
            _ => io::Error::other(self.failure.lock().insert(error).to_string()),
        })
    }

    pub fn read(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.noting(self.blob.read(start..start.saturating_add(length)))
    }

    pub fn reader(&self, start: u64) -> BufReader<LentReader> {
        BufReader::new(LentReader(
            self.clone(),
            self.blob.reader(start..self.blob.size()),
        ))
    }

    /// For a library's error. Unless the store failed, the file is at fault.
    pub fn blame(&self, format: &str, error: impl std::fmt::Display) -> io::Error {
        self.failure.lock().take().unwrap_or_else(|| {
            invalid(format!(
                "it is not {format}, or is damaged or cut short ({error}). Check the option format, or move the file away"
            ))
        })
    }
}

pub struct LentReader(Lent, BlobReader);

impl Read for LentReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.noting(self.1.read(bytes))
    }
}
