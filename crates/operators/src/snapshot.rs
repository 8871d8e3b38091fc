//! The whole result, for `EMIT COMPLETE`.

use std::iter::once;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use rillway_keyed::{Keys, RowCodec};

use crate::sorted::{Trees, columns_of};
use crate::{
    BATCH_ROWS, Blueprint, Operator, Output, Placement, Result, Routing, Rows, Tick, make_batch,
};

/// The key of the one tree, in the group that gets rows routed by no columns.
const TREE: &[u8] = &[0];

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
            trees: Trees::new(&placement, None),
            changed: false,
        }))
    }
}

struct Keeper {
    spec: Snapshot,
    schema: SchemaRef,
    order: RowCodec,
    row: RowCodec,
    /// One tree, of each row after its sort key.
    trees: Trees,
    changed: bool,
}

impl Keeper {
    /// The sort keys and rows of the result, in order.
    fn result(&mut self) -> Result<Keys> {
        let mut result = Keys::default();
        let (mut skip, fetch) = (self.spec.skip, self.spec.fetch.unwrap_or(usize::MAX));
        if let Some(root) = self.trees.find(once(TREE))?[0] {
            self.trees.scan(root, &[], |entry, tally| {
                let copies = tally.count as usize;
                let wanted = copies.saturating_sub(skip).min(fetch - result.len());
                skip = skip.saturating_sub(copies);
                (0..wanted).for_each(|_| result.push(&[entry]));
                result.len() < fetch
            })?;
        }
        Ok(result)
    }
}

impl Operator for Keeper {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, _: &mut Output) -> Result<()> {
        let order: Vec<_> = self.spec.order.iter().map(|(column, _)| *column).collect();
        let order = self.order.encode(&columns_of(&rows, &order));
        let values = self.row.encode(&columns_of(&rows, &self.spec.columns));
        let root = self.trees.open(once(TREE), tick.now)?[0];
        let mut entry = Vec::new();
        for row in 0..rows.len() {
            entry.clear();
            entry.extend_from_slice(order.row(row));
            entry.extend_from_slice(values.row(row));
            let diff = i64::from(rows.diff(row));
            self.trees.update(root, &entry, |tally| {
                tally.count = (tally.count + diff).max(0)
            })?;
        }
        self.trees.release(root);
        self.changed |= !rows.is_empty();
        Ok(())
    }

    fn advance(&mut self, tick: &Tick, output: &mut Output) -> Result<()> {
        if !tick.emit || !std::mem::take(&mut self.changed) {
            return Ok(());
        }
        let result = self.result()?;
        if result.is_empty() {
            // An empty batch says that the result is empty; no batch, that it is unchanged.
            output
                .rows
                .push(Rows::inserts(RecordBatch::new_empty(self.schema.clone())));
        }
        let rows = result
            .iter()
            .map(|entry| Ok(&entry[self.order.row_len(entry)?..]));
        for chunk in rows.collect::<Result<Vec<_>>>()?.chunks_mut(BATCH_ROWS) {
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
        self.trees.save(epoch)
    }

    fn evict(&mut self) {
        self.trees.evict();
    }

    fn memory(&self) -> usize {
        self.trees.memory()
    }
}
