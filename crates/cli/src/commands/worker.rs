//! `rillway worker`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rillway_cluster::{Duties, Joiner, Link, Refused};
use rillway_engine::{Worker, exchanged_bytes, keep_secret};
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::args;
use crate::signals::stop_requested;
use crate::trust::client_config;

/// The worker's own folder in `--data-dir`, which it empties.
const CACHE: &str = "worker-cache";

struct Joined {
    worker: Worker,
    address: String,
}

impl Duties for Joined {
    fn serve(&self, link: Link) {
        self.worker.serve(link);
    }

    fn joined(&self, id: u64) {
        _ = writeln!(io::stdout(), "joined {} as worker {id}", self.address);
    }

    fn exchanged_bytes(&self) -> u64 {
        exchanged_bytes()
    }
}

pub async fn worker(args: args::Worker) -> Result<()> {
    let stop = stop_requested()?;
    let (directory, _scratch) = match args.data_dir {
        Some(directory) => (directory.join(CACHE), None),
        None => {
            let scratch = TempDir::with_prefix("rillway-");
            let scratch = scratch.context("no scratch directory; give --data-dir")?;
            (scratch.path().to_owned(), Some(scratch))
        }
    };
    let credentials = args.credentials;
    let is_tls = credentials.tls || credentials.tls_ca.is_some();
    let tls = is_tls.then(|| client_config(credentials.tls_ca.as_deref()));
    let joiner = Joiner {
        address: args.join.clone(),
        token: credentials.token()?.inspect(|token| keep_secret(token)),
        tls: tls.transpose()?,
        insecure: args.insecure,
        listen: args.listen,
        threads: args.capacity.workers(),
    };
    let duties = Arc::new(Joined {
        worker: Worker::open(directory, args.capacity.memory())?,
        address: args.join,
    });
    let (refuse, refused) = oneshot::channel();
    std::thread::spawn(move || refuse.send(joiner.run(duties)).ok());
    // It holds nothing that the store and the coordinator do not have, so it just leaves.
    tokio::select! {
        () = stop => Ok(()),
        refused = refused => {
            let Refused(cause) = refused?;
            bail!(cause)
        }
    }
}
