//! Which processes make up a cluster, and the links between them. It knows nothing of queries.
//!
//! A worker joins at the coordinator's port, and both keep that link alive with beats. Every other
//! link is made to a worker's own port, its `Door`, with a pass that lasts as long as the join.

mod door;
mod joining;
mod keys;
mod link;
mod roster;
mod worker;

use std::io;
use std::time::Duration;

pub use door::Door;
pub use link::{Link, MARK};
pub use roster::{Admission, Member, MemberReport, Roster};
pub use worker::{Duties, Joiner, Refused};

/// After this much silence, the other side is taken to be gone.
pub const SILENCE: Duration = Duration::from_secs(4);

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into());
    // A worker plans queries on the thread of their link.
    thread.stack_size(8 << 20).spawn(work).map(drop)
}
