//! What rillway adds to plain Flight, for the server and its clients.

use serde::{Deserialize, Serialize};

/// The largest gRPC message that is read.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// A header of `DoGet`'s answer: the session's zone once the statement has run.
pub const TIMEZONE_HEADER: &str = "rillway-timezone";
/// A header of `DoGet`'s answer: what the statement did, in UTF-8.
pub const TAG_HEADER: &str = "rillway-tag-bin";
/// A header of `DoGet`'s answer, present when the result comes in numbered batches.
pub const STREAMING_HEADER: &str = "rillway-streaming";

/// The JSON in a message's `app_metadata`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Mark {
    Batch {
        batch: u64,
        end: bool,
    },
    Notice {
        notice: String,
    },
    /// In answer to `DoPut`: how many of its rows are durable so far.
    Durable {
        rows: u64,
    },
}

impl Mark {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a mark is numbers and strings")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}
