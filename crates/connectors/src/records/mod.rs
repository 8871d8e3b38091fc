//! What the connectors share: a run of records, each a value and metadata, becomes rows.

mod chunk;
mod dialect;
mod encoding;
mod layout;

pub use chunk::{RecordChunk, Records, Visitor, convert, describe, json_encoder, missing_value};
pub use encoding::Encoding;
pub use layout::{Origin, RowLayout, timestamp_type};

/// The size at which a source starts another chunk.
pub const CHUNK_BYTES: usize = 1 << 20;
