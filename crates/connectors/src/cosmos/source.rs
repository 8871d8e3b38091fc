//! The change feed as a source. Each range of keys is a partition, fetched a page ahead by a task.
//!
//! A range lies within one physical partition, so its changes are in one order. A split replaces
//! it with its parts, and a merge leaves it as it is.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use azure_data_cosmos::feed::FeedRange;
use futures::future::try_join_all;
use rillway_text::micros_since_epoch;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use super::container::{Container, MADE_AGAIN, failure, lost_place, within_patience};
use super::feed::{Feed, FeedSettings, Fetched, Page, Start};
use super::{Table, changes};
use crate::{
    Chunk, ConnectorError, Limit, Partition, PartitionId, PartitionState, Position, Result, Share,
    Source, SourceRequest, Waker, io,
};

/// Each poll of a quiet range costs request units.
const QUIET_PAUSE: Duration = Duration::from_millis(500);
/// An empty page shows for this long that its range is at its end.
const FRESH: Duration = Duration::from_secs(3);
/// A range that is never empty has passed a mark at changes that are this much younger.
const CLOCK_SKEW_SECONDS: i64 = 5;

#[derive(Serialize, Deserialize)]
pub struct Place {
    container: Option<String>,
    all_versions: bool,
    start: Start,
    ranges: Vec<Cursor>,
}

/// A range, and the SDK's token for it or for a range that contains it.
type Cursor = (FeedRange, Option<String>);

impl Place {
    pub fn start(table: &Table) -> Result<Self> {
        let container = table.address.open()?;
        let name = &container.name;
        within_patience(name, async {
            let ranges = container.client.read_feed_ranges(None).await;
            let ranges = ranges.map_err(|error| failure(name, &error))?;
            let mut place = Self {
                container: container.id.clone(),
                all_versions: table.feed.all_versions,
                start: table.feed.start,
                ranges: ranges.into_iter().map(|range| (range, None)).collect(),
            };
            // `Now` means a later moment at each resumption, until a first page has pinned it.
            let is_unpinned = |(_, token): &mut Cursor| token.is_none();
            while place.start == Start::Now && place.ranges.iter_mut().any(is_unpinned) {
                let unpinned: Vec<_> = place.ranges.extract_if(.., is_unpinned).collect();
                let feed = |cursor| place.feed(cursor, &container, table.feed);
                let mut feeds: Vec<_> = unpinned.into_iter().map(feed).collect();
                let firsts = try_join_all(feeds.iter_mut().map(Feed::fetch)).await?;
                for (feed, first) in feeds.into_iter().zip(firsts) {
                    match first {
                        Fetched::Page(page) => place.ranges.push((feed.range, Some(page.token))),
                        Fetched::Split(parts) => {
                            let parts = parts.into_iter().map(|part| (part, None));
                            place.ranges.extend(parts);
                        }
                    }
                }
            }
            Ok(place)
        })
    }

    pub fn unite(positions: &[&Position]) -> Option<Position> {
        let mut places = (positions.iter()).map(|part| serde_json::from_slice::<Self>(part).ok());
        let mut whole = places.next()??;
        for place in places {
            whole.ranges.extend(place?.ranges);
        }
        Some(whole.encode())
    }

    pub fn encode(&self) -> Position {
        serde_json::to_vec(self).expect("strings and lists are JSON")
    }

    fn feed(&self, cursor: Cursor, container: &Arc<Container>, settings: FeedSettings) -> Feed {
        Feed {
            container: container.clone(),
            settings: FeedSettings {
                start: self.start,
                ..settings
            },
            range: cursor.0,
            token: cursor.1,
            ranges: self.ranges.len().max(1),
            pages: None,
        }
    }
}

struct Range {
    id: PartitionId,
    name: Arc<str>,
    fetched: mpsc::Receiver<Result<Fetched>>,
    hurry: Arc<Notify>,
    /// When the first and the last of the present run of empty pages began.
    empty: Option<(Instant, Instant)>,
    /// How many more changes lie before the mark, at most.
    before_mark: usize,
    ended_at_mark: bool,
}

pub struct CosmosSource {
    table: Arc<Table>,
    projection: Arc<[usize]>,
    idle_timeout: Duration,
    container: Arc<Container>,
    place: Place,
    /// In the order of `place.ranges`.
    ranges: Vec<Range>,
    share: Share,
    next_id: PartitionId,
    wake: Waker,
    mark: (Instant, i64),
    /// The range to poll first, so that all get their turn.
    turn: usize,
    /// An error that came after some chunks of a poll.
    trouble: Option<ConnectorError>,
    fetching: JoinSet<()>,
}

impl CosmosSource {
    pub fn open(table: &Arc<Table>, request: SourceRequest) -> Result<Self> {
        let mut place: Place = serde_json::from_slice(&request.position)
            .map_err(|_| ConnectorError::damaged_position(&table.layout.owner))?;
        let ranges = std::mem::take(&mut place.ranges).into_iter().enumerate();
        let own = ranges.filter(|(number, _)| request.share.includes(*number));
        place.ranges.extend(own.map(|(_, range)| range));
        let container = table.address.open()?;
        if container.id != place.container {
            return Err(lost_place(&container.name, MADE_AGAIN));
        }
        if table.feed.all_versions != place.all_versions {
            let cause = "was being read in the other changeFeed.mode";
            return Err(lost_place(&container.name, cause));
        }
        let mut source = Self {
            table: table.clone(),
            projection: request.projection.into(),
            idle_timeout: request.idle_timeout,
            container,
            place,
            ranges: Vec::new(),
            share: request.share,
            next_id: request.share.index as PartitionId,
            wake: request.wake,
            mark: (Instant::now(), 0),
            turn: 0,
            trouble: None,
            fetching: JoinSet::new(),
        };
        source.fetch_new_ranges(0);
        Ok(source)
    }

    fn fetch_new_ranges(&mut self, before_mark: usize) {
        for cursor in &self.place.ranges[self.ranges.len()..] {
            let (sender, fetched) = mpsc::channel(1);
            let hurry = Arc::<Notify>::default();
            let (from, to) = (cursor.0.min_inclusive(), cursor.0.max_exclusive());
            self.ranges.push(Range {
                id: self.next_id,
                name: format!("keys {}..{}", from.to_hex(), to.to_hex()).into(),
                fetched,
                hurry: hurry.clone(),
                empty: None,
                before_mark,
                ended_at_mark: false,
            });
            self.next_id += self.share.of as PartitionId;
            let feed = (self.place).feed(cursor.clone(), &self.container, self.table.feed);
            let task = fetch(feed, sender, hurry, self.wake.clone());
            self.fetching.spawn_on(task, io::runtime().handle());
        }
    }

    fn split(&mut self, index: usize, parts: Vec<FeedRange>) {
        let ((_, token), whole) = (self.place.ranges.remove(index), self.ranges.remove(index));
        let parts = parts.into_iter().map(|part| (part, token.clone()));
        self.place.ranges.extend(parts);
        self.fetch_new_ranges(whole.before_mark);
    }

    fn mark_within(&mut self, changes: usize) {
        let second = micros_since_epoch(SystemTime::now()) / 1_000_000;
        self.mark = (Instant::now(), second + CLOCK_SKEW_SECONDS);
        for range in &mut self.ranges {
            (range.before_mark, range.ended_at_mark) = (changes, false);
            range.hurry.notify_one();
        }
    }

    fn take(&mut self, index: usize, page: Page) -> Vec<Arc<dyn Chunk>> {
        let (range, (marked, mark_second)) = (&mut self.ranges[index], self.mark);
        let is_empty = page.changes.is_empty();
        let first = range.empty.map_or(page.started, |(first, _)| first);
        range.empty = is_empty.then_some((first, page.started));
        let is_past_mark = match page.changes.last() {
            None => page.started >= marked,
            Some(change) => change.second > mark_second,
        };
        range.ended_at_mark =
            is_empty && (range.ended_at_mark || is_past_mark && range.before_mark > 0);
        range.before_mark = match is_past_mark {
            true => 0,
            false => range.before_mark.saturating_sub(page.changes.len()),
        };
        self.place.ranges[index].1 = Some(page.token);
        changes::chunks(&self.table.layout, &self.projection, range.id, page.changes)
    }
}

async fn fetch(
    mut feed: Feed,
    sender: mpsc::Sender<Result<Fetched>>,
    hurry: Arc<Notify>,
    wake: Waker,
) {
    while let Ok(slot) = sender.reserve().await {
        let fetched = feed.fetch().await;
        let has_more = matches!(&fetched, Ok(Fetched::Page(page)) if !page.changes.is_empty());
        slot.send(fetched);
        wake();
        if !has_more {
            tokio::time::timeout(QUIET_PAUSE, hurry.notified())
                .await
                .ok();
        }
    }
}

impl Source for CosmosSource {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        let mut chunks = Vec::<Arc<dyn Chunk>>::new();
        let mut splits = Vec::new();
        let count = self.ranges.len();
        for _ in 0..count {
            let bytes: usize = chunks.iter().map(|chunk| chunk.bytes()).sum();
            if bytes >= limit.bytes || self.trouble.is_some() {
                break;
            }
            self.turn = (self.turn + 1) % count;
            let range = &mut self.ranges[self.turn];
            let is_paused = limit.paused.contains(&range.id);
            if is_paused || limit.stop_at_mark && range.before_mark == 0 {
                continue;
            }
            match range.fetched.try_recv() {
                Ok(Ok(Fetched::Page(page))) => chunks.extend(self.take(self.turn, page)),
                Ok(Ok(Fetched::Split(parts))) => splits.push((self.turn, parts)),
                Ok(Err(error)) => (range.empty, self.trouble) = (None, Some(error)),
                Err(_) => {}
            }
        }
        // From the last, so that the indices of the others hold.
        splits.sort_by_key(|(index, _)| *index);
        for (index, parts) in splits.into_iter().rev() {
            self.split(index, parts);
        }
        self.trouble
            .take_if(|_| chunks.is_empty())
            .map_or(Ok(chunks), Err)
    }

    fn partitions(&self) -> Vec<Partition> {
        let partitions = self.ranges.iter().map(|range| {
            let is_idle = range.empty.is_some_and(|(first, last)| {
                let has_waited = range.ended_at_mark || last - first >= self.idle_timeout;
                has_waited && last.elapsed() < FRESH
            });
            let state = match is_idle {
                true => PartitionState::Idle,
                false => PartitionState::Active,
            };
            let (id, name) = (range.id, range.name.clone());
            Partition { id, name, state }
        });
        partitions.collect()
    }

    fn mark(&mut self) -> Result<()> {
        self.mark_within(usize::MAX);
        Ok(())
    }

    fn mark_trigger(&mut self) -> Result<()> {
        let share = |items: u32| {
            self.share
                .part_of(items as usize)
                .div_ceil(self.ranges.len().max(1))
        };
        self.mark_within(self.table.feed.items_per_trigger.map_or(usize::MAX, share));
        Ok(())
    }

    fn reached_mark(&self) -> bool {
        self.ranges.iter().all(|range| range.before_mark == 0)
    }

    fn position(&self) -> Position {
        self.place.encode()
    }

    fn lag(&self) -> Option<u64> {
        let mut ranges = self.ranges.iter();
        ranges.all(|range| range.empty.is_some()).then_some(0)
    }
}
