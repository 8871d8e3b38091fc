//! Window functions in time order: a row goes out once its whole frame is behind the watermark.
//!
//! Invariant: a partition holds the rows that have not gone out, and before them the rows that
//! their frames, or those of rows to come, can reach. Its [`Carry`] sums up all earlier rows, and
//! is its first entry.

use arrow::compute::take;
use rillway_keyed::{NEVER, Slot};

use super::calls::{Segment, Sorted, wanted_rows};
use super::carry::{Carry, CarryCodec};
use super::{FrameBound, Over};
use crate::sorted::{Listing, Partitions, read_time, time_bytes};
use crate::{BATCH_ROWS, Operator, Output, Placement, Result, Rows, Tick, make_batch};

/// In the place of a deadline, it marks the carry: no row is due so early.
const CARRY_TIME: i64 = i64::MIN;

/// How far the calls' frames extend from a row.
#[derive(Default)]
struct Reach {
    rows_back: usize,
    rows_ahead: usize,
    time_back: i64,
    time_ahead: i64,
    /// Some call depends on every earlier row.
    from_start: bool,
}

impl Reach {
    fn of(over: &Over) -> Self {
        let mut reach = Self::default();
        for frame in over.calls.iter().map(super::OverCall::frame) {
            reach.from_start |= frame.start == FrameBound::Unbounded;
            for bound in [frame.start, frame.end] {
                match bound {
                    FrameBound::Unbounded => {}
                    FrameBound::Rows(offset) => {
                        let side = if offset < 0 {
                            &mut reach.rows_back
                        } else {
                            &mut reach.rows_ahead
                        };
                        *side = (*side).max(offset.unsigned_abs() as usize);
                    }
                    FrameBound::Range(offset) => {
                        reach.time_back = reach.time_back.max(offset.saturating_neg());
                        reach.time_ahead = reach.time_ahead.max(offset);
                    }
                }
            }
        }
        reach
    }
}

/// The partitions that are due, with their rows whose place is final.
#[derive(Default)]
struct Due {
    listing: Listing,
    segments: Vec<Segment>,
    /// `None` for a partition that has closed.
    roots: Vec<Option<Slot>>,
    kept_from: Vec<usize>,
}

pub struct InTimeOrder {
    over: Over,
    partitions: Partitions,
    reach: Reach,
    carries: CarryCodec,
}

impl InTimeOrder {
    pub fn new(over: &Over, placement: &Placement) -> Result<Self> {
        Ok(Self {
            over: over.clone(),
            partitions: Partitions::new(&over.partitioning, placement),
            reach: Reach::of(over),
            carries: CarryCodec::new(&over.calls)?,
        })
    }

    /// Lists the partition, takes its carry out, and decides which rows go out and which stay.
    fn list(&mut self, root: Slot, closes: i64, reached: i64, due: &mut Due) -> Result<()> {
        let (trees, reach) = (&mut self.partitions.trees, &self.reach);
        let closed = closes <= reached;
        let (start, mut next, mut stored_carry) = (due.listing.len(), closes, Vec::new());
        trees.scan(root, &[], |entry, tally| {
            match read_time(entry) {
                CARRY_TIME => stored_carry.extend_from_slice(entry),
                time if time > reached && !closed => {
                    next = next.min(time);
                    return false;
                }
                _ => (0..tally.count).for_each(|_| due.listing.push(entry, tally.note)),
            }
            true
        })?;
        let mut carry = Carry::default();
        if let Some(bytes) = stored_carry.strip_prefix(&time_bytes(CARRY_TIME)) {
            carry = self.carries.read(bytes)?;
            trees.delete(root, &stored_carry)?;
        }
        let (listing, rows) = (&due.listing, start..due.listing.len());
        let time = |row: usize| read_time(listing.entry(row));
        let first = start + carry.emitted;
        let is_complete = |&row: &usize| {
            closed
                || (rows.end - row > reach.rows_ahead
                    && time(row).saturating_add(reach.time_ahead) <= reached)
        };
        let wanted = first..first + (first..rows.end).take_while(is_complete).count();
        let waiting = (wanted.end < rows.end).then(|| time(wanted.end));
        let oldest_needed = waiting
            .unwrap_or(reached.saturating_add(1))
            .saturating_sub(reach.time_back);
        let droppable = start..wanted.end.saturating_sub(reach.rows_back).max(start);
        let mut kept_from = start
            + droppable
                .take_while(|&row| time(row) < oldest_needed)
                .count();
        // Peers are dropped together, so that ranks and frames never start among them.
        while start < kept_from
            && kept_from < rows.end
            && listing.head(kept_from) == listing.head(kept_from - 1)
        {
            kept_from -= 1;
        }
        let wake = match waiting {
            Some(time) => time.saturating_add(reach.time_ahead),
            None if kept_from < rows.end => time(rows.end - 1).saturating_add(reach.time_back),
            None => NEVER,
        };
        if closed {
            trees.remove(root)?;
        } else {
            trees.due_by(root, if wake > reached { next.min(wake) } else { next });
        }
        carry.emitted = wanted.end - kept_from;
        due.kept_from.push(kept_from);
        due.roots.push((!closed).then_some(root));
        due.segments.push(Segment {
            rows,
            wanted,
            carry,
        });
        Ok(())
    }

    fn emit(&mut self, mut due: Due, output: &mut Output) -> Result<()> {
        let sorted = Sorted::new(&self.over, &self.partitions, &due.listing)?;
        let wanted = wanted_rows(&due.segments);
        let columns = sorted
            .batch
            .columns()
            .iter()
            .map(|column| take(column, &wanted, None));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        columns.extend(sorted.compute(&self.over, &due.segments)?);
        output.emit(Rows::inserts(make_batch(
            &self.over.schema,
            columns,
            wanted.len(),
        )?));

        if self.reach.from_start {
            sorted.drop_rows(&self.over, &mut due.segments, &due.kept_from)?;
        }
        let (trees, mut entry) = (&mut self.partitions.trees, Vec::new());
        for ((root, segment), kept_from) in
            due.roots.into_iter().zip(due.segments).zip(due.kept_from)
        {
            let Some(root) = root else { continue };
            for row in segment.rows.start..kept_from {
                trees.delete(root, due.listing.entry(row))?;
            }
            if segment.carry.emitted > 0 || segment.carry.dropped_rows > 0 {
                time_bytes(CARRY_TIME).as_slice().clone_into(&mut entry);
                self.carries.write(&segment.carry, &mut entry)?;
                trees.update(root, &entry, |tally| tally.count = 1)?;
            }
            trees.release(root);
        }
        Ok(())
    }
}

impl Operator for InTimeOrder {
    fn push(&mut self, _input: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let arrivals = self.partitions.admit(rows, tick, output)?;
        self.partitions.apply(&arrivals, None)
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        let reached = self.over.partitioning.timer.reached(tick);
        let mut due = Due::default();
        let mut roots = self.partitions.take_due(tick)?.into_iter().peekable();
        while let Some((root, closes)) = roots.next() {
            self.list(root, closes, reached, &mut due)?;
            if due.listing.len() >= BATCH_ROWS || roots.peek().is_none() {
                self.emit(std::mem::take(&mut due), output)?;
            }
        }
        self.partitions.trees.forget_idle(tick.now)
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.partitions.trees.save(epoch)
    }

    fn evict(&mut self) {
        self.partitions.trees.evict();
    }

    fn memory(&self) -> usize {
        self.partitions.trees.memory()
    }

    fn wake_at(&self) -> Option<i64> {
        self.partitions.wake_at()
    }
}
