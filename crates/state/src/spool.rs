//! Folders in the data directory where sinks gather output until they publish it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use crate::directory::{self, Purpose, SPOOL};
use crate::error::{IoContext, Result};

const TEMPORARY_PREFIX: &str = "insert-";

/// Shared by those who change a spool, and taken alone by a backup, whose copy must match the
/// checkpoints.
static CHANGING: RwLock<()> = RwLock::new(());

#[derive(Clone)]
pub struct Spools {
    root: PathBuf,
}

/// One writer's folder, which exists only if its sink has made it.
#[derive(Clone)]
pub struct Spool {
    pub path: PathBuf,
}

/// The folder of a bounded insert, which is removed with this.
pub struct TemporarySpool(pub Spool);

impl Spools {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let root = std::path::absolute(data_dir.join(SPOOL)).context("find", data_dir)?;
        Ok(Self { root })
    }

    pub fn of(&self, writer: &str) -> Spool {
        Spool {
            path: self.root.join(writer),
        }
    }

    pub fn temporary(&self) -> TemporarySpool {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        TemporarySpool(self.of(&format!("{TEMPORARY_PREFIX}{number}")))
    }
}

impl Spool {
    /// Keeps backups from starting while the folder and its checkpoint are changed.
    pub fn hold(&self) -> Option<impl Drop + use<>> {
        self.path.exists().then(|| CHANGING.read())
    }

    /// Fails unless the disk can take `bytes` more, and then a second copy of the folder, which
    /// publishing makes before it frees anything. A sink that has no folder needs no room.
    pub fn ensure_room(&self, bytes: usize) -> Result<()> {
        if !self.path.exists() {
            return Ok(());
        }
        let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
        let held: u64 = children(&self.path)?.iter().map(size).sum();
        directory::ensure_space(&self.path, held + 2 * bytes as u64, Purpose::Data)
    }

    pub fn remove(&self) {
        let _held = self.hold();
        // What stays takes space, but nothing reads it.
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Drop for TemporarySpool {
    fn drop(&mut self) {
        self.0.remove();
    }
}

/// Removes what bounded inserts left in a crash.
pub(crate) fn remove_temporary(data_dir: &Path) -> Result<()> {
    let spools = children(&data_dir.join(SPOOL))?;
    for path in spools.into_iter().filter(|path| is_temporary(path)) {
        Spool { path }.remove();
    }
    Ok(())
}

/// Stops every spool from changing until the guard is dropped.
pub(crate) fn freeze() -> impl Drop {
    CHANGING.write()
}

/// Copies the durable queries' spools from one data directory or backup to another.
pub(crate) fn copy_all(from: &Path, to: &Path) -> Result<()> {
    copy_folder(&from.join(SPOOL), &to.join(SPOOL))
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    if !from.exists() {
        return Ok(());
    }
    directory::create(to)?;
    for source in children(from)?.iter().filter(|path| !is_temporary(path)) {
        let target = to.join(source.file_name().unwrap_or_default());
        if source.is_dir() {
            copy_folder(source, &target)?;
        } else {
            let bytes = source.metadata().context("read", source)?.len();
            directory::ensure_space(to, bytes, Purpose::Data)?;
            fs::copy(source, &target).context("write", &target)?;
            directory::sync(&target)?;
        }
    }
    directory::sync(to)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(folder).context("list", folder)?;
    entries
        .map(|entry| Ok(entry.context("list", folder)?.path()))
        .collect()
}

fn is_temporary(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(SPOOL))
        && (path.file_name().and_then(|name| name.to_str()))
            .is_some_and(|name| name.starts_with(TEMPORARY_PREFIX))
}
