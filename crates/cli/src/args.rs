//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Parser, Subcommand};
use rillway_engine::{Config, default_memory};

use crate::logging::LogFormat;
use crate::output::Format;
use crate::security::{Credentials, ServerSecurity};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7455";
const DEFAULT_DATA_DIR: &str = "rillway-data";

/// Streaming SQL, exactly once.
#[derive(Parser)]
#[command(name = "rillway", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// What to log, such as debug or warn,rillway_runtime=trace [default: info for serve, else warn]
    #[arg(
        long,
        value_name = "FILTER",
        env = "RILLWAY_LOG",
        global = true,
        help_heading = "Log"
    )]
    pub log: Option<String>,
    /// How the log is written to stderr; json is one object a line
    #[arg(
        long,
        value_name = "FORMAT",
        env = "RILLWAY_LOG_FORMAT",
        value_enum,
        default_value_t,
        global = true,
        help_heading = "Log"
    )]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the server
    Serve(Serve),
    /// Open the REPL, or run a script against a server
    Sql(Sql),
    /// Run a script on an embedded engine, until its queries have finished
    Run(Run),
    /// Add this process to a server that has a --checkpoint-store
    Worker(Worker),
    /// Make a data directory from what BACKUP TO wrote
    Restore {
        backup: PathBuf,
        /// The directory to make
        #[arg(long, value_name = "DIR", env = "RILLWAY_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
        data_dir: PathBuf,
    },
    /// Verify a backup, or the data directory of a stopped server
    Check { directory: PathBuf },
}

#[derive(clap::Args)]
pub struct Serve {
    /// Where the catalog, tables and state are kept
    #[arg(long, value_name = "DIR", env = "RILLWAY_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", env = "RILLWAY_LISTEN", default_value = DEFAULT_ADDRESS)]
    pub listen: String,
    /// A directory whose files SQL may read and write; repeat for more
    #[arg(
        long,
        value_name = "DIR",
        env = "RILLWAY_ALLOW_PATH",
        value_delimiter = ',',
        default_value = "."
    )]
    pub allow_path: Vec<PathBuf>,
    /// Let workers join, and keep their state here: a shared folder, or s3://bucket/folder
    #[arg(
        long,
        value_name = "URL",
        env = "RILLWAY_CHECKPOINT_STORE",
        hide_env_values = true
    )]
    pub checkpoint_store: Option<String>,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub security: ServerSecurity,
}

#[derive(clap::Args)]
pub struct Sql {
    /// The server's address
    #[arg(long, value_name = "HOST:PORT", env = "RILLWAY_CONNECT", default_value = DEFAULT_ADDRESS)]
    pub connect: String,
    /// Run this SQL and exit; repeat for more
    #[arg(
        short,
        long,
        value_name = "SQL",
        allow_hyphen_values = true,
        conflicts_with = "file"
    )]
    pub command: Vec<String>,
    /// Run this script and exit; repeat for more, or give - for stdin
    #[arg(short, long, value_name = "FILE")]
    pub file: Vec<PathBuf>,
    /// How rows are printed
    #[arg(long, value_enum, env = "RILLWAY_FORMAT", default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub credentials: Credentials,
}

#[derive(clap::Args)]
pub struct Run {
    /// The script, or - for stdin
    pub file: PathBuf,
    /// Keep state here, and carry on from its last commit [default: a scratch run]
    // Not `RILLWAY_DATA_DIR`, which would run a script on the server's directory by accident.
    #[arg(long, value_name = "DIR", env = "RILLWAY_RUN_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// How rows are printed
    #[arg(long, value_enum, env = "RILLWAY_FORMAT", default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(clap::Args)]
pub struct Worker {
    /// The server's address
    #[arg(long, value_name = "HOST:PORT", env = "RILLWAY_JOIN")]
    pub join: String,
    /// Where state is cached [default: a temporary directory]
    #[arg(long, value_name = "DIR", env = "RILLWAY_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where the server and other workers reach it [default: a free port of the address that reaches the server]
    #[arg(long, value_name = "IP:PORT", env = "RILLWAY_WORKER_LISTEN")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub credentials: Credentials,
    /// Allow addresses that are not loopback without a token and TLS
    #[arg(long, env = "RILLWAY_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    pub insecure: bool,
}

#[derive(clap::Args)]
pub struct Capacity {
    /// The most threads that one query computes on [default: the number of cores]
    #[arg(long, value_name = "N", env = "RILLWAY_WORKERS")]
    workers: Option<NonZeroUsize>,
    /// The memory for state and results, such as 4GiB [default: half of the machine's]
    #[arg(long, value_name = "SIZE", env = "RILLWAY_MEMORY", value_parser = parse_size)]
    memory: Option<usize>,
}

impl Capacity {
    pub fn workers(&self) -> usize {
        let cores = || std::thread::available_parallelism().ok();
        self.workers.or_else(cores).map_or(1, NonZeroUsize::get)
    }

    pub fn memory(&self) -> usize {
        self.memory.unwrap_or_else(default_memory)
    }
}

#[derive(clap::Args)]
pub struct Resources {
    #[command(flatten)]
    capacity: Capacity,
    /// A directory with a file for each SECRET name
    #[arg(long, value_name = "DIR", env = "RILLWAY_SECRETS_DIR", value_parser = parse_directory)]
    secrets_dir: Option<PathBuf>,
}

impl Resources {
    pub fn config(&self, data_dir: Option<PathBuf>, allowed_paths: Option<Vec<PathBuf>>) -> Config {
        Config {
            data_dir,
            workers: self.capacity.workers(),
            memory: self.capacity.memory(),
            allowed_paths,
            private_paths: Vec::new(),
            secrets_dir: self.secrets_dir.clone(),
            checkpoint_store: None,
            address: String::new(),
        }
    }
}

fn parse_directory(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text))
        .filter(|path| path.is_dir())
        .ok_or("it is not a directory")
}

/// A bare number is bytes, so the least size also catches a forgotten unit.
fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = text
        .parse::<ByteSize>()
        .ok()
        .filter(|size| *size >= ByteSize::mb(1));
    size.and_then(|size| size.as_u64().try_into().ok())
        .ok_or("write a size of at least 1MB, such as 512MiB or 4GiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(parse_size("4GiB"), Ok(4 << 30));
        assert_eq!(parse_size("1.5 gib"), Ok(3 << 29));
        assert_eq!(parse_size("500MB"), Ok(500_000_000));
        for wrong in ["4", "GiB", "-1GiB", "0M", "4GiBs", "4é"] {
            assert!(parse_size(wrong).is_err(), "{wrong}");
        }
    }
}
