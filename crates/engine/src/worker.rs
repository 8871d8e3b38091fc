//! An engine with no catalog of its own, which runs the parts that a coordinator gives it.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use rillway_cluster::Link;
use rillway_runtime::{Budget, Failure, Job, Parts, Runtime};
use rillway_state::{Spools, Store};
use tokio::runtime::Handle;

use crate::catalog::{Binder, Rows, in_dependency_order};
use crate::recipe::Recipe;
use crate::secrets::Secrets;
use crate::{Error, Result, Shared, bounded};

pub struct Worker {
    runtime: Runtime,
    parts: Parts,
    directory: PathBuf,
    bounded: Arc<RuntimeEnv>,
    tokio: Handle,
}

impl Worker {
    /// What is in `directory` from an earlier run is removed. Needs a tokio runtime.
    pub fn open(directory: PathBuf, memory: usize) -> Result<Self> {
        let budget = Budget::new(memory);
        let store = Store::scratch_again(&directory, budget.store())?;
        let bounded = bounded::environment(budget.bounded_queries(), &store.spill_dir())?;
        let runtime = Runtime::open(store, Spools::open(&directory)?, budget)?;
        Ok(Self {
            parts: Parts::new(runtime.clone())?,
            runtime,
            directory,
            bounded,
            tokio: Handle::current(),
        })
    }

    pub fn serve(&self, link: Link) {
        // What is missing on this machine alone, such as a certificate's file, can be put there.
        let cook = |recipe: &[u8]| {
            self.plan(recipe)
                .map_err(|error| Failure::Outage(error.message))
        };
        self.parts.serve(link, &cook);
    }

    fn plan(&self, recipe: &[u8]) -> Result<Job> {
        let mut recipe: Recipe = serde_json::from_slice(recipe)?;
        recipe.paths.denied.push(self.directory.clone());
        let _context = self.tokio.enter();
        let shared = Shared::new(
            self.runtime.clone(),
            self.bounded.clone(),
            recipe.paths,
            Secrets::passed(recipe.secrets),
        );
        let mut catalog = shared.system_catalog();
        for record in in_dependency_order(recipe.records.iter().collect()) {
            let definition = record.text.parse()?.definition;
            let (object, _) = Binder::bind(&shared, &catalog, record, &definition, Rows::None)?;
            catalog.insert(object);
        }
        let query = catalog.get_query(&recipe.query)?.query();
        Ok(query
            .ok_or_else(|| Error::invalid("it is not a query"))?
            .job
            .clone())
    }
}
