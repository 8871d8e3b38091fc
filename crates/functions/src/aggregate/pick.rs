//! Aggregates that keep the value of one row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use crate::scalar::lists::presence;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    First,
    Last,
    LeastKey,
    GreatestKey,
}

#[derive(Debug)]
pub struct Pick {
    rule: Rule,
    ignore_nulls: bool,
    value: ScalarValue,
    /// NULL until a row is picked. Where rows have no key, it is then true.
    key: ScalarValue,
}

impl Pick {
    pub fn new(rule: Rule, types: &[DataType], ignore_nulls: bool) -> Result<Pick> {
        let key = types.get(1).unwrap_or(&DataType::Boolean).try_into()?;
        Ok(Pick {
            rule,
            ignore_nulls,
            value: (&types[0]).try_into()?,
            key,
        })
    }

    /// Considers the rows whose key is not NULL. Of equal keys the later wins, as in Spark.
    fn consider(&mut self, values: &ArrayRef, keys: &ArrayRef) -> Result<()> {
        let has_key = presence(keys);
        let mut rows = (0..keys.len()).filter(|&row| has_key(row));
        let picked = match self.rule {
            Rule::First => rows.next().filter(|_| self.key.is_null()),
            Rule::Last => rows.next_back(),
            Rule::LeastKey | Rule::GreatestKey => {
                let order = SortOptions::default();
                let wins = |ordering: std::cmp::Ordering| {
                    if self.rule == Rule::LeastKey {
                        ordering.is_le()
                    } else {
                        ordering.is_ge()
                    }
                };
                let (among, against) = (
                    make_comparator(keys, keys, order)?,
                    make_comparator(keys, &self.key.to_array()?, order)?,
                );
                let best = rows.reduce(|best, row| if wins(among(row, best)) { row } else { best });
                best.filter(|&row| self.key.is_null() || wins(against(row, 0)))
            }
        };
        if let Some(row) = picked {
            self.value = ScalarValue::try_from_array(values, row)?.compacted();
            self.key = ScalarValue::try_from_array(keys, row)?.compacted();
        }
        Ok(())
    }
}

impl Accumulator for Pick {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let keys = values.get(1).cloned().unwrap_or_else(|| {
            let skipped = values[0].logical_nulls().filter(|_| self.ignore_nulls);
            Arc::new(BooleanArray::new(
                arrow::buffer::BooleanBuffer::new_set(values[0].len()),
                skipped,
            ))
        });
        self.consider(&values[0], &keys)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.consider(&states[0], &states[1])
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.key.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        self.value.size() + self.key.size()
    }
}
