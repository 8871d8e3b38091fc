//! The ledger in sled, with the checks that sled lacks.
//!
//! sled syncs a file for each size of leaf that a commit changes. So a small commit changes only one
//! entry, the head, which gathers recent edits until there are enough to give each its own key.
//!
//! Damage to sled's own metadata can lose entries or whole commits in silence. So the head also has
//! the commit's number and a digest of the other entries, and the number goes to a file outside sled.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rillway_failpoint::reach;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::generations::Generations;
use super::sled_folder::{self, Db};
use super::{Edits, Entries, Ledger, apply, guarded};
use crate::directory::{self, Purpose, WITNESS};
use crate::error::{IoContext, Result, StateError};
use crate::manifest::{self, CHUNK};

/// Sorts first, so that its leaf has no chunks.
const HEAD: &[u8] = b"!head";
const MAX_RECENT_BYTES: usize = 16 << 10;
/// Starts every live value. An empty value is a deletion that `tidy` has yet to remove.
const LIVE: u8 = 1;
/// A sled that fails keeps its files open, so a second failure in a row is not risked sooner.
const SUCCESSOR_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default, Serialize, Deserialize)]
struct Head {
    commits: u64,
    digest: u64,
    /// Committed, but not yet applied to the other entries.
    recent: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

pub(crate) struct SledLedger {
    dir: PathBuf,
    db: Db,
    head: Head,
    witness: File,
    /// Deleted keys that sled still has.
    dead: Vec<Vec<u8>>,
    failed_successor: Option<(Instant, StateError)>,
}

impl SledLedger {
    /// Opens or creates the ledger of a locked directory, and reads all of it.
    pub(crate) fn open(dir: &Path) -> Result<(Self, Entries)> {
        let generations = Generations::list(dir)?;
        let path = generations.current();
        let damaged = |cause: String| StateError::corrupt(path.display(), cause);
        let witness_path = dir.join(WITNESS);
        let witnessed = witnessed_commits(&witness_path).unwrap_or(0);
        if witnessed > 0 && !path.exists() {
            return Err(damaged("it is missing".into()));
        }
        let (db, mut entries, head) = std::panic::catch_unwind(|| load(&path))
            .map_err(|_| damaged("sled cannot read it".into()))??;
        let Head {
            commits, digest, ..
        } = head;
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
        let recent = head
            .recent
            .iter()
            .map(|(k, v)| (k.clone(), v.clone().map(Bytes::from)));
        apply(&mut entries, &recent.collect());
        if commits == 0 {
            sync_creation(dir, &path)?;
        }
        generations.remove_others();
        Ok((Self::new(dir, db, head)?, entries))
    }

    fn new(dir: &Path, db: Db, head: Head) -> Result<Self> {
        let path = dir.join(WITNESS);
        let witness = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path);
        Ok(Self {
            dir: dir.to_owned(),
            db,
            witness: witness.context("open", &path)?,
            head,
            dead: Vec::new(),
            failed_successor: None,
        })
    }

    /// Writes `entries` to a new sled. Until that is whole, a restart still opens this one.
    fn write_successor(&self, entries: &Entries) -> Result<Self> {
        let generations = Generations::list(&self.dir)?;
        generations.remove_others();
        let draft = generations.draft();
        let head = Head {
            commits: self.head.commits,
            ..Head::default()
        };
        let db = sled_folder::open(&draft).context("create", &draft)?;
        let mut next = ManuallyDrop::new(Self::new(&self.dir, db, head)?);
        let edits = entries.iter().map(|(k, v)| (k.clone(), Some(v.clone())));
        guarded(|| next.commit(&edits.collect())).context("write", &draft)?;
        drop(ManuallyDrop::into_inner(next));
        sync_creation(&self.dir, &draft)?;
        generations.promote_draft()?;
        Ok(Self::open(&self.dir)?.0)
    }

    /// Fails if the disk still refuses a plain write, or lacks the room for `entries`.
    fn probe_disk(&self, entries: &Entries) -> Result<()> {
        let bytes: usize = entries.iter().map(|(k, v)| k.len() + v.len()).sum();
        directory::ensure_space(&self.dir, 2 * bytes as u64, Purpose::Upkeep)?;
        let path = self.dir.join(format!("{WITNESS}.probe"));
        let written = directory::write_synced(&path, &[1; MAX_RECENT_BYTES]);
        let _ = fs::remove_file(path);
        written
    }

    /// Moves the recent edits from the head to their own keys.
    fn spread_recent(&mut self, batch: &mut sled::Batch) -> io::Result<()> {
        for (key, value) in std::mem::take(&mut self.head.recent) {
            if let Some([LIVE, old @ ..]) = self.db.get(&key)?.as_deref() {
                self.head.digest ^= fingerprint(&key, old);
            }
            if let Some(value) = value {
                self.head.digest ^= fingerprint(&key, &value);
                batch.insert(key, [&[LIVE], &value[..]].concat());
                continue;
            }
            // A deletion inside a batch would leak its leaf. A chunk needs no mark: no manifest names it.
            if key[0] != CHUNK {
                batch.insert(&key[..], &[][..]);
            }
            self.dead.push(key);
        }
        Ok(())
    }
}

impl Ledger for SledLedger {
    fn commit(&mut self, edits: &Edits) -> io::Result<()> {
        for (key, value) in edits {
            if value.is_none() && !self.db.contains_key(key)? {
                self.head.recent.remove(key);
            } else {
                self.head
                    .recent
                    .insert(key.clone(), value.as_deref().map(Vec::from));
            }
        }
        let mut batch = sled::Batch::default();
        let size = |(key, value): (&Vec<u8>, &Option<Vec<u8>>)| {
            key.len() + value.as_ref().map_or(0, Vec::len)
        };
        if self.head.recent.iter().map(size).sum::<usize>() > MAX_RECENT_BYTES {
            self.spread_recent(&mut batch)?;
        }
        self.head.commits += 1;
        batch.insert(HEAD, &manifest::encode(&self.head)[..]);
        self.db.apply_batch(batch)?;
        reach("journal.applied")?;
        self.db.flush()?;
        reach("journal.flushed")
    }

    fn successor(&mut self, entries: &Entries) -> Result<Box<dyn Ledger>> {
        self.probe_disk(entries)?;
        if let Some((time, error)) = &self.failed_successor
            && time.elapsed() < SUCCESSOR_PAUSE
        {
            return Err(error.clone());
        }
        let successor = self.write_successor(entries);
        self.failed_successor = (successor.as_ref().err()).map(|e| (Instant::now(), e.clone()));
        Ok(Box::new(successor?))
    }

    fn tidy(&mut self) -> io::Result<()> {
        // Unsynced, the witness can only lag, which raises no false alarm.
        let commits = self.head.commits;
        self.witness
            .write_all_at(&[commits, !commits].map(u64::to_le_bytes).concat(), 0)?;
        self.dead
            .drain(..)
            .try_for_each(|key| self.db.remove(key).map(drop))
    }
}

/// sled syncs what it commits, but not what it creates at first.
fn sync_creation(dir: &Path, path: &Path) -> Result<()> {
    [&path.join("durability_cookie"), path, dir]
        .into_iter()
        .try_for_each(directory::sync)
}

fn load(path: &Path) -> Result<(Db, Entries, Head)> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Err(StateError::corrupt(
            path.display(),
            sled_folder::cause(&error),
        )),
        _ => Err(error).context("open", path),
    };
    let read = || {
        let db = sled_folder::open(path)?;
        let (mut entries, mut head, mut deleted) = (Entries::new(), Head::default(), Vec::new());
        for (key, value) in sled_folder::entries(&db)? {
            match (&key[..], &value[..]) {
                (HEAD, value) => {
                    head = postcard::from_bytes(value)
                        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
                }
                (key, [LIVE, value @ ..]) => {
                    entries.insert(key.to_vec(), Bytes::copy_from_slice(value));
                }
                _ => deleted.push(key),
            }
        }
        deleted
            .iter()
            .try_for_each(|key| db.remove(key).map(drop))?;
        Ok((db, entries, head))
    };
    read().or_else(failed)
}

/// An entry's share of the digest. Chunks have none: they carry checksums, and go in `tidy`.
fn fingerprint(key: &[u8], value: &[u8]) -> u64 {
    match key.first() {
        Some(&CHUNK) => 0,
        _ => xxh3_64_with_seed(value, xxh3_64(key)),
    }
}

/// `None` if the file is missing or torn: it holds the number and then its complement.
fn witnessed_commits(path: &Path) -> Option<u64> {
    let bytes = fs::read(path).ok()?;
    let (number, complement) = bytes.split_first_chunk()?;
    let number = u64::from_le_bytes(*number);
    (complement == (!number).to_le_bytes()).then_some(number)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_crash_while_sled_opens_loses_nothing() {
        let dir = tempfile::TempDir::new().unwrap();
        let open = || SledLedger::open(dir.path()).unwrap();
        let edit = |key: u8| (vec![b'r', key], Some(vec![key; 1000].into()));
        open().0.commit(&(0..40).map(edit).collect()).unwrap();
        drop(open());
        // The crash comes once the old log is gone, and before the new one is made.
        let files = fs::read_dir(dir.path().join("sled/metadata")).unwrap();
        let is_log = |file: &fs::DirEntry| file.file_name().as_encoded_bytes().starts_with(b"log");
        let [log] = &Vec::from_iter(files.flatten().filter(is_log))[..] else {
            panic!("there is one log");
        };
        assert_eq!(log.metadata().unwrap().len(), 0);
        fs::remove_file(log.path()).unwrap();
        open().0.commit(&Edits::from([edit(40)])).unwrap();
        assert_eq!(open().1.len(), 41);
    }

    #[test]
    fn reopening_gives_what_was_committed() {
        let (dir, rng) = (
            tempfile::TempDir::new().unwrap(),
            &mut StdRng::seed_from_u64(1),
        );
        let mut model = Entries::new();
        for _ in 0..4 {
            let (mut ledger, entries) = SledLedger::open(dir.path()).unwrap();
            assert_eq!(entries, model);
            for remaining in (0..15).rev() {
                let edit = |_| {
                    let value = vec![rng.random(); [0, 10, 3000][rng.random_range(0..3)]];
                    (
                        vec![b'r', rng.random_range(0..30)],
                        rng.random_ratio(2, 3).then(|| value.into()),
                    )
                };
                let edits = (0..8).map(edit).collect();
                ledger.commit(&edits).unwrap();
                apply(&mut model, &edits);
                if remaining > 0 {
                    ledger.tidy().unwrap();
                }
            }
        }
    }
}
