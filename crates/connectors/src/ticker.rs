//! Periodic work on a thread of its own.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crate::{ConnectorError, Result};

/// Dropping it ends the thread after its present round, without waiting for that.
pub struct Ticker {
    _keep_running: Sender<()>,
}

impl Ticker {
    /// Runs `round` now, and again after each pause that it returns.
    pub fn start(name: &str, mut round: impl FnMut() -> Duration + Send + 'static) -> Result<Self> {
        let (keep_running, stopped) = channel();
        spawn(name, move || {
            while stopped.recv_timeout(round()) == Err(RecvTimeoutError::Timeout) {}
        })?;
        Ok(Self {
            _keep_running: keep_running,
        })
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    (thread.spawn(work).map(drop))
        .map_err(|error| ConnectorError::Unavailable(format!("cannot start a thread: {error}")))
}
