//! Fetches each quiet partition once, for all the sources that wait at its end.
//!
//! A tail deals with nothing unusual. At an error, or at more than a trickle of records, it drops
//! its followers, and each goes on from its own offset with a client of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode;

use crate::kafka::KafkaTable;
use crate::kafka::cluster::{Cluster, TopicPartition};
use crate::kafka::native::{Fetched, PartitionQueue};
use crate::{Result, Waker};

/// What may wait for one follower.
const INBOX_BYTES: usize = 256 << 10;
/// About what librdkafka holds for a record, beside its key and value.
const RECORD_BYTES: usize = 300;

pub struct Tails {
    pub fetcher: Cluster,
    /// One lock for all, since a client must stop fetching a partition before it starts again.
    by_partition: Mutex<BTreeMap<TopicPartition, Tail>>,
}

struct Tail {
    queue: PartitionQueue,
    next: i64,
    /// librdkafka's thread takes this lock while it holds the queue's.
    followers: Arc<Mutex<Vec<Arc<Inbox>>>>,
}

struct Inbox {
    wake: Waker,
    /// With their size. `None` once the follower is dropped.
    records: Mutex<Option<(VecDeque<Arc<Fetched>>, usize)>>,
}

impl Tails {
    pub fn new(table: &Arc<KafkaTable>) -> Result<Self> {
        let settings = [
            // A record ends the wait at once. Only a partition that has just joined waits it out.
            ("fetch.wait.max.ms", "200"),
            ("queued.max.messages.kbytes", "64"),
            ("max.partition.fetch.bytes", "65536"),
        ];
        Ok(Self {
            fetcher: Cluster::new(table, &settings, &[])?,
            by_partition: Mutex::default(),
        })
    }

    /// `None` unless the tail is at `next` too.
    pub fn follow(
        self: &Arc<Self>,
        from: &TopicPartition,
        next: i64,
        wake: &Waker,
    ) -> Option<Follower> {
        self.distribute(from);
        let mut tails = self.by_partition.lock();
        if !tails.contains_key(from) {
            let followers = Arc::<Mutex<Vec<Arc<Inbox>>>>::default();
            let woken = followers.clone();
            let wake_all = move || woken.lock().iter().for_each(|inbox| (inbox.wake)());
            let queue = self.fetcher.fetch(from, next, Arc::new(wake_all)).ok()?;
            let tail = Tail {
                queue,
                next,
                followers,
            };
            tails.insert(from.clone(), tail);
        }
        let tail = tails.get(from).filter(|tail| tail.next == next)?;
        let inbox = Arc::new(Inbox {
            wake: wake.clone(),
            records: Mutex::new(Some(Default::default())),
        });
        tail.followers.lock().push(inbox.clone());
        // The queue may have said already that it has something.
        wake();
        Some(Follower {
            taken: VecDeque::new(),
            inbox,
            from: from.clone(),
            tails: self.clone(),
        })
    }

    /// Hands what has been fetched to every follower. Whichever is polled first does this.
    fn distribute(&self, from: &TopicPartition) {
        let mut tails = self.by_partition.lock();
        let Some(tail) = tails.get_mut(from) else {
            return;
        };
        let (mut records, mut bytes, mut is_sound) = (Vec::new(), 0, true);
        while is_sound && let Some(fetched) = tail.queue.pop() {
            let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
            let headers = fetched.headers().map(|(_, value)| length(value));
            bytes += headers.sum::<usize>() + length(fetched.key()) + length(fetched.value());
            bytes += RECORD_BYTES;
            match fetched.error() {
                None => tail.next = fetched.offset() + 1,
                Some(RDKafkaErrorCode::PartitionEOF) => tail.next = tail.next.max(fetched.offset()),
                Some(_) => is_sound = false,
            }
            is_sound &= bytes <= INBOX_BYTES;
            records.push(Arc::new(fetched));
        }
        if records.is_empty() {
            return;
        }
        let mut followers = tail.followers.lock();
        followers.retain(|inbox| {
            let mut waiting = inbox.records.lock();
            match &mut *waiting {
                Some((queue, held)) if is_sound && *held + bytes <= INBOX_BYTES => {
                    queue.extend(records.iter().cloned());
                    *held += bytes;
                }
                _ => *waiting = None,
            }
            (inbox.wake)();
            waiting.is_some()
        });
        let is_deserted = followers.is_empty();
        drop(followers);
        if is_deserted {
            tails.remove(from);
        }
    }
}

/// One source's place at a tail.
pub struct Follower {
    // Dropped in this order: the client must outlive its records.
    taken: VecDeque<Arc<Fetched>>,
    inbox: Arc<Inbox>,
    from: TopicPartition,
    tails: Arc<Tails>,
}

impl Follower {
    pub fn peek(&mut self) -> Option<&Fetched> {
        if self.taken.is_empty() {
            self.tails.distribute(&self.from);
            self.taken = std::mem::take(self.inbox.records.lock().as_mut()?).0;
        }
        self.taken.front().map(|fetched| &**fetched)
    }

    pub fn advance(&mut self) {
        self.taken.pop_front();
    }

    pub fn holds_more(&self) -> bool {
        !self.taken.is_empty()
    }

    /// Whether nothing more will come.
    pub fn is_dropped(&self) -> bool {
        self.inbox.records.lock().is_none()
    }

    pub fn leave(&mut self) {
        self.taken.clear();
        *self.inbox.records.lock() = None;
        (self.inbox.wake)();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut tails = self.tails.by_partition.lock();
        let is_deserted = tails.get(&self.from).is_some_and(|tail| {
            let mut followers = tail.followers.lock();
            followers.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
            followers.is_empty()
        });
        if is_deserted {
            tails.remove(&self.from);
        }
    }
}
