//! `CASE x WHEN constant THEN constant … ELSE expression END`, as one look-up. DataFusion would
//! copy the rows that remain after each branch.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch};
use arrow::compute::{FilterBuilder, cast, interleave, is_null};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CaseExpr, Literal};
use datafusion::physical_expr::utils::collect_columns;

use crate::Expr;

/// An expression with the same values as `expr`, to be evaluated and not rewritten.
pub fn with_lookup(expr: &Expr) -> Expr {
    match Lookup::of(expr) {
        Some(lookup) => Arc::new(lookup),
        None => expr.clone(),
    }
}

#[derive(Debug)]
struct Lookup {
    whole: Expr,
    /// NULL for the rows that no branch takes.
    branches: Expr,
    otherwise: Expr,
    /// The columns that `otherwise` reads.
    columns: Vec<usize>,
}

impl Lookup {
    fn of(expr: &Expr) -> Option<Self> {
        let case = expr.downcast_ref::<CaseExpr>()?;
        let (operand, pairs, otherwise) = (case.expr()?, case.when_then_expr(), case.else_expr()?);
        let is_constant = |expr: &Expr| {
            expr.downcast_ref::<Literal>().is_some_and(|literal| {
                let kind = literal.value().data_type();
                !literal.value().is_null() && (kind == DataType::Utf8 || kind.is_integer())
            })
        };
        let columns: Vec<_> = collect_columns(otherwise)
            .iter()
            .map(|column| column.index())
            .collect();
        let are_constant = pairs
            .iter()
            .all(|(when, then)| is_constant(when) && is_constant(then));
        if pairs.len() < 2 || !are_constant || columns.is_empty() {
            return None;
        }
        let branches = CaseExpr::try_new(Some(operand.clone()), pairs.to_vec(), None).ok()?;
        Some(Self {
            whole: expr.clone(),
            branches: Arc::new(branches),
            otherwise: otherwise.clone(),
            columns,
        })
    }
}

impl PhysicalExpr for Lookup {
    fn data_type(&self, input: &Schema) -> Result<DataType> {
        self.whole.data_type(input)
    }

    fn nullable(&self, input: &Schema) -> Result<bool> {
        self.whole.nullable(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let found = self
            .branches
            .evaluate(batch)?
            .into_array(batch.num_rows())?;
        let count = found.null_count();
        if count == 0 {
            return Ok(ColumnarValue::Array(found));
        }
        let missing = is_null(found.as_ref())?;
        let selection = FilterBuilder::new(&missing).optimize().build();
        let mut columns = Vec::new();
        for (place, field) in batch.schema_ref().fields().iter().enumerate() {
            let column: ArrayRef = match self.columns.contains(&place) {
                true => selection.filter(batch.column(place).as_ref())?,
                false => Arc::new(NullArray::new(count)),
            };
            columns.push((field.name(), column, true));
        }
        let rest = RecordBatch::try_from_iter_with_nullable(columns)?;
        let computed = self.otherwise.evaluate(&rest)?.into_array(count)?;
        let computed = cast(computed.as_ref(), found.data_type())?;
        let mut taken = 0;
        let source = |(row, is_missing): (usize, bool)| {
            let side = usize::from(is_missing);
            let place = [row, taken][side];
            taken += side;
            (side, place)
        };
        let sources: Vec<_> = missing.values().iter().enumerate().map(source).collect();
        let merged = interleave(&[found.as_ref(), computed.as_ref()], &sources)?;
        Ok(ColumnarValue::Array(merged))
    }

    fn children(&self) -> Vec<&Expr> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Expr>) -> Result<Expr> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt_sql(f)
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.whole, f)
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        self.whole.eq(&other.whole)
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.whole.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use datafusion::physical_expr::expressions::{Column, lit};

    use super::*;

    #[test]
    fn a_lookup_gives_what_the_case_does() {
        let texts =
            |values: [Option<&str>; 5]| Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
        let batch = RecordBatch::try_from_iter([
            (
                "key",
                texts([Some("b"), None, Some("c"), Some("a"), Some("d")]),
            ),
            (
                "other",
                texts([Some("p"), Some("q"), None, Some("s"), Some("t")]),
            ),
        ])
        .unwrap();
        let pairs = [("a", "1"), ("b", "2"), ("a", "3")].map(|(when, then)| (lit(when), lit(then)));
        let (key, other): (Expr, Expr) = (
            Arc::new(Column::new("key", 0)),
            Arc::new(Column::new("other", 1)),
        );
        let case: Expr =
            Arc::new(CaseExpr::try_new(Some(key), pairs.to_vec(), Some(other)).unwrap());
        let values = |expr: &dyn PhysicalExpr| {
            expr.evaluate(&batch)
                .unwrap()
                .into_array(5)
                .unwrap()
                .to_data()
        };
        assert_eq!(values(&Lookup::of(&case).unwrap()), values(case.as_ref()));
    }
}
