//! Files that are written and named, and wait in the spool to be published.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::bulk;
use super::encoder::Draft;
use super::journal::{Journal, Planned};
use crate::files::listing::Folder;
use crate::files::store::{remove_if_present, replace_file, sync_parent, unless_missing};
use crate::{Marker, in_parallel};

/// The folder in a table's path for what is not rows. Readers of tables skip names with a `_`.
pub const OWN_FOLDER: &str = "_rillway";
const RECORD: &str = "roll";
/// While one file waits for the disk, others are encoded. Each may hold a Parquet row group.
const FILES_AT_ONCE: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Roll {
    /// The marker of the roll before.
    pub after: Option<Marker>,
    pub marker: Marker,
    /// Below the table's path.
    files: Vec<PathBuf>,
    /// The workers' files: their hidden names, and those that they get.
    #[serde(default)]
    drafts: Vec<(String, PathBuf)>,
    /// The files that began as bulk, with their numbers as such.
    #[serde(default)]
    bulk: BTreeMap<usize, usize>,
}

impl Roll {
    /// Writes the journal's files into the spool, and then records them.
    pub fn stage(journal: &Journal, spool: &Path) -> io::Result<Self> {
        let (shape, Marker { epoch, token }) = (&journal.opening.shape, journal.marker);
        let path = |folder: &str, label: &str| {
            let extension = &shape.extension;
            Path::new(folder).join(format!("part-{epoch:010}-{token:016x}-{label}.{extension}"))
        };
        let planned = Vec::from_iter(journal.files().into_iter().enumerate());
        in_parallel(FILES_AT_ONCE, &planned, |(number, file)| {
            match file.bulk {
                Some(bulk) => {
                    bulk.verify(spool)?;
                    bulk.append(spool, file.pieces.iter().map(|piece| journal.read(piece)))?;
                }
                None => journal.write_file(file.pieces, &staged(spool, *number))?,
            }
            rillway_failpoint::reach("roll.staged_one")
        })?;
        let files = (planned.iter())
            .map(|(number, file)| path(file.folder, &format!("{number:04}")))
            .collect();
        let as_bulk = |(number, file): &(usize, Planned)| Some((*number, file.bulk?.number));
        let named = |draft: &Draft| (draft.hidden.clone(), path(&draft.folder, &draft.label));
        let roll = Self {
            after: journal.opening.after,
            marker: journal.marker,
            files,
            drafts: journal.drafts.iter().map(named).collect(),
            bulk: planned.iter().filter_map(as_bulk).collect(),
        };
        replace_file(&spool.join(RECORD), &serde_json::to_vec(&roll)?)?;
        Ok(roll)
    }

    pub fn recover(spool: &Path) -> io::Result<Option<Self>> {
        let record = unless_missing(fs::read(spool.join(RECORD)))?;
        Ok(record
            .map(|json| serde_json::from_slice(&json))
            .transpose()?)
    }

    /// Publishes the files that are still in the spool, or hidden.
    pub fn publish(self, spool: &Path, to: &Folder) -> io::Result<()> {
        for (number, file) in self.files.iter().enumerate() {
            let transit = format!("{OWN_FOLDER}/_copy-{:016x}-{number}", self.marker.token);
            let (transit, path) = (to.root.join(transit), to.root.join(file));
            let ready = match self.bulk.get(&number) {
                Some(&number) => bulk::path(spool, number),
                None => staged(spool, number),
            };
            to.store.publish(&ready, &transit, &path)?;
            rillway_failpoint::reach("roll.published_one")?;
        }
        for (hidden, file) in &self.drafts {
            let hidden = to.root.join(hidden);
            if to.store.exists(&hidden)? {
                to.store.rename(&hidden, &to.root.join(file))?;
            }
        }
        Self::forget(spool)
    }

    /// Durably, since the next roll uses the same names in the spool.
    pub fn forget(spool: &Path) -> io::Result<()> {
        let record = spool.join(RECORD);
        remove_if_present(&record)?;
        sync_parent(&record)
    }
}

fn staged(spool: &Path, number: usize) -> PathBuf {
    spool.join(format!("staged-{number}"))
}
