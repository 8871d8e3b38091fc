//! The `rillway` binary.

mod args;
mod client;
mod commands;
mod logging;
mod output;
mod repl;
mod security;
mod shell;
mod signals;
mod trust;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use args::{Args, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning recurses over a statement's tree.
const STACK_BYTES: usize = 8 << 20;
/// How long tasks get to drop what they hold, such as a scratch directory.
const WIND_DOWN: Duration = Duration::from_millis(300);

fn main() -> ExitCode {
    rillway_runtime::huge_pages::withhold();
    // SAFETY: no other thread has started. At 1, memory is given back in small pages too.
    unsafe { mimalloc::sys::mi_option_set_default(mimalloc::sys::mi_option_allow_thp, 1) };
    // Without this the Cosmos SDK asks the cloud's metadata address about the machine.
    // SAFETY: no other thread has started.
    unsafe { std::env::set_var("COSMOS_DISABLE_IMDS", "1") };
    match start(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as with `| head`.
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) if error.is::<signals::Interrupted>() => signals::INTERRUPTED.into(),
        Err(error) => {
            output::report(&error);
            ExitCode::FAILURE
        }
    }
}

fn start(args: Args) -> Result<()> {
    let command = args.command;
    let default_filter = match command {
        Command::Serve(_) | Command::Worker(_) => "warn,rillway=info",
        _ => "warn",
    };
    let filter = args.log.as_deref().filter(|filter| !filter.is_empty());
    logging::start(filter.unwrap_or(default_filter), args.log_format)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(args) => commands::serve(args).await,
            Command::Sql(args) => commands::sql(args).await,
            Command::Run(args) => commands::run(args).await,
            Command::Worker(args) => commands::worker(args).await,
            Command::Restore { backup, data_dir } => commands::restore(&backup, &data_dir),
            Command::Check { directory } => commands::check(&directory),
        }
    });
    // Everything is committed by now, and a thread may be waiting on a broker that is down.
    runtime.shutdown_timeout(WIND_DOWN);
    result
}
