use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;

use crate::accumulate::true_rows;
use crate::evaluate::{sql_text, with_quotes};
use crate::{Blueprint, Expr, Operator, Output, Placement, Result, Rows, Tick, evaluate};

/// Keeps the rows for which `predicate` is true.
#[derive(Clone, Debug)]
pub struct Filter {
    pub predicate: Expr,
    pub schema: SchemaRef,
}

impl Blueprint for Filter {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("Filter {}", sql_text(&with_quotes(&self.predicate)))
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Filter {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let (rows, columns) = evaluate(std::slice::from_ref(&self.predicate), rows, tick, output)?;
        output.emit(rows.filter(&BooleanArray::from(true_rows(&columns[0])))?);
        Ok(())
    }
}
