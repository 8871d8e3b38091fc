//! Watermarks: from the event times of each partition to one value for the query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, TimestampMicrosecondArray};
use hashbrown::HashMap;
use rillway_connectors::{Partition, PartitionId, PartitionState};
use rillway_operators::NO_WATERMARK;
use serde::{Deserialize, Serialize};

/// No partition is paused for being less than this far ahead.
const LEAST_DRIFT: i64 = 60_000_000;

/// One watermark declaration, over one scan.
#[derive(Clone)]
pub(crate) struct ClockSpec {
    pub scan: usize,
    pub delay: i64,
    pub max_future: Duration,
    pub advance_when_idle: Option<Duration>,
    pub follows_when_idle: bool,
    /// Reads the watermarks stored with a view's batches, not a column.
    pub inherited: bool,
}

/// The event times of some consecutive rows of one partition.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Span {
    pub least: i64,
    pub greatest: i64,
    /// A row trails an earlier one by more than the delay.
    pub disordered: bool,
}

impl Span {
    /// Leaves out, and counts, the times past `horizon`.
    pub fn of(times: &TimestampMicrosecondArray, delay: i64, horizon: i64) -> (Option<Self>, u64) {
        match times.null_count() {
            0 => Self::of_values(times.values().iter().copied(), delay, horizon),
            _ => Self::of_values(times.iter().flatten(), delay, horizon),
        }
    }

    fn of_values(
        times: impl Iterator<Item = i64>,
        delay: i64,
        horizon: i64,
    ) -> (Option<Self>, u64) {
        let (mut least, mut greatest, mut furthest_behind) = (i64::MAX, NO_WATERMARK, 0);
        let mut future = 0;
        for time in times {
            if time > horizon {
                future += 1;
                continue;
            }
            (least, greatest) = (least.min(time), greatest.max(time));
            furthest_behind = greatest.abs_diff(time).max(furthest_behind);
        }
        let span = Self {
            least,
            greatest,
            disordered: furthest_behind > delay.unsigned_abs(),
        };
        ((least <= greatest).then_some(span), future)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub clock: usize,
    /// The chunk's place in its step.
    pub chunk: usize,
    pub partition: PartitionId,
    pub span: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedClock {
    value: i64,
    greatest: i64,
    partitions: Vec<(Arc<str>, i64)>,
}

/// The partition or table that the watermark waits for.
#[derive(Clone, Debug)]
pub struct Holder {
    /// The query's, committed or not.
    pub watermark: i64,
    pub scan: usize,
    /// `None` when the whole table is at its end.
    pub partition: Option<Arc<str>>,
    pub greatest: i64,
    /// The greatest event time of any of the table's partitions.
    pub ahead: i64,
    pub delay: i64,
}

struct PartitionTime {
    name: Arc<str>,
    greatest: i64,
    disordered: bool,
}

struct Clock {
    spec: ClockSpec,
    value: i64,
    greatest: i64,
    last_row: Instant,
    partitions: HashMap<PartitionId, PartitionTime>,
    restored: HashMap<Arc<str>, i64>,
}

impl Clock {
    /// A file that proves to be unsorted holds the watermark until it is read to its end.
    fn time_of(&self, partition: &Partition) -> i64 {
        match self.partitions.get(&partition.id) {
            Some(time) if time.disordered && partition.state == PartitionState::Finite => {
                NO_WATERMARK
            }
            Some(time) => time.greatest,
            None => self
                .restored
                .get(&partition.name)
                .copied()
                .unwrap_or(NO_WATERMARK),
        }
    }

    fn slowest<'a>(&self, partitions: &'a [Partition]) -> Option<&'a Partition> {
        let unfinished = partitions
            .iter()
            .filter(|p| p.state != PartitionState::Idle);
        unfinished.min_by_key(|partition| self.time_of(partition))
    }

    /// The value now, or `None` if the query does not wait for this clock.
    fn reading(&self, partitions: &[Partition]) -> Option<i64> {
        let time = match self.slowest(partitions) {
            Some(partition) => self.time_of(partition),
            None if self.spec.follows_when_idle => return None,
            None => self.idle_time(),
        };
        if time == NO_WATERMARK {
            return Some(self.value);
        }
        // Spark keeps watermarks in whole milliseconds.
        let time = time.saturating_sub(time.rem_euclid(1000));
        Some(self.value.max(time.saturating_sub(self.spec.delay)))
    }

    fn idle_time(&self) -> i64 {
        let quiet = self.last_row.elapsed();
        match self.spec.advance_when_idle {
            Some(after) if quiet >= after && self.greatest != NO_WATERMARK => {
                // Whole ticks, so that the watermark does not ask for a step at every glance.
                let ticks = quiet.as_micros() / IDLE_TICK.as_micros();
                self.greatest
                    .saturating_add((ticks * IDLE_TICK.as_micros()) as i64)
            }
            _ => self.greatest,
        }
    }

    fn track(&mut self, partitions: &[Partition]) {
        let mut known = std::mem::take(&mut self.partitions);
        for partition in partitions {
            let time = known
                .remove(&partition.id)
                .unwrap_or_else(|| PartitionTime {
                    name: partition.name.clone(),
                    greatest: self
                        .restored
                        .remove(&partition.name)
                        .unwrap_or(NO_WATERMARK),
                    disordered: false,
                });
            self.partitions.insert(partition.id, time);
        }
    }

    fn observe(&mut self, partition: PartitionId, span: Span) {
        self.greatest = self.greatest.max(span.greatest);
        self.last_row = Instant::now();
        if let Some(time) = self.partitions.get_mut(&partition) {
            let trails = span.least < time.greatest.saturating_sub(self.spec.delay);
            time.disordered |= span.disordered || trails;
            time.greatest = time.greatest.max(span.greatest);
        }
    }
}

/// How often time advances on a quiet source that follows the clock.
pub(crate) const IDLE_TICK: Duration = Duration::from_millis(250);

/// Invariant: `watermark` never goes back, and never passes a partition that is not idle by more
/// than that partition's own delay allows.
pub(crate) struct Clocks {
    clocks: Vec<Clock>,
    watermark: i64,
    /// Partitions past this are far ahead of the slowest one in the last step that had rows.
    pace: i64,
}

impl Clocks {
    pub fn restore(specs: &[ClockSpec], saved: &[SavedClock], watermark: i64) -> Self {
        let clocks = specs.iter().enumerate().map(|(index, spec)| {
            let saved = saved.get(index);
            Clock {
                spec: spec.clone(),
                value: saved.map_or(NO_WATERMARK, |saved| saved.value),
                greatest: saved.map_or(NO_WATERMARK, |saved| saved.greatest),
                last_row: Instant::now(),
                partitions: HashMap::new(),
                restored: saved
                    .iter()
                    .flat_map(|saved| saved.partitions.clone())
                    .collect(),
            }
        });
        Self {
            clocks: clocks.collect(),
            watermark,
            pace: i64::MAX,
        }
    }

    pub fn save(&self) -> Vec<SavedClock> {
        let save = |clock: &Clock| SavedClock {
            value: clock.value,
            greatest: clock.greatest,
            partitions: (clock.partitions.values())
                .filter(|time| time.greatest != NO_WATERMARK && !time.disordered)
                .map(|time| (time.name.clone(), time.greatest))
                .collect(),
        };
        self.clocks.iter().map(save).collect()
    }

    /// Whether a step without rows would move the watermark. `partitions` is indexed by scan.
    pub fn would_move(&self, partitions: &[Vec<Partition>]) -> bool {
        let readings = self
            .clocks
            .iter()
            .filter_map(|c| c.reading(&partitions[c.spec.scan]));
        readings.min().is_some_and(|least| least > self.watermark)
    }

    /// Takes a step's event times, and returns the watermark after it.
    pub fn advance(&mut self, mut seen: Vec<Observation>, partitions: &[Vec<Partition>]) -> i64 {
        for clock in &mut self.clocks {
            clock.track(&partitions[clock.spec.scan]);
        }
        seen.sort_by_key(|observation| observation.chunk);
        let mut spans: HashMap<_, Span> = HashMap::new();
        for Observation {
            clock,
            partition,
            span,
            ..
        } in seen
        {
            self.clocks[clock].observe(partition, span);
            let whole = spans.entry((clock, partition)).or_insert(span);
            whole.greatest = whole.greatest.max(span.greatest);
        }
        // The slowest partition may have given no row in this step, as when its leader is away.
        let active = self.clocks.iter().flat_map(|clock| {
            (partitions[clock.spec.scan].iter())
                .filter(|partition| partition.state == PartitionState::Active)
                .map(move |partition| clock.time_of(partition))
        });
        let hindmost = active.min().unwrap_or(i64::MAX);
        self.pace = spans
            .values()
            .min_by_key(|span| span.greatest)
            .map_or(self.pace, |slowest| {
                let stride = slowest.greatest.saturating_sub(slowest.least);
                hindmost
                    .min(slowest.greatest)
                    .saturating_add(stride.saturating_mul(4).max(LEAST_DRIFT))
            });

        let readings = self.clocks.iter_mut().filter_map(|clock| {
            clock.value = clock.reading(&partitions[clock.spec.scan])?;
            Some(clock.value)
        });
        self.watermark = self.watermark.max(readings.min().unwrap_or(NO_WATERMARK));
        self.watermark
    }

    /// The partitions of `scan` whose rows would only pile up as state.
    pub fn far_ahead(&self, scan: usize) -> Vec<PartitionId> {
        let clocks = self.clocks.iter().filter(|clock| clock.spec.scan == scan);
        let partitions = clocks.flat_map(|clock| &clock.partitions);
        partitions
            .filter(|(_, time)| time.greatest > self.pace)
            .map(|(&id, _)| id)
            .collect()
    }

    pub fn holder(&self, partitions: &[Vec<Partition>]) -> Option<Holder> {
        let readings = self
            .clocks
            .iter()
            .filter_map(|clock| Some((clock.reading(&partitions[clock.spec.scan])?, clock)));
        let (_, clock) = readings.min_by_key(|(reading, _)| *reading)?;
        let slowest = clock.slowest(&partitions[clock.spec.scan]);
        Some(Holder {
            watermark: self.watermark,
            scan: clock.spec.scan,
            partition: slowest.map(|partition| partition.name.clone()),
            greatest: slowest.map_or(clock.greatest, |partition| clock.time_of(partition)),
            ahead: clock.greatest,
            delay: clock.spec.delay,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use PartitionState::{Active, Finite, Idle};

    const SECOND: i64 = 1_000_000;

    fn clocks() -> Clocks {
        let spec = ClockSpec {
            scan: 0,
            delay: 5 * SECOND,
            max_future: Duration::ZERO,
            advance_when_idle: None,
            follows_when_idle: false,
            inherited: false,
        };
        Clocks::restore(&[spec], &[], NO_WATERMARK)
    }

    fn listing(states: &[PartitionState]) -> Vec<Vec<Partition>> {
        let partition = |(id, &state)| Partition {
            id,
            name: format!("p{id}").into(),
            state,
        };
        vec![(0..).zip(states).map(partition).collect()]
    }

    fn rows(partition: PartitionId, seconds: &[i64]) -> Observation {
        let times = seconds.iter().map(|second| Some(second * SECOND)).collect();
        let span = Span::of(&times, 5 * SECOND, i64::MAX).0.unwrap();
        Observation {
            clock: 0,
            chunk: 0,
            partition,
            span,
        }
    }

    #[test]
    fn the_slowest_partition_holds_the_watermark_until_it_is_idle() {
        let mut clocks = clocks();
        let active = listing(&[Active, Active]);
        assert_eq!(clocks.advance(vec![rows(0, &[100])], &active), NO_WATERMARK);
        assert_eq!(clocks.advance(vec![rows(1, &[20])], &active), 15 * SECOND);
        assert!(!clocks.would_move(&listing(&[Idle, Active])));
        assert_eq!(clocks.advance(vec![], &listing(&[Idle, Idle])), 95 * SECOND);
        assert_eq!(clocks.advance(vec![rows(1, &[21])], &active), 95 * SECOND);
    }

    #[test]
    fn an_unsorted_file_holds_the_watermark_to_its_end() {
        let mut clocks = clocks();
        assert_eq!(
            clocks.advance(vec![rows(0, &[100, 10])], &listing(&[Finite])),
            NO_WATERMARK
        );
        assert_eq!(
            clocks.advance(vec![rows(0, &[50])], &listing(&[])),
            95 * SECOND
        );
    }

    #[test]
    fn a_partition_far_ahead_is_paused() {
        let mut clocks = clocks();
        clocks.advance(
            vec![rows(0, &[10, 11]), rows(1, &[5000])],
            &listing(&[Active, Active]),
        );
        assert_eq!(clocks.far_ahead(0), [1]);
    }

    #[test]
    fn a_partition_that_gives_no_row_still_sets_the_pace() {
        let (mut clocks, active) = (clocks(), listing(&[Active, Active]));
        clocks.advance(vec![rows(0, &[10]), rows(1, &[10])], &active);
        clocks.advance(vec![rows(1, &[5000])], &active);
        assert_eq!(clocks.far_ahead(0), [1]);
        clocks.advance(vec![rows(1, &[5001])], &listing(&[Idle, Active]));
        assert!(clocks.far_ahead(0).is_empty());
    }

    #[test]
    fn times_in_the_future_are_counted_and_left_out() {
        let (span, future) = Span::of(&vec![1, 900, 3].into(), 0, 10);
        assert_eq!((span.unwrap().greatest, future), (3, 1));
    }
}
