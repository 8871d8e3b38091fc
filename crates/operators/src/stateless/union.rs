use arrow::datatypes::SchemaRef;

use crate::{Blueprint, Operator, Output, Placement, Result, Rows, Tick, make_batch};

/// Passes on the rows of any number of inputs, under one schema.
#[derive(Clone, Debug)]
pub struct Union {
    pub schema: SchemaRef,
}

impl Blueprint for Union {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        "Union all".into()
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Union {
    fn push(&mut self, _: usize, rows: Rows, _: &Tick, output: &mut Output) -> Result<()> {
        let columns = rows.batch.columns().to_vec();
        output.emit(rows.with_batch(make_batch(&self.schema, columns, rows.len())?));
        Ok(())
    }
}
