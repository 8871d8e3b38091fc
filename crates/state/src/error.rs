//! What can go wrong with stored state, split by what the caller can do about it.

use std::io;
use std::path::{Path, PathBuf};

use rillway_keyed::BackingError;

use crate::FORMAT_VERSION;

pub(crate) type Result<T> = std::result::Result<T, StateError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StateError {
    #[error(
        "the data directory {0} is in use by another rillway process. Stop that process, or use another --data-dir."
    )]
    InUse(PathBuf),

    #[error(
        "{dir} has storage format {found}, and this rillway reads format {FORMAT_VERSION}. Nothing was changed. Use a newer rillway."
    )]
    NewerFormat { dir: PathBuf, found: u32 },

    /// The directory is not the kind that the operation needs.
    #[error("{dir} {problem}")]
    WrongDirectory { dir: PathBuf, problem: String },

    #[error(
        "{object} is damaged: {cause}. Restore a backup, or drop the query or table that uses it. `rillway check` lists all damage."
    )]
    Corrupt { object: String, cause: String },

    /// Nothing was committed, and the same call works once there is space.
    #[error("the disk that holds {0} is full. Free some space, and writing goes on.")]
    DiskFull(PathBuf),

    /// Nothing was committed.
    #[error("cannot {action} {path}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: String,
    },

    /// A commit failed halfway. It has no effect, unless the process ends before the next one.
    #[error("the disk failed a commit: {0}. Writing goes on once the disk works again.")]
    Halted(String),

    #[error("the store is closed")]
    Closed,

    /// The handle's table or log was dropped, or its table was opened again.
    #[error("{0} has been dropped or reopened")]
    Stale(String),

    /// The caller broke a rule of the API.
    #[error("{0}")]
    Misuse(String),
}

impl StateError {
    /// Whether the same call can work later, with nothing changed but the disk.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::DiskFull(_) | Self::Io { .. } | Self::Halted(_))
    }

    pub(crate) fn corrupt(object: impl ToString, cause: impl ToString) -> Self {
        Self::Corrupt {
            object: object.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn wrong_directory(dir: &Path, problem: impl Into<String>) -> Self {
        Self::WrongDirectory {
            dir: dir.to_owned(),
            problem: problem.into(),
        }
    }
}

impl From<StateError> for BackingError {
    fn from(error: StateError) -> Self {
        match error.may_pass() {
            true => Self::Passing(error.to_string()),
            false => Self::Lasting(error.to_string()),
        }
    }
}

/// Names the file in an I/O error.
pub(crate) trait IoContext<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                StateError::DiskFull(path.to_owned())
            }
            _ => StateError::Io {
                action,
                path: path.to_owned(),
                cause: error.to_string(),
            },
        })
    }
}
