//! Where a piece is in a file of the spool. Its checksum lets a roll read pieces in any order.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::files::store::invalid;

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    pub bytes: u64,
    pub checksum: u64,
}

impl Place {
    pub fn of(piece: &[u8], offset: u64) -> Self {
        Self {
            offset,
            bytes: piece.len() as u64,
            checksum: xxh3_64(piece),
        }
    }

    pub fn end(&self) -> u64 {
        self.offset + self.bytes
    }

    pub fn read(&self, file: &File) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes as usize];
        match file.read_exact_at(&mut bytes, self.offset) {
            Ok(()) if xxh3_64(&bytes) == self.checksum => Ok(bytes),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Err(damaged()),
        }
    }
}

pub fn damaged() -> io::Error {
    invalid("the output that waits in the data directory's spool/ is damaged. Restore a backup")
}
