//! Commits, rolls, and recovery from any point in them.
//!
//! A roll (a) stages its files and records them, (b) removes the journal, (c) stores its marker in
//! the table's folder, and (d) publishes the files. A journal or a roll names the marker that it
//! follows, so a spool that is not the one that last wrote to the folder publishes nothing.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::deputy::{FileDeputy, remove_drafts};
use super::encoder::{FileEncoder, Output};
use super::journal::{Journal, Opening};
use super::roll::{OWN_FOLDER, Roll};
use super::shape::Shape;
use super::{bulk, cannot_be_written};
use crate::files::FileTable;
use crate::files::listing::Folder;
use crate::files::store::{create_folder, invalid, remove_if_present, sync_parent};
use crate::{ConnectorError, Deputy, Encoder, Marker, Payload, Result, Sink, SinkRequest};

pub struct FileSink {
    table: Arc<FileTable>,
    shape: Shape,
    spool: PathBuf,
    /// Where the marker of the last roll is stored. A bounded insert stores none.
    progress: Option<PathBuf>,
    /// Below the table's path: where workers leave their files.
    drafts: Option<String>,
    rolled: Option<Marker>,
    /// With the time of its first commit.
    journal: Option<(Journal, Instant)>,
    /// The spool may hold output that does not follow the folder's marker.
    may_have_leftovers: bool,
}

impl FileSink {
    pub fn open(table: Arc<FileTable>, request: SinkRequest) -> Result<Self> {
        let drafts = (request.writer.as_ref()).map(|id| format!("{OWN_FOLDER}/_drafts-{id}"));
        let progress = request.writer.map(|id| {
            table
                .folder
                .root
                .join(format!("{OWN_FOLDER}/_progress-{id}"))
        });
        Ok(Self {
            shape: Shape::of(&table).map_err(|cause| cannot_be_written(&table, &cause))?,
            table,
            spool: request.spool,
            progress,
            drafts,
            rolled: None,
            journal: None,
            may_have_leftovers: false,
        })
    }

    fn journal_path(&self) -> PathBuf {
        self.spool.join("journal")
    }

    fn stored_marker(&self) -> io::Result<Option<Marker>> {
        let Some(path) = &self.progress else {
            return Ok(self.rolled);
        };
        let store = &self.table.folder.store;
        match store.read(path)? {
            Some(json) => serde_json::from_slice(&json)
                .map_err(|_| invalid(format!("{} is damaged", store.name(path)))),
            // This shows at once whether the folder can be written.
            None => self.store_marker(None).map(|()| None),
        }
    }

    fn store_marker(&self, marker: Option<Marker>) -> io::Result<()> {
        let (store, json) = (&self.table.folder.store, serde_json::to_vec(&marker)?);
        self.progress
            .iter()
            .try_for_each(|path| store.write(path, &json))
    }

    /// What an earlier attempt left in the spool, ready to publish, if `wants` accepts the marker
    /// that it follows or ends with.
    fn left_in_spool(
        &self,
        wants: impl Fn(Option<Marker>) -> bool,
        is_whole: impl Fn(&Journal) -> io::Result<bool>,
    ) -> io::Result<Option<Roll>> {
        if let Some(roll) = Roll::recover(&self.spool)? {
            return Ok((wants(roll.after) || wants(Some(roll.marker))).then_some(roll));
        }
        match Journal::recover(&self.journal_path())? {
            Some(journal) if wants(journal.opening.after) && is_whole(&journal)? => {
                Roll::stage(&journal, &self.spool).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A copy of the query that starts takes them for leftovers.
    fn has_drafts(&self, journal: &Journal) -> io::Result<bool> {
        let Folder { store, root, .. } = &self.table.folder;
        let mut drafts = journal.drafts.iter();
        drafts.try_fold(true, |all, draft| {
            Ok(all && store.exists(&root.join(&draft.hidden))?)
        })
    }

    /// The query goes on from a marker that the spool's content does not follow. A folder that is
    /// further has those rows already, and one that was emptied gets them now.
    fn clear_spool(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.may_have_leftovers) {
            return Ok(());
        }
        let roll = self.left_in_spool(|_| self.rolled.is_none(), |_| Ok(true))?;
        self.remove_journal()?;
        match roll {
            Some(roll) => roll.publish(&self.spool, &self.table.folder),
            None => Roll::forget(&self.spool),
        }
    }

    fn remove_journal(&self) -> io::Result<()> {
        remove_if_present(&self.journal_path())?;
        sync_parent(&self.journal_path())
    }

    fn finish(&mut self, roll: Roll) -> io::Result<()> {
        rillway_failpoint::reach("roll.recorded")?;
        self.remove_journal()?;
        self.store_marker(Some(roll.marker))?;
        self.rolled = Some(roll.marker);
        rillway_failpoint::reach("roll.marked")?;
        roll.publish(&self.spool, &self.table.folder)
    }

    /// Returns whether the journal is full.
    fn append(&mut self, payloads: Vec<Payload>, marker: Marker) -> io::Result<bool> {
        let output = Output::of(payloads)?;
        self.clear_spool()?;
        let (journal, _) = match &mut self.journal {
            Some(open) => open,
            None => {
                create_folder(&self.spool)?;
                bulk::remove_all(&self.spool)?;
                let opening = Opening {
                    after: self.rolled,
                    shape: self.shape.clone(),
                };
                let journal = Journal::create(&self.journal_path(), opening, marker)?;
                self.journal.insert((journal, Instant::now()))
            }
        };
        journal.append(&self.spool, output, marker)?;
        Ok(journal.is_full())
    }

    fn roll(&mut self) -> io::Result<()> {
        self.clear_spool()?;
        let Some((journal, _)) = self.journal.take() else {
            return Ok(());
        };
        if self.stored_marker()? != self.rolled || !self.has_drafts(&journal)? {
            // The retry's recovery fails the query, and lets the user choose.
            return Err(io::Error::other(format!(
                "this query's progress in {OWN_FOLDER}/ was removed, or changed by a copy of the query"
            )));
        }
        let roll = Roll::stage(&journal, &self.spool)?;
        self.finish(roll)
    }

    fn failure(&self, error: io::Error) -> ConnectorError {
        self.table
            .failure("write to", &self.table.folder.root, &error)
    }
}

impl Sink for FileSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(FileEncoder::new(self.table.clone()))
    }

    /// Only the coordinator makes the progress file, so a worker that sees it has the same folder.
    fn deputy(&self, part: usize) -> Option<Box<dyn Deputy>> {
        let store = &self.table.folder.store;
        store.exists(self.progress.as_ref()?).ok()?.then_some(())?;
        let (table, shape) = (self.table.clone(), self.shape.clone());
        let (spool, drafts) = (self.spool.clone(), self.drafts.clone()?);
        Some(Box::new(FileDeputy::new(table, shape, spool, drafts, part)))
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        let mut recover = || {
            create_folder(&self.spool)?;
            let stored = self.stored_marker()?;
            self.rolled = stored;
            let is_whole = |journal: &Journal| self.has_drafts(journal);
            match self.left_in_spool(|marker| marker == stored, is_whole)? {
                Some(roll) => self.finish(roll)?,
                None => self.may_have_leftovers = true,
            }
            Ok(self.rolled)
        };
        recover().map_err(|error| self.failure(error))
    }

    fn tidy(&mut self) -> Result<()> {
        let tidy = || {
            // A spool that does not follow the folder's marker may yet name some drafts.
            let is_clear = Roll::recover(&self.spool)?.is_none()
                && Journal::recover(&self.journal_path())?.is_none();
            (self.drafts.iter().filter(|_| is_clear))
                .try_for_each(|drafts| remove_drafts(&self.table.folder, drafts))
        };
        tidy().map_err(|error| self.failure(error))
    }

    fn commit(&mut self, payloads: Vec<Payload>, mut marker: Marker) -> Result<()> {
        if self.progress.is_none() {
            // The token makes the names of its files unique.
            marker.token = rand::random();
        }
        let is_full = self
            .append(payloads, marker)
            .map_err(|error| self.failure(error))?;
        if is_full || self.publish_due().is_some_and(|due| due <= Instant::now()) {
            self.publish()?;
        }
        Ok(())
    }

    fn write_ahead(&mut self, payloads: Vec<Payload>) -> Result<bool> {
        let appended = self.append(payloads, Marker { epoch: 0, token: 0 });
        appended.map(|_| true).map_err(|error| self.failure(error))
    }

    fn publish(&mut self) -> Result<()> {
        self.roll().map_err(|error| self.failure(error))
    }

    fn publish_due(&self) -> Option<Instant> {
        let (_, opened) = self.journal.as_ref()?;
        opened.checked_add(self.table.write.roll_interval)
    }
}
