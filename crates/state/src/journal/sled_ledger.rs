//! The ledger in sled, with the checks that sled lacks.
//!
//! Damage to sled's own metadata can lose entries or whole commits in silence. So each commit also
//! stores its number and a digest of all entries, and the number goes to a file outside sled.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Edits, Entries, Ledger};
use crate::directory::{self, SLED, WITNESS};
use crate::error::{IoContext, Result, StateError};
use crate::manifest::CHUNK;

/// The fanout is part of the format. A commit rewrites whole leaves, so they are small.
type Db = sled::Db<4>;

/// Sorts last, into the leaf that a commit's new chunks rewrite anyway.
const SUMMARY: &[u8] = &[0xFF];
/// Starts every live value. An empty value is a deletion that `tidy` has yet to remove.
const LIVE: u8 = 1;

pub(crate) struct SledLedger {
    db: Db,
    witness: File,
    commits: u64,
    digest: u64,
}

impl SledLedger {
    /// Opens or creates the ledger of a locked directory, and reads all of it.
    pub(crate) fn open(dir: &Path) -> Result<(Self, Entries)> {
        let path = dir.join(SLED);
        let damaged = |cause: String| StateError::corrupt(path.display(), cause);
        let witness_path = dir.join(WITNESS);
        let witnessed = fs::read(&witness_path)
            .ok()
            .and_then(|bytes| unpair(&bytes));
        let witnessed = witnessed
            .filter(|(n, check)| *n == !check)
            .map_or(0, |(n, _)| n);
        if witnessed > 0 && !path.exists() {
            return Err(damaged("it is missing".into()));
        }
        let (db, entries, (commits, digest)) = std::panic::catch_unwind(|| load(&path))
            .map_err(|_| damaged("sled cannot read it".into()))??;
        if commits < witnessed {
            return Err(damaged(format!(
                "it holds {commits} commits of {witnessed}"
            )));
        }
        if entries
            .iter()
            .fold(0, |sum, (key, value)| sum ^ fingerprint(key, value))
            != digest
        {
            return Err(damaged("its entries do not match their checksum".into()));
        }
        let witness = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&witness_path);
        let ledger = Self {
            db,
            witness: witness.context("open", &witness_path)?,
            commits,
            digest,
        };
        if commits == 0 {
            for path in [&path.join("durability_cookie"), &path, dir] {
                directory::sync(path)?;
            }
        }
        Ok((ledger, entries))
    }
}

impl Ledger for SledLedger {
    fn commit(&mut self, edits: &Edits) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in edits {
            if key[0] != CHUNK
                && let Some([LIVE, old @ ..]) = self.db.get(key)?.as_deref()
            {
                self.digest ^= fingerprint(key, old);
            }
            match value {
                Some(value) => {
                    self.digest ^= fingerprint(key, value);
                    batch.insert(&key[..], [&[LIVE], &value[..]].concat());
                }
                // A chunk is dead as soon as no manifest names it.
                None if key[0] == CHUNK => {}
                // A deletion inside a batch would leak its leaf.
                None => batch.insert(&key[..], &[][..]),
            }
        }
        self.commits += 1;
        batch.insert(SUMMARY, pair(self.commits, self.digest));
        self.db.apply_batch(batch)?;
        self.db.flush().map(drop)
    }

    fn tidy(&mut self, edits: &Edits) -> io::Result<()> {
        // Unsynced, the witness can only lag, which raises no false alarm.
        self.witness
            .write_all_at(&pair(self.commits, !self.commits), 0)?;
        for (key, _) in edits.iter().filter(|(_, value)| value.is_none()) {
            self.db.remove(key)?;
        }
        Ok(())
    }
}

fn load(path: &Path) -> Result<(Db, Entries, (u64, u64))> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
            // sled puts its own source locations before the cause.
            let text = error.to_string();
            let cause = text.rsplit(" -> ").next().unwrap_or_default();
            Err(StateError::corrupt(
                path.display(),
                cause.trim_end_matches('.'),
            ))
        }
        _ => Err(error).context("open", path),
    };
    let read = || {
        let db = open_db(path)?;
        let (mut entries, mut summary, mut deleted) = (Entries::new(), (0, 0), Vec::new());
        for entry in db.iter() {
            let (key, value) = entry?;
            match (&key[..], &value[..]) {
                (SUMMARY, value) => summary = unpair(value).unwrap_or_default(),
                (key, [LIVE, value @ ..]) => {
                    entries.insert(key.to_vec(), Bytes::copy_from_slice(value));
                }
                _ => deleted.push(key),
            }
        }
        deleted
            .iter()
            .try_for_each(|key| db.remove(key).map(drop))?;
        Ok((db, entries, summary))
    };
    read().or_else(failed)
}

fn open_db(path: &Path) -> io::Result<Db> {
    // A crash while sled was being created can leave this empty, and sled then never opens.
    let cookie = path.join("durability_cookie");
    if fs::metadata(&cookie).is_ok_and(|file| file.len() == 0) {
        fs::remove_file(&cookie)?;
    }
    let config = sled::Config::new()
        .path(path)
        .cache_capacity_bytes(64 << 20)
        .flush_every_ms(None)
        .zstd_compression_level(1);
    // We hold the directory, so sled's own lock is at most lingering from its last use.
    for _ in 0..40 {
        match config.open() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(25));
            }
            other => return other,
        }
    }
    config.open()
}

/// An entry's share of the digest. Chunks have none: they carry checksums, and go in `tidy`.
fn fingerprint(key: &[u8], value: &[u8]) -> u64 {
    match key.first() {
        Some(&CHUNK) => 0,
        _ => xxh3_64_with_seed(value, xxh3_64(key)),
    }
}

fn pair(a: u64, b: u64) -> Vec<u8> {
    [a.to_le_bytes(), b.to_le_bytes()].concat()
}

fn unpair(bytes: &[u8]) -> Option<(u64, u64)> {
    let (a, b) = bytes.split_first_chunk()?;
    Some((
        u64::from_le_bytes(*a),
        u64::from_le_bytes(b.try_into().ok()?),
    ))
}
