//! A table's runs on their way to another store. A run is never rewritten for that: whoever takes
//! some of its key groups reads past the rest.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rillway_keyed::Groups;
use serde::{Deserialize, Serialize};

use crate::directory;
use crate::error::{IoContext, Result};
use crate::manifest::Owner;
use crate::run::{Origin, Run, RunInfo, Segments};
use crate::shelf::Listed;
use crate::{Store, TableSnapshot};

/// Some key groups of a run that is stored elsewhere under `name`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    info: RunInfo,
    origin: Origin,
}

impl Parcel {
    pub fn name(&self) -> &str {
        &self.origin.name
    }

    pub fn file_bytes(&self) -> u64 {
        self.info.bytes
    }

    /// About how much of the file its key groups take.
    pub fn bytes(&self) -> u64 {
        self.origin.bytes
    }

    /// `None` if it has none of `groups`.
    pub fn within(&self, groups: &Groups) -> Option<Self> {
        let own = &self.origin.groups;
        let groups = own.start.max(groups.start)..own.end.min(groups.end);
        let origin = Origin {
            bytes: self.origin.bytes * groups.len() as u64 / own.len() as u64,
            groups,
            ..self.origin.clone()
        };
        let info = self.info.clone();
        (!origin.groups.is_empty()).then_some(Self { info, origin })
    }

    /// As a run with the id `id`, which is in a file unless it `is_chunk`.
    pub(crate) fn info(&self, id: u64, is_chunk: bool) -> RunInfo {
        RunInfo {
            id,
            is_chunk,
            origin: Some(self.origin.clone()),
            ..self.info.clone()
        }
    }
}

/// Keeps a run's bytes in this store, whatever becomes of its table.
#[derive(Clone)]
pub struct HeldRun(pub(crate) Arc<Run>);

pub enum Content<'a> {
    Bytes(&'a [u8]),
    File(PathBuf),
}

impl HeldRun {
    /// The name that it has been given, or came with.
    pub fn name(&self) -> Option<&str> {
        let origin = self.0.info.origin.as_ref();
        (origin.map(|origin| &origin.name).or(self.0.name.get())).map(String::as_str)
    }

    /// `groups` are those that its table holds. It keeps the first name that it gets.
    pub fn parcel(&self, groups: &Groups, name: impl FnOnce() -> String) -> Parcel {
        let info = self.0.info.clone();
        let origin = info.origin.clone().unwrap_or_else(|| Origin {
            name: self.0.name.get_or_init(name).clone(),
            seed: info.id,
            groups: groups.clone(),
            bytes: info.bytes,
        });
        Parcel { info, origin }
    }

    pub fn content(&self) -> Content<'_> {
        match &self.0.chunk {
            Some(chunk) => Content::Bytes(chunk),
            None => Content::File(self.0.segments.path(self.0.info.id)),
        }
    }

    /// The same bytes as another run, which shows only what `parcel` has of them.
    pub fn as_in(&self, parcel: &Parcel) -> Result<Self> {
        let Run {
            segments, chunk, ..
        } = &*self.0;
        let info = parcel.info(segments.next_run(), chunk.is_some());
        let run = Run::new(segments, self.0.owner, info, chunk.clone());
        if let Content::File(from) = self.content() {
            let path = segments.path(run.info.id);
            let linked = fs::hard_link(&from, &path);
            (linked.or_else(|_| fs::copy(&from, &path).map(drop))).context("write", &path)?;
            make_durable(segments, &path)?;
        }
        Ok(Self(Arc::new(run)))
    }
}

impl TableSnapshot {
    /// Oldest first.
    pub fn runs(&self) -> Vec<HeldRun> {
        self.listing.runs.iter().map(held).collect()
    }

    /// Those that were sealed after `epoch`, if nothing later is settled.
    pub fn runs_after(&self, epoch: u64) -> Vec<HeldRun> {
        let runs = self.listing.runs.iter();
        runs.filter(|run| run.slot.first > epoch)
            .map(held)
            .collect()
    }
}

fn held(listed: &Listed) -> HeldRun {
    HeldRun(Arc::clone(&listed.run))
}

impl Store {
    /// A run of the table `id`, from the file that `fetch` makes. The inner error is `fetch`'s.
    pub fn receive(
        &self,
        id: u64,
        parcel: &Parcel,
        fetch: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<io::Result<HeldRun>> {
        let store = self.shared();
        directory::ensure_space(&store.dir, parcel.file_bytes(), directory::Purpose::Data)?;
        let info = parcel.info(store.segments.next_run(), false);
        let path = store.segments.path(info.id);
        // Dropping it removes a file that is not whole.
        let run = Run::new(&store.segments, Owner::Table(id), info, None);
        if let Err(error) = fetch(&path) {
            return Ok(Err(error));
        }
        make_durable(&store.segments, &path)?;
        Ok(Ok(HeldRun(Arc::new(run))))
    }
}

fn make_durable(segments: &Segments, path: &Path) -> Result<()> {
    if segments.durable {
        directory::sync(path)?;
        directory::sync(&segments.dir)?;
    }
    Ok(())
}
