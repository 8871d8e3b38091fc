//! An SQL expression in an option, which the engine compiles and a connector evaluates.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};

use crate::Result;

/// Takes rows with the connector's schema.
pub type RowExpression = Arc<dyn Fn(&RecordBatch) -> Result<Evaluated> + Send + Sync>;

pub type Compiler<'a> = dyn FnMut(&str) -> Result<RowExpression> + 'a;

pub struct Evaluated {
    /// One for each row, as text.
    pub values: StringArray,
    /// The rows on which it failed, in order, with the cause. Their values are NULL.
    pub failures: Vec<(usize, String)>,
}
