//! A data directory or a backup: its marker, its lock and its free space.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rillway_failpoint::reach;

use crate::error::{IoContext, Result, StateError};

/// The version of everything stored. A directory with a higher one is refused.
pub const FORMAT_VERSION: u32 = 1;

const MARKER: &str = "RILLWAY";
pub(crate) const MARKER_DRAFT: &str = "RILLWAY.new";
pub(crate) const SLED: &str = "sled";
pub(crate) const SEGMENTS: &str = "segments";
pub(crate) const SPOOL: &str = "spool";
pub(crate) const WITNESS: &str = "last-commit";

/// The folder of `dir` for others' temporary files.
pub(crate) fn spill(dir: &Path) -> PathBuf {
    dir.join(SEGMENTS).join("spill")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Data,
    Backup,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Data => "rillway data directory, format ",
            Self::Backup => "rillway backup, format ",
        }
    }
}

/// What the marker says that `dir` is, or `None` without a marker.
pub(crate) fn kind(dir: &Path) -> Result<Option<Kind>> {
    let path = dir.join(MARKER);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context("read", &path)?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().next().unwrap_or_default();
    let marked = [Kind::Data, Kind::Backup]
        .into_iter()
        .find_map(|kind| Some((kind, line.strip_prefix(kind.label())?.parse::<u32>().ok()?)));
    match marked {
        Some((kind, FORMAT_VERSION)) => Ok(Some(kind)),
        Some((_, found)) if found > FORMAT_VERSION => Err(StateError::NewerFormat {
            dir: dir.to_owned(),
            found,
        }),
        _ => Err(StateError::wrong_directory(
            dir,
            format!("has a file {MARKER} that names no storage format. Use another directory."),
        )),
    }
}

pub(crate) fn mark(dir: &Path, kind: Kind) -> Result<()> {
    let draft = dir.join(MARKER_DRAFT);
    write_synced(
        &draft,
        format!("{}{FORMAT_VERSION}\n", kind.label()).as_bytes(),
    )?;
    fs::rename(&draft, dir.join(MARKER)).context("rename", &draft)?;
    sync(dir)
}

/// Keeps other processes out of a directory until it is dropped.
pub(crate) struct Lock(File);

impl Lock {
    pub(crate) fn take(dir: &Path) -> Result<Self> {
        let file = File::open(dir).context("open", dir)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(StateError::InUse(dir.to_owned())),
            Err(TryLockError::Error(error)) => Err(error).context("lock", dir),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with a child process that is just starting.
        let _ = self.0.unlock();
    }
}

/// Locks `dir` as a data directory, making it one if it is not yet. Other files in it are left alone.
pub(crate) fn claim(dir: &Path) -> Result<Lock> {
    create(dir)?;
    let lock = Lock::take(dir)?;
    match kind(dir)? {
        Some(Kind::Data) => {}
        Some(Kind::Backup) => {
            let problem = "is a backup. Make a data directory from it with `rillway restore`.";
            return Err(StateError::wrong_directory(dir, problem));
        }
        None => {
            if let Some(name) = [SLED, SEGMENTS, WITNESS]
                .iter()
                .find(|n| dir.join(n).exists())
            {
                let problem = format!(
                    "is not a rillway data directory, but already has \"{name}\". Use an empty directory."
                );
                return Err(StateError::wrong_directory(dir, problem));
            }
            mark(dir, Kind::Data)?;
        }
    }
    Ok(lock)
}

/// Locks `dir` as the target of a backup or a restore.
pub(crate) fn claim_empty(dir: &Path) -> Result<Lock> {
    create(dir)?;
    let mut entries = fs::read_dir(dir).context("list", dir)?;
    if entries.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == "lost+found")) {
        let problem = "is not empty. Name a new or empty directory.";
        return Err(StateError::wrong_directory(dir, problem));
    }
    Lock::take(dir)
}

/// Makes `dir` and its parents, durably.
pub(crate) fn create(dir: &Path) -> Result<()> {
    let dir = std::path::absolute(dir).context("find", dir)?;
    let missing: Vec<PathBuf> = (dir.ancestors().take_while(|path| !path.exists()))
        .filter_map(|path| path.parent().map(Path::to_owned))
        .collect();
    fs::create_dir_all(&dir).context("create the directory", &dir)?;
    missing.iter().try_for_each(|parent| sync(parent))
}

pub(crate) fn sync(path: &Path) -> Result<()> {
    reach("disk.sync")
        .and_then(|()| File::open(path)?.sync_all())
        .context("sync", path)
}

pub(crate) fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = File::create(path).context("create", path)?;
    file.write_all(bytes).context("write", path)?;
    file.sync_all().context("sync", path)
}

/// What a write is for, which decides how near to a full disk it may go.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Data,
    /// Catalog changes and drops, which are how a user frees space.
    Upkeep,
}

/// Refuses a write that would leave sled without room, since it cannot go on after a failed one.
pub(crate) fn ensure_space(dir: &Path, bytes: u64, purpose: Purpose) -> Result<()> {
    let disk = fs2::statvfs(dir).context("measure the free space of", dir)?;
    let reserve = (disk.total_space() / 16).min(64 << 20);
    let reserve = match purpose {
        Purpose::Data => reach("disk.space")
            .context("write to", dir)
            .map(|()| reserve)?,
        Purpose::Upkeep => reserve / 4,
    };
    // Some network file systems report no size at all.
    if disk.total_space() > 0 && disk.available_space() < bytes.saturating_add(reserve) {
        return Err(StateError::DiskFull(dir.to_owned()));
    }
    Ok(())
}
