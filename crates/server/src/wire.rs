//! What rillway adds to plain Flight, for the server and its clients.

use rillway_engine::Progress;
use serde::{Deserialize, Serialize};

/// The largest gRPC message that is read.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// A header of `DoGet`'s answer: the session's zone once the statement has run. In a request, it
/// gives that call a zone of its own.
pub const TIMEZONE_HEADER: &str = "rillway-timezone";
/// A header of `DoGet`'s answer: what the statement did, in UTF-8.
pub const TAG_HEADER: &str = "rillway-tag-bin";
/// A header of `DoGet`'s answer, present when the result comes in numbered batches.
pub const STREAMING_HEADER: &str = "rillway-streaming";
/// A header of a `DoGet` request: the client waits for the end, so a statement with none is refused.
pub const WHOLE_RESULT_HEADER: &str = "rillway-whole-result";

/// The action that tells how far a connection's statements have read. It has no result if none reads.
pub const PROGRESS_ACTION: &str = "Progress";

pub fn progress_to_bytes(progress: Progress) -> Vec<u8> {
    serde_json::to_vec(&progress).expect("progress is numbers")
}

pub fn progress_from_bytes(bytes: &[u8]) -> Option<Progress> {
    serde_json::from_slice(bytes).ok()
}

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
