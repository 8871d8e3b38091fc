//! Changes the catalog all at once: stops the queries concerned, commits, and starts them again.

use std::sync::Arc;

use rillway_runtime::{Checkpoint, Job, Relation};
use rillway_state::Transaction;

use crate::catalog::{Catalog, Object, load_floor, store_floor};
use crate::{Result, Shared};

/// One object before and after. What `new` does not keep of `old`'s rows and state is removed.
pub(super) struct Edit {
    pub name: String,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
    /// The checkpoint of a query that starts afresh.
    pub start: Option<Checkpoint>,
    /// Whether a query that had finished takes what is new.
    pub run_again: bool,
}

impl Edit {
    fn relation_ids(&self) -> [Option<u64>; 2] {
        [&self.old, &self.new].map(|object| object.as_ref()?.record.relation)
    }

    /// The new job and the checkpoint of a query that keeps its state on other workers.
    fn rescaled(&self) -> Option<(&Job, u64)> {
        let (old, new) = (self.old.as_ref()?, self.new.as_ref()?);
        let (before, job) = (&old.query()?.job, &new.query()?.job);
        let kept = (old.record.checkpoint).filter(|id| new.record.checkpoint == Some(*id))?;
        (before.parallelism != job.parallelism).then_some((job, kept))
    }

    fn discarded_rows(&self) -> Option<&Arc<Relation>> {
        let [old, new] = self.relation_ids();
        self.old.as_ref()?.relation().filter(|_| old != new)
    }

    fn discarded_state(&self, shared: &Shared) -> Result<Option<Checkpoint>> {
        let [old, new] = [&self.old, &self.new].map(|o| o.as_ref()?.record.checkpoint);
        let load = |id| Checkpoint::load(&shared.runtime.store, id);
        Ok(old.filter(|_| old != new).map(load).transpose()?)
    }

    fn store(&self, shared: &Shared, transaction: &mut Transaction) -> Result<()> {
        let store = &shared.runtime.store;
        let [old_rows, new_rows] = self.relation_ids();
        if old_rows != new_rows {
            let floor = match old_rows {
                Some(id) => Relation::discard(store, transaction, id)?,
                None => load_floor(store, &self.name)?,
            };
            match self.new.as_ref().and_then(|new| new.relation()) {
                Some(relation) => relation.register(transaction, floor)?,
                None => store_floor(transaction, &self.name, floor),
            }
        }
        if let Some(state) = self.discarded_state(shared)? {
            state.discard(transaction);
        }
        if let Some(start) = &self.start {
            start.store(transaction)?;
        }
        match (&self.old, &self.new) {
            (_, Some(new)) => new.record.store(transaction)?,
            (Some(old), None) => old.record.delete(transaction),
            (None, None) => {}
        }
        Ok(())
    }
}

pub(super) fn apply(shared: &Shared, edits: &[Edit]) -> Result<()> {
    let names = || edits.iter().map(|edit| edit.name.as_str());
    for (job, checkpoint) in edits.iter().filter_map(Edit::rescaled) {
        shared.runtime.prepare_move(job, checkpoint);
    }
    shared
        .runs
        .stop(names(), edits.iter().any(|edit| edit.new.is_some()));
    let discarded = || {
        edits
            .iter()
            .filter_map(|edit| Some((edit, edit.discarded_rows()?)))
    };
    for (edit, rows) in discarded() {
        rows.close(if edit.new.is_some() {
            "was reset"
        } else {
            "was dropped"
        });
    }

    let retired: Vec<_> = (edits.iter())
        .filter_map(|edit| Some((edit.old.as_ref()?, edit.discarded_state(shared).ok()??)))
        .collect();

    let mut transaction = Transaction::default();
    let stored = edits
        .iter()
        .try_for_each(|edit| edit.store(shared, &mut transaction));
    let committed = stored.and_then(|()| Ok(shared.runtime.store.commit(transaction)?));
    let mut catalog = Catalog::clone(&shared.catalog());
    if committed.is_ok() {
        for Edit { name, new, .. } in edits {
            match new {
                Some(new) => catalog.objects.insert(name.clone(), new.clone()),
                None => catalog.objects.remove(name),
            };
        }
        for (old, state) in retired {
            let job = old.query().map(|query| &query.job);
            shared.runtime.retire(&old.record.name, job, &state);
        }
    } else {
        discarded().for_each(|(_, rows)| rows.reopen());
    }
    let catalog = Arc::new(catalog);
    *shared.catalog.write() = catalog.clone();

    let mut outcome = committed.clone();
    for edit in edits {
        match catalog.objects.get(&edit.name) {
            Some(object) => {
                let again = edit.run_again && committed.is_ok();
                outcome = outcome.and(shared.runs.start(&shared.runtime, object, again));
            }
            None => shared.runs.forget(&edit.name),
        }
    }
    outcome
}
