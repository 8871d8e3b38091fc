//! Casts among numbers and what counts as one: booleans, seconds and months. A misfit becomes NULL.

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{ArrowNativeType, ArrowNativeTypeOp, Decimal128Type, DecimalType};
use datafusion::common::Result;
use rillway_text::{parse_decimal, write_decimal, write_double};

use crate::bind::Args;
use crate::types::as_decimal;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
    TowardZero,
}

impl Rounding {
    /// `dividend / divisor`, for a divisor that is not zero.
    #[inline]
    pub fn divide<T: ArrowNativeTypeOp>(self, dividend: T, divisor: T) -> T {
        let magnitude = |value: T| {
            if value.is_lt(T::ZERO) {
                value.neg_wrapping()
            } else {
                value
            }
        };
        let (quotient, remainder) = (
            dividend.div_wrapping(divisor),
            magnitude(dividend.mod_wrapping(divisor)),
        );
        let negative = dividend.is_lt(T::ZERO) != divisor.is_lt(T::ZERO);
        let half = remainder.compare(magnitude(divisor).sub_wrapping(remainder));
        let away_from_zero = match self {
            _ if remainder.is_zero() => false,
            Rounding::HalfEven if half.is_eq() => {
                !quotient.mod_wrapping(T::ONE.add_wrapping(T::ONE)).is_zero()
            }
            Rounding::HalfUp | Rounding::HalfEven => half.is_ge(),
            Rounding::Floor => negative,
            Rounding::Ceiling => !negative,
            Rounding::TowardZero => false,
        };
        match (away_from_zero, negative) {
            (false, _) => quotient,
            (true, false) => quotient.add_wrapping(T::ONE),
            (true, true) => quotient.sub_wrapping(T::ONE),
        }
    }
}

/// Ten to the power of `digits`, up to 38.
#[inline]
fn power_of_ten(digits: u32) -> Option<i128> {
    Decimal128Type::MAX_FOR_EACH_PRECISION
        .get(digits as usize)
        .map(|nines| nines + 1)
}

#[inline]
pub fn fits(unscaled: i128, precision: u8) -> bool {
    Decimal128Type::is_valid_decimal_precision(unscaled, precision)
}

/// Gives a decimal `more` digits after the point, or fewer if negative.
#[inline]
pub fn rescale(unscaled: i128, more: i32, rounding: Rounding) -> Option<i128> {
    match more {
        0 => Some(unscaled),
        1.. => unscaled.checked_mul(power_of_ten(more.unsigned_abs())?),
        // Past 38 digits only the sign is left.
        _ => Some(match power_of_ten(more.unsigned_abs()) {
            // The processor divides 64 bits by itself, and 128 only by a routine.
            Some(divisor) => match (i64::try_from(unscaled), i64::try_from(divisor)) {
                (Ok(unscaled), Ok(divisor)) => i128::from(rounding.divide(unscaled, divisor)),
                _ => rounding.divide(unscaled, divisor),
            },
            None => rounding.divide(unscaled.signum(), 10),
        }),
    }
}

/// `value` rounded to `scale` digits after the point, unless it is so near a half that only its
/// decimal digits can tell which way it goes.
#[inline]
pub fn nearest_unscaled(value: f64, scale: i32) -> Option<i128> {
    let unit = i64::try_from(power_of_ten(u32::try_from(scale).ok()?)?).ok()?;
    let scaled = value * unit as f64;
    let nearest = (scaled + 0.5_f64.copysign(scaled)) as i64;
    // The digits and the product are each off by half an epsilon at most. No margin is enough for
    // a large value, and NaN compares as false.
    let margin = 0.5 - (scaled - nearest as f64).abs();
    (margin > scaled.abs() * 4.0 * f64::EPSILON).then_some(i128::from(nearest))
}

pub fn always_fits(from: &DataType, to: &DataType) -> bool {
    match to {
        Float64 => from.is_signed_integer() || *from == Float32,
        _ => {
            from.is_signed_integer()
                && to.is_signed_integer()
                && from.primitive_width() < to.primitive_width()
        }
    }
}

pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    let a = Args::of(array, to);
    match (from, to) {
        (Boolean, _) => convert(&cast(array, &Int8)?, to),
        (Float32 | Float64, Decimal128(..) | Timestamp(..)) => {
            from_double(&Args::of(&cast(array, &Float64)?, to))
        }
        (Decimal128(_, scale), _) => from_exact::<i128>(&a, (*scale).into(), Rounding::TowardZero),
        (Timestamp(..), _) => from_exact::<i64>(&a, 6, Rounding::Floor),
        (Duration(_), _) => from_exact::<i64>(&a, 6, Rounding::TowardZero),
        (Interval(_), _) => from_exact::<i32>(&a, 0, Rounding::TowardZero),
        (_, Decimal128(..) | Timestamp(..) | Duration(_) | Interval(_)) => from_exact::<i64>(
            &Args::of(&cast(array, &Int64)?, to),
            0,
            Rounding::TowardZero,
        ),
        _ => Ok(cast(array, to)?),
    }
}

/// Converts values that have `scale` digits after the point, which `to_whole` rounds off.
fn from_exact<T: ArrowNativeType + Into<i128>>(
    a: &Args,
    scale: i32,
    to_whole: Rounding,
) -> Result<ArrayRef> {
    let values = a.values::<T>(0);
    let at_scale =
        |row: usize, wanted: i32, rounding| rescale(values[row].into(), wanted - scale, rounding);
    let long = |row, wanted, rounding| {
        at_scale(row, wanted, rounding).and_then(|value| i64::try_from(value).ok())
    };
    match a.returns {
        Decimal128(precision, wanted) => a.numbers(|row| {
            Ok(at_scale(row, wanted.into(), Rounding::HalfUp)
                .filter(|&value| fits(value, precision)))
        }),
        Timestamp(..) => a.numbers(|row| Ok(long(row, 6, Rounding::TowardZero))),
        Duration(_) => a.numbers(|row| Ok(long(row, 6, Rounding::HalfUp))),
        Interval(_) => a.numbers(|row| {
            Ok(long(row, 0, Rounding::HalfUp).and_then(|months| i32::try_from(months).ok()))
        }),
        Boolean => a.booleans(|row| Ok(Some(values[row].into() != 0))),
        _ => {
            let whole = as_decimal(&a.returns).is_some();
            let wide = Args::of(a.column(0).0, if whole { &Int64 } else { &Float64 });
            let mut text = String::new();
            let wide = match whole {
                true => wide.numbers(|row| Ok(long(row, 0, to_whole)))?,
                false => wide.numbers(|row| Ok(to_double(values[row].into(), scale, &mut text)))?,
            };
            Ok(cast(&wide, &a.returns)?)
        }
    }
}

/// The nearest double: one division where both sides are exact, and otherwise by way of text.
#[inline]
pub fn to_double(unscaled: i128, scale: i32, text: &mut String) -> Option<f64> {
    if unscaled.unsigned_abs() < 1 << 53 && scale <= 18 {
        return Some(unscaled as i64 as f64 / power_of_ten(scale as u32)? as i64 as f64);
    }
    text.clear();
    write_decimal(unscaled, scale as i8, text);
    text.parse().ok()
}

fn from_double(a: &Args) -> Result<ArrayRef> {
    let values = a.values::<f64>(0);
    let Decimal128(precision, scale) = a.returns else {
        return a.numbers(|row| {
            Ok(Some(values[row] * 1e6)
                .filter(|at| at.abs() < i64::MAX as f64)
                .map(|at| at as i64))
        });
    };
    // Rounding starts from the shortest digits that denote the double, as in Java.
    let mut text = String::new();
    a.numbers(|row| {
        if let Some(unscaled) = nearest_unscaled(values[row], scale.into()) {
            return Ok(fits(unscaled, precision).then_some(unscaled));
        }
        text.clear();
        write_double(values[row], &mut text);
        Ok(parse_decimal(&text, precision, scale))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_by_arithmetic_agrees_with_the_digits() {
        let (mut text, mut settled) = (String::new(), 0);
        for step in -2000..2000 {
            for unit in [1e-9_f64, 1e-3, 0.005, 1.0 / 7.0, 0.5, 123_456_789.005, 1e15] {
                let near = f64::from(step) * unit;
                for value in [near.next_down(), near, near.next_up()] {
                    text.clear();
                    write_double(value, &mut text);
                    for scale in [0_i8, 2, 8, 18] {
                        if let Some(unscaled) = nearest_unscaled(value, scale.into()) {
                            assert_eq!(Some(unscaled), parse_decimal(&text, 38, scale), "{text}");
                            settled += 1;
                        }
                    }
                }
            }
        }
        assert!(settled > 100_000, "{settled}");
    }
}
