//! A backup is the journal's entries in one file, which needs no sled to read, the segment
//! files and the spools.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;

use crate::directory::{self, Kind, MARKER_DRAFT, Purpose, SEGMENTS, SLED, SPOOL, WITNESS};
use crate::error::{IoContext, Result, StateError};
use crate::journal::{Entries, Journal, SledLedger};
use crate::manifest::{Manifest, Owner, Slot, manifest_key};
use crate::run::{Run, Segments};
use crate::store::Shared;
use crate::{Parcel, manifest, spool};

/// A record that a restore adds, for whoever opens the directory to act on and delete.
pub const RESTORED: &str = "restored";

const EXPORT: &str = "export";

/// A backup that is being written.
pub struct Export<'a> {
    store: &'a Shared,
    segments: Arc<Segments>,
    entries: Entries,
}

impl Export<'_> {
    pub fn records(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        manifest::records(&self.entries, prefix)
    }

    pub fn delete(&mut self, key: &str) {
        self.entries.remove(&manifest::record_key(key));
    }

    /// Gives the table `id` the key groups of `parcels`, whose files `fetch` makes.
    pub fn add(
        &mut self,
        id: u64,
        parcels: &[Parcel],
        fetch: impl Fn(&Parcel, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let (owner, mut manifests) = (Owner::Table(id), Vec::new());
        for parcel in parcels {
            let run = parcel.info(self.store.segments.next_run(), false);
            let path = self.segments.path(run.id);
            fetch(parcel, &path).context("fetch", &path)?;
            directory::sync(&path)?;
            // Before the table's own runs, where no rollback reaches.
            let slot = Slot::default();
            let manifest = Manifest { owner, slot, run };
            Run::open(&self.segments, &manifest, &self.entries).verify()?;
            manifests.push(manifest);
        }
        for own in manifest::manifests(&self.entries)? {
            if own.owner == owner {
                self.entries.remove(&manifest_key(owner, own.slot.position));
                manifests.push(own);
            }
        }
        for (position, mut manifest) in (0..).zip(manifests) {
            manifest.slot.position = position;
            (self.entries).insert(manifest_key(owner, position), manifest.encode());
        }
        directory::sync(&self.segments.dir)
    }
}

pub(crate) fn write(
    store: &Shared,
    dir: &Path,
    complete: impl FnOnce(&mut Export) -> Result<()>,
) -> Result<()> {
    store.ensure_open()?;
    let _pause = store.segments.pause_removals();
    fill(dir, Kind::Backup, || {
        let frozen = spool::freeze();
        let entries = store.journal.entries().clone();
        spool::copy_all(&store.dir, dir)?;
        drop(frozen);
        copy_runs(&store.dir, &entries, dir)?;
        let mut export = Export {
            store,
            segments: Arc::new(Segments::new(dir, 0, 0, true)),
            entries,
        };
        complete(&mut export)?;
        let entries = export.entries.iter();
        let pairs: Vec<(&[u8], &[u8])> = entries.map(|(k, v)| (&k[..], &v[..])).collect();
        let mut bytes = Vec::from(manifest::encode(&pairs));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        directory::write_synced(&dir.join(EXPORT), &bytes)
    })
}

/// Makes a data directory at `dir`, which must be new or empty, from a backup.
pub fn restore(backup: &Path, dir: &Path) -> Result<()> {
    if directory::kind(backup)? != Some(Kind::Backup) {
        let problem = "is not a complete rillway backup. Name a directory that BACKUP TO wrote.";
        return Err(StateError::wrong_directory(backup, problem));
    }
    let entries = read_export(backup)?;
    fill(dir, Kind::Data, || {
        spool::copy_all(backup, dir)?;
        copy_runs(backup, &entries, dir)?;
        let journal = Journal::start(dir, Box::new(SledLedger::open(dir)?.0), Entries::new())?;
        let note = (manifest::record_key(RESTORED), Some(Bytes::new()));
        let edits = entries
            .iter()
            .map(|(key, value)| (key.clone(), Some(value.clone())));
        let outcome = journal.commit(edits.chain([note]).collect());
        journal.close();
        outcome
    })
}

pub(crate) fn read_export(backup: &Path) -> Result<Entries> {
    let path = backup.join(EXPORT);
    let bytes = fs::read(&path).context("read", &path)?;
    let (body, _) = (bytes.split_last_chunk())
        .filter(|(body, checksum)| crc32fast::hash(body).to_le_bytes() == **checksum)
        .ok_or_else(|| StateError::corrupt(path.display(), "it fails its checksum"))?;
    let pairs: Vec<(&[u8], &[u8])> =
        postcard::from_bytes(body).map_err(|error| StateError::corrupt(path.display(), error))?;
    Ok(pairs
        .into_iter()
        .map(|(key, value)| (key.to_vec(), Bytes::copy_from_slice(value)))
        .collect())
}

/// Fills the empty directory `to`. Its marker comes last, so a partial copy never passes for whole.
fn fill(to: &Path, kind: Kind, write: impl FnOnce() -> Result<()>) -> Result<()> {
    let _lock = directory::claim_empty(to)?;
    let outcome = write().and_then(|()| directory::mark(to, kind));
    if outcome.is_err() {
        // The directory was empty, so these are ours, and they would stand in the way of a retry.
        for name in [SEGMENTS, SLED, SPOOL, EXPORT, WITNESS, MARKER_DRAFT] {
            let path = to.join(name);
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        }
    }
    outcome
}

fn copy_runs(from: &Path, entries: &Entries, to: &Path) -> Result<()> {
    let [source, target] = [from, to].map(|dir| Arc::new(Segments::new(dir, 0, 0, true)));
    let manifests = manifest::manifests(entries)?;
    directory::ensure_space(
        to,
        manifests.iter().map(|m| m.run.bytes).sum(),
        Purpose::Data,
    )?;
    directory::create(&target.dir)?;
    for manifest in &manifests {
        Run::open(&source, manifest, entries).verify()?;
        if !manifest.run.is_chunk {
            let path = target.path(manifest.run.id);
            fs::copy(source.path(manifest.run.id), &path).context("write", &path)?;
            directory::sync(&path)?;
        }
    }
    directory::sync(&target.dir)
}
