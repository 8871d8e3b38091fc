//! The folders that sled has had. One that has failed a write is never used again: its successor
//! is `sled.1`, then `sled.2`. They differ in name because the old one's threads cannot be stopped.

use std::fs;
use std::path::{Path, PathBuf};

use crate::directory::{self, SLED};
use crate::error::{IoContext, Result};

pub(super) struct Generations<'a> {
    dir: &'a Path,
    /// In rising order.
    numbers: Vec<u64>,
}

impl<'a> Generations<'a> {
    pub(super) fn list(dir: &'a Path) -> Result<Self> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(dir).context("list", dir)? {
            let name = entry.context("list", dir)?.file_name();
            numbers.extend(name.to_str().and_then(number_of));
        }
        numbers.sort_unstable();
        Ok(Self { dir, numbers })
    }

    pub(super) fn current(&self) -> PathBuf {
        self.path(self.last())
    }

    /// Where the next generation is written. It counts only once it is promoted.
    pub(super) fn draft(&self) -> PathBuf {
        self.dir.join(format!("{SLED}.{}.new", self.last() + 1))
    }

    pub(super) fn promote_draft(&self) -> Result<()> {
        let draft = self.draft();
        fs::rename(&draft, self.path(self.last() + 1)).context("rename", &draft)?;
        directory::sync(self.dir)
    }

    /// What stays is tried again at the next start.
    pub(super) fn remove_others(&self) {
        let older = self.numbers.iter().rev().skip(1);
        for path in older.map(|&number| self.path(number)).chain([self.draft()]) {
            // The failed sled still has these open, so removal alone would free no space.
            for slab in fs::read_dir(path.join("slabs"))
                .into_iter()
                .flatten()
                .flatten()
            {
                let _ = fs::File::create(slab.path());
            }
            let _ = fs::remove_dir_all(path);
        }
    }

    fn last(&self) -> u64 {
        self.numbers.last().copied().unwrap_or(0)
    }

    fn path(&self, number: u64) -> PathBuf {
        match number {
            0 => self.dir.join(SLED),
            _ => self.dir.join(format!("{SLED}.{number}")),
        }
    }
}

fn number_of(name: &str) -> Option<u64> {
    match name.strip_prefix(SLED)? {
        "" => Some(0),
        suffix => suffix.strip_prefix('.')?.parse().ok(),
    }
}
