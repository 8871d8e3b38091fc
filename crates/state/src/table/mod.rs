//! Keyed state as a small log-structured merge tree: unsealed layers above committed runs.

mod memtable;
mod snapshot;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rillway_keyed::{Backing, BackingError, Delta};

use crate::compaction::policy;
use crate::error::Result;
use crate::run::{Access, Merge, Run, RunWriter};
use crate::shelf::{Listing, Shelf};
use crate::store::Shared;
use memtable::{Batch, Memtable};
use snapshot::Search;
pub use snapshot::{SnapshotIter, TableSnapshot};

/// An epoch that has spilled this many runs merges them without waiting for its seal.
const MAX_UNSEALED_RUNS: usize = 32;

/// Unsealed writes of one epoch.
#[derive(Clone)]
pub(crate) struct Layer {
    pub epoch: u64,
    pub body: Body,
}

#[derive(Clone)]
pub(crate) enum Body {
    Open(Arc<Memtable>),
    /// Being written as a run, so further writes start another layer.
    Frozen(Arc<Memtable>),
    /// Written, but not yet named by a manifest.
    Run(Arc<Run>),
}

impl Layer {
    fn memtable(&self) -> Option<&Arc<Memtable>> {
        match &self.body {
            Body::Open(memtable) | Body::Frozen(memtable) => Some(memtable),
            Body::Run(_) => None,
        }
    }

    pub(crate) fn run(&self) -> Option<&Arc<Run>> {
        match &self.body {
            Body::Run(run) => Some(run),
            _ => None,
        }
    }
}

/// The state of one operator or view. A key's writes must come in the order of their epochs.
#[derive(Clone)]
pub struct Table(Arc<Handle>);

struct Handle {
    store: Arc<Shared>,
    shelf: Arc<Shelf>,
    generation: u64,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Nobody is left to seal these. They are freed once the lock is released.
        let _unsealed = (self.shelf.state_for(self.generation))
            .map(|mut state| std::mem::take(&mut state.unsealed));
    }
}

impl Table {
    pub(crate) fn new(store: &Arc<Shared>, shelf: Arc<Shelf>, generation: u64) -> Self {
        Self(Arc::new(Handle {
            store: Arc::clone(store),
            shelf,
            generation,
        }))
    }

    pub(crate) fn shelf(&self) -> &Arc<Shelf> {
        &self.0.shelf
    }

    pub(crate) fn generation(&self) -> u64 {
        self.0.generation
    }

    /// The stored size, with unsealed writes and what compaction has yet to drop.
    pub fn bytes(&self) -> u64 {
        let state = self.0.shelf.state.lock();
        let unsealed = state.unsealed.iter().map(|layer| match &layer.body {
            Body::Open(memtable) | Body::Frozen(memtable) => memtable.bytes() as u64,
            Body::Run(run) => run.info.bytes,
        });
        state.listing.bytes() + unsealed.sum::<u64>()
    }

    pub fn snapshot(&self) -> TableSnapshot {
        TableSnapshot {
            listing: self.0.shelf.listing(),
        }
    }

    fn layers(&self) -> Result<(Vec<Layer>, Arc<Listing>)> {
        let state = self.0.shelf.state_for(self.0.generation)?;
        Ok((state.unsealed.clone(), Arc::clone(&state.listing)))
    }

    /// Turns the writes of all epochs through `epoch` into synced runs, for a commit to name.
    pub(crate) fn flush_through(&self, epoch: u64) -> Result<()> {
        self.flush(|layer, _| layer.epoch <= epoch, true)?;
        let (layers, _) = self.layers()?;
        let sealed = layers.iter().filter(|layer| layer.epoch <= epoch);
        sealed.filter_map(Layer::run).try_for_each(|run| run.sync())
    }

    /// Turns the chosen memtables into runs. Only a seal may join epochs, as it names the boundary,
    /// and only a seal waits for the disk.
    fn flush(&self, choose: impl Fn(&Layer, &Memtable) -> bool, is_seal: bool) -> Result<()> {
        let Handle {
            store,
            shelf,
            generation,
        } = &*self.0;
        let _flushing = shelf.flushing.lock();
        let mut groups: Vec<Vec<Arc<Memtable>>> = Vec::new();
        let mut adjacent = false;
        for layer in &mut shelf.state_for(*generation)?.unsealed {
            let chosen = layer
                .memtable()
                .filter(|memtable| choose(layer, memtable))
                .cloned();
            let joins = std::mem::replace(&mut adjacent, chosen.is_some()) && is_seal;
            let Some(memtable) = chosen else { continue };
            layer.body = Body::Frozen(Arc::clone(&memtable));
            match groups.last_mut() {
                Some(group) if joins => group.push(memtable),
                _ => groups.push(vec![memtable]),
            }
        }
        for group in groups {
            let mut writer = RunWriter::new(&store.segments, shelf.owner);
            memtable::write_sorted(&group, &mut writer)?;
            let run = match is_seal {
                true => writer.finish()?,
                false => writer.finish_unsynced()?,
            };
            let unsealed = &mut shelf.state_for(*generation)?.unsealed;
            let in_group = |layer: &Layer| {
                (layer.memtable()).is_some_and(|held| group.iter().any(|m| Arc::ptr_eq(m, held)))
            };
            if let Some(newest) = unsealed.iter_mut().rfind(|layer| in_group(layer)) {
                newest.body = Body::Run(run);
            }
            unsealed.retain(|layer| !in_group(layer));
        }
        Ok(())
    }

    /// Makes the writer wait for the disk while unsealed writes are over their share of memory.
    fn spill_if_needed(&self, epoch: u64) -> Result<()> {
        let store = &self.0.store;
        let over = || store.unsealed_bytes.load(Relaxed) > store.unsealed_limit;
        if !over() {
            return Ok(());
        }
        let worthwhile = store.unsealed_limit / 64;
        self.flush(
            |_, memtable| over() && memtable.bytes() >= worthwhile,
            false,
        )?;
        self.merge_unsealed(epoch)
    }

    /// Adds a run of `epoch` above its earlier writes.
    fn add_run(&self, epoch: u64, run: Arc<Run>) -> Result<()> {
        let mut state = self.0.shelf.state_for(self.0.generation)?;
        let place = state.unsealed.partition_point(|layer| layer.epoch <= epoch);
        let body = Body::Run(run);
        state.unsealed.insert(place, Layer { epoch, body });
        drop(state);
        if place >= MAX_UNSEALED_RUNS {
            // Only neighbouring runs are merged.
            self.flush(|layer, _| layer.epoch == epoch, false)?;
            self.merge_unsealed(epoch)?;
        }
        Ok(())
    }

    /// Keeps reads quick through an epoch that is many times the memory. Only its writer may call
    /// this, since no seal can then be naming its runs.
    fn merge_unsealed(&self, epoch: u64) -> Result<()> {
        let Handle {
            store,
            shelf,
            generation,
        } = &*self.0;
        let _flushing = shelf.flushing.lock();
        let (layers, _) = self.layers()?;
        let of_epoch = layers.iter().filter(|layer| layer.epoch == epoch);
        let runs: Vec<_> = of_epoch.map_while(Layer::run).collect();
        let infos: Vec<_> = runs.iter().map(|run| &run.info).collect();
        let Some(range) = policy::tier(&infos).filter(|_| runs.len() >= MAX_UNSEALED_RUNS) else {
            return Ok(());
        };
        let inputs = &runs[range];
        let mut writer = RunWriter::new(&store.segments, shelf.owner);
        let merge = Merge::new(inputs.iter().copied(), &[], Access::Once)?;
        merge.write(&mut writer, false, || store.ensure_open())?;
        let body = Body::Run(writer.finish_unsynced()?);

        let unsealed = &mut shelf.state_for(*generation)?.unsealed;
        let is_first = |layer: &Layer| layer.run().is_some_and(|run| Arc::ptr_eq(run, inputs[0]));
        if let Some(first) = unsealed.iter().position(is_first) {
            unsealed.splice(first..first + inputs.len(), [Layer { epoch, body }]);
        }
        Ok(())
    }
}

impl Backing for Table {
    fn is_empty(&self) -> bool {
        // A stale handle must not pass for empty: its reads are to fail.
        self.0
            .shelf
            .state_for(self.0.generation)
            .is_ok_and(|state| {
                let mut runs = state.listing.runs.iter();
                state.unsealed.is_empty() && runs.all(|listed| listed.run.info.entries == 0)
            })
    }

    fn write(&self, epoch: u64, delta: Delta) -> std::result::Result<(), BackingError> {
        if delta.is_empty() {
            return Ok(());
        }
        let batch = Batch::new(delta);
        let mut state = self.0.shelf.state_for(self.0.generation)?;
        let place = state.unsealed.partition_point(|layer| layer.epoch <= epoch);
        match state.unsealed[..place].last() {
            Some(Layer {
                epoch: open,
                body: Body::Open(memtable),
            }) if *open == epoch => memtable.push(batch),
            _ => {
                let memtable = Memtable::new(&self.0.store.unsealed_bytes);
                memtable.push(batch);
                let body = Body::Open(Arc::new(memtable));
                state.unsealed.insert(place, Layer { epoch, body });
            }
        }
        drop(state);
        Ok(self.spill_if_needed(epoch)?)
    }

    fn write_sorted(
        &self,
        epoch: u64,
        deltas: &mut dyn Iterator<Item = Delta>,
    ) -> std::result::Result<(), BackingError> {
        let mut writer = RunWriter::new(&self.0.store.segments, self.0.shelf.owner);
        let mut last_key: Option<Vec<u8>> = None;
        for delta in deltas {
            let keys = delta.iter().map(|change| change.key);
            let keys = last_key.as_deref().into_iter().chain(keys);
            let is_in_order = keys.is_sorted_by(|a, b| a < b);
            if delta.is_empty() || !is_in_order {
                self.write(epoch, delta)?;
                continue;
            }
            writer.add_fresh(delta.fresh_bytes() as u64);
            delta.iter().try_for_each(|change| writer.push(change))?;
            last_key = Some(delta.get(delta.len() - 1).key.to_vec());
        }
        if last_key.is_some() {
            self.add_run(epoch, writer.finish_narrow()?)?;
        }
        Ok(())
    }

    fn get(
        &self,
        keys: &[&[u8]],
        found: &mut dyn FnMut(usize, &[u8]),
    ) -> std::result::Result<(), BackingError> {
        let (layers, listing) = self.layers()?;
        let mut search = Search::new(keys);
        for layer in layers.iter().rev() {
            match &layer.body {
                Body::Open(memtable) | Body::Frozen(memtable) => {
                    memtable.get(search.unresolved(), found)
                }
                Body::Run(run) => search.in_run(run, found)?,
            }
        }
        let mut runs = listing.runs.iter().rev();
        Ok(runs.try_for_each(|listed| search.in_run(&listed.run, found))?)
    }

    fn due(
        &self,
        after: i64,
        until: i64,
        from: &[u8],
        found: &mut dyn FnMut(&[u8]) -> bool,
    ) -> std::result::Result<(), BackingError> {
        let (layers, listing) = self.layers()?;
        for memtable in layers.iter().filter_map(Layer::memtable) {
            memtable.due(after, until, &mut |key| _ = found(key));
        }
        Ok(runs(&layers, &listing).try_for_each(|run| run.due(after, until, from, found))?)
    }

    fn scan(&self, found: &mut dyn FnMut(&[u8], &[u8])) -> std::result::Result<(), BackingError> {
        self.flush(|_, _| true, false)?;
        let (layers, listing) = self.layers()?;
        let mut merge = Merge::new(runs(&layers, &listing), &[], Access::Once)?;
        while let Some(entry) = merge.current() {
            if let Some(value) = entry.value {
                found(entry.key, value);
            }
            merge.advance()?;
        }
        Ok(())
    }
}

/// Oldest first.
fn runs<'a>(layers: &'a [Layer], listing: &'a Listing) -> impl Iterator<Item = &'a Arc<Run>> {
    let committed = listing.runs.iter().map(|listed| &listed.run);
    committed.chain(layers.iter().filter_map(Layer::run))
}
