//! Reads one partition.

use std::sync::Arc;
use std::time::Instant;

use rdkafka::error::RDKafkaErrorCode;

use super::messages::Messages;
use super::monitor::Findings;
use super::tail::Follower;
use crate::PartitionId;
use crate::kafka::cluster::TopicPartition;
use crate::kafka::native::{Fetched, PartitionQueue};
use crate::records::Records;

pub struct PartitionReader {
    pub id: PartitionId,
    pub name: Arc<str>,
    pub from: TopicPartition,
    pub feed: Feed,
    pub next: i64,
    pub mark: i64,
    /// The last that came from the queue was the end of the partition.
    pub is_drained: bool,
    /// Since when the brokers have not listed the partition.
    pub missing_since: Option<Instant>,
}

/// Where a partition's records come from.
pub enum Feed {
    Own(PartitionQueue),
    Shared(Follower),
}

impl Feed {
    fn peek(&mut self) -> Option<&Fetched> {
        match self {
            Self::Own(queue) => queue.peek(),
            Self::Shared(follower) => follower.peek(),
        }
    }

    fn advance(&mut self) {
        match self {
            Self::Own(queue) => queue.advance(),
            Self::Shared(follower) => follower.advance(),
        }
    }

    pub fn holds_more(&self) -> bool {
        match self {
            Self::Own(queue) => queue.holds_more(),
            Self::Shared(follower) => follower.holds_more(),
        }
    }

    pub fn is_dropped(&self) -> bool {
        matches!(self, Self::Shared(follower) if follower.is_dropped())
    }

    /// A follower leaves its tail, and the source then fetches from the reader's next offset.
    pub fn seek(&mut self, offset: i64) -> Result<(), RDKafkaErrorCode> {
        match self {
            Self::Own(queue) => return queue.seek(offset),
            Self::Shared(follower) => follower.leave(),
        }
        Ok(())
    }
}

/// How much one read may take.
pub struct Allowance {
    pub bytes: usize,
    pub records: usize,
    /// The first offset that is not to be read.
    pub stop: i64,
}

pub enum Trouble {
    /// The partition no longer has the next offset.
    OffsetGone,
    /// No retry will get past it.
    Unreadable(String),
    Outage(String),
}

impl PartitionReader {
    pub fn is_idle(&self, findings: &Findings) -> bool {
        !self.feed.holds_more() && findings.is_idle_at(&self.from, self.next)
    }

    pub fn read(
        &mut self,
        allowance: &Allowance,
        with_headers: bool,
    ) -> (Messages, Option<Trouble>) {
        let mut messages = Messages::new(&self.from);
        while let Some(fetched) = self.feed.peek() {
            self.is_drained = fetched.error() == Some(RDKafkaErrorCode::PartitionEOF);
            match fetched.error() {
                // Aborted records, transaction markers and compaction leave gaps before an offset.
                None | Some(RDKafkaErrorCode::PartitionEOF)
                    if fetched.offset() > allowance.stop =>
                {
                    self.next = self.next.max(allowance.stop);
                    break;
                }
                Some(RDKafkaErrorCode::PartitionEOF) => self.next = self.next.max(fetched.offset()),
                None if fetched.offset() == allowance.stop
                    || messages.bytes() >= allowance.bytes
                    || messages.count() >= allowance.records =>
                {
                    self.next = fetched.offset();
                    break;
                }
                None => {
                    messages.push(fetched, with_headers);
                    self.next = fetched.offset() + 1;
                }
                Some(code) => {
                    let trouble = classify(code, fetched.value().unwrap_or_default());
                    if trouble.is_some() {
                        return (messages, trouble);
                    }
                }
            }
            self.feed.advance();
        }
        (messages, None)
    }
}

/// `None` for what librdkafka gets past by itself, or the monitor will find.
fn classify(code: RDKafkaErrorCode, description: &[u8]) -> Option<Trouble> {
    use RDKafkaErrorCode::*;
    let description = String::from_utf8_lossy(description).into_owned();
    match code {
        AutoOffsetReset | OffsetOutOfRange | LogTruncation => Some(Trouble::OffsetGone),
        UnknownTopic | UnknownPartition | UnknownTopicOrPartition | UnknownTopicId => None,
        BadMessage | BadCompression | NotImplemented | InvalidMessage | MessageSizeTooLarge => {
            Some(Trouble::Unreadable(description))
        }
        _ => Some(Trouble::Outage(description)),
    }
}
