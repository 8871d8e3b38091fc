//! Work that mostly waits for a disk or a network, a few items at a time.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Runs `work` on each item, and starts no more once one has failed.
pub fn in_parallel<T: Sync, E: Send>(
    at_once: usize,
    items: &[T],
    work: impl Fn(&T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed)))
            .try_for_each(&work)
            .inspect_err(|_| next.store(items.len(), Relaxed))
    };
    thread::scope(|scope| {
        // The work of a thread that cannot be started falls to the others.
        let others: Vec<_> = (1..items.len().min(at_once))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        others.into_iter().fold(work(), |outcome, other| {
            outcome.and(other.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    })
}
