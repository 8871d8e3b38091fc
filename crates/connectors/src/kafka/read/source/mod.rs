//! Shares each poll between the partitions.

mod read_ahead;
mod rest;
mod upkeep;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::changes::ChangeChunk;
use super::group::Group;
use super::monitor::Monitor;
use super::partition::{Allowance, PartitionReader, Trouble};
use super::subscription::Listing;
use super::{Progress, subscription};
use crate::kafka::KafkaTable;
use crate::kafka::cluster::{Cluster, Offsets, TopicPartition};
use crate::records::{CHUNK_BYTES, RecordChunk, Records};
use crate::registry::Gate;
use crate::{
    Chunk, Limit, Partition, PartitionId, PartitionState, Position, Result, Share, Source,
    SourceRequest, Waker,
};
use read_ahead::ReadAhead;

/// How long a mark waits for open transactions before it stops short of them.
const TRANSACTION_GRACE: Duration = Duration::from_secs(2);

/// With the place of its reader.
type TroubleAt = (usize, Trouble);

pub struct KafkaSource {
    table: Arc<KafkaTable>,
    projection: Arc<[usize]>,
    wake: Waker,
    /// The first is served first, and they rotate.
    readers: Vec<PartitionReader>,
    next_id: PartitionId,
    topic_ids: BTreeMap<String, (i64, i64)>,
    ends: Option<Offsets>,
    /// The listing that `readers` match.
    listing: Option<Arc<Listing>>,
    share: Share,
    /// `None` at rest.
    fetcher: Option<Cluster>,
    /// When the fetcher was started, or last gave a record.
    last_busy: Instant,
    /// All partitions have been idle since the last record.
    was_quiet: bool,
    /// Tells how far a reader at the table's isolation level could read.
    asker: Option<Cluster>,
    read_ahead: ReadAhead,
    monitor: Monitor,
    group: Option<Group>,
    gate: Gate,
    /// Not yet polled.
    losses: Vec<Arc<dyn Chunk>>,
}

impl KafkaSource {
    pub fn open(table: Arc<KafkaTable>, request: SourceRequest) -> Result<Self> {
        let mut progress = Progress::decode(&table, &request.position)?;
        let subscription = subscription(&table)?;
        progress
            .offsets
            .retain(|(from, _)| subscription.includes(from) && is_within(request.share, from));
        let read_ahead = ReadAhead::new(request.buffer_bytes, progress.offsets.len());
        let mut source = Self {
            share: request.share,
            fetcher: None,
            last_busy: Instant::now(),
            was_quiet: false,
            asker: None,
            read_ahead,
            monitor: Monitor::new(&table, request.idle_timeout, request.wake.clone())?,
            table,
            projection: request.projection.into(),
            wake: request.wake,
            readers: Vec::new(),
            next_id: request.share.index as PartitionId,
            topic_ids: progress.topic_ids,
            ends: progress.ends.map(Offsets::from_iter),
            listing: None,
            group: None,
            gate: Gate::default(),
            losses: Vec::new(),
        };
        source.start_readers(progress.offsets)?;
        source.follow_listing()?;
        Ok(source)
    }

    /// `ends`, or the start of a transaction that stays open before one of them.
    fn readable(&mut self, mut ends: Offsets) -> Result<Offsets> {
        let asker = match &mut self.asker {
            Some(asker) => asker,
            none => none.insert(Cluster::shared(&self.table, &[])?),
        };
        asker.serve_events();
        let started = Instant::now();
        loop {
            let stable = asker.latest(ends.keys())?;
            let mut held: Offsets = stable
                .into_iter()
                .filter(|(partition, offset)| *offset < ends[partition])
                .collect();
            if held.is_empty() || started.elapsed() >= TRANSACTION_GRACE {
                ends.append(&mut held);
                return Ok(ends);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn offsets_per_trigger(&self) -> Option<usize> {
        Some(self.share.part_of(self.table.read.max_offsets_per_trigger?))
    }

    /// The first offset that is not to be read.
    fn stop(&self, reader: &PartitionReader, limit: &Limit) -> i64 {
        let mark = if limit.stop_at_mark {
            reader.mark
        } else {
            i64::MAX
        };
        mark.min(told_end(&self.ends, &reader.from))
    }

    /// Stops at the first reader in trouble, which stays at the head of its queue.
    fn read(&mut self, limit: &Limit) -> (Vec<Arc<dyn Chunk>>, Option<TroubleAt>) {
        let layout = &self.table.layout;
        let with_headers = layout.metadata_column("headers").is_some();
        let paused: HashSet<_> = limit.paused.iter().collect();
        let is_ready = |&place: &usize| !paused.contains(&self.readers[place].id);
        let mut ready: VecDeque<_> = (0..self.readers.len()).filter(is_ready).collect();
        let mut bytes = limit.bytes;
        let mut records = self.offsets_per_trigger().unwrap_or(usize::MAX);
        let bytes_each = (bytes / ready.len().max(1)).clamp(CHUNK_BYTES / 16, CHUNK_BYTES);
        let records_each = records.div_ceil(ready.len().max(1));
        let mut chunks = Vec::new();
        while bytes > 0
            && records > 0
            && let Some(place) = ready.pop_front()
        {
            let stop = self.stop(&self.readers[place], limit);
            let reader = &mut self.readers[place];
            let allowance = Allowance {
                bytes: bytes_each,
                records: records_each.min(records),
                stop,
            };
            let before = reader.next;
            let (messages, trouble) = reader.read(&allowance, with_headers);
            if !self
                .gate
                .admits(self.table.schemas.value.as_ref(), messages.values())
            {
                reader.next = before;
                let failure = reader.feed.seek(reader.next).err();
                (self.wake)();
                return (
                    chunks,
                    failure.map(|error| (place, Trouble::Unreadable(error.to_string()))),
                );
            }
            bytes = bytes.saturating_sub(messages.bytes());
            records -= messages.count();
            if messages.count() > 0 {
                chunks.push(match self.table.is_changing() {
                    true => Arc::new(ChangeChunk {
                        table: self.table.clone(),
                        projection: self.projection.clone(),
                        partition: reader.id,
                        messages,
                    }),
                    false => RecordChunk::shared(layout, &self.projection, reader.id, messages),
                });
            }
            if let Some(trouble) = trouble {
                return (chunks, Some((place, trouble)));
            }
            if reader.feed.holds_more() && reader.next < stop {
                ready.push_back(place);
            }
        }
        if !ready.is_empty() {
            // A queue only wakes its reader when it was empty.
            (self.wake)();
        }
        (chunks, None)
    }
}

/// A topic's partitions go to the shares in turn, from one that its name picks.
fn is_within(share: Share, from: &TopicPartition) -> bool {
    let first = xxhash_rust::xxh3::xxh3_64(from.topic.as_bytes()) as u16;
    share.includes(usize::from(first) + from.partition as usize)
}

/// The offset that a bounded read was told to stop at.
fn told_end(ends: &Option<Offsets>, partition: &TopicPartition) -> i64 {
    ends.as_ref()
        .and_then(|ends| ends.get(partition).copied())
        .unwrap_or(i64::MAX)
}

impl Source for KafkaSource {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        self.rise_if_disturbed()?;
        self.monitor.findings().check_outage()?;
        self.gate.check()?;
        self.follow_listing()?;
        // It lasts until rows come, since the brokers may report a new end before they give any.
        self.was_quiet |= {
            let findings = self.monitor.findings();
            self.readers.iter().all(|reader| reader.is_idle(&findings))
        };
        let (mut chunks, trouble) = self.read(limit);
        if chunks.is_empty() {
            if let Some((place, trouble)) = trouble {
                self.deal_with(place, trouble)?;
            }
            self.rest_if_quiet();
            return Ok(std::mem::take(&mut self.losses));
        }
        self.last_busy = Instant::now();
        if std::mem::take(&mut self.was_quiet) {
            self.expect_rows();
        }
        // An error would lose the chunks, so a reader in trouble goes first in the next poll.
        let first = trouble
            .as_ref()
            .map_or(chunks.len() % self.readers.len(), |(place, _)| *place);
        self.readers.rotate_left(first);
        if trouble.is_some() {
            (self.wake)();
        }
        chunks.append(&mut self.losses);
        Ok(chunks)
    }

    fn expect_rows(&mut self) {
        self.monitor.findings().restart_idle_timeouts();
    }

    fn is_fetching(&self, limit: &Limit) -> bool {
        let paused: HashSet<_> = limit.paused.iter().collect();
        let findings = self.monitor.findings();
        self.readers.iter().any(|reader| {
            // Only a fetch that comes back empty drains a reader, and a busy partition has none.
            !reader.is_drained
                && findings.may_have_unread(&reader.from, reader.next)
                && !paused.contains(&reader.id)
                && reader.next < self.stop(reader, limit)
        })
    }

    fn partitions(&self) -> Vec<Partition> {
        let findings = self.monitor.findings();
        let partition = |reader: &PartitionReader| Partition {
            id: reader.id,
            name: reader.name.clone(),
            state: if reader.is_idle(&findings) {
                PartitionState::Idle
            } else {
                PartitionState::Active
            },
        };
        self.readers.iter().map(partition).collect()
    }

    fn mark(&mut self) -> Result<()> {
        let true_ends = self.monitor.mark()?;
        self.follow_listing()?;
        let ends = self.readable(true_ends.clone())?;
        for place in 0..self.readers.len() {
            let reader = &mut self.readers[place];
            // A partition that is missing has no end, until it is back or given up.
            let unlisted = if reader.missing_since.is_some() {
                i64::MAX
            } else {
                0
            };
            let end = ends.get(&reader.from).copied().unwrap_or(unlisted);
            reader.mark = end.min(told_end(&self.ends, &reader.from));
            // The fetcher would find this too, but only after the mark had counted as reached.
            if true_ends
                .get(&reader.from)
                .is_some_and(|&end| reader.next > end)
            {
                self.deal_with(place, Trouble::OffsetGone)?;
            }
        }
        Ok(())
    }

    fn mark_trigger(&mut self) -> Result<()> {
        self.mark()?;
        let unread = |reader: &PartitionReader| (reader.mark - reader.next).max(0) as u128;
        let total: u128 = self.readers.iter().map(unread).sum();
        if let Some(most) = self
            .offsets_per_trigger()
            .map(|most| most as u128)
            .filter(|&most| most < total)
        {
            for reader in self
                .readers
                .iter_mut()
                .filter(|reader| reader.next < reader.mark)
            {
                reader.mark = reader.next + (unread(reader) * most / total).max(1) as i64;
            }
        }
        Ok(())
    }

    fn reached_mark(&self) -> bool {
        self.losses.is_empty() && self.readers.iter().all(|reader| reader.next >= reader.mark)
    }

    fn position(&self) -> Position {
        let mut offsets: Vec<_> = self
            .readers
            .iter()
            .map(|reader| (reader.from.clone(), reader.next))
            .collect();
        offsets.sort_unstable();
        Progress {
            topic_ids: self.topic_ids.clone(),
            offsets,
            ends: self.ends.clone().map(Vec::from_iter),
        }
        .encode()
    }

    fn name_reader(&mut self, query: &str) {
        let group = self.table.client.group_of(query);
        self.group = Group::join(&self.table, group)
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok();
    }

    fn committed(&mut self, position: &Position) {
        if let Some(group) = &self.group {
            group.committed(position);
        }
    }

    fn lag(&self) -> Option<u64> {
        let findings = self.monitor.findings();
        let unread = |reader: &PartitionReader| {
            Some((findings.ends.get(&reader.from)?.offset - reader.next).max(0) as u64)
        };
        self.readers.iter().map(unread).sum()
    }
}
