//! The change feed as a source. Each range of keys is a partition, fetched a round ahead by a task.
//!
//! The ranges are those of the query's start. The SDK's tokens follow later splits and merges.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use azure_data_cosmos::feed::FeedRange;
use futures::future::try_join_all;
use rillway_text::micros_since_epoch;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use super::container::{Container, failure, within_patience};
use super::feed::{Feed, FeedSettings, Round, Start};
use super::{Table, changes};
use crate::{
    Chunk, ConnectorError, Limit, Partition, PartitionState, Position, Result, Source,
    SourceRequest, Waker, io,
};

/// Each poll of a quiet range costs request units.
const QUIET_PAUSE: Duration = Duration::from_millis(500);
/// An empty round shows for this long that its range is at its end.
const FRESH: Duration = Duration::from_secs(3);
/// A range that is never empty has passed a mark at changes that are this much younger.
const CLOCK_SKEW_SECONDS: i64 = 5;

#[derive(Serialize, Deserialize)]
pub struct Place {
    container: Option<String>,
    all_versions: bool,
    start: Start,
    ranges: Vec<(FeedRange, Option<String>)>,
}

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
            if place.start == Start::Now {
                let mut feeds = place.feeds(&container, table.feed);
                let rounds = try_join_all(feeds.iter_mut().map(Feed::next_round)).await?;
                for ((_, token), round) in place.ranges.iter_mut().zip(rounds) {
                    *token = Some(round.token);
                }
            }
            Ok(place)
        })
    }

    pub fn encode(&self) -> Position {
        serde_json::to_vec(self).expect("strings and lists are JSON")
    }

    fn feeds(&self, container: &Arc<Container>, settings: FeedSettings) -> Vec<Feed> {
        let feeds = self.ranges.iter().map(|(range, token)| Feed {
            container: container.clone(),
            settings: FeedSettings {
                start: self.start,
                ..settings
            },
            range: range.clone(),
            token: token.clone(),
            ranges: self.ranges.len(),
            pages: None,
        });
        feeds.collect()
    }
}

struct Range {
    name: Arc<str>,
    rounds: mpsc::Receiver<Result<Round>>,
    hurry: Arc<Notify>,
    /// When the first and the last of the present run of empty rounds began.
    empty: Option<(Instant, Instant)>,
    is_split: bool,
    /// How many more changes lie before the mark, at most.
    before_mark: usize,
    ended_at_mark: bool,
}

pub struct CosmosSource {
    table: Arc<Table>,
    projection: Arc<[usize]>,
    idle_timeout: Duration,
    place: Place,
    ranges: Vec<Range>,
    mark: (Instant, i64),
    /// The range to poll first, so that all get their turn.
    turn: usize,
    /// An error that came after some chunks of a poll.
    trouble: Option<ConnectorError>,
    _fetching: JoinSet<()>,
}

impl CosmosSource {
    pub fn open(table: &Arc<Table>, request: SourceRequest) -> Result<Self> {
        let place: Place = serde_json::from_slice(&request.position)
            .map_err(|_| ConnectorError::damaged_position(&table.layout.owner))?;
        let container = table.address.open()?;
        let lost = |cause| {
            Err(ConnectorError::Fatal(format!(
                "{} {cause}; replace the query WITH (reset = true)",
                container.name
            )))
        };
        if container.id != place.container {
            return lost("has been deleted and made again");
        }
        if table.feed.all_versions != place.all_versions {
            return lost("was being read in the other changeFeed.mode");
        }
        let (mut fetching, mut ranges) = (JoinSet::new(), Vec::new());
        for feed in place.feeds(&container, table.feed) {
            let (sender, rounds) = mpsc::channel(1);
            let hurry = Arc::<Notify>::default();
            let (from, to) = (feed.range.min_inclusive(), feed.range.max_exclusive());
            ranges.push(Range {
                name: format!("keys {}..{}", from.to_hex(), to.to_hex()).into(),
                rounds,
                hurry: hurry.clone(),
                empty: None,
                is_split: false,
                before_mark: 0,
                ended_at_mark: false,
            });
            let task = fetch(feed, sender, hurry, request.wake.clone());
            fetching.spawn_on(task, io::runtime().handle());
        }
        Ok(Self {
            table: table.clone(),
            projection: request.projection.into(),
            idle_timeout: request.idle_timeout,
            place,
            ranges,
            mark: (Instant::now(), 0),
            turn: 0,
            trouble: None,
            _fetching: fetching,
        })
    }

    fn mark_within(&mut self, changes: usize) {
        let second = micros_since_epoch(SystemTime::now()) / 1_000_000;
        self.mark = (Instant::now(), second + CLOCK_SKEW_SECONDS);
        for range in &mut self.ranges {
            (range.before_mark, range.ended_at_mark) = (changes, false);
            range.hurry.notify_one();
        }
    }

    fn take(&mut self, index: usize, round: Round) -> Vec<Arc<dyn Chunk>> {
        let (range, (marked, mark_second)) = (&mut self.ranges[index], self.mark);
        let is_empty = round.through.is_none();
        let first = range.empty.map_or(round.started, |(first, _)| first);
        range.empty = is_empty.then_some((first, round.started));
        range.is_split = round.is_split;
        let is_past_mark = match round.through {
            None => round.started >= marked,
            Some(second) => second > mark_second,
        };
        range.ended_at_mark =
            is_empty && (range.ended_at_mark || is_past_mark && range.before_mark > 0);
        range.before_mark = match is_past_mark {
            true => 0,
            false => range.before_mark.saturating_sub(round.changes.len()),
        };
        self.place.ranges[index].1 = Some(round.token);
        let layout = &self.table.layout;
        changes::chunks(layout, &self.projection, index as u64, round.changes)
    }
}

async fn fetch(
    mut feed: Feed,
    rounds: mpsc::Sender<Result<Round>>,
    hurry: Arc<Notify>,
    wake: Waker,
) {
    while let Ok(slot) = rounds.reserve().await {
        let round = feed.next_round().await;
        let has_more = round.as_ref().is_ok_and(|round| round.through.is_some());
        slot.send(round);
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
        let (mut chunks, count) = (Vec::<Arc<dyn Chunk>>::new(), self.ranges.len());
        for _ in 0..count {
            let bytes: usize = chunks.iter().map(|chunk| chunk.bytes()).sum();
            if bytes >= limit.bytes || self.trouble.is_some() {
                break;
            }
            self.turn = (self.turn + 1) % count;
            let range = &mut self.ranges[self.turn];
            let is_paused = limit.paused.contains(&(self.turn as u64));
            if is_paused || limit.stop_at_mark && range.before_mark == 0 {
                continue;
            }
            match range.rounds.try_recv() {
                Ok(Ok(round)) => chunks.extend(self.take(self.turn, round)),
                Ok(Err(error)) => (range.empty, self.trouble) = (None, Some(error)),
                Err(_) => {}
            }
        }
        self.trouble
            .take_if(|_| chunks.is_empty())
            .map_or(Ok(chunks), Err)
    }

    fn partitions(&self) -> Vec<Partition> {
        let partitions = self.ranges.iter().zip(0..).map(|(range, id)| {
            let is_idle = range.empty.is_some_and(|(first, last)| {
                let has_waited = range.ended_at_mark || last - first >= self.idle_timeout;
                has_waited && last.elapsed() < FRESH
            });
            let state = match range.empty {
                _ if is_idle => PartitionState::Idle,
                None if range.is_split => PartitionState::Finite,
                _ => PartitionState::Active,
            };
            let name = range.name.clone();
            Partition { id, name, state }
        });
        partitions.collect()
    }

    fn mark(&mut self) -> Result<()> {
        self.mark_within(usize::MAX);
        Ok(())
    }

    fn mark_trigger(&mut self) -> Result<()> {
        let share = |items: u32| (items as usize).div_ceil(self.ranges.len());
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
