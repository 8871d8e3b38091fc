//! Turning groups into output rows.
//!
//! What was last emitted is not stored. Every save follows a flush, so a group that has not been
//! touched since still evaluates to it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use rillway_keyed::{Cache, Keys, RowCodec, Slot};

use super::groups::GroupState;
use super::{Emit, Plan};
use crate::{BATCH_ROWS, Output, Result, Rows};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Untouched,
    /// Touched, with nothing to retract.
    Touched,
    /// Touched, with its last result at this index of `Reporter::previous`.
    Replaces(u32),
}

pub(super) struct Reporter {
    plan: Arc<Plan>,
    values: RowCodec,
    marks: Vec<Mark>,
    /// May also name slots that have been reported since.
    touched: Vec<Slot>,
    previous: Keys,
}

impl Reporter {
    pub fn new(plan: Arc<Plan>) -> Self {
        let types = plan
            .spec
            .calls
            .iter()
            .map(|call| call.function.field().data_type().clone());
        let values = RowCodec::new(&types.collect::<Vec<_>>());
        Self {
            plan,
            values,
            marks: Vec::new(),
            touched: Vec::new(),
            previous: Keys::default(),
        }
    }

    /// Notes that these groups are about to change.
    pub fn before_change(&mut self, cache: &mut Cache<GroupState>, slots: &[Slot]) -> Result<()> {
        let emit = self.plan.spec.emit;
        if emit == Emit::Append {
            return Ok(());
        }
        let mut emitted = Vec::new();
        for &slot in slots {
            if self.marks.len() <= slot as usize {
                self.marks.resize(slot as usize + 1, Mark::Untouched);
            }
            if self.marks[slot as usize] == Mark::Untouched {
                self.marks[slot as usize] = Mark::Touched;
                self.touched.push(slot);
                if emit == Emit::Changes && cache.state().has_result(slot) {
                    emitted.push(slot);
                }
            }
        }
        if !emitted.is_empty() {
            let results = cache.state_mut().accumulators.results(&emitted)?;
            let values = self.values.encode(&results.columns);
            for (row, succeeded) in results.succeeded(emitted.len()).into_iter().enumerate() {
                if succeeded {
                    self.marks[emitted[row] as usize] = Mark::Replaces(self.previous.len() as u32);
                    self.previous.push(&[values.row(row)]);
                }
            }
        }
        Ok(())
    }

    /// Emits what is owed for groups that are about to be freed.
    pub fn closing(
        &mut self,
        cache: &mut Cache<GroupState>,
        slots: &[Slot],
        output: &mut Output,
    ) -> Result<()> {
        for chunk in slots.chunks(BATCH_ROWS) {
            let owed = match self.plan.spec.emit {
                Emit::Append => chunk.iter().map(|&slot| (slot, Mark::Touched)).collect(),
                Emit::Update | Emit::Changes => self.take_marks(chunk),
            };
            self.report(cache, &owed, output)?;
        }
        Ok(())
    }

    /// Emits every touched group, and frees those that have lost all their rows.
    pub fn flush(&mut self, cache: &mut Cache<GroupState>, output: &mut Output) -> Result<()> {
        for chunk in std::mem::take(&mut self.touched).chunks(BATCH_ROWS) {
            let owed = self.take_marks(chunk);
            self.report(cache, &owed, output)?;
            for (slot, _) in owed {
                if !cache.state().has_result(slot) {
                    cache.remove(slot);
                }
            }
        }
        self.previous.clear();
        Ok(())
    }

    pub fn memory(&self) -> usize {
        let marks = self.marks.capacity() * size_of::<Mark>();
        marks + self.touched.capacity() * size_of::<Slot>() + self.previous.memory()
    }

    fn take_marks(&mut self, slots: &[Slot]) -> Vec<(Slot, Mark)> {
        let take = |&slot: &Slot| {
            let mark = std::mem::replace(self.marks.get_mut(slot as usize)?, Mark::Untouched);
            (mark != Mark::Untouched).then_some((slot, mark))
        };
        slots.iter().filter_map(take).collect()
    }

    fn report(
        &self,
        cache: &mut Cache<GroupState>,
        groups: &[(Slot, Mark)],
        output: &mut Output,
    ) -> Result<()> {
        let (present, emptied): (Vec<_>, Vec<_>) = groups
            .iter()
            .partition(|(slot, _)| cache.state().has_result(*slot));
        let slots: Vec<_> = present.iter().map(|(slot, _)| *slot).collect();
        let results = cache.state_mut().accumulators.results(&slots)?;
        let mut wanted = results.succeeded(slots.len());
        if self.plan.spec.emit == Emit::Changes {
            let values = self.values.encode(&results.columns);
            let mut stale: Vec<_> = emptied
                .iter()
                .filter_map(|&(slot, mark)| Some((slot, self.last_result(mark)?)))
                .collect();
            for (row, &(slot, mark)) in present.iter().enumerate() {
                match self.last_result(mark) {
                    Some(last) if wanted[row] && last == values.row(row) => wanted[row] = false,
                    Some(last) => stale.push((slot, last)),
                    None => {}
                }
            }
            let (slots, values): (Vec<_>, Vec<_>) = stale.into_iter().unzip();
            output.emit(Rows::retractions(self.batch(
                cache,
                &slots,
                self.values.decode(values)?,
            )?));
        }
        results.emit(
            self.batch(cache, &slots, results.columns.clone())?,
            wanted,
            output,
        )?;
        output.hand_on()
    }

    fn last_result(&self, mark: Mark) -> Option<&[u8]> {
        match mark {
            Mark::Replaces(index) => Some(self.previous.get(index as usize)),
            Mark::Untouched | Mark::Touched => None,
        }
    }

    fn batch(
        &self,
        cache: &Cache<GroupState>,
        slots: &[Slot],
        values: Vec<ArrayRef>,
    ) -> Result<RecordBatch> {
        let keys = slots.iter().map(|&slot| cache.key(slot));
        let bounds = |key: &[u8]| {
            Some(
                self.plan
                    .windows()?
                    .bounds(i64::from_be_bytes(*key.last_chunk()?)),
            )
        };
        self.plan
            .shape
            .batch(keys.clone(), keys.filter_map(bounds), values)
    }
}
