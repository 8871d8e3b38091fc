//! Folding a step's rows by key and pane, before the exchange.

use std::sync::Arc;

use arrow::array::{LargeBinaryBuilder, new_null_array};
use rillway_keyed::{KeyIndex, RowCodec, Slot, SlotState};

use super::Plan;
use crate::accumulate::Accumulators;
use crate::{BATCH_ROWS, Output, Result, Rows, make_batch};

/// Few enough groups to stay in the processor's cache.
const MAX_GROUPS: usize = 2 * BATCH_ROWS;
/// Fewer rows than this do not show whether folding pays.
const SAMPLE_ROWS: usize = 1024;
/// For each row that folded badly, this many pass unfolded before the next try.
const BACK_OFF: usize = 32;

pub(super) struct Partial {
    plan: Arc<Plan>,
    /// For the keys and the pane.
    codec: RowCodec,
    index: KeyIndex,
    accumulators: Accumulators,
    folded_rows: usize,
    rows_to_pass: usize,
}

impl Partial {
    pub fn new(plan: Arc<Plan>, accumulators: Accumulators) -> Self {
        let fields = &plan.exchanged.fields()[..plan.inputs.start];
        let types: Vec<_> = fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let codec = RowCodec::for_keys(&types);
        Self {
            plan,
            codec,
            index: KeyIndex::default(),
            accumulators,
            folded_rows: 0,
            rows_to_pass: 0,
        }
    }

    pub fn push(&mut self, rows: Rows, output: &mut Output) -> Result<()> {
        if self.rows_to_pass > 0 {
            self.rows_to_pass = self.rows_to_pass.saturating_sub(rows.len());
            output.emit(rows);
            return Ok(());
        }
        let (columns, inputs) = (rows.batch.columns(), self.plan.inputs.clone());
        let slots = match &columns[..inputs.start] {
            [] => vec![self.index.insert(&[]).0; rows.len()],
            keys => {
                let keys = self.codec.encode(keys);
                keys.iter().map(|key| self.index.insert(key).0).collect()
            }
        };
        self.accumulators.grow(self.index.slot_count());
        self.accumulators.update(&columns[inputs], &slots, None);
        self.folded_rows += rows.len();
        if self.index.slot_count() >= MAX_GROUPS {
            self.flush(output)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, output: &mut Output) -> Result<()> {
        let groups = self.index.slot_count();
        if groups == 0 {
            return Ok(());
        }
        let mut columns = self
            .codec
            .decode((0..groups as Slot).map(|slot| self.index.key(slot)))?;
        let inputs = &self.plan.exchanged.fields()[self.plan.inputs.clone()];
        columns.extend(
            inputs
                .iter()
                .map(|input| new_null_array(input.data_type(), groups)),
        );
        let (mut states, mut state) = (LargeBinaryBuilder::with_capacity(groups, 0), Vec::new());
        for slot in 0..groups as Slot {
            state.clear();
            self.accumulators.store(slot, &mut state);
            states.append_value(&state);
        }
        columns.push(Arc::new(states.finish()));
        output.emit(Rows::inserts(make_batch(
            &self.plan.exchanged,
            columns,
            groups,
        )?));

        let rows = std::mem::take(&mut self.folded_rows);
        if rows >= SAMPLE_ROWS && groups * 3 > rows * 2 {
            self.rows_to_pass = rows * BACK_OFF;
        }
        self.index.clear();
        self.accumulators.clear();
        Ok(())
    }
}
