//! A stable view of a table's committed runs, and the batched read that live tables share with it.

use std::sync::Arc;

use bytes::Bytes;
use rillway_keyed::order::sort_prefix;

use crate::error::Result;
use crate::run::{Access, Merge, Probe, Run, hash};
use crate::shelf::Listing;

/// Everything sealed and committed when it was taken. Its files stay on disk until it is dropped.
#[derive(Clone, Default)]
pub struct TableSnapshot {
    pub(crate) listing: Arc<Listing>,
}

impl TableSnapshot {
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let mut value = None;
        self.get_many(&[key], &mut |_, found| {
            value = Some(Bytes::copy_from_slice(found))
        })?;
        Ok(value)
    }

    /// Calls `found` with the index and value of each key that exists.
    pub fn get_many(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let mut search = Search::new(keys);
        let mut runs = self.listing.runs.iter().rev();
        runs.try_for_each(|listed| search.in_run(&listed.run, found))
    }

    /// Every key and value, in key order.
    pub fn iter(&self) -> SnapshotIter {
        self.starting_at(&[])
    }

    /// The keys from `first` on and their values, in key order.
    pub fn starting_at(&self, first: &[u8]) -> SnapshotIter {
        SnapshotIter {
            first: first.to_vec(),
            is_prefix: false,
            unread: Some(Arc::clone(&self.listing)),
            merge: None,
        }
    }

    /// The keys that start with `prefix` and their values, in key order.
    pub fn with_prefix(&self, prefix: &[u8]) -> SnapshotIter {
        SnapshotIter {
            is_prefix: true,
            ..self.starting_at(prefix)
        }
    }
}

impl IntoIterator for TableSnapshot {
    type Item = Result<(Bytes, Bytes)>;
    type IntoIter = SnapshotIter;

    fn into_iter(self) -> SnapshotIter {
        self.iter()
    }
}

/// Keys and values of a snapshot. It ends after an error.
pub struct SnapshotIter {
    first: Vec<u8>,
    /// Whether it ends at a key that does not start with `first`.
    is_prefix: bool,
    unread: Option<Arc<Listing>>,
    merge: Option<Merge>,
}

impl SnapshotIter {
    fn try_next(&mut self) -> Result<Option<(Bytes, Bytes)>> {
        if let Some(listing) = self.unread.take() {
            let runs = listing.runs.iter().map(|listed| &listed.run);
            let access = if self.is_prefix {
                Access::Cached
            } else {
                Access::Once
            };
            self.merge = Some(Merge::new(runs, &self.first, access)?);
        }
        while let Some(merge) = &mut self.merge
            && let Some(cursor) = merge.cursor()
            && let Some(entry) = cursor.current()
            && (!self.is_prefix || entry.key.starts_with(&self.first))
        {
            let live = entry
                .value
                .map(|value| (cursor.share(entry.key), cursor.share(value)));
            merge.advance()?;
            if live.is_some() {
                return Ok(live);
            }
        }
        Ok(None)
    }
}

impl Iterator for SnapshotIter {
    type Item = Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.try_next();
        if !matches!(next, Ok(Some(_))) {
            self.merge = None;
        }
        next.transpose()
    }
}

/// A batch of keys, looked for in one source after another, newest first.
pub(super) struct Search<'a> {
    probes: Vec<Probe<'a>>,
    sorted: bool,
}

impl<'a> Search<'a> {
    pub(super) fn new(keys: &[&'a [u8]]) -> Self {
        let probe = |(index, key): (usize, &&'a [u8])| Probe {
            key,
            hash: hash(key),
            index,
            resolved: false,
        };
        Self {
            probes: keys.iter().enumerate().map(probe).collect(),
            sorted: false,
        }
    }

    pub(super) fn unresolved(&mut self) -> &mut [Probe<'a>] {
        self.probes.retain(|probe| !probe.resolved);
        &mut self.probes
    }

    pub(super) fn in_run(
        &mut self,
        run: &Arc<Run>,
        found: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<()> {
        if self.unresolved().is_empty() {
            return Ok(());
        }
        if !std::mem::replace(&mut self.sorted, true) {
            self.probes
                .sort_by_cached_key(|probe| (sort_prefix(probe.key), probe.key));
        }
        run.get(&mut self.probes, found)
    }
}
