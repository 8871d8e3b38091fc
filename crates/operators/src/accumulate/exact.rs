//! Counts, and sums and averages of integers and decimals. Only a result can overflow, so the
//! order in which rows come and go does not matter.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, DecimalType, i256};
use arrow::datatypes::{Int8Type, Int16Type, Int32Type, Int64Type};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use rillway_keyed::{Slot, Value, Values};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Updates};
use super::true_rows;

pub(super) enum Count {
    /// The rows with no NULL argument.
    Values,
    /// The rows whose argument is true.
    Matches,
}

impl Fold for Count {
    type State = i64;

    fn update(&self, states: &mut Values<i64>, arguments: &[ArrayRef], updates: Updates) {
        match self {
            Self::Values => updates
                .skip_nulls(arguments)
                .apply(states, |count, _, diff| *count += diff),
            Self::Matches => {
                let matches = true_rows(&arguments[0]);
                updates.apply(states, |count, row, diff| {
                    *count += diff * i64::from(matches.value(row))
                });
            }
        }
    }

    fn merge(&self, count: &mut i64, later: i64) {
        *count += later;
    }

    fn evaluate(&self, states: &mut Values<i64>, slots: &[Slot]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(
            slots.iter().map(|&slot| *states.get(slot)),
        )))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Total {
    low: i128,
    /// The multiples of 2^128 that `low` has lost.
    wraps: i64,
    count: i64,
}

impl Value for Total {}

impl Total {
    #[inline]
    fn add(&mut self, value: i128, count: i64) {
        let (low, wrapped) = self.low.overflowing_add(value);
        self.low = low;
        self.count += count;
        if wrapped {
            self.wraps += value.signum() as i64;
        }
    }

    fn sum(&self) -> Option<i128> {
        (self.wraps == 0).then_some(self.low)
    }

    /// The mean times `10^extra_scale`, rounded half away from zero.
    fn mean(&self, extra_scale: u32) -> Option<i128> {
        let sum = i256::from_i128(self.low) + i256::from_parts(0, self.wraps.into());
        let doubled = sum
            .checked_mul(i256::from(10).checked_pow(extra_scale)?)?
            .checked_mul(i256::from(2))?;
        let count = i256::from(self.count);
        let half = if doubled.is_negative() { -count } else { count };
        doubled
            .checked_add(half)?
            .checked_div(count + count)?
            .to_i128()
    }
}

#[derive(Clone, Copy)]
pub(super) enum ExactSum {
    Integer,
    IntegerMean,
    Decimal {
        precision: u8,
        scale: i8,
    },
    DecimalMean {
        precision: u8,
        scale: i8,
        extra_scale: u32,
    },
}

impl ExactSum {
    pub fn new(is_mean: bool, argument: &DataType, result: &DataType) -> Option<Self> {
        use DataType::{Decimal128, Float64, Int64};
        Some(match (argument, result) {
            (_, Int64) if !is_mean && argument.is_signed_integer() => Self::Integer,
            (_, Float64) if is_mean && argument.is_signed_integer() => Self::IntegerMean,
            (&Decimal128(_, given), &Decimal128(precision, scale)) if is_mean => {
                Self::DecimalMean {
                    precision,
                    scale,
                    extra_scale: (scale - given).try_into().ok()?,
                }
            }
            (&Decimal128(_, given), &Decimal128(precision, scale)) if given == scale => {
                Self::Decimal { precision, scale }
            }
            _ => return None,
        })
    }
}

impl Fold for ExactSum {
    type State = Total;

    fn update(&self, states: &mut Values<Total>, arguments: &[ArrayRef], updates: Updates) {
        let add = match arguments[0].data_type() {
            DataType::Int8 => add::<Int8Type>,
            DataType::Int16 => add::<Int16Type>,
            DataType::Int32 => add::<Int32Type>,
            DataType::Int64 => add::<Int64Type>,
            _ => add::<Decimal128Type>,
        };
        add(states, &arguments[0], updates.skip_nulls(arguments));
    }

    fn merge(&self, total: &mut Total, later: Total) {
        total.add(later.low, later.count);
        total.wraps += later.wraps;
    }

    fn evaluate(&self, states: &mut Values<Total>, slots: &[Slot]) -> Result<ArrayRef> {
        let totals = slots
            .iter()
            .map(|&slot| Some(*states.get(slot)).filter(|total| total.count > 0));
        match *self {
            Self::Integer => {
                let sum = |total: Total| {
                    let sum = total.sum().and_then(|sum| i64::try_from(sum).ok());
                    sum.ok_or_else(|| exec_datafusion_err!(
                        "the sum overflows BIGINT. Cast the argument to DECIMAL or DOUBLE, or use try_sum."
                    ))
                };
                let sums = totals.map(|total| total.map(sum).transpose());
                Ok(Arc::new(sums.collect::<Result<Int64Array>>()?))
            }
            Self::IntegerMean => {
                let means =
                    totals.map(|total| total.map(|total| total.low as f64 / total.count as f64));
                Ok(Arc::new(means.collect::<Float64Array>()))
            }
            Self::Decimal { precision, scale } => decimals(totals, Total::sum, precision, scale),
            Self::DecimalMean {
                precision,
                scale,
                extra_scale,
            } => decimals(totals, |total| total.mean(extra_scale), precision, scale),
        }
    }
}

fn add<T: ArrowPrimitiveType<Native: Into<i128>>>(
    states: &mut Values<Total>,
    argument: &ArrayRef,
    updates: Updates,
) {
    let values = argument.as_primitive::<T>().values();
    updates.apply(states, |total, row, diff| {
        let value: i128 = values[row].into();
        total.add(
            if diff < 0 {
                value.wrapping_neg()
            } else {
                value
            },
            diff,
        );
    });
}

fn decimals(
    totals: impl Iterator<Item = Option<Total>>,
    value: impl Fn(&Total) -> Option<i128>,
    precision: u8,
    scale: i8,
) -> Result<ArrayRef> {
    let checked =
        |total: Total| {
            let fits = |value: &i128| Decimal128Type::is_valid_decimal_precision(*value, precision);
            value(&total).filter(fits).ok_or_else(|| exec_datafusion_err!(
            "the result overflows DECIMAL({precision},{scale}). Cast the argument to DOUBLE."
        ))
        };
    let values = totals.map(|total| total.map(checked).transpose());
    let values = values.collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(values.with_precision_and_scale(precision, scale)?))
}
