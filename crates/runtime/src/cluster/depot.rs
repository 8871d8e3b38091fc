//! Runs that a process has lately used or fetched, so that the next attempt need not fetch them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rillway_state::{HeldRun, Parcel, Store};

use super::vault::{Vault, for_each};
use crate::Result;

const KEPT_FOR: Duration = Duration::from_secs(120);

pub(crate) struct Depot {
    store: Store,
    runs: Arc<Mutex<HashMap<String, (HeldRun, Instant)>>>,
}

impl Depot {
    pub fn start(store: &Store) -> Result<Self> {
        let runs = Arc::<Mutex<HashMap<_, (_, Instant)>>>::default();
        let watched = Arc::downgrade(&runs);
        crate::spawn("depot", move || {
            while let Some(runs) = watched.upgrade() {
                runs.lock().retain(|_, (_, used)| used.elapsed() < KEPT_FOR);
                drop(runs);
                std::thread::sleep(KEPT_FOR / 4);
            }
        })?;
        let store = store.clone();
        Ok(Self { store, runs })
    }

    pub fn keep(&self, runs: impl IntoIterator<Item = HeldRun>) {
        let named = |run: HeldRun| Some((run.name()?.to_owned(), (run, Instant::now())));
        self.runs.lock().extend(runs.into_iter().filter_map(named));
    }

    /// A new run for each parcel, for the table `id`.
    pub(super) fn unpack(
        &self,
        vault: &Vault,
        id: u64,
        parcels: &[Parcel],
    ) -> Result<Vec<HeldRun>> {
        let runs = self.fetch(vault, id, parcels)?;
        let unpack = |parcel: &Parcel| Ok(runs[parcel.name()].as_in(parcel)?);
        parcels.iter().map(unpack).collect()
    }

    pub(super) fn fetch<'a>(
        &self,
        vault: &Vault,
        id: u64,
        parcels: &'a [Parcel],
    ) -> Result<HashMap<&'a str, HeldRun>> {
        let distinct: BTreeMap<_, _> = parcels.iter().map(|one| (one.name(), one)).collect();
        let found = Mutex::new(HashMap::new());
        for_each(&Vec::from_iter(distinct), |&(name, parcel)| {
            let kept = self.runs.lock().get(name).map(|(run, _)| run.clone());
            let run = match kept {
                Some(run) => run,
                None => (self
                    .store
                    .receive(id, parcel, |file| vault.get(parcel, file))?)
                .map_err(|error| vault.failure(error))?,
            };
            self.keep([run.clone()]);
            found.lock().insert(name, run);
            Ok(())
        })?;
        Ok(found.into_inner())
    }
}
