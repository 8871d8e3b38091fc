//! Follows partitions as they come and go, and deals with those that lost records.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{KafkaSource, is_within};
use crate::kafka::cluster::TopicPartition;
use crate::kafka::read::loss::Loss;
use crate::kafka::read::partition::{Feed, PartitionReader, Trouble};
use crate::kafka::read::subscription::{differ, known};
use crate::{PartitionId, Result};

/// A broker's list of topics can be behind for a moment.
const MISSING_GRACE: Duration = Duration::from_secs(3);

impl KafkaSource {
    pub(super) fn start_readers(
        &mut self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Result<()> {
        for (from, next) in offsets {
            let queue = self.own_fetcher()?.fetch(&from, next, self.wake.clone())?;
            self.readers.push(PartitionReader {
                id: self.next_id,
                name: from.to_string().into(),
                feed: Feed::Own(queue),
                from,
                next,
                mark: 0,
                is_drained: false,
                missing_since: None,
            });
            self.next_id += self.share.of as PartitionId;
        }
        Ok(())
    }

    /// Starts on new partitions, and deals with those that were deleted.
    pub(super) fn follow_listing(&mut self) -> Result<()> {
        let listing = self.monitor.findings().listing.clone();
        let is_settled = self
            .readers
            .iter()
            .all(|reader| reader.missing_since.is_none());
        if is_settled
            && self
                .listing
                .as_ref()
                .is_some_and(|known| Arc::ptr_eq(known, &listing))
        {
            return Ok(());
        }
        self.own_fetcher()?;
        for mut reader in std::mem::take(&mut self.readers) {
            let topic = &*reader.from.topic;
            reader.missing_since = (!listing.partitions.contains(&reader.from))
                .then(|| reader.missing_since.unwrap_or_else(Instant::now));
            if differ(self.topic_ids.get(topic), listing.topic_ids.get(topic)) {
                let what = format!("topic {topic} was deleted and made again");
                self.accept_loss(reader.id, &reader.from, reader.next, &what)?;
            } else if reader
                .missing_since
                .is_some_and(|since| since.elapsed() >= MISSING_GRACE)
            {
                let what = format!("{} no longer exists", reader.from);
                self.accept_loss(reader.id, &reader.from, reader.next, &what)?;
            } else {
                self.readers.push(reader);
            }
        }
        self.topic_ids.retain(|topic, _| {
            self.readers
                .iter()
                .any(|reader| *reader.from.topic == **topic)
        });
        self.topic_ids.extend(listing.topic_ids.clone());
        if self.ends.is_none() {
            let mut new = listing.partitions.clone();
            new.retain(|partition| is_within(self.share, partition));
            self.readers
                .iter()
                .for_each(|reader| _ = new.remove(&reader.from));
            let starts = self.monitor.cluster().earliest(&new)?;
            self.make_room_for(self.readers.len() + starts.len())?;
            self.start_readers(starts)?;
        }
        self.listing = Some(listing);
        Ok(())
    }

    fn accept_loss(
        &mut self,
        id: PartitionId,
        from: &TopicPartition,
        next: i64,
        what: &str,
    ) -> Result<()> {
        if self.table.read.fail_on_data_loss {
            return Err(self.table.fatal(format!(
                "{what}, so records may be lost. To go on with what is there, set failOnDataLoss = 'false' on the table"
            )));
        }
        self.losses.push(Arc::new(Loss {
            schema: Arc::new(self.table.layout.schema.project(&self.projection)?),
            partition: id,
            position: format!("{from}, offset {next}"),
            cause: format!("{what}; the query goes on, since failOnDataLoss is false"),
        }));
        (self.wake)();
        Ok(())
    }

    /// After an error the reader is where it was, and meets the same trouble again if it lasts.
    pub(super) fn deal_with(&mut self, place: usize, trouble: Trouble) -> Result<()> {
        let PartitionReader { id, from, next, .. } = &self.readers[place];
        let (id, from, next) = (*id, from.clone(), *next);
        match trouble {
            Trouble::Unreadable(cause) => Err(self
                .table
                .fatal(format!("{from}, offset {next} cannot be read: {cause}"))),
            Trouble::Outage(cause) => {
                self.seek(place, next)?;
                Err(self.own_fetcher()?.unavailable(format!("{from}: {cause}")))
            }
            Trouble::OffsetGone if self.was_made_again(&from.topic)? => {
                // Left to the listing, which would otherwise start on the new topic a second time.
                self.monitor.mark()?;
                (self.wake)();
                Ok(())
            }
            Trouble::OffsetGone => {
                let Range { start, end } = self.monitor.cluster().extent(&from)?;
                let what = match start - next {
                    lost @ 1.. => format!(
                        "{lost} offsets of {from} were removed before they were read, from {next} to {}",
                        start - 1
                    ),
                    _ => format!(
                        "{from} was to be read from offset {next}, but now starts at {start} and ends at {end}"
                    ),
                };
                self.accept_loss(id, &from, next, &what)?;
                // The start of a log that was cut short has been read already. Only a broker that
                // gives no ids leaves it open whether this is a new topic.
                let may_be_new = next > end && known(self.topic_ids.get(&*from.topic)).is_none();
                let nearest = next.min(end).max(start);
                self.seek(place, if may_be_new { start } else { nearest })?;
                let reader = &mut self.readers[place];
                reader.mark = reader.mark.min(end);
                Ok(())
            }
        }
    }

    fn was_made_again(&self, topic: &str) -> Result<bool> {
        let found = self.monitor.cluster().describe(&[topic.to_owned()])?;
        let id = found.first().map(|found| &found.id);
        Ok(differ(self.topic_ids.get(topic), id))
    }

    fn seek(&mut self, place: usize, offset: i64) -> Result<()> {
        let reader = &mut self.readers[place];
        reader.next = offset;
        reader
            .feed
            .seek(offset)
            .map_err(|error| self.table.fatal(format!("{}: {error}", reader.from)))
    }
}
