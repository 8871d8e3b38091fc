//! Reading: a source hands out undecoded chunks, and workers decode them.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;

use serde::{Deserialize, Serialize};

use crate::Result;

/// How far a source has been read. Stored with every commit, in the source's own stable format.
pub type Position = Vec<u8>;

/// Tells the reader that a poll would now give a different answer.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

pub struct SourceRequest {
    /// The columns to decode, as indices into the connector's schema. May be empty.
    pub projection: Vec<usize>,
    pub position: Position,
    pub idle_timeout: Duration,
    /// How much it may hold, read ahead of its polls.
    pub buffer_bytes: usize,
    pub wake: Waker,
    /// The whole, unless the connector is divisible.
    pub share: Share,
}

/// The partitions that one of several sources reads. It gives them ids that it `includes`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub index: usize,
    pub of: usize,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub(crate) fn includes(self, number: usize) -> bool {
        number % self.of == self.index
    }

    /// Its part of a table's limit, and at least one.
    pub(crate) fn part_of(self, limit: usize) -> usize {
        (limit / self.of + usize::from(self.index < limit % self.of)).max(1)
    }
}

/// Bounds one poll.
pub struct Limit<'a> {
    /// A soft bound, shared fairly between partitions.
    pub bytes: usize,
    /// Reads nothing past the last mark.
    pub stop_at_mark: bool,
    /// Partitions that are too far ahead in event time to be read now.
    pub paused: &'a [PartitionId],
}

/// Names a partition for as long as its source is open.
pub type PartitionId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    pub id: PartitionId,
    /// For people, and the same after a restart.
    pub name: Arc<str>,
    pub state: PartitionState,
}

/// A partition's state after everything polled so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionState {
    /// May have more rows.
    Active,
    /// Has unread rows up to a known end, in any order of time: a file or a snapshot.
    Finite,
    /// Freshly confirmed to be at its true end, for `idle_timeout` or by a mark.
    Idle,
}

pub trait Source: Send {
    /// The next chunks, each partition's in order. Never waits for data.
    /// After `Unavailable` nothing is lost, and the source can be polled again.
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>>;

    /// Whether a partition that `limit` lets it read has records on their way. Those that are
    /// paused then stay so, though a poll gives nothing.
    fn is_fetching(&self, _limit: &Limit) -> bool {
        false
    }

    /// Makes idle partitions wait out their timeout again, when rows reach a source that was
    /// quiet. A burst reaches one partition first, which must not make the others' rows late.
    fn expect_rows(&mut self) {}

    /// Every partition that may still give rows, opened or not. A file that is read to its end
    /// is left out.
    fn partitions(&self) -> Vec<Partition>;

    /// Notes the present end of every partition, freshly listed.
    fn mark(&mut self) -> Result<()>;

    /// Like `mark`, for a timed trigger: no further than the table's limit per trigger allows.
    fn mark_trigger(&mut self) -> Result<()> {
        self.mark()
    }

    /// Whether everything before the last mark has been polled.
    fn reached_mark(&self) -> bool;

    /// The position after everything polled so far.
    fn position(&self) -> Position;

    /// Told the name of the durable query that reads it, before the first poll.
    fn name_reader(&mut self, _query: &str) {}

    /// Told when a durable query has committed `position`, for those who watch its lag.
    fn committed(&mut self, _position: &Position) {}

    /// Whether a new source could carry on from `position`. Commits wait until it could.
    fn is_resumable(&self) -> bool {
        true
    }

    /// Whether only some of one atomic write has been polled. Commits wait for the rest, unless
    /// their output would not fit in memory.
    fn is_mid_batch(&self) -> bool {
        false
    }

    /// Roughly how many records are unread, where the source knows.
    fn lag(&self) -> Option<u64>;
}

/// Consecutive records of one partition, about a mebibyte at most.
pub trait Chunk: Any + Send + Sync {
    fn partition(&self) -> PartitionId;

    fn bytes(&self) -> usize;

    fn decode(&self) -> Result<Decoded>;

    /// The same rows, in parts that stay in the processor's cache even if the chunk is large.
    fn parts(&self) -> Box<dyn Iterator<Item = Result<Decoded>> + '_> {
        Box::new(std::iter::once_with(|| self.decode()))
    }

    /// Whether its malformed records follow `on_error`. Otherwise they are always set aside.
    fn malformed_stops(&self) -> bool {
        true
    }

    /// The records behind rows of the decoded batch, for reporting. `rows` ascend.
    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>>;

    /// The watermark after this chunk, where the source stores one.
    fn watermark(&self) -> Option<i64> {
        None
    }

    /// What a `Borrower` needs to make the same chunk, where one can.
    fn loan(&self) -> Option<Vec<u8>> {
        None
    }
}

/// Makes the chunks that a source in another process has cut.
pub trait Borrower: Send {
    /// `None` if this process does not see the same records.
    fn borrow(&mut self, loan: &[u8]) -> Option<Arc<dyn Chunk>>;
}

pub struct Decoded {
    pub batch: RecordBatch,
    /// 1 or -1 for each row of a changing table.
    pub diffs: Option<Vec<i8>>,
    /// Records that gave no row, with the cause.
    pub malformed: Vec<(Original, String)>,
    /// Records that give no row by design, such as null Kafka values.
    pub skipped: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    /// Names the record for people, and is the same each time it is read.
    pub position: String,
    pub raw: Option<Vec<u8>>,
    /// The record with all of the table's columns as JSON, if it decodes.
    pub row: Option<String>,
}
