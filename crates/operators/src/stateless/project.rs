use arrow::datatypes::SchemaRef;

use super::case::with_lookup;
use crate::evaluate::{sql_list, with_quotes};
use crate::{
    Blueprint, Expr, Operator, Output, Placement, Result, Rows, Tick, evaluate, make_batch,
};

/// Computes one column per expression.
#[derive(Clone, Debug)]
pub struct Project {
    pub exprs: Vec<Expr>,
    pub schema: SchemaRef,
}

impl Blueprint for Project {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let exprs: Vec<_> = self.exprs.iter().map(with_quotes).collect();
        format!("Project {}", sql_list(&exprs))
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self {
            exprs: self.exprs.iter().map(with_lookup).collect(),
            schema: self.schema.clone(),
        }))
    }
}

impl Operator for Project {
    fn push(&mut self, _: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()> {
        let (rows, columns) = evaluate(&self.exprs, rows, tick, output)?;
        output.emit(rows.with_batch(make_batch(&self.schema, columns, rows.len())?));
        Ok(())
    }
}
