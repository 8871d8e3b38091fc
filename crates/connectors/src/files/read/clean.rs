//! `cleanSource`: what becomes of a file once all its rows are committed.

use std::io;
use std::path::{Path, PathBuf};

use super::ledger::{Progress, Stage};
use crate::files::FileTable;
use crate::files::listing::{Age, Folder, Listed};
use crate::{Options, Result};

pub enum Cleaning {
    Delete,
    /// Moves it into this folder, under its whole path.
    Archive(PathBuf),
}

impl Cleaning {
    pub fn take(options: &mut Options, folder: &Folder) -> Result<Option<Self>> {
        let choices = [
            ("archive", Some(true)),
            ("delete", Some(false)),
            ("off", None),
        ];
        let archives = options.take_choice("cleanSource", &choices)?.flatten();
        let url = match (archives, options.take("sourceArchiveDir")) {
            (Some(true), Some(url)) => url,
            (Some(true), None) => return Err(options.missing("sourceArchiveDir")),
            (_, None) => return Ok(archives.map(|_| Self::Delete)),
            (_, Some(_)) => {
                return Err(
                    options.invalid("option sourceArchiveDir needs cleanSource = 'archive'")
                );
            }
        };
        let refuse = |cause: &str| options.invalid(format!("option sourceArchiveDir: {cause}"));
        let archive = folder.store.path_of(&url);
        let archive =
            archive.ok_or_else(|| refuse("it must be on the same disk or bucket as path"))?;
        let resolve = |path| {
            folder
                .store
                .resolve(path)
                .map_err(|e| refuse(&e.to_string()))
        };
        let (root, real) = (resolve(&folder.root)?, resolve(&archive)?);
        let is_listed = real.strip_prefix(&root).is_ok_and(|below| {
            let first = below.iter().next();
            first.is_none_or(|name| folder.wants(Path::new(name), true))
        });
        if is_listed || real.parent().is_none() {
            return Err(refuse(
                "its files would be read again; name a folder outside path",
            ));
        }
        Ok(Some(Self::Archive(archive)))
    }

    /// Cleans the file away if `committed` covers all of it, and says whether it has gone. One
    /// that has only just changed may still be growing, and waits unless its end was asked for.
    pub fn apply(
        &self,
        table: &FileTable,
        file: &Listed,
        committed: Progress,
        is_marked: bool,
    ) -> bool {
        let is_read = matches!(committed.stage, Stage::Bytes | Stage::Whole)
            && committed.offset > 0
            && (committed.offset, committed.modified) == (file.size, file.modified);
        if !is_read || file.age == Age::Fresh && !is_marked {
            return false;
        }
        let (verb, outcome) = match self {
            Self::Delete => ("delete", table.folder.store.remove(&file.path)),
            Self::Archive(archive) => ("archive", move_into(archive, &table.folder, &file.path)),
        };
        outcome
            .inspect_err(|error| tracing::warn!("{}", table.failure(verb, &file.path, error)))
            .is_ok()
    }
}

/// An archived file of the same name is kept, and this one gets a number.
fn move_into(archive: &Path, folder: &Folder, path: &Path) -> io::Result<()> {
    let whole = folder.store.resolve(path)?;
    let place = archive.join(whole.strip_prefix("/").unwrap_or(&whole));
    let (mut free, mut number) = (place.clone(), 0);
    while folder.store.exists(&free)? {
        number += 1;
        free = place.with_added_extension(number.to_string());
    }
    folder.store.rename(path, &free)
}
