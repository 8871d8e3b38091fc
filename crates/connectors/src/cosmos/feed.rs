//! Reads the change feed of one range of partition keys.

use std::cmp;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use azure_data_cosmos::feed::{ChangeFeedPageIterator, ContinuationToken, FeedRange};
use azure_data_cosmos::models::ChangeFeedItem;
use azure_data_cosmos::options::{
    ChangeFeedMode, ChangeFeedOptions, ChangeFeedStartFrom, FeedOptions, MaxItemCountHint,
};
use azure_data_cosmos::{CosmosError, FeedScope};
use chrono_tz::Tz;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::changes::Change;
use super::container::{Container, MADE_AGAIN, failure, lost_place};
use crate::{Options, Result};

const PAGE_ITEMS: u32 = 1000;
/// The substatus of a request for a container whose name now belongs to another.
const OTHER_CONTAINER: u16 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Beginning,
    Now,
    /// Microseconds.
    Time(u64),
}

#[derive(Clone, Copy)]
pub struct FeedSettings {
    pub start: Start,
    pub all_versions: bool,
    pub items_per_trigger: Option<u32>,
}

impl FeedSettings {
    pub fn take(options: &mut Options, timezone: Tz) -> Result<Self> {
        let modes = [
            ("LatestVersion", false),
            ("Incremental", false),
            ("AllVersionsAndDeletes", true),
            ("FullFidelity", true),
        ];
        let all_versions = options.take_choice("changeFeed.mode", &modes)? == Some(true);
        let expected = "'Beginning', 'Now' or an ISO 8601 timestamp";
        let start = options.take_with("changeFeed.startFrom", expected, |text| {
            Some(match text.trim().to_lowercase().as_str() {
                "beginning" => Start::Beginning,
                "now" => Start::Now,
                _ => {
                    let time = rillway_text::parse_timestamp(text, timezone.into())?;
                    Start::Time(time.try_into().ok()?)
                }
            })
        })?;
        let start = match (start, all_versions) {
            (None | Some(Start::Now), true) => Start::Now,
            (_, true) => {
                return Err(options.invalid(
                    "the service starts AllVersionsAndDeletes only from 'Now'; remove changeFeed.startFrom",
                ));
            }
            (start, false) => start.unwrap_or(Start::Beginning),
        };
        Ok(Self {
            start,
            all_versions,
            items_per_trigger: options.take_positive("changeFeed.itemCountPerTriggerHint")?,
        })
    }
}

pub enum Fetched {
    Page(Page),
    /// The range now lies in several physical partitions. Each part goes on from its last token.
    Split(Vec<FeedRange>),
}

pub struct Page {
    /// Empty if there was no change left.
    pub changes: Vec<Change>,
    pub token: String,
    pub started: Instant,
}

pub struct Feed {
    pub container: Arc<Container>,
    pub settings: FeedSettings,
    pub range: FeedRange,
    /// After the last page.
    pub token: Option<String>,
    /// How many ranges share a trigger's items.
    pub ranges: usize,
    pub pages: Option<ChangeFeedPageIterator<ChangeFeedItem<Value>>>,
}

impl Feed {
    /// After an error, the next call reads the same page again.
    pub async fn fetch(&mut self) -> Result<Fetched> {
        let fetched = Box::pin(self.read_page()).await;
        let name = &self.container.name;
        fetched.map_err(|error| match error.status().sub_status() {
            Some(code) if code.value() == OTHER_CONTAINER => lost_place(name, MADE_AGAIN),
            _ => failure(name, &error),
        })
    }

    async fn read_page(&mut self) -> Result<Fetched, CosmosError> {
        let started = Instant::now();
        let mut pages = match self.pages.take() {
            Some(pages) => pages,
            None => self.resume().await?,
        };
        let items = (pages.next().await.transpose()?).map_or_else(Vec::new, |it| it.into_items());
        // The page may be what told the SDK of a split. It is then of one part only, and is dropped.
        let parts = self.parts().await?;
        if parts.len() > 1 {
            return Ok(Fetched::Split(parts));
        }
        let paths = &self.container.key_paths;
        let changes = items.iter().map(|item| Change::new(item, paths)).collect();
        let token = pages.to_continuation_token()?.as_str().to_owned();
        (self.token, self.pages) = (Some(token.clone()), Some(pages));
        Ok(Fetched::Page(Page {
            changes,
            token,
            started,
        }))
    }

    /// The range, cut at the bounds of the physical partitions that the SDK knows.
    async fn parts(&mut self) -> Result<Vec<FeedRange>, CosmosError> {
        let partitions = self.container.client.read_feed_ranges(None).await?;
        let range = &self.range;
        let overlapping = partitions.iter().filter(|it| it.overlaps(range));
        let parts = overlapping.map(|partition| {
            let from = cmp::max(partition.min_inclusive(), range.min_inclusive());
            let to = cmp::min(partition.max_exclusive(), range.max_exclusive());
            FeedRange::new(from.clone(), to.clone())
        });
        parts.collect()
    }

    async fn resume(
        &mut self,
    ) -> Result<ChangeFeedPageIterator<ChangeFeedItem<Value>>, CosmosError> {
        let settings = self.settings;
        let share = |items: u32| items.div_ceil(self.ranges as u32).min(PAGE_ITEMS);
        let items = NonZeroU32::new(settings.items_per_trigger.map_or(PAGE_ITEMS, share));
        let mut feed = FeedOptions::default().with_max_fan_out(u32::MAX);
        feed.max_item_count = items.map(MaxItemCountHint::Limit);
        feed.continuation_token = self.token.clone().map(ContinuationToken::from_string);
        let options = ChangeFeedOptions::default()
            .with_feed_options(feed)
            .with_mode(match settings.all_versions {
                true => ChangeFeedMode::AllVersionsAndDeletes,
                false => ChangeFeedMode::LatestVersion,
            });
        let start = match settings.start {
            Start::Beginning => ChangeFeedStartFrom::Beginning,
            Start::Now => ChangeFeedStartFrom::Now,
            Start::Time(micros) => ChangeFeedStartFrom::PointInTime(
                (SystemTime::UNIX_EPOCH + Duration::from_micros(micros)).into(),
            ),
        };
        let scope = FeedScope::range(self.range.clone());
        let client = &self.container.client;
        client.query_change_feed(scope, start, Some(options)).await
    }
}
