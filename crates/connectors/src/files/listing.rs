//! Finds a table's files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use glob::Pattern;
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_64;

use crate::ticker::micros_since_epoch;
use crate::{Options, PathPolicy, Result};

/// How long ago a file changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Age {
    Fresh,
    OverASecond,
    OverAMinute,
}

impl Age {
    fn of(modified: SystemTime, now: SystemTime) -> Self {
        match now
            .duration_since(modified)
            .unwrap_or_else(|ahead| ahead.duration())
            .as_secs()
        {
            0 => Self::Fresh,
            1..60 => Self::OverASecond,
            _ => Self::OverAMinute,
        }
    }
}

#[derive(Clone, Hash)]
pub struct Listed {
    /// A hash of the path below the table's folder, so that the folder can move.
    pub id: u64,
    pub path: PathBuf,
    pub name: Arc<str>,
    pub size: u64,
    pub modified: i64,
    pub age: Age,
}

pub struct Folder {
    root: PathBuf,
    patterns: Vec<Pattern>,
    recursive: bool,
    policy: PathPolicy,
}

impl Folder {
    pub fn take(options: &mut Options, policy: PathPolicy) -> Result<Self> {
        let path = options.require("path")?;
        let mut root = PathBuf::from(path.strip_prefix("file://").unwrap_or(&path));
        let mut patterns = Vec::new();
        let last = root
            .file_name()
            .map(|name| name.to_string_lossy().into_owned());
        if let Some(pattern) = last.filter(|name| name.contains(['*', '?'])) {
            patterns.push(
                Pattern::new(&pattern)
                    .map_err(|error| options.invalid(format!("option path: {error}")))?,
            );
            root.pop();
            if root.as_os_str().is_empty() {
                root.push(".");
            }
        }
        patterns.extend(options.take_with(
            "pathGlobFilter",
            "a pattern such as '*.json'",
            |text| Pattern::new(text).ok(),
        )?);
        policy
            .check(&root)
            .map_err(|error| options.invalid(format!("cannot read {path}: {error}")))?;
        Ok(Self {
            root,
            patterns,
            recursive: options.take_bool("recursiveFileLookup")?.unwrap_or(false),
            policy,
        })
    }

    /// In no particular order. Fails with the path at fault.
    pub fn list(&self) -> Result<Vec<Listed>, (PathBuf, io::Error)> {
        self.policy
            .check(&self.root)
            .map_err(|error| (self.root.clone(), error))?;
        let now = SystemTime::now();
        let mut files = Vec::new();
        for entry in WalkDir::new(&self.root)
            .follow_links(true)
            .into_iter()
            .filter_entry(|entry| self.wants(entry))
        {
            let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok(found) => found,
                Err(error) => {
                    let path = error.path().unwrap_or(&self.root).to_owned();
                    let is_root = error.depth() == 0;
                    match error.into_io_error() {
                        Some(error) if is_root || error.kind() != io::ErrorKind::NotFound => {
                            return Err((path, error));
                        }
                        // It was removed just now, or is a link that leads nowhere or in a circle.
                        _ => continue,
                    }
                }
            };
            if entry.path_is_symlink() {
                self.policy
                    .check(entry.path())
                    .map_err(|error| (entry.path().to_owned(), error))?;
            }
            if metadata.is_file() {
                let path = entry.into_path();
                let modified = metadata.modified().map_err(|error| (path.clone(), error))?;
                let below_root = path.strip_prefix(&self.root).unwrap_or(&path);
                files.push(Listed {
                    id: xxh3_64(below_root.as_os_str().as_encoded_bytes()),
                    name: path.to_string_lossy().into(),
                    size: metadata.len(),
                    modified: micros_since_epoch(modified),
                    age: Age::of(modified, now),
                    path,
                });
            }
        }
        Ok(files)
    }

    fn wants(&self, entry: &DirEntry) -> bool {
        let name = entry.file_name().to_string_lossy();
        if entry.depth() > 0 && name.starts_with(['.', '_']) {
            return false;
        }
        if !entry.file_type().is_dir() {
            return !name.ends_with("._COPYING_")
                && self.patterns.iter().all(|pattern| pattern.matches(&name));
        }
        let is_partition = name.contains('=');
        entry.depth() == 0 || (self.recursive || is_partition) && !self.policy.denies(entry.path())
    }

    /// Checks the policy again, since a link may have changed after the listing.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        File::open(self.policy.check(path)?)
    }
}
