//! Sources and sinks, a folder each, behind two traits.

mod connector;
mod error;
mod sink;
mod source;

pub use connector::{ColumnSpec, Connector, Opened, PathPolicy, TableSpec, WriteTarget};
pub use error::{ConnectorError, Result};
pub use sink::{Encoded, Encoder, Marker, Payload, Sink, SinkRequest};
pub use source::{
    Chunk, Decoded, Limit, Original, Partition, PartitionId, PartitionState, Position, Source,
    SourceRequest, Waker,
};
