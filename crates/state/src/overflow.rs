//! Data that waits on disk for its commit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::directory::{self, Purpose};
use crate::error::{IoContext, Result, StateError};

/// A list of byte strings in a file that has no name, so that a crash leaves nothing behind.
pub struct Overflow {
    dir: PathBuf,
    file: File,
    sections: Vec<Section>,
}

struct Section {
    offset: u64,
    length: usize,
    checksum: u32,
}

impl Overflow {
    pub(crate) fn new(dir: PathBuf) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(&dir).context("create a file in", &dir)?,
            dir,
            sections: Vec::new(),
        })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        directory::ensure_space(&self.dir, bytes.len() as u64, Purpose::Data)?;
        let offset = (self.sections.last()).map_or(0, |last| last.offset + last.length as u64);
        (self.file.write_all_at(bytes, offset)).context("write a file in", &self.dir)?;
        self.sections.push(Section {
            offset,
            length: bytes.len(),
            checksum: crc32fast::hash(bytes),
        });
        Ok(())
    }

    /// Reads them back, one at a time.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<Vec<u8>>> {
        self.sections.iter().map(|section| {
            let mut bytes = vec![0; section.length];
            (self.file.read_exact_at(&mut bytes, section.offset))
                .context("read a file in", &self.dir)?;
            if crc32fast::hash(&bytes) != section.checksum {
                let file = format!("a temporary file in {}", self.dir.display());
                return Err(StateError::corrupt(file, "it fails its checksum"));
            }
            Ok(bytes)
        })
    }
}
