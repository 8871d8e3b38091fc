//! Arithmetic on decimals: exact, then rounded once to the result's scale.

use arrow::datatypes::i256;

use super::arithmetic::{Checked, Operation, mismatch, positive_remainder};
use crate::cast::{Rounding, fits, rescale};
use crate::scalar::prelude::*;

pub fn operate(c: Call, checked: Checked) -> Result<Expr> {
    let (Some((p1, s1)), Some((p2, s2))) = (operand(&c, 0), operand(&c, 1)) else {
        return mismatch(&c, checked.operation);
    };
    let aligned = s1.max(s2);
    let (precision, scale) = match checked.operation {
        Operation::Add | Operation::Subtract => {
            decimal_result((p1 - s1).max(p2 - s2) + aligned + 1, aligned)
        }
        Operation::Multiply => decimal_result(p1 + p2 + 1, s1 + s2),
        Operation::Divide => {
            let scale = (s1 + p2 + 1).max(6);
            decimal_result(p1 - s1 + s2 + scale, scale)
        }
        Operation::Quotient => (MAX_PRECISION, 0),
        Operation::Remainder | Operation::PositiveRemainder => {
            decimal_result((p1 - s1).min(p2 - s2) + aligned, aligned)
        }
    };
    let c = c
        .cast(0, &DataType::Decimal128(p1 as u8, s1 as i8))?
        .cast(1, &DataType::Decimal128(p2 as u8, s2 as i8))?;
    let returns = if checked.operation == Operation::Quotient {
        BIGINT
    } else {
        DataType::Decimal128(precision, scale)
    };
    let scale = i32::from(scale);
    c.returning(returns, move |a| {
        let (left, right) = (a.values::<i128>(0), a.values::<i128>(1));
        let fitting = |value: Option<i128>| value.filter(|&value| fits(value, precision));
        let wide = |row: usize| {
            Some((
                widen(left[row], aligned - s1)?,
                widen(right[row], aligned - s2)?,
            ))
        };
        let divisible = |row| wide(row).filter(|(_, divisor)| *divisor != i256::ZERO);
        let sum = |row: usize, sign: i128| {
            let narrow = || {
                rescale(left[row], aligned - s1, Rounding::HalfUp)?.checked_add(rescale(
                    sign * right[row],
                    aligned - s2,
                    Rounding::HalfUp,
                )?)
            };
            fitting(match narrow() {
                Some(sum) => rescale(sum, scale - aligned, Rounding::HalfUp),
                None => wide(row).and_then(|(left, right)| {
                    round(left + right * i256::from_i128(sign), aligned - scale)
                }),
            })
        };
        match checked.operation {
            Operation::Add => checked.numbers(a, |row| sum(row, 1)),
            Operation::Subtract => checked.numbers(a, |row| sum(row, -1)),
            Operation::Multiply => checked.numbers(a, |row| {
                fitting(multiply(left[row], right[row], s1 + s2 - scale))
            }),
            Operation::Divide => checked.numbers(a, |row| {
                fitting(divide(left[row], right[row], scale + s2 - s1))
            }),
            Operation::Quotient => checked.numbers(a, |row| {
                divisible(row)
                    .and_then(|(left, right)| i64::try_from((left / right).to_i128()?).ok())
            }),
            Operation::Remainder => checked.numbers(a, |row| {
                divisible(row).and_then(|(left, right)| (left % right).to_i128())
            }),
            Operation::PositiveRemainder => checked.numbers(a, |row| {
                fitting(
                    divisible(row)
                        .and_then(|(left, right)| positive_remainder(left, right).to_i128()),
                )
            }),
        }
    })
}

/// An integer literal counts only the digits that it has.
fn operand(c: &Call, at: usize) -> Option<(i32, i32)> {
    let whole = match c.args[at].as_literal() {
        Some(ScalarValue::Int16(Some(value))) => i64::from(*value),
        Some(ScalarValue::Int32(Some(value))) => i64::from(*value),
        Some(ScalarValue::Int64(Some(value))) => *value,
        _ => return as_decimal(&c.types[at]),
    };
    Some((
        whole.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1,
        0,
    ))
}

fn power_of_ten(digits: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(digits.try_into().ok()?)
}

fn widen(unscaled: i128, more_digits: i32) -> Option<i256> {
    i256::from_i128(unscaled).checked_mul(power_of_ten(more_digits)?)
}

fn round(unscaled: i256, fewer_digits: i32) -> Option<i128> {
    Rounding::HalfUp
        .divide(unscaled, power_of_ten(fewer_digits)?)
        .to_i128()
}

#[inline]
fn multiply(left: i128, right: i128, fewer_digits: i32) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => rescale(
            i128::from(left) * i128::from(right),
            -fewer_digits,
            Rounding::HalfUp,
        ),
        _ => round(
            i256::from_i128(left).checked_mul(i256::from_i128(right))?,
            fewer_digits,
        ),
    }
}

/// `dividend / divisor`, with `more_digits` added after the point.
fn divide(dividend: i128, divisor: i128, more_digits: i32) -> Option<i128> {
    match rescale(dividend, more_digits, Rounding::HalfUp) {
        _ if divisor == 0 => None,
        Some(scaled) => Some(Rounding::HalfUp.divide(scaled, divisor)),
        None => Rounding::HalfUp
            .divide(widen(dividend, more_digits)?, i256::from_i128(divisor))
            .to_i128(),
    }
}
