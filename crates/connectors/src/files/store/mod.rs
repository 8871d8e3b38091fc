//! Where files are: on a local disk, or in an S3-compatible bucket, where a path is a key.

mod blob;
mod bucket;
mod depository;
mod disk;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use blob::{Blob, BlobReader};
use bucket::Bucket;
pub use depository::{Address, Depository};
pub use disk::{create_folder, remove_if_present, replace_file, sync_parent};

use crate::{Options, PathPolicy, Result};

#[derive(Clone)]
pub enum Store {
    Disk(PathPolicy),
    Bucket(Arc<Bucket>),
}

/// A file as a listing shows it.
pub struct Entry {
    pub path: PathBuf,
    pub size: u64,
    /// Microseconds.
    pub modified: i64,
    /// An object's ETag. An object never grows, and is whole from the start.
    pub version: Option<String>,
}

/// With the path at fault.
pub type Listing<T> = Result<Vec<T>, (PathBuf, io::Error)>;

impl Store {
    /// The store that `url` is in, and its path there.
    pub fn take(url: &str, options: &mut Options, policy: &PathPolicy) -> Result<(Self, PathBuf)> {
        let store = match bucket::split_url(url) {
            Some((name, _)) => Self::Bucket(Arc::new(Bucket::take(name, options)?)),
            None => Self::Disk(policy.clone()),
        };
        let path = store.path_of(url).ok_or_else(|| {
            options.invalid("option path must be a local path, or start with file:// or s3://")
        })?;
        Ok((store, path))
    }

    /// `None` if `url` is in another store.
    pub fn path_of(&self, url: &str) -> Option<PathBuf> {
        let path = match self {
            Self::Disk(_) => Some(url.strip_prefix("file://").unwrap_or(url))
                .filter(|path| !path.is_empty() && !path.contains("://"))?,
            Self::Bucket(bucket) => {
                let (name, key) = bucket::split_url(url)?;
                (name == bucket.name).then_some(key)?
            }
        };
        Some(path.into())
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Bucket(_))
    }

    /// For people.
    pub fn name(&self, path: &Path) -> String {
        match self {
            Self::Disk(_) => path.display().to_string(),
            Self::Bucket(bucket) => format!("s3://{}/{}", bucket.name, path.display()),
        }
    }

    /// `path` from the top of the store with its links followed, if SQL may reach it.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        match self {
            Self::Disk(policy) => policy.check(path),
            Self::Bucket(_) => bucket::key(path).map(|_| path.to_owned()),
        }
    }

    /// The files at or under `root`, in no particular order. `wants` gets each path below `root`,
    /// and whether it is a folder.
    pub fn list(&self, root: &Path, wants: &dyn Fn(&Path, bool) -> bool) -> Listing<Entry> {
        match self {
            Self::Disk(policy) => disk::list(policy, root, wants),
            Self::Bucket(bucket) => bucket.list(root, wants).map_err(|e| (root.to_owned(), e)),
        }
    }

    /// Checks the policy again, since a link may have changed after the listing.
    pub fn open(&self, path: &Path, size: u64, version: Option<&str>) -> io::Result<Blob> {
        match self {
            Self::Disk(policy) => Blob::of_file(std::fs::File::open(policy.check(path)?)?),
            Self::Bucket(bucket) => Ok(Blob::of_object(bucket.object(path, version)?, size)),
        }
    }

    /// All of a small file, if it exists.
    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let read = match self {
            Self::Disk(policy) => std::fs::read(policy.check(path)?),
            Self::Bucket(bucket) => bucket.read(path),
        };
        unless_missing(read)
    }

    /// Replaces a small file, atomically and durably.
    pub fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        match self {
            Self::Disk(policy) => replace_file(&policy.check(path)?, content),
            Self::Bucket(bucket) => bucket.write(path, content),
        }
    }

    /// Moves the local file `staged` to `path`, where it appears whole. It can be called again
    /// after a crash at any point. `transit` is a hidden name in this store, for a copy.
    pub fn publish(&self, staged: &Path, transit: &Path, path: &Path) -> io::Result<()> {
        match self {
            Self::Disk(policy) => {
                disk::publish(staged, &policy.check(transit)?, &policy.check(path)?)
            }
            Self::Bucket(_) if !staged.try_exists()? => Ok(()),
            Self::Bucket(bucket) => {
                if !bucket.exists(path)? {
                    bucket.upload(staged, path)?;
                }
                std::fs::remove_file(staged)
            }
        }
    }

    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        match self {
            Self::Disk(policy) => policy.check(path)?.try_exists(),
            Self::Bucket(bucket) => bucket.exists(path),
        }
    }

    /// Of a link, only the link goes.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Disk(policy) => policy.check(path).and_then(|_| remove_if_present(path)),
            Self::Bucket(bucket) => bucket.remove(path),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match self {
            Self::Disk(policy) => policy
                .check(from)
                .and_then(|_| disk::rename(from, &policy.check(to)?)),
            Self::Bucket(bucket) => bucket.rename(from, to),
        }
    }
}

pub fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A fault in what a file holds, which no retry mends.
pub fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
