//! Bytes to Arrow and back, wherever the bytes come from.

pub mod binary;
mod columns;
pub mod csv;
mod format;
mod framing;
pub mod ipc;
pub mod json;
mod lines;
mod malformed;
mod scan;
mod search;
mod time;

pub use format::{Format, RecordDecoder, RecordEncoder};
pub use framing::{Cut, Framing};
pub use lines::lines;
pub use malformed::Malformed;
pub use search::byte_offsets;
pub use time::EpochUnit;

/// The largest record that a format decodes.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// Some editors and .NET writers put this before UTF-8 text.
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
