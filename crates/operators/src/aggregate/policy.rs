//! When a group's result goes out, and when its state goes.

use rillway_keyed::NEVER;

use crate::Tick;
use crate::window::duration_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    /// Each group once, when it closes.
    Append,
    /// Each group that got a row, changed or not. A group that loses its last row gives nothing.
    Update,
    /// The retraction of each changed result, and the new one. A group that expires is retracted,
    /// or its key's next result would stand beside the old one.
    Changes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Close {
    /// Nothing closes, so nothing is late.
    Never,
    /// A window closes when its end plus `lag` is at or behind the watermark.
    Watermark { lag: i64 },
    /// As `Watermark`, by one of the keys: a timestamp, or a window.
    Key { key: usize, lag: i64 },
    /// A window closes when `now()` reaches its end.
    Clock,
}

/// How long groups live.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    pub close: Close,
    /// Groups that never close are forgotten this long after their last row.
    pub ttl: Option<i64>,
}

impl Lifetime {
    pub fn new(close: Close, ttl: Option<i64>) -> Self {
        Self {
            close,
            ttl: ttl.filter(|_| close == Close::Never),
        }
    }

    /// When to free a group that ends at `end` and got a row in this step.
    #[inline]
    pub fn due(&self, end: i64, tick: &Tick) -> i64 {
        match self.close {
            Close::Never => self.ttl.map_or(NEVER, |ttl| tick.now.saturating_add(ttl)),
            Close::Watermark { lag } | Close::Key { lag, .. } => end.saturating_add(lag),
            Close::Clock => end,
        }
    }

    /// The time that `due` is compared with.
    pub fn reached(&self, tick: &Tick) -> i64 {
        match self.close {
            Close::Watermark { .. } | Close::Key { .. } => tick.watermark,
            Close::Never | Close::Clock => tick.now,
        }
    }

    pub fn follows_watermark(&self) -> bool {
        matches!(self.close, Close::Watermark { .. } | Close::Key { .. })
    }

    /// Whether groups that are freed are also retracted.
    pub fn retracts(&self, emit: Emit) -> bool {
        self.ttl.is_some() && emit == Emit::Changes
    }

    /// Whether time passing, with no rows, gives output.
    pub fn wakes(&self, emit: Emit) -> bool {
        self.close == Close::Clock || self.retracts(emit)
    }

    /// Whether a group that ends at `end` had closed before this step.
    #[inline]
    pub fn had_closed(&self, end: i64, tick: &Tick) -> bool {
        self.follows_watermark() && self.due(end, tick) <= tick.late_before
    }

    pub fn describe(&self) -> String {
        match (self.close, self.ttl) {
            (Close::Never, None) => "nothing frees its state".into(),
            (Close::Never, Some(ttl)) => format!(
                "state is freed {} after a key's last row",
                duration_text(ttl)
            ),
            (Close::Clock, _) => "state is freed by the clock".into(),
            (Close::Watermark { lag } | Close::Key { lag, .. }, _) if lag > 1 => {
                format!("state is freed {} behind the watermark", duration_text(lag))
            }
            _ => "state is freed by the watermark".into(),
        }
    }

    /// What stored due times mean. Neither a key's place nor the length of a TTL is part of that.
    pub fn signature(&self) -> String {
        match self.close {
            Close::Never if self.ttl.is_some() => "expires".into(),
            Close::Never => "never closes".into(),
            Close::Watermark { lag } | Close::Key { lag, .. } => format!("closes with lag {lag}"),
            Close::Clock => "closes by the clock".into(),
        }
    }
}
