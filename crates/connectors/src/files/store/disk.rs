//! Listing and durable changes on a local disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rillway_text::micros_since_epoch;
use walkdir::{DirEntry, WalkDir};

use super::{Entry, Listing, unless_missing};
use crate::PathPolicy;

pub fn list(
    policy: &PathPolicy,
    root: &Path,
    wants: &dyn Fn(&Path, bool) -> bool,
) -> Listing<Entry> {
    policy
        .check(root)
        .map_err(|error| (root.to_owned(), error))?;
    let is_wanted = |entry: &DirEntry| {
        let (path, is_folder) = (entry.path(), entry.file_type().is_dir());
        entry.depth() == 0
            || wants(path.strip_prefix(root).unwrap_or(path), is_folder)
                && !(is_folder && policy.denies(path))
    };
    let mut files = Vec::new();
    let walk = WalkDir::new(root).follow_links(true);
    for entry in walk.into_iter().filter_entry(is_wanted) {
        let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok(found) => found,
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                let is_root = error.depth() == 0;
                match error.into_io_error() {
                    Some(error) if is_root || error.kind() != ErrorKind::NotFound => {
                        return Err((path, error));
                    }
                    // It was removed just now, or is a link that leads nowhere or in a circle.
                    _ => continue,
                }
            }
        };
        let at_fault = |error| (entry.path().to_owned(), error);
        if entry.path_is_symlink() {
            policy.check(entry.path()).map_err(at_fault)?;
        }
        if metadata.is_file() {
            files.push(Entry {
                size: metadata.len(),
                modified: micros_since_epoch(metadata.modified().map_err(at_fault)?),
                version: None,
                path: entry.into_path(),
            });
        }
    }
    Ok(files)
}

/// At each point the content is under exactly one of the three names, or still under `staged`, so
/// a file that a reader has since moved away is not published again.
pub fn publish(staged: &Path, transit: &Path, path: &Path) -> io::Result<()> {
    if staged.try_exists()? {
        match rename_durably(staged, path) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                move_across(staged, transit)?
            }
            outcome => return outcome,
        }
    }
    if transit.try_exists()? {
        rename_durably(transit, path)?;
    }
    Ok(())
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match rename_durably(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => move_across(from, to),
        outcome => outcome,
    }
}

fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), create_folder)?;
    fs::rename(from, to)?;
    sync_parent(to)
}

fn move_across(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), create_folder)?;
    fs::copy(from, to)?;
    File::open(to)?.sync_all()?;
    sync_parent(to)?;
    fs::remove_file(from)?;
    sync_parent(from)
}

/// With its parents, so that it outlasts a power cut.
pub fn create_folder(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_folder)?;
    fs::create_dir_all(path)?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_folder)?;
    let partial = path.with_added_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(content)?;
    file.sync_all()?;
    rename_durably(&partial, path)
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}
