//! The keyed store that every operator uses.

mod backing;

pub use backing::{Backing, BackingError, Change, Delta, NEVER};
