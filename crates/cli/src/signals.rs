//! SIGTERM and Ctrl-C.

use std::{fmt, io};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// The status that shells give a process ended by Ctrl-C.
pub const INTERRUPTED: u8 = 130;

/// A signal came before the work was done.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// Completes at the first signal from now. A second ends the process at once, which loses nothing
/// that was committed.
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let (request, requested) = oneshot::channel();
    tokio::spawn(async move {
        let mut request = Some(request);
        loop {
            tokio::select! {
                _ = interrupts.recv() => {}
                _ = terminations.recv() => {}
            }
            match request.take() {
                Some(request) => _ = request.send(()),
                None => std::process::exit(INTERRUPTED.into()),
            }
        }
    });
    Ok(async { _ = requested.await })
}
