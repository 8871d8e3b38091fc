//! One function for each subcommand.

mod console;
mod worker;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use rillway_engine::{Config, Engine};
use rillway_server::Server;
use tokio::sync::{SetOnce, oneshot};

use crate::args::{Run, Serve, Sql};
use crate::client::{Client, Remote};
use crate::output::{Format, say, show_progress};
use crate::repl;
use crate::shell::{Script, Shell};
use crate::signals::{Interrupted, stop_requested};
use console::Console;
pub use worker::worker;

/// How long clients get to receive the end of their streams.
const FAREWELL: Duration = Duration::from_secs(1);
/// The server's environment, secrets included, can be read as a file under here.
const PROCESSES: &str = "/proc";

pub async fn serve(args: Serve) -> Result<()> {
    let stop = stop_requested()?;
    let allowed = args.allow_path.iter().map(|path| {
        let found = path.canonicalize();
        found.with_context(|| format!("cannot use --allow-path {}", path.display()))
    });
    let allowed = allowed.collect::<Result<_>>()?;
    let server = Server::bind(&args.listen, args.security.load()?).await?;
    let address = server.address();
    let opened = Arc::new(SetOnce::new());
    let (close, closed) = oneshot::channel::<()>();
    let mut serving = tokio::spawn(server.serve(opened.clone(), closed.map(drop)));

    let private_paths = args.security.private_files().chain([PROCESSES.into()]);
    let engine = Engine::open(Config {
        private_paths: private_paths.collect(),
        checkpoint_store: args.checkpoint_store,
        address: address.to_string(),
        ..args.resources.config(Some(args.data_dir), Some(allowed))
    })?;
    let console = Console::start(&engine, engine.session(), Format::Table);
    _ = opened.set(engine.clone());
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "the server is ready");
    // A server whose stdout is closed still serves.
    _ = writeln!(io::stdout(), "listening on {address}");

    let failure = tokio::select! {
        () = stop => None,
        ended = &mut serving => Some(ended),
    };
    tracing::info!("the server is stopping");
    drop(close);
    engine.shutdown().await?;
    console.finish().await;
    match failure {
        Some(ended) => ended??,
        None => _ = tokio::time::timeout(FAREWELL, serving).await,
    }
    Ok(())
}

pub async fn sql(args: Sql) -> Result<()> {
    let mut scripts: Vec<Script> = args.command.into_iter().map(Script::from_text).collect();
    for path in &args.file {
        scripts.push(Script::open(path)?);
    }
    if scripts.is_empty() && !io::stdin().is_terminal() {
        scripts.push(Script::open(&PathBuf::from("-"))?);
    }
    let remote = Remote::connect(&args.connect, &args.credentials).await?;
    let mut shell = Shell::new(Client::Remote(remote), args.format);
    if scripts.is_empty() {
        return repl::run(shell, &args.connect).await;
    }
    let mut stop = pin!(stop_requested()?);
    for script in scripts {
        tokio::select! {
            result = shell.run(script) => result?,
            // A signal is the ordinary way to leave a stream.
            () = &mut stop => return shell.is_streaming().then_some(()).ok_or(Interrupted.into()),
        }
    }
    Ok(())
}

pub async fn run(args: Run) -> Result<()> {
    let stop = stop_requested()?;
    let script = Script::open(&args.file)?;
    let engine = Engine::open(args.resources.config(args.data_dir, None))?;
    let session = engine.session();
    let mut console = Console::start(&engine, session.clone(), args.format);
    let mut shell = Shell::new(Client::Embedded(engine.clone(), session), args.format);
    let work = async {
        shell.run(script).await?;
        tokio::select! {
            finished = engine.finished() => Ok(finished?),
            never = show_progress(async || engine.progress()) => match never {},
        }
    };
    let result = tokio::select! {
        result = work => result,
        error = console.failure() => Err(error),
        () = stop => Ok(()),
    };
    let stopped = engine.shutdown().await;
    console.finish().await;
    result.and(stopped.map_err(Into::into))
}

pub fn restore(backup: &Path, data_dir: &Path) -> Result<()> {
    rillway_state::restore(backup, data_dir)?;
    say(format_args!(
        "restored {} to {}",
        backup.display(),
        data_dir.display()
    ));
    Ok(())
}

pub fn check(directory: &Path) -> Result<()> {
    let report = rillway_state::check(directory)?;
    let printed = writeln!(io::stdout(), "{}", report.to_string().trim_end());
    ensure!(
        report.is_sound(),
        "{} is damaged; restore it from a backup",
        directory.display()
    );
    Ok(printed?)
}
