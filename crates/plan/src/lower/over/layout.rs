//! What `PARTITION BY` and `ORDER BY` say about when results are final.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, SortExpr};
use rillway_operators::{Deadline, Deadlines, Partitioning, Release, Timer};

use crate::Result;
use crate::lower::{Clock, Lowering, Shape, Stream, TimeColumn};

pub(in crate::lower) fn timer(clock: Clock) -> Timer {
    match clock {
        Clock::Watermark => Timer::Watermark,
        Clock::Processing => Timer::Now,
    }
}

/// A stream with its partition and sort keys as columns.
pub(in crate::lower) struct Layout {
    pub stream: Stream,
    pub keys: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
}

impl Layout {
    pub fn new(
        cx: &mut Lowering,
        input: Stream,
        schema: &DFSchema,
        keys: &[Expr],
        order: &[SortExpr],
    ) -> Result<Self> {
        let order: Vec<_> = order
            .iter()
            .filter(|key| !matches!(key.expr, Expr::Literal(..)))
            .collect();
        let exprs: Vec<_> = keys
            .iter()
            .chain(order.iter().map(|key| &key.expr))
            .cloned()
            .collect();
        let (stream, mut columns) = cx.columns(input, &exprs, schema)?;
        let options = order
            .iter()
            .map(|key| SortOptions::new(!key.asc, key.nulls_first));
        let order = columns
            .split_off(keys.len())
            .into_iter()
            .zip(options)
            .collect();
        Ok(Self {
            stream,
            keys: columns,
            order,
        })
    }

    /// Leaves out the sort keys that are equal throughout a partition.
    pub fn drop_constant_order(&mut self) {
        self.order.retain(|(column, _)| !self.keys.contains(column));
    }

    /// The time of the first sort key.
    fn sort_time(&self) -> Option<TimeColumn> {
        self.stream.time(self.order.first()?.0)
    }

    /// Whether rows are sorted by `now()` alone, so that ties are best broken by arrival.
    pub fn sorts_by_arrival(&self) -> bool {
        let by_clock = self
            .sort_time()
            .is_some_and(|time| time.clock == Clock::Processing && time.shape == Shape::Instant);
        by_clock && self.order.len() == 1 && !self.stream.retracts
    }

    /// The release for rows that are sorted by rising time, if they are.
    pub fn in_time_order(&self) -> Option<Release> {
        let time = self
            .sort_time()
            .filter(|time| time.shape == Shape::Instant)?;
        let rises = !self.order[0].1.descending && !self.stream.retracts;
        rises.then_some(Release::InTimeOrder {
            delay: time.lag.saturating_add(1),
        })
    }

    pub fn when_closed(&self) -> Option<Release> {
        self.keys
            .iter()
            .any(|&key| self.stream.time(key).is_some())
            .then_some(Release::WhenClosed)
    }

    pub fn partitioning(&self, cx: &Lowering, release: Release) -> Partitioning {
        let times = self
            .keys
            .iter()
            .filter_map(|&column| Some((column, self.stream.time(column)?)));
        let clock = match (release, self.sort_time()) {
            (Release::InTimeOrder { .. }, Some(time)) => time.clock,
            _ if times
                .clone()
                .any(|(_, time)| time.clock == Clock::Watermark) =>
            {
                Clock::Watermark
            }
            _ => times
                .clone()
                .next()
                .map_or(Clock::Watermark, |(_, time)| time.clock),
        };
        let closes = times.filter(|(_, time)| time.clock == clock);
        Partitioning {
            input: Arc::clone(&self.stream.schema),
            input_retracts: self.stream.retracts,
            keys: self.keys.clone(),
            order: self.order.clone(),
            ties_by_arrival: false,
            release,
            closes: Deadlines(
                closes
                    .map(|(column, time)| Deadline {
                        column,
                        delay: time.lag.saturating_add(1),
                    })
                    .collect(),
            ),
            timer: timer(clock),
            state_ttl: cx.options.state_ttl,
        }
    }

    /// Gives `output` the times that still hold. In time order, a row may `wait` beyond its own time.
    pub fn keep_times(&self, spec: &Partitioning, wait: Option<i64>, output: &mut Stream) {
        let checked = |column| {
            self.stream.time(column).map(|time| TimeColumn {
                declared: false,
                ..time
            })
        };
        if let (Release::InTimeOrder { .. }, Some(&(column, _)), Some(wait)) =
            (spec.release, self.order.first(), wait)
        {
            output.times[column] = checked(column).map(|time| time.delayed(wait));
        }
        for deadline in &spec.closes.0 {
            output.times[deadline.column] = checked(deadline.column);
        }
    }
}
