//! Sources and sinks, a folder each, behind two traits.

mod connector;
mod console;
mod cosmos;
mod database;
mod error;
mod expression;
mod files;
mod infer;
mod io;
mod kafka;
mod lookup;
mod open;
mod options;
mod parallel;
mod paths;
mod rate;
mod records;
mod registry;
mod sink;
mod socket;
mod source;
mod ticker;
pub mod wire;

pub use connector::{ColumnSpec, Connector, Opened, Seek, TableSpec, WriteTarget};
pub use error::{ConnectorError, Result};
pub use expression::{Compiler, Evaluated, RowExpression};
pub use files::store::{Address as DepositoryAddress, Depository};
pub use infer::infer_columns;
pub use kafka::{check_connection, topics};
pub use lookup::Lookup;
pub use open::open;
pub use options::{Options, redact};
pub use parallel::in_parallel;
pub use paths::PathPolicy;
pub use sink::{
    Deputy, Encoded, Encoder, Handing, Marker, OnRejected, Payload, Rejected, Sink, SinkRequest,
};
pub use source::{
    Borrower, Chunk, Decoded, Limit, Original, Partition, PartitionId, PartitionState, Position,
    Share, Source, SourceRequest, Waker,
};
