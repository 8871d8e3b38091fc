//! Finding the entries whose time has come, without a scan.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Cache, SlotState};
use crate::{BackingError, NEVER, Slot};

/// How often to ask the backing for due keys, when it alone knows their times.
const POLL_MICROS: i64 = 250_000;
/// How many queued entries `first_due` looks at, since some may be postponed or gone.
const GLANCE: usize = 32;

type Bucket = SmallVec<[Slot; 4]>;

#[derive(Clone, Copy)]
pub(super) struct Times {
    due: i64,
    /// Its place in the queue, which is no later than `due`.
    queued: i64,
}

impl Times {
    pub(super) const NEVER: Self = Self {
        due: NEVER,
        queued: NEVER,
    };
}

/// Slots by time. Postponing an entry leaves it where it is, to be queued again when it comes up.
#[derive(Default)]
pub(super) struct DueQueue {
    buckets: BTreeMap<i64, Bucket>,
    len: usize,
}

impl DueQueue {
    pub(super) fn first(&self) -> Option<i64> {
        self.buckets.first_key_value().map(|(time, _)| *time)
    }

    fn push(&mut self, time: i64, slot: Slot) {
        self.buckets.entry(time).or_default().push(slot);
        self.len += 1;
    }

    fn pop(&mut self, until: i64) -> Option<(i64, Bucket)> {
        let first = self
            .buckets
            .first_entry()
            .filter(|first| *first.key() <= until)?;
        self.len -= first.get().len();
        Some(first.remove_entry())
    }

    pub(super) fn memory(&self) -> usize {
        2 * (self.buckets.len() * size_of::<(i64, Bucket)>() + self.len * size_of::<Slot>())
    }
}

/// The span of due times of the keys that only the backing holds.
#[derive(Clone, Copy)]
pub(super) struct Uncached {
    pub(super) after: i64,
    pub(super) until: i64,
    /// The greatest time that `take_due` has asked the backing about.
    pub(super) asked: i64,
}

impl Uncached {
    pub(super) const UNKNOWN: Self = Self {
        after: i64::MIN,
        until: NEVER,
        asked: i64::MIN,
    };
}

impl<S: SlotState> Cache<S> {
    /// When the entry is due. A new one is due [`NEVER`].
    #[inline]
    pub fn due(&self, slot: Slot) -> i64 {
        (self.times.get(slot as usize)).map_or(NEVER, |times| times.due)
    }

    /// Any time will do, even one that `take_due` has passed.
    #[inline]
    pub fn set_due(&mut self, slot: Slot, due: i64) {
        self.touch(slot);
        self.schedule(slot, due.max(i64::MIN + 1));
    }

    #[inline]
    pub(super) fn schedule(&mut self, slot: Slot, due: i64) {
        if slot as usize >= self.times.len() {
            if due == NEVER {
                return;
            }
            self.times.resize(self.entries.len(), Times::NEVER);
        }
        let times = &mut self.times[slot as usize];
        times.due = due;
        if due < times.queued {
            times.queued = due;
            self.queue.push(due, slot);
        }
    }

    /// The entries that are due at or before `until`, earliest first. They are now due
    /// [`NEVER`], so the caller removes each or sets its next time.
    ///
    /// Of those that only the backing holds it takes a portion: see [`Self::is_behind`].
    pub fn take_due(&mut self, until: i64) -> Result<Vec<Slot>, BackingError> {
        let until = until.min(NEVER - 1);
        self.load_due(until)?;
        let mut taken = Vec::new();
        while let Some((time, bucket)) = self.queue.pop(until) {
            for slot in bucket {
                let times = &mut self.times[slot as usize];
                if times.queued != time {
                    continue;
                }
                times.queued = NEVER;
                let due = times.due;
                if due == time {
                    self.set_due(slot, NEVER);
                    taken.push(slot);
                } else {
                    self.schedule(slot, due);
                }
            }
        }
        Ok(taken)
    }

    /// When the cached entry at the head of the queue is due. It is for people, and cheap: one
    /// that is not cached may be due sooner.
    pub fn first_due(&self) -> Option<i64> {
        let queued = self.queue.buckets.values().flatten().take(GLANCE);
        let times = queued.map(|&slot| self.due(slot));
        times.min().filter(|&due| due != NEVER)
    }

    /// A time at which to call `take_due` next. It may find nothing.
    pub fn next_due(&self) -> Option<i64> {
        let uncached = self
            .uncached
            .filter(|span| span.after < NEVER - 1)
            .map(|span| {
                let wait = if span.after == span.asked {
                    POLL_MICROS
                } else {
                    1
                };
                span.after.saturating_add(wait)
            });
        self.queue.first().into_iter().chain(uncached).min()
    }
}
