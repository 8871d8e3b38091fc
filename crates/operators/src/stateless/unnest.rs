use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array};
use arrow::compute::{cast, nullif, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{UnnestOptions, not_impl_datafusion_err};
use datafusion::physical_plan::unnest::ListUnnest;

use crate::{BATCH_ROWS, Blueprint, Operator, Output, Placement, Result, Rows, Tick, make_batch};

/// Gives a row per element of `lists`, side by side and padded with NULLs, and then a column per
/// field of `structs`.
#[derive(Clone, Debug)]
pub struct Unnest {
    pub lists: Vec<ListUnnest>,
    pub structs: Vec<usize>,
    pub options: UnnestOptions,
    pub schema: SchemaRef,
}

impl Blueprint for Unnest {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let names: Vec<_> = self
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        format!("Unnest to {}", names.join(", "))
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        if self.lists.iter().any(|list| list.depth != 1) {
            let remedy = "Unnest each level of the array in its own subquery";
            return Err(not_impl_datafusion_err!("nested unnest on a stream. {remedy}.").into());
        }
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Unnest {
    fn push(&mut self, _: usize, rows: Rows, _: &Tick, output: &mut Output) -> Result<()> {
        let lists = self
            .lists
            .iter()
            .map(|list| as_list(rows.batch.column(list.index_in_input_schema)));
        let lists = lists.collect::<Result<Vec<_>>>()?;
        let mut places = (0..rows.len()).flat_map(|row| {
            let copies = lists
                .iter()
                .map(|list| self.copies(list, row))
                .max()
                .unwrap_or(1);
            (0..copies).map(move |position| (row, position))
        });
        loop {
            let chunk: Vec<_> = places.by_ref().take(BATCH_ROWS).collect();
            if chunk.is_empty() {
                return Ok(());
            }
            output.pass_on(self.expand(&rows, &lists, &chunk)?)?;
        }
    }
}

impl Unnest {
    fn copies(&self, list: &ListArray, row: usize) -> i32 {
        if list.is_null(row) {
            return self.options.preserve_nulls().into();
        }
        list.value_length(row)
            .max(self.options.expand_empty_as_null().into())
    }

    /// The rows for some pairs of an input row and a position in its lists.
    fn expand(&self, rows: &Rows, lists: &[ListArray], places: &[(usize, i32)]) -> Result<Rows> {
        let sources = UInt32Array::from_iter_values(places.iter().map(|(row, _)| *row as u32));
        let mut columns = Vec::new();
        for (index, column) in rows.batch.columns().iter().enumerate() {
            if let Some(list) = self
                .lists
                .iter()
                .position(|list| list.index_in_input_schema == index)
            {
                columns.push(elements(&lists[list], places)?);
                continue;
            }
            let column = take(column, &sources, None)?;
            match column
                .as_struct_opt()
                .filter(|_| self.structs.contains(&index))
            {
                Some(fields) => {
                    let absent =
                        BooleanArray::from_iter((0..fields.len()).map(|row| fields.is_null(row)));
                    for field in fields.columns() {
                        columns.push(nullif(field, &absent)?);
                    }
                }
                None => columns.push(column),
            }
        }
        let repeated = rows.with_batch(rows.batch.project(&[])?).take(&sources)?;
        Ok(repeated.with_batch(make_batch(&self.schema, columns, places.len())?))
    }
}

fn elements(list: &ListArray, places: &[(usize, i32)]) -> Result<ArrayRef> {
    let indices = places.iter().map(|&(row, position)| {
        let exists = list.is_valid(row) && position < list.value_length(row);
        exists.then(|| (list.value_offsets()[row] + position) as u32)
    });
    Ok(take(
        list.values(),
        &indices.collect::<UInt32Array>(),
        None,
    )?)
}

fn as_list(column: &ArrayRef) -> Result<ListArray> {
    match column.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Ok(cast(column, &DataType::List(item.clone()))?
                .as_list()
                .clone())
        }
        other => Err(not_impl_datafusion_err!("unnest of {other}. Give it an array.").into()),
    }
}
