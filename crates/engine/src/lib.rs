//! Runs statements, owns the catalog, and keeps durable queries running.

mod access;
mod bounded;
mod catalog;
mod console;
mod error;
mod lookup;
mod monitor;
mod numbering;
mod options;
mod progress;
mod reader;
mod recipe;
mod response;
mod retention;
mod runs;
mod secrets;
mod session;
mod statements;
mod status_tables;
mod stream_info;
mod worker;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use access::Access;
use catalog::{Binder, Catalog, Object, Record, Rows, TableEntry, in_dependency_order};
use console::Console;
pub use console::ConsoleBatch;
use datafusion::execution::runtime_env::RuntimeEnv;
pub use error::{Error, ErrorKind, Result};
pub use monitor::{PlanNode, QueryDetail, QueryReport};
use parking_lot::{Mutex, RwLock};
pub use progress::Progress;
pub use response::Response;
use rillway_connectors::{Depository, PathPolicy};
pub use rillway_functions::Tz;
use rillway_runtime::{Budget, Cluster, Phase, Runtime};
pub use rillway_runtime::{Event, exchanged_bytes};
use rillway_state::{Spools, Store};
use runs::Runs;
use secrets::Secrets;
pub use secrets::{hide_secrets, keep_secret};
pub use session::Session;
pub use stream_info::StreamInfo;
use tempfile::TempDir;
use tokio::sync::{Semaphore, mpsc, watch};
pub use worker::Worker;
pub use workers::WorkerReport;

/// `SELECT … EMIT` and `SUBSCRIBE` statements that may be open at once.
const MAX_OPEN_STREAMS: usize = 1024;
const SET_ASIDE_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug)]
pub struct Config {
    /// `None` keeps nothing.
    pub data_dir: Option<PathBuf>,
    pub workers: usize,
    /// In bytes, for the whole process.
    pub memory: usize,
    /// `None` lets SQL reach any file outside the data directory.
    pub allowed_paths: Option<Vec<PathBuf>>,
    /// What SQL may not reach even so, beside the data directory and `secrets_dir`.
    pub private_paths: Vec<PathBuf>,
    pub secrets_dir: Option<PathBuf>,
    /// The URL of the store that lets workers join.
    pub checkpoint_store: Option<String>,
    /// Where the server listens, for `rillway.workers`.
    pub address: String,
}

/// Half of what the machine or the cgroup allows.
pub fn default_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let total = system
        .cgroup_limits()
        .map_or(system.total_memory(), |limits| limits.total_memory);
    (total / 2).try_into().unwrap_or(usize::MAX)
}

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    catalog: RwLock<Arc<Catalog>>,
    /// Held while the catalog or a query's phase is changed.
    defining: Mutex<()>,
    runs: Runs,
    workers: usize,
    address: String,
    paths: PathPolicy,
    secrets: Secrets,
    bounded: Arc<RuntimeEnv>,
    console: Console,
    open_streams: Arc<Semaphore>,
    closing: watch::Sender<bool>,
    /// Removed when this is dropped.
    _scratch: Option<TempDir>,
}

impl Engine {
    /// Opens the data directory and resumes its queries. Needs a tokio runtime.
    pub fn open(config: Config) -> Result<Self> {
        let budget = Budget::new(config.memory);
        let (store, directory, scratch) = match config.data_dir {
            Some(directory) => (Store::open(&directory, budget.store())?, directory, None),
            None => {
                let scratch = TempDir::with_prefix("rillway-").map_err(|error| {
                    Error::new(
                        ErrorKind::Failed,
                        format!("no scratch directory: {error}. Set TMPDIR."),
                    )
                })?;
                (
                    Store::scratch(scratch.path(), budget.store())?,
                    scratch.path().to_owned(),
                    Some(scratch),
                )
            }
        };
        let mut denied = config.private_paths;
        denied.push(directory.clone());
        denied.extend(config.secrets_dir.clone());
        let bounded = bounded::environment(budget.bounded_queries(), &store.spill_dir())?;
        let mut runtime = Runtime::open(store, Spools::open(&directory)?, budget)?;
        let workers = config.workers.max(1);
        if let Some(url) = &config.checkpoint_store {
            let depository = Depository::open(url)?;
            depository.secrets().for_each(keep_secret);
            denied.extend(depository.folder().map(PathBuf::from));
            runtime.cluster = Some(Cluster::open(&runtime.store, depository, workers)?.into());
        }
        let paths = PathPolicy {
            allowed: config.allowed_paths,
            denied,
            base: PathBuf::new(),
        };
        let shared = Arc::new(Shared {
            workers,
            address: config.address,
            _scratch: scratch,
            ..Shared::new(runtime, bounded, paths, Secrets::new(config.secrets_dir))
        });
        let catalog = Arc::new(shared.load_catalog()?);
        numbering::note_restore(&shared.runtime.store, &catalog)?;
        rillway_runtime::Checkpoint::note_restore(&shared.runtime.store)?;
        *shared.catalog.write() = catalog.clone();
        for query in catalog.queries() {
            shared.runs.start(&shared.runtime, query, false)?;
        }
        tokio::spawn(retention::enforce(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    pub fn session(&self) -> Session {
        Session::new(self.0.clone())
    }

    /// What console sinks write. They wait until it is read.
    pub fn console(&self) -> mpsc::Receiver<ConsoleBatch> {
        self.0.console.take()
    }

    /// Returns once no query can give more without another statement, or when one fails.
    pub async fn finished(&self) -> Result<()> {
        statements::wait::until_all_finish(&self.0).await
    }

    /// Commits every query and closes the data directory.
    pub async fn shutdown(&self) -> Result<()> {
        let shared = self.0.clone();
        shared.closing.send_replace(true);
        blocking(move || {
            let _defining = shared.defining.lock();
            let catalog = shared.catalog();
            let phase = |name: &str| shared.runs.status(name).map(|status| status.phase);
            let names = catalog.queries().map(|query| query.record.name.as_str());
            let live: Vec<_> = names
                .filter(|name| phase(name).is_some_and(|p| p.is_live()))
                .collect();
            shared.runs.stop(live.iter().copied(), true);
            shared.runtime.store.close();
            live.into_iter().try_for_each(|name| match phase(name) {
                Some(phase @ Phase::Failed(_)) => Err(runs::failed(name, &phase)),
                _ => Ok(()),
            })
        })
        .await
    }
}

impl Shared {
    fn new(
        runtime: Runtime,
        bounded: Arc<RuntimeEnv>,
        paths: PathPolicy,
        secrets: Secrets,
    ) -> Self {
        Self {
            runtime,
            catalog: RwLock::default(),
            defining: Mutex::default(),
            runs: Runs::default(),
            workers: 1,
            address: String::new(),
            paths,
            secrets,
            bounded,
            console: Console::new(),
            open_streams: Arc::new(Semaphore::new(MAX_OPEN_STREAMS)),
            closing: watch::Sender::new(false),
            _scratch: None,
        }
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    fn is_closing(&self) -> bool {
        *self.closing.borrow()
    }

    fn system_catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        let tables = &self.runtime.set_aside;
        for relation in [&tables.late, &tables.rejected] {
            let (name, retention) = (relation.name(), Some(SET_ASIDE_RETENTION));
            let table = TableEntry::of_relation(
                name,
                relation.clone(),
                Vec::new(),
                Default::default(),
                retention,
            );
            catalog.system.insert(name.to_owned(), Arc::new(table));
        }
        catalog
    }

    fn load_catalog(&self) -> Result<Catalog> {
        let mut catalog = self.system_catalog();
        let records = Record::load_all(&self.runtime.store)?;
        for record in in_dependency_order(records.iter().collect()) {
            let definition = record.text.parse()?.definition;
            catalog.insert(
                match Binder::bind(self, &catalog, record, &definition, Rows::Stored) {
                    Ok((object, _)) => object,
                    Err(error) => {
                        tracing::error!("{error}");
                        Object {
                            record: record.clone(),
                            definition,
                            bound: Err(error),
                        }
                    }
                },
            );
        }
        Ok(catalog)
    }
}

fn shutting_down() -> Error {
    Error::new(ErrorKind::Unavailable, "the server is shutting down")
}

/// Starts `work` at once, off the async threads. It runs to its end even if the caller leaves.
fn blocking<T, F>(work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    let task = tokio::task::spawn_blocking(work);
    async { task.await? }
}
