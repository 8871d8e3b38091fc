//! The whole result, for `EMIT COMPLETE`.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use rillway_keyed::{Cache, Keys, RowCodec, Values};

use crate::{
    BATCH_ROWS, Blueprint, Operator, Output, Placement, Result, Routing, Rows, Tick, make_batch,
};

/// Keeps the rows that a stream of changes adds up to, and emits them all after a change.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Input columns to sort by.
    pub order: Vec<(usize, SortOptions)>,
    pub skip: usize,
    pub fetch: Option<usize>,
    /// Input columns to emit.
    pub columns: Vec<usize>,
    pub input: SchemaRef,
}

impl Snapshot {
    fn type_of(&self, column: usize) -> DataType {
        self.input.field(column).data_type().clone()
    }

    fn sort_types(&self) -> Vec<(DataType, SortOptions)> {
        self.order
            .iter()
            .map(|&(column, options)| (self.type_of(column), options))
            .collect()
    }

    fn row_types(&self) -> Vec<DataType> {
        self.columns
            .iter()
            .map(|&column| self.type_of(column))
            .collect()
    }
}

impl Blueprint for Snapshot {
    fn schema(&self) -> SchemaRef {
        let fields = self
            .columns
            .iter()
            .map(|&column| self.input.field(column).clone());
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    fn describe(&self) -> String {
        let mut text = String::from("Snapshot");
        for (index, (column, options)) in self.order.iter().enumerate() {
            let lead = if index == 0 { " ordered by" } else { "," };
            text += &format!("{lead} {} {options}", self.input.field(*column).name());
        }
        if let Some(fetch) = self.fetch {
            text += &format!(" limit {fetch}");
        }
        if self.skip > 0 {
            text += &format!(" offset {}", self.skip);
        }
        text + "; keeps every row of the result"
    }

    fn routing(&self, _: usize) -> Routing {
        Routing::Keys(Vec::new())
    }

    fn state_signature(&self) -> Option<String> {
        let order = self
            .sort_types()
            .into_iter()
            .map(|(data_type, options)| format!("{data_type} {options}"));
        let row = self
            .row_types()
            .into_iter()
            .map(|data_type| data_type.to_string());
        Some(format!(
            "snapshot of {}",
            order.chain(row).collect::<Vec<_>>().join(", ")
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Keeper {
            spec: self.clone(),
            schema: self.schema(),
            order: RowCodec::with_order(&self.sort_types()),
            row: RowCodec::new(&self.row_types()),
            copies: placement.cache(0, Values::default()),
            changed: false,
        }))
    }
}

struct Keeper {
    spec: Snapshot,
    schema: SchemaRef,
    order: RowCodec,
    row: RowCodec,
    /// Keyed by group 0, the sort key and the row.
    copies: Cache<Values<i64>>,
    changed: bool,
}

impl Operator for Keeper {
    fn push(&mut self, _: usize, rows: Rows, _: &Tick, _: &mut Output) -> Result<()> {
        let order: Vec<_> = self.spec.order.iter().map(|(column, _)| *column).collect();
        let order = self.order.encode(rows.batch.project(&order)?.columns());
        let values = self
            .row
            .encode(rows.batch.project(&self.spec.columns)?.columns());
        let mut keys = Keys::default();
        (0..rows.len()).for_each(|row| keys.push(&[&[0], order.row(row), values.row(row)]));
        let mut slots = self.copies.open(keys.iter())?;
        for (row, &slot) in slots.iter().enumerate() {
            *self.copies.get_mut(slot) += i64::from(rows.diff(row));
        }
        slots.retain(|&slot| *self.copies.get(slot) <= 0);
        slots.into_iter().for_each(|slot| self.copies.remove(slot));
        self.changed |= !rows.is_empty();
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        if !tick.emit || !std::mem::take(&mut self.changed) {
            return Ok(());
        }
        let mut slots = self.copies.all()?;
        let end = self
            .spec
            .fetch
            .map_or(usize::MAX, |fetch| fetch.saturating_add(self.spec.skip));
        if end < slots.len() {
            slots.select_nth_unstable_by_key(end, |&slot| self.copies.key(slot));
            slots.truncate(end);
        }
        slots.sort_unstable_by_key(|&slot| self.copies.key(slot));
        let mut rows = Vec::new();
        for slot in slots {
            let key = &self.copies.key(slot)[1..];
            rows.extend(repeat_n(
                &key[self.order.row_len(key)?..],
                *self.copies.get(slot) as usize,
            ));
        }
        rows.truncate(end);
        if rows.len() <= self.spec.skip {
            // An empty batch says that the result is empty; no batch, that it is unchanged.
            output
                .rows
                .push(Rows::inserts(RecordBatch::new_empty(self.schema.clone())));
            return Ok(());
        }
        for chunk in rows[self.spec.skip..].chunks_mut(BATCH_ROWS) {
            let columns = self.row.decode_front(chunk)?;
            output.emit(Rows::inserts(make_batch(
                &self.schema,
                columns,
                chunk.len(),
            )?));
        }
        Ok(())
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        Ok(self.copies.save(epoch)?)
    }

    fn evict(&mut self) {
        self.copies.evict();
    }

    fn memory(&self) -> usize {
        self.copies.memory()
    }
}
