//! The join operator: each arriving row is stored, and probes the other input's stored rows.
//!
//! Both inputs share one tree per key. An entry is its input's number, its deadline if that
//! input's rows expire, and the row. Where rows can be in the result on their own, an entry's
//! note is the number of rows that it matches.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use rillway_keyed::{KeyCodec, Keys, NEVER, RowCodec, Slot};

use super::emit::{Emitter, Pick, Sources};
use super::held::{Held, partition};
use super::probe::{Candidates, Condition};
use super::{Join, JoinSide, Solo};
use crate::sorted::{Listing, TIME_BYTES, Trees, columns_of, read_time, time_bytes, types_of};
use crate::{BATCH_ROWS, Operator, Output, Placement, Result, Rows, Tick, Timer};

struct Side {
    spec: JoinSide,
    solo: Solo,
    codec: RowCodec,
    /// The length of an entry before its row.
    head: u32,
    /// Only the presence of a row counts, as on the far side of a semi join.
    distinct: bool,
    /// A match settles a row for good, so it is not kept after one.
    settled_by_match: bool,
}

impl Side {
    fn new(join: &Join, side: usize) -> Self {
        let (spec, other) = (join.sides[side].clone(), &join.sides[1 - side]);
        let (solo, pairs) = (Solo::of(join.kind)[side], Join::pairs(join.kind));
        // A retraction can outlive its entry, and must then still be counted.
        let outlived = spec.retracts && !spec.expires.is_empty();
        Self {
            codec: RowCodec::new(&types_of(&spec.input, &spec.columns)),
            head: 1 + if spec.expires.is_empty() {
                0
            } else {
                TIME_BYTES as u32
            },
            distinct: !pairs && solo == Solo::None && spec.kept && !outlived,
            settled_by_match: !(pairs || spec.retracts || other.retracts)
                && (solo == Solo::Matched || (solo == Solo::Unmatched && spec.waits)),
            solo,
            spec,
        }
    }

    fn shows_now(&self, matched: bool) -> bool {
        !self.spec.waits && self.solo.shows(matched)
    }
}

/// What an arriving row still has to do once it is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Probe(Slot),
    /// It can match nothing that is stored.
    Unmatched,
    /// It has a NULL time, so it matches nothing and has no deadline to wait for.
    Timeless,
    /// It changes nothing in the result.
    Done,
}

struct Arrivals {
    side: usize,
    rows: Rows,
    columns: Vec<ArrayRef>,
    tasks: Vec<Task>,
    /// Each row's entry, where its matches are counted.
    entries: Keys,
}

pub struct SymmetricJoin {
    sides: [Side; 2],
    pairs: bool,
    nulls_match: bool,
    timer: Timer,
    forgets: bool,
    key_codec: KeyCodec,
    condition: Option<Condition>,
    held: Option<[Held; 2]>,
    trees: Trees,
    emitter: Emitter,
}

impl SymmetricJoin {
    pub fn new(join: &Join, placement: &Placement) -> Self {
        Self {
            sides: [0, 1].map(|side| Side::new(join, side)),
            pairs: Join::pairs(join.kind),
            nulls_match: join.nulls_match,
            timer: join.timer,
            forgets: join.state_ttl.is_some(),
            key_codec: KeyCodec::new(&types_of(&join.sides[0].input, &join.sides[0].keys)),
            condition: Condition::of(join),
            held: join.can_hold_rows().then(Default::default),
            trees: Trees::new(placement, join.state_ttl),
            emitter: Emitter::new(join),
        }
    }

    fn join(
        &mut self,
        side: usize,
        rows: Rows,
        keep: bool,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        let (arrivals, opened) = self.store(side, rows, keep, tick)?;
        self.probe(&arrivals, tick, output)?;
        for root in opened {
            self.trees.release(root);
        }
        Ok(())
    }

    /// Joins the held rows whose time has come. The smaller input goes first, so that the larger
    /// one's expired rows have met all their matches when they have probed.
    fn join_held(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        let mut taken = Vec::new();
        for (side, held) in self.held.iter_mut().flatten().enumerate() {
            let spec = &self.sides[side].spec;
            taken.push((
                side,
                if tick.emit {
                    held.take_all()
                } else {
                    held.take(spec, tick.watermark)?
                },
            ));
        }
        taken.sort_by_key(|(_, rows)| rows.iter().map(Rows::len).sum::<usize>());
        for ((side, batches), is_last) in taken.into_iter().zip([false, true]) {
            for rows in batches {
                let expires = self.sides[side]
                    .spec
                    .expires
                    .earliest(rows.batch.columns(), rows.len())?;
                let is_done =
                    |row: usize| is_last && expires[row].is_some_and(|time| time <= tick.watermark);
                for (rows, keep) in partition(rows, is_done)?.into_iter().zip([false, true]) {
                    if let Some(rows) = rows {
                        self.join(side, rows, keep, tick, output)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Stores the rows if it is to `keep` them, and returns them with the trees that it opened.
    fn store(
        &mut self,
        side: usize,
        rows: Rows,
        keep: bool,
        tick: &Tick,
    ) -> Result<(Arrivals, Vec<Slot>)> {
        let own = &self.sides[side];
        let key_columns = columns_of(&rows, &own.spec.keys);
        let null_keys = key_columns
            .iter()
            .filter(|_| !self.nulls_match)
            .fold(None, |nulls, key| {
                NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
            });
        let has_null_key = |row| null_keys.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let keys = self.key_codec.encode(&key_columns, rows.len());
        let columns = columns_of(&rows, &own.spec.columns);
        let mut entries = Keys::default();
        if !keep {
            let roots = self.trees.find(keys.iter())?.into_iter().enumerate();
            let task = |(row, root): (usize, Option<Slot>)| {
                root.filter(|_| !has_null_key(row))
                    .map_or(Task::Unmatched, Task::Probe)
            };
            let tasks = roots.map(task).collect();
            return Ok((
                Arrivals {
                    side,
                    rows,
                    columns,
                    tasks,
                    entries,
                },
                Vec::new(),
            ));
        }
        let roots = self.trees.open(keys.iter(), tick.now)?;
        let deadlines = own
            .spec
            .expires
            .earliest(rows.batch.columns(), rows.len())?;
        let encoded = own.codec.encode_rows(&columns, rows.len());
        let mut tasks = Vec::with_capacity(rows.len());
        for (row, &root) in roots.iter().enumerate() {
            let deadline = deadlines[row].unwrap_or(NEVER);
            let time = &time_bytes(deadline)[..own.head as usize - 1];
            entries.push(&[&[side as u8], time, encoded.row(row)]);
            let task = match deadlines[row] {
                None => Task::Timeless,
                Some(_) if has_null_key(row) => Task::Unmatched,
                Some(_) => Task::Probe(root),
            };
            if task == Task::Timeless || (task == Task::Unmatched && !own.spec.waits) {
                tasks.push(task);
                continue;
            }
            let diff = i64::from(rows.diff(row));
            let change = |count: i64| (count + diff).max(0);
            let before = self
                .trees
                .update(root, entries.get(row), |t| t.count = change(t.count))?
                .count;
            self.trees.due_by(root, deadline);
            let forgotten = self.forgets && own.spec.expires.is_empty() && diff < 0 && before == 0;
            let repeats = own.distinct && (before > 0) == (change(before) > 0);
            tasks.push(if forgotten || repeats {
                Task::Done
            } else {
                task
            });
        }
        Ok((
            Arrivals {
                side,
                rows,
                columns,
                tasks,
                entries,
            },
            roots,
        ))
    }

    /// Joins the rows in runs that have about a batch of candidate pairs each.
    fn probe(&mut self, arrivals: &Arrivals, tick: &Tick, output: &mut Output) -> Result<()> {
        let other = 1 - arrivals.side;
        let (mut start, mut candidates) = (0, Candidates::default());
        for (row, task) in arrivals.tasks.iter().enumerate() {
            if let Task::Probe(root) = *task {
                candidates.add(
                    &mut self.trees,
                    row,
                    root,
                    other as u8,
                    self.sides[other].head,
                )?;
            }
            if candidates.pairs.len() >= BATCH_ROWS || row + 1 == arrivals.tasks.len() {
                self.join_run(
                    arrivals,
                    start..row + 1,
                    std::mem::take(&mut candidates),
                    tick,
                    output,
                )?;
                start = row + 1;
            }
        }
        Ok(())
    }

    fn join_run(
        &mut self,
        arrivals: &Arrivals,
        run: Range<usize>,
        mut candidates: Candidates,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        let (side, other) = (arrivals.side, 1 - arrivals.side);
        let stored = self.sides[other].codec.decode(candidates.listing.rows())?;
        if let Some(condition) = self
            .condition
            .as_ref()
            .filter(|_| !candidates.pairs.is_empty())
        {
            let mut columns = [arrivals.columns.as_slice(), &stored];
            columns.rotate_left(side);
            candidates.pairs = condition.select(
                &candidates.pairs,
                (side, &arrivals.rows),
                columns,
                tick,
                output,
            )?;
        }
        let flipped = self.recount_stored(arrivals, &candidates)?;
        self.emit_flipped(other, &stored, &flipped, -1, output)?;
        let picks = self.pick_arriving(arrivals, run, &candidates)?;
        let sources = Sources {
            side,
            own: &arrivals.columns,
            other: Some(stored.as_slice()).filter(|_| !candidates.pairs.is_empty()),
            origins: arrivals.rows.origins.as_ref(),
        };
        let picks = picks
            .into_iter()
            .flat_map(|(pick, copies)| repeat_n(pick, copies as usize));
        self.emitter.emit(&sources, picks, output)?;
        self.emit_flipped(other, &stored, &flipped, 1, output)
    }

    /// The result rows of the arriving rows, in their order, each with its number of copies.
    fn pick_arriving(
        &mut self,
        arrivals: &Arrivals,
        run: Range<usize>,
        candidates: &Candidates,
    ) -> Result<Vec<(Pick, i64)>> {
        let (own, other) = (&self.sides[arrivals.side], &self.sides[1 - arrivals.side]);
        let mut pairs = candidates.pairs.iter().peekable();
        let mut picks = Vec::with_capacity(candidates.pairs.len());
        for row in run {
            let diff = arrivals.rows.diff(row);
            let mut matches = 0;
            while let Some(&(_, stored)) = pairs.next_if(|pair| pair.0 as usize == row) {
                let copies = candidates.stored[stored as usize].copies;
                matches += if other.distinct { 1 } else { copies };
                if self.pairs {
                    picks.push((
                        Pick {
                            other: Some(stored),
                            ..Pick::solo(row, true, diff)
                        },
                        copies,
                    ));
                }
            }
            let shows = match arrivals.tasks[row] {
                Task::Done => false,
                Task::Timeless => own.solo.shows(false),
                Task::Probe(_) | Task::Unmatched => own.shows_now(matches > 0),
            };
            if shows {
                picks.push((Pick::solo(row, matches > 0, diff), 1));
            }
            if let Task::Probe(root) = arrivals.tasks[row]
                && own.solo != Solo::None
                && own.spec.kept
                && matches > 0
            {
                set_matches(
                    &mut self.trees,
                    own,
                    root,
                    arrivals.entries.get(row),
                    matches,
                )?;
            }
        }
        Ok(picks)
    }

    /// Updates the stored rows' match counts, and returns those that gained their first match or
    /// lost their last: the index, the copies, and whether it now matches.
    fn recount_stored(
        &mut self,
        arrivals: &Arrivals,
        candidates: &Candidates,
    ) -> Result<Vec<(usize, i64, bool)>> {
        let (own, other) = (&self.sides[arrivals.side], &self.sides[1 - arrivals.side]);
        let mut flipped = Vec::new();
        if other.solo == Solo::None {
            return Ok(flipped);
        }
        let mut gains = vec![0; candidates.stored.len()];
        for &(row, stored) in &candidates.pairs {
            gains[stored as usize] += i64::from(arrivals.rows.diff(row as usize));
        }
        for (index, (stored, gain)) in candidates.stored.iter().zip(gains).enumerate() {
            let matches = i64::from(stored.matches) + gain;
            let flips = (matches > 0) != (stored.matches > 0);
            // The exact count matters only if matches can be taken away.
            if flips || (gain != 0 && own.spec.retracts) {
                set_matches(
                    &mut self.trees,
                    other,
                    stored.root,
                    candidates.listing.entry(index),
                    matches,
                )?;
            }
            if flips {
                flipped.push((index, stored.copies, matches > 0));
            }
        }
        Ok(flipped)
    }

    /// Retracts the old form of the flipped rows, or inserts their new form.
    fn emit_flipped(
        &mut self,
        side: usize,
        columns: &[ArrayRef],
        flipped: &[(usize, i64, bool)],
        diff: i8,
        output: &mut Output,
    ) -> Result<()> {
        let picks = flipped.iter().flat_map(|&(index, copies, matches_now)| {
            let matched = matches_now == (diff > 0);
            let copies = if self.sides[side].shows_now(matched) {
                copies
            } else {
                0
            };
            repeat_n(Pick::solo(index, matched, diff), copies as usize)
        });
        self.emitter.emit(
            &Sources {
                side,
                own: columns,
                other: None,
                origins: None,
            },
            picks,
            output,
        )
    }

    /// Removes one input's expired rows from `roots`, and emits those that waited for this.
    fn expire(
        &mut self,
        side: usize,
        roots: &[Slot],
        reached: i64,
        output: &mut Output,
    ) -> Result<()> {
        let own = &self.sides[side];
        let (mut expired, mut waited, mut picks) =
            (Listing::default(), Listing::default(), Vec::new());
        for &root in roots {
            let mut next = NEVER;
            self.trees.scan(root, &[side as u8], |entry, tally| {
                if entry[0] != side as u8 {
                    return false;
                }
                let deadline = read_time(&entry[1..]);
                if deadline > reached {
                    next = deadline;
                    return false;
                }
                if own.spec.waits && own.solo.shows(tally.note > 0) {
                    picks.push(repeat_n(
                        Pick::solo(waited.len(), tally.note > 0, 1),
                        tally.count as usize,
                    ));
                    waited.push(entry, own.head);
                }
                expired.push(entry, own.head);
                true
            })?;
            for index in 0..expired.len() {
                self.trees.delete(root, expired.entry(index))?;
            }
            expired.clear();
            self.trees.due_by(root, next);
        }
        let columns = own.codec.decode(waited.rows())?;
        let sources = Sources {
            side,
            own: &columns,
            other: None,
            origins: None,
        };
        self.emitter
            .emit(&sources, picks.into_iter().flatten(), output)
    }
}

fn set_matches(
    trees: &mut Trees,
    side: &Side,
    root: Slot,
    entry: &[u8],
    matches: i64,
) -> Result<()> {
    if side.settled_by_match && matches > 0 {
        return trees.delete(root, entry);
    }
    trees
        .update(root, entry, |tally| {
            tally.note = matches.clamp(0, u32::MAX.into()) as u32
        })
        .map(drop)
}

impl Operator for SymmetricJoin {
    fn push(
        &mut self,
        input: usize,
        mut rows: Rows,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<()> {
        if self.timer == Timer::Watermark {
            let reason = "it is behind the watermark in a join with a time bound";
            rows = self.sides[input]
                .spec
                .late
                .drop_late(rows, reason, tick, output)?;
        }
        match &mut self.held {
            Some(held) => held[input].push(rows),
            None => self.join(input, rows, self.sides[input].spec.kept, tick, output)?,
        }
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        self.join_held(tick, output)?;
        let reached = self.timer.reached(tick);
        let due = self.trees.take_due(reached)?;
        for side in 0..2 {
            if !due.is_empty() && !self.sides[side].spec.expires.is_empty() {
                self.expire(side, &due, reached, output)?;
            }
        }
        for root in due {
            self.trees.release(root);
        }
        self.emitter.end_step();
        self.trees.forget_idle(tick.now)
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        self.trees.save(epoch)
    }

    fn evict(&mut self) {
        self.trees.evict();
    }

    fn memory(&self) -> usize {
        self.trees.memory() + self.held.iter().flatten().map(Held::memory).sum::<usize>()
    }

    fn wake_at(&self) -> Option<i64> {
        self.trees.next_due().filter(|_| self.timer == Timer::Now)
    }
}
