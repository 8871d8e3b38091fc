//! Finds the stored rows that arriving rows match.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_expr::utils::collect_columns;
use hashbrown::HashMap;
use rillway_keyed::Slot;

use super::{Join, pack};
use crate::sorted::{Listing, Trees};
use crate::{Expr, Output, Result, Rows, Tick, evaluate, make_batch};

/// A stored row, as it was when it was listed.
#[derive(Clone, Copy)]
pub struct Stored {
    pub root: Slot,
    pub copies: i64,
    pub matches: u32,
}

/// The stored rows of some keys, each listed once, and their pairs with arriving rows.
#[derive(Default)]
pub struct Candidates {
    pub listing: Listing,
    pub stored: Vec<Stored>,
    /// An arriving row and a stored row, in the order of arrival.
    pub pairs: Vec<(u32, u32)>,
    listed: HashMap<Slot, Range<usize>>,
}

impl Candidates {
    /// Pairs `row` with each entry under `root` that starts with `tag`.
    pub fn add(
        &mut self,
        trees: &mut Trees,
        row: usize,
        root: Slot,
        tag: u8,
        head: u32,
    ) -> Result<()> {
        let range = match self.listed.get(&root) {
            Some(range) => range.clone(),
            None => {
                let start = self.stored.len();
                trees.scan(root, &[tag], |entry, tally| {
                    if entry[0] != tag {
                        return false;
                    }
                    match pack::rows(&entry[head as usize..]) {
                        Some(rows) => rows.for_each(|row| self.listing.push(row, 0)),
                        None => self.listing.push(entry, head),
                    }
                    let stored = Stored {
                        root,
                        copies: tally.count,
                        matches: tally.note,
                    };
                    self.stored.resize(self.listing.len(), stored);
                    true
                })?;
                self.listed.insert(root, start..self.stored.len());
                start..self.stored.len()
            }
        };
        self.pairs
            .extend(range.map(|stored| (row as u32, stored as u32)));
        Ok(())
    }
}

/// What a pair must meet beyond equal keys.
pub struct Condition {
    predicate: Expr,
    /// Columns that the predicate does not read have the NULL type, and are not copied.
    schema: SchemaRef,
}

impl Condition {
    pub fn of(join: &Join) -> Option<Self> {
        let predicate = join.condition.clone()?;
        let read: Vec<_> = collect_columns(&predicate)
            .iter()
            .map(|column| column.index())
            .collect();
        let fields = join
            .sides
            .iter()
            .flat_map(|side| side.columns.iter().map(|&c| side.input.field(c)));
        let fields = fields.enumerate().map(|(index, field)| {
            let data_type = if read.contains(&index) {
                field.data_type()
            } else {
                &DataType::Null
            };
            Field::new(field.name(), data_type.clone(), true)
        });
        Some(Self {
            predicate,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        })
    }

    /// The pairs that meet the condition. `columns` are the left and right inputs', of which
    /// `side` is arriving. A pair that fails to evaluate sets its arriving row aside.
    pub fn select(
        &self,
        pairs: &[(u32, u32)],
        (side, arriving): (usize, &Rows),
        columns: [&[ArrayRef]; 2],
        tick: &Tick,
        output: &mut Output,
    ) -> Result<Vec<(u32, u32)>> {
        let mut indices = [
            UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0)),
            UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1)),
        ];
        indices.rotate_left(side);
        let sources = columns
            .iter()
            .zip(&indices)
            .flat_map(|(side, rows)| side.iter().map(move |c| (c, rows)));
        let inputs = sources
            .zip(self.schema.fields())
            .map(|((column, rows), field)| match field.data_type() {
                DataType::Null => Ok(Arc::new(NullArray::new(pairs.len())) as ArrayRef),
                _ => take(column, rows, None),
            });
        let batch = make_batch(&self.schema, inputs.collect::<Result<_, _>>()?, pairs.len())?;
        // Numbering the pairs as their origins tells which of them survive evaluation.
        let origins = Some(UInt64Array::from_iter_values(0..pairs.len() as u64));
        let pairs_of = |rows: &Rows| -> Vec<(u32, u32)> {
            let numbers = rows.origins.iter().flat_map(|numbers| numbers.values());
            numbers.map(|&number| pairs[number as usize]).collect()
        };
        let mut failures = Output::default();
        let numbered = Rows {
            batch,
            diffs: None,
            origins,
        };
        let (evaluated, verdicts) = evaluate(
            std::slice::from_ref(&self.predicate),
            numbered,
            tick,
            &mut failures,
        )?;
        let mut last_failed = None;
        for failure in failures.set_aside {
            for (row, _) in pairs_of(&failure.rows) {
                if last_failed.replace(row) != Some(row) {
                    output.reject(
                        failure.cause,
                        &failure.reason,
                        arriving.slice(row as usize, 1),
                    );
                }
            }
        }
        let verdicts = verdicts[0].as_boolean_opt().into_iter().flatten();
        let judged = pairs_of(&evaluated).into_iter().zip(verdicts);
        Ok(judged
            .filter(|(_, verdict)| *verdict == Some(true))
            .map(|(pair, _)| pair)
            .collect())
    }
}
