//! When a query reads: its trigger, and the flushes that wait on it.

use std::time::Instant;

use rillway_sql::Trigger;

use crate::supervisor::Flush;

pub(super) struct Schedule {
    trigger: Trigger,
    /// The sources' present ends must be noted.
    wants_mark: bool,
    /// The query is reading up to a mark.
    marked: bool,
    fired: Instant,
    flushes: Vec<Flush>,
}

impl Schedule {
    pub fn new(trigger: Trigger) -> Self {
        let wants_mark = trigger != Trigger::Continuous;
        Self {
            trigger,
            wants_mark,
            marked: false,
            fired: Instant::now(),
            flushes: Vec::new(),
        }
    }

    pub fn is_continuous(&self) -> bool {
        self.trigger == Trigger::Continuous
    }

    pub fn finishes(&self) -> bool {
        matches!(self.trigger, Trigger::AvailableNow | Trigger::Once)
    }

    /// Whether results wait for the mark, to go out as one batch.
    pub fn batches(&self) -> bool {
        matches!(self.trigger, Trigger::Every(_) | Trigger::Once)
    }

    /// Whether a mark now is the timer's alone.
    pub fn is_timed(&self) -> bool {
        matches!(self.trigger, Trigger::Every(_)) && !self.is_flushing()
    }

    pub fn is_marked(&self) -> bool {
        self.marked && !self.wants_mark
    }

    pub fn may_read(&self) -> bool {
        self.is_continuous() || self.marked
    }

    pub fn is_flushing(&self) -> bool {
        !self.flushes.is_empty()
    }

    pub fn flush(&mut self, flush: Flush) {
        self.wants_mark |= !self.finishes();
        self.flushes.push(flush);
    }

    pub fn next_firing(&self) -> Option<Instant> {
        match self.trigger {
            Trigger::Every(period) if !self.marked => self.fired.checked_add(period),
            _ => None,
        }
    }

    pub fn wants_mark(&self) -> bool {
        self.wants_mark
            || self
                .next_firing()
                .is_some_and(|firing| firing <= Instant::now())
    }

    pub fn marked(&mut self) {
        (self.wants_mark, self.marked, self.fired) = (false, true, Instant::now());
    }

    /// Returns the flushes that the mark covers.
    pub fn reached_mark(&mut self) -> Vec<Flush> {
        self.marked = false;
        std::mem::take(&mut self.flushes)
    }
}
