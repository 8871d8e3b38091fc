//! On a worker: gathers an epoch's rows, and writes them as files if they are enough for that.
//!
//! Such a file has a hidden name until the roll that the coordinator's commit starts. Fewer rows
//! go to the coordinator's journal, so that frequent commits make no small files.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use super::encoder::{Draft, Output, Piece};
use super::journal::{Journal, Opening};
use super::shape::Shape;
use crate::files::FileTable;
use crate::files::listing::Folder;
use crate::files::store::create_folder;
use crate::{ConnectorError, Deputy, Handing, Marker, Payload, Result};

/// A worker writes files of its own from this much, or from an eighth of `rollSize`.
const ENOUGH_BYTES: u64 = 16 << 20;
/// Its journal is never recovered, so nothing reads this.
const UNMARKED: Marker = Marker { epoch: 0, token: 0 };

pub struct FileDeputy {
    post: Arc<Post>,
    journal: Option<Journal>,
}

struct Post {
    table: Arc<FileTable>,
    shape: Shape,
    spool: PathBuf,
    drafts: String,
    part: usize,
}

impl FileDeputy {
    pub fn new(
        table: Arc<FileTable>,
        shape: Shape,
        spool: PathBuf,
        drafts: String,
        part: usize,
    ) -> Self {
        let post = Post {
            table,
            shape,
            spool,
            drafts,
            part,
        };
        Self {
            post: Arc::new(post),
            journal: None,
        }
    }

    fn append(&mut self, payloads: Vec<Payload>) -> io::Result<()> {
        let journal = match &mut self.journal {
            Some(journal) => journal,
            none => {
                create_folder(&self.post.spool)?;
                let file = tempfile::tempfile_in(&self.post.spool)?;
                let (after, shape) = (None, self.post.shape.clone());
                none.insert(Journal::empty(file, Opening { after, shape }, UNMARKED))
            }
        };
        journal.append_unsynced(&Output::of(payloads)?, UNMARKED)
    }
}

impl Deputy for FileDeputy {
    fn gather(&mut self, payloads: Vec<Payload>) -> Result<()> {
        if payloads.is_empty() {
            return Ok(());
        }
        (self.append(payloads)).map_err(|error| self.post.failure(&error))
    }

    fn cut(&mut self) -> Handing {
        let (post, journal) = (self.post.clone(), self.journal.take());
        Box::new(move || {
            let output = journal.map(|journal| post.hand_over(&journal)).transpose();
            let output = output.map_err(|error| post.failure(&error))?;
            Ok(output.into_iter().map(Output::into_payload).collect())
        })
    }
}

impl Post {
    fn hand_over(&self, journal: &Journal) -> io::Result<Output> {
        let is_enough = journal.length >= ENOUGH_BYTES.min(self.shape.roll_bytes / 8);
        let (mut output, Folder { store, root, .. }) = (Output::default(), &self.table.folder);
        for (number, file) in journal.files().into_iter().enumerate() {
            let (folder, pieces) = (file.folder.to_owned(), file.pieces);
            if !is_enough {
                for piece in pieces {
                    let (folder, bytes) = (folder.clone(), journal.read(piece)?);
                    output.pieces.push(Piece { folder, bytes });
                }
                continue;
            }
            let name = format!("_{:032x}", rand::random::<u128>());
            let (staged, hidden) = (self.spool.join(&name), format!("{}/{name}", self.drafts));
            journal.write_file(pieces, &staged)?;
            let transit = root.join(format!("{hidden}-copy"));
            store.publish(&staged, &transit, &root.join(&hidden))?;
            output.drafts.push(Draft {
                hidden,
                folder,
                label: format!("w{}-{number:04}", self.part),
            });
        }
        Ok(output)
    }

    fn failure(&self, error: &io::Error) -> ConnectorError {
        (self.table).failure("write to", &self.table.folder.root, error)
    }
}

/// Removes the files of epochs that were never committed.
pub fn remove_drafts(folder: &Folder, drafts: &str) -> io::Result<()> {
    let left = match folder.store.list(&folder.root.join(drafts), &|_, _| true) {
        Err((_, error)) if error.kind() == ErrorKind::NotFound => return Ok(()),
        listed => listed.map_err(|(_, error)| error)?,
    };
    (left.iter()).try_for_each(|file| folder.store.remove(&file.path))
}
