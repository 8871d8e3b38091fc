//! The log, on stderr, with secrets hidden.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use rillway_engine::hide_secrets;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(filter: &str, format: LogFormat) -> Result<()> {
    // The parser logs statements as they are written, before their passwords are known.
    let filter = EnvFilter::try_new(format!("{filter},sqlparser=off")).with_context(|| {
        format!("cannot use --log {filter}; write a level, such as debug or warn,rillway=info")
    })?;
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| HidingSecrets)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        let backtrace =
            Some(Backtrace::capture()).filter(|b| b.status() == BacktraceStatus::Captured);
        tracing::error!(
            backtrace = backtrace.map(tracing::field::display),
            "{panic}"
        );
    }));
    Ok(())
}

/// Relies on getting each event in one write.
struct HidingSecrets;

impl Write for HidingSecrets {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(hide_secrets(&String::from_utf8_lossy(event)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
