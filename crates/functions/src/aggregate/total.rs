//! Exact sums and means of integers, decimals and intervals.
//!
//! A sum is held in 256 bits and checked only when it is read, so the order of the rows cannot
//! decide whether it overflows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal256Array, Int64Array};
use arrow::datatypes::{DataType, Decimal256Type, Int64Type, i256};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::gathered::Gathered;
use super::{Method, Plan};
use crate::bind::Args;
use crate::cast::{Rounding, fits};
use crate::error::failure;
use crate::types::{as_decimal, type_name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Sum,
    SumOrNull,
    Mean,
}

#[derive(Debug)]
pub struct Totals {
    outcome: Outcome,
    returns: DataType,
    /// What a sum is multiplied by to have the result's scale.
    factor: i256,
    /// Each group's sum and count.
    groups: Vec<(i256, i64)>,
}

impl Totals {
    pub(super) fn new(outcome: Outcome, plan: &Plan) -> Totals {
        let scale = |kind| as_decimal(kind).map_or(0, |(_, scale)| scale as u32);
        let factor = i256::from_i128(10).wrapping_pow(scale(&plan.returns) - scale(&plan.takes[0]));
        Totals {
            outcome,
            returns: plan.returns.clone(),
            factor,
            groups: Vec::new(),
        }
    }

    pub fn single(mut self) -> Total {
        self.groups.push(Default::default());
        Total(self)
    }

    /// Adds each row to the group that `group_of` gives it, if any; a `sign` of -1 takes it out.
    fn add(&mut self, values: &ArrayRef, sign: i64, group_of: impl Fn(usize) -> Option<usize>) {
        let a = Args::of(values, &self.returns);
        let mut add = |row, value: i128| {
            if let Some(group) = group_of(row).filter(|_| a.is_valid(row)) {
                let (sum, count) = &mut self.groups[group];
                *sum = sum.wrapping_add(i256::from_i128(if sign < 0 {
                    value.wrapping_neg()
                } else {
                    value
                }));
                *count += sign;
            }
        };
        if matches!(values.data_type(), DataType::Decimal128(..)) {
            let values = a.values::<i128>(0);
            (0..a.rows).for_each(|row| add(row, values[row]));
        } else {
            let values = a.values::<i64>(0);
            (0..a.rows).for_each(|row| add(row, values[row].into()));
        }
    }

    fn merge(&mut self, states: &[ArrayRef], group_of: impl Fn(usize) -> usize) {
        let (sums, counts) = (
            states[0].as_primitive::<Decimal256Type>(),
            states[1].as_primitive::<Int64Type>(),
        );
        for row in (0..sums.len()).filter(|&row| sums.is_valid(row)) {
            let (sum, count) = &mut self.groups[group_of(row)];
            (*sum, *count) = (
                sum.wrapping_add(sums.value(row)),
                *count + counts.value(row),
            );
        }
    }

    fn results(&self, groups: &[(i256, i64)]) -> Result<ArrayRef> {
        fn checked<T>(
            totals: &Totals,
            (sum, count): (i256, i64),
            narrow: impl Fn(i128) -> Option<T>,
        ) -> Result<Option<T>> {
            let value = match totals.outcome {
                _ if count == 0 => return Ok(None),
                Outcome::Mean => {
                    Rounding::HalfUp.divide(sum.wrapping_mul(totals.factor), count.into())
                }
                _ => sum,
            };
            match value.to_i128().and_then(narrow) {
                None if totals.outcome != Outcome::SumOrNull => Err(failure!(
                    "a sum overflows {}; cast to a wider type, or use try_sum to get NULL instead",
                    type_name(&totals.returns)
                )),
                value => Ok(value),
            }
        }
        let a = Args::new(Vec::new(), groups.len(), self.returns.clone());
        match self.returns {
            DataType::Decimal128(precision, _) => a.numbers(|at| {
                checked(self, groups[at], |value| {
                    fits(value, precision).then_some(value)
                })
            }),
            _ => a.numbers(|at| checked(self, groups[at], |value| i64::try_from(value).ok())),
        }
    }
}

fn states(groups: &[(i256, i64)]) -> Vec<ArrayRef> {
    let sums = Decimal256Array::from_iter_values(groups.iter().map(|group| group.0))
        .with_data_type(DataType::Decimal256(76, 0));
    vec![
        Arc::new(sums),
        Arc::new(Int64Array::from_iter_values(
            groups.iter().map(|group| group.1),
        )),
    ]
}

fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups.resize(count, Default::default());
        self.add(&values[0], 1, |row| {
            passes(filter, row).then(|| groups[row])
        });
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups.resize(count, Default::default());
        self.merge(states, |row| groups[row]);
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = emit.take_needed(&mut self.groups);
        self.results(&groups)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(states(&emit.take_needed(&mut self.groups)))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut each = Totals {
            returns: self.returns.clone(),
            groups: vec![Default::default(); values[0].len()],
            ..*self
        };
        each.add(&values[0], 1, |row| passes(filter, row).then_some(row));
        Ok(states(&each.groups))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<(i256, i64)>()
    }
}

/// One group.
#[derive(Debug)]
pub struct Total(Totals);

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match values[0].as_primitive_opt::<Int64Type>() {
            // No batch is long enough for their sum to overflow 128 bits.
            Some(integers) if integers.null_count() == 0 => {
                let added: i128 = integers.values().iter().map(|&n| i128::from(n)).sum();
                let (sum, count) = &mut self.0.groups[0];
                *sum = sum.wrapping_add(i256::from_i128(added));
                *count += integers.len() as i64;
            }
            _ => self.0.add(&values[0], 1, |_| Some(0)),
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.add(&values[0], -1, |_| Some(0));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge(states, |_| 0);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        states(&self.0.groups)
            .iter()
            .map(|part| ScalarValue::try_from_array(part, 0))
            .collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.results(&self.0.groups)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }
}

pub fn of_distinct(gathered: &Gathered) -> Result<ScalarValue> {
    let Method::Total(outcome) = gathered.plan.method else {
        return internal_err!("not a sum or a mean");
    };
    let mut total = Totals::new(outcome, &gathered.plan).single();
    total.update_batch(&[gathered.array()?])?;
    total.evaluate()
}
