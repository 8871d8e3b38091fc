//! Much text for one folder goes beside the journal, into the very file that will be published.
//! It is then written once and not twice, for the price of one more sync.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::place::{Place, damaged};
use crate::files::store::{sync_parent, unless_missing};

/// Less than this in a commit is not worth the sync.
pub const LEAST_BYTES: u64 = 2 << 20;
const PREFIX: &str = "bulk-";

/// The committed part of a file, or what one commit adds to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bulk {
    pub number: usize,
    pub places: Vec<Place>,
}

impl Bulk {
    pub fn length(&self) -> u64 {
        self.places.last().map_or(0, Place::end)
    }

    /// Writes `pieces` after the committed part, durably, and returns the addition.
    pub fn append<P: AsRef<[u8]>>(
        &self,
        spool: &Path,
        pieces: impl Iterator<Item = io::Result<P>>,
    ) -> io::Result<Self> {
        let (path, mut end) = (path(spool, self.number), self.length());
        let mut file = File::options().write(true).create(end == 0).open(&path)?;
        // A commit that a crash cut short may have left more.
        file.set_len(end)?;
        file.seek(SeekFrom::End(0))?;
        let (mut out, mut places) = (BufWriter::new(file), Vec::new());
        for piece in pieces {
            let piece = piece?;
            out.write_all(piece.as_ref())?;
            places.push(Place::of(piece.as_ref(), end));
            end += piece.as_ref().len() as u64;
        }
        out.into_inner()?.sync_data()?;
        if self.places.is_empty() {
            sync_parent(&path)?;
        }
        Ok(Self { places, ..*self })
    }

    pub fn verify(&self, spool: &Path) -> io::Result<()> {
        let file = unless_missing(File::open(path(spool, self.number)))?.ok_or_else(damaged)?;
        (self.places.iter()).try_for_each(|place| place.read(&file).map(drop))
    }
}

pub fn path(spool: &Path, number: usize) -> PathBuf {
    spool.join(format!("{PREFIX}{number}"))
}

/// Removes the files that no commit came to name.
pub fn remove_all(spool: &Path) -> io::Result<()> {
    for entry in fs::read_dir(spool)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
