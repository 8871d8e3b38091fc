//! Everything durable: records, logs and keyed tables, changed together by atomic commits.
//!
//! Logs and tables are both lists of immutable sorted runs (a `shelf`). The `journal` keeps records,
//! those lists and small runs in sled; larger runs are segment files. `docs/storage.md` has the layout.

mod backup;
mod check;
mod commit;
mod compaction;
mod directory;
mod error;
mod journal;
mod log;
mod manifest;
mod overflow;
mod parcel;
mod run;
mod shelf;
mod spool;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

pub use backup::{Export, RESTORED, restore};
pub use bytes::Bytes;
pub use check::{Report, check};
pub use directory::FORMAT_VERSION;
pub use error::StateError;
pub use log::{Log, LogEntry};
pub use overflow::Overflow;
pub use parcel::{Content, HeldRun, Parcel};
pub use spool::{Spool, Spools, TemporarySpool};
pub use store::Store;
pub use table::{SnapshotIter, Table, TableSnapshot};
pub use transaction::Transaction;
