//! The join operator: each arriving row is stored, and probes the other input's stored rows.
//!
//! Both inputs share one tree per key. An entry is its input's number, its deadline if that
//! input's rows expire, and the row. Where rows can be in the result on their own, an entry's
//! note is the number of rows that it matches.

mod pair;
mod store;

use std::iter::repeat_n;

use rillway_keyed::{KeyCodec, NEVER, RowCodec, Slot};

use super::emit::{Emitter, Pick, Sources};
use super::held::{Held, partition};
use super::probe::Condition;
use super::{Join, JoinSide, Solo};
use crate::sorted::{Listing, TIME_BYTES, Trees, read_time, types_of};
use crate::{Operator, Output, Placement, Result, Rows, Tick, Timer};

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
    /// Nothing changes or removes one row, so several can share an entry.
    packs: bool,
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
            packs: pairs
                && solo == Solo::None
                && !spec.retracts
                && spec.expires.is_empty()
                && !spec.columns.is_empty(),
            solo,
            spec,
        }
    }

    fn shows_now(&self, matched: bool) -> bool {
        !self.spec.waits && self.solo.shows(matched)
    }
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
        self.trees.save(epoch)?;
        // A table that is looked up is there to be read, and rows that expire will be.
        let piles_up = |side: &Side| side.spec.kept && side.spec.expires.is_empty();
        if self.sides.iter().all(piles_up) {
            self.trees.shed();
        }
        Ok(())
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
