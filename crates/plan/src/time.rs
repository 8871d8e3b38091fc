//! How columns follow a query's one watermark.

/// Which of a step's clocks a column follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Watermark,
    /// `now()`.
    Processing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Instant,
    /// A struct of `start` and `end`, whose time is its `end`. No window is longer than `size`.
    Window {
        size: Option<i64>,
    },
}

/// The promise that, once the clock has reached `W`, every further row that is not late has a
/// time of at least `W - lag`.
///
/// A table's event time has lag 0. The `end` of a window over it has lag -1, since it lies after
/// the watermark, and its `start` has lag `size - 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeColumn {
    pub lag: i64,
    pub shape: Shape,
    pub clock: Clock,
    /// The times are a source's own, so a row exactly at the watermark may be treated as late.
    pub declared: bool,
    /// The promise covers retractions too. It does not for the watermark of a changing table.
    pub bounds_retractions: bool,
}

impl TimeColumn {
    /// A time that an operator has computed or has filtered for lateness.
    pub fn instant(lag: i64) -> Self {
        Self {
            lag,
            shape: Shape::Instant,
            clock: Clock::Watermark,
            declared: false,
            bounds_retractions: true,
        }
    }

    /// No further row has a time at or before `W - closing_lag()`, unless it is late.
    pub fn closing_lag(&self) -> i64 {
        self.lag.saturating_add(i64::from(!self.declared))
    }

    /// The same column after an operator that can hold a row back for `delay`.
    pub fn delayed(self, delay: i64) -> Self {
        Self {
            lag: self.lag.saturating_add(delay),
            ..self
        }
    }

    /// The `end` or the struct of the windows over this time.
    pub fn windowed(self, size: Option<i64>) -> Self {
        Self {
            shape: Shape::Window { size },
            declared: false,
            ..self.delayed(-1)
        }
    }

    /// What holds for a column that is fed by both.
    pub fn merge(self, other: Self) -> Option<Self> {
        let shape = match (self.shape, other.shape) {
            (Shape::Instant, Shape::Instant) => Shape::Instant,
            (Shape::Window { size }, Shape::Window { size: other }) => Shape::Window {
                size: size.zip(other).map(|(a, b)| a.max(b)),
            },
            _ => return None,
        };
        (self.clock == other.clock).then_some(Self {
            lag: self.lag.max(other.lag),
            shape,
            clock: self.clock,
            declared: self.declared && other.declared,
            bounds_retractions: self.bounds_retractions && other.bounds_retractions,
        })
    }
}

/// How a result's columns follow its query's watermark, for queries that read the result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutputTime {
    pub(crate) columns: Vec<Option<TimeColumn>>,
}
