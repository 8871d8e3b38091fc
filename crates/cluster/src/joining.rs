//! What a worker and its coordinator say on the link by which it joins.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Door, Link};

/// Processes of one cluster must plan and send alike.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const BEAT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub token: Option<String>,
}

/// A refusal gives its cause.
pub type Answer = Result<Welcome, String>;

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// The workers that it must be able to reach.
    pub others: Vec<Door>,
}

#[derive(Serialize, Deserialize)]
pub struct Application {
    /// Drawn when the process started.
    pub process: u64,
    pub door: Door,
    pub threads: usize,
    /// Why it cannot reach one of the others.
    pub obstacle: Option<String>,
}

/// The worker's id, or what is in the way for now.
pub type Verdict = Result<u64, String>;

/// Sends beats that carry `count`, and gives `heard` the other side's, until it falls silent.
pub fn beat(
    link: &Link,
    count: impl Fn() -> u64 + Send + 'static,
    heard: impl Fn(u64),
) -> io::Error {
    let sender = link.clone();
    let listen = || {
        crate::spawn("cluster-beat", move || {
            while sender.send(&count()).is_ok() {
                std::thread::sleep(BEAT);
            }
        })?;
        link.wait_for(Some(crate::SILENCE))?;
        loop {
            heard(link.receive()?);
        }
    };
    let Err::<std::convert::Infallible, _>(cause) = listen();
    link.cut();
    cause
}
