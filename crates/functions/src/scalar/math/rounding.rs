//! Rounding to whole numbers and to decimal places.

use std::fmt::Write;

use super::numeric;
use crate::cast::{Rounding, fits, nearest_unscaled, rescale, to_double};
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function(
        "round(number[, places])",
        "Rounds halves away from zero.",
        |c| round(c.or(1, 0), Rounding::HalfUp),
    ),
    function(
        "bround(number[, places])",
        "Rounds halves to the even neighbour.",
        |c| round(c.or(1, 0), Rounding::HalfEven),
    ),
    function("floor(number[, places])", "Rounds down.", |c| {
        toward(c, Rounding::Floor)
    }),
    function("ceil|ceiling(number[, places])", "Rounds up.", |c| {
        toward(c, Rounding::Ceiling)
    }),
];

fn toward(c: Call, rounding: Rounding) -> Result<Expr> {
    let c = numeric(c, 0)?;
    match (&c.types[0], c.len()) {
        (DataType::Decimal128(_, 0), 1) => Ok(c.arg(0)),
        (DataType::Decimal128(..), _) => round(c.or(1, 0), rounding),
        (kind, 1) if kind.is_integer() => Ok(c.cast(0, &BIGINT)?.arg(0)),
        (_, 1) => c.cast(0, &DOUBLE)?.returning(BIGINT, move |a| {
            let values = a.values::<f64>(0);
            a.numbers(|row| {
                Ok(Some(if rounding == Rounding::Floor {
                    values[row].floor()
                } else {
                    values[row].ceil()
                } as i64))
            })
        }),
        (kind, _) => {
            let (precision, scale) =
                as_decimal(kind).unwrap_or(if *kind == DOUBLE { (30, 15) } else { (14, 7) });
            round(
                c.cast(0, &DataType::Decimal128(precision as u8, scale as i8))?,
                rounding,
            )
        }
    }
}

fn round(c: Call, rounding: Rounding) -> Result<Expr> {
    let c = numeric(c, 0)?.coerce(1, &INT)?;
    let kind = c.types[0].clone();
    let places = match c.constant(1) {
        Some(ScalarValue::Int32(Some(places))) => places.clamp(-400, 400),
        Some(_) => return Ok(lit(ScalarValue::try_from(&kind)?)),
        None => refuse!("argument 2 of {} must be a constant", c.name),
    };
    let rounded = match kind {
        DataType::Decimal128(precision, scale) => {
            return round_decimal(c, precision.into(), scale.into(), places, rounding);
        }
        DataType::Float32 | DOUBLE => c.clone().cast(0, &DOUBLE)?.returning(DOUBLE, move |a| {
            let (values, mut text) = (a.values::<f64>(0), String::new());
            a.numbers(|row| {
                Ok(Some(
                    round_double(values[row], places, rounding, &mut text).unwrap_or(values[row]),
                ))
            })
        })?,
        _ if places >= 0 => return Ok(c.arg(0)),
        _ => round_decimal(
            c.clone().cast(0, &DataType::Decimal128(20, 0))?,
            20,
            0,
            places,
            rounding,
        )?,
    };
    Ok(c.on(vec![rounded])?.cast(0, &kind)?.arg(0))
}

fn round_decimal(
    c: Call,
    precision: i32,
    scale: i32,
    places: i32,
    rounding: Rounding,
) -> Result<Expr> {
    let (kept, whole) = (places.min(scale), precision - scale + 1);
    let new_scale = kept.max(0);
    let new_precision = (whole.max(1 - kept) + new_scale).min(MAX_PRECISION.into()) as u8;
    c.returning(
        DataType::Decimal128(new_precision, new_scale as i8),
        move |a| {
            let values = a.values::<i128>(0);
            a.numbers(|row| {
                let rounded = match rescale(values[row], kept - scale, rounding) {
                    Some(0) => Some(0),
                    other => other.and_then(|value| rescale(value, new_scale - kept, rounding)),
                };
                match rounded {
                    Some(value) if fits(value, new_precision) => Ok(Some(value)),
                    _ => Err(failure!("rounding overflows {}", type_name(&a.returns))),
                }
            })
        },
    )
}

/// Rounds the shortest digits that denote `value`, so that 2.675 goes up to 2.68 as it does in
/// Java. `rounding` is a rule for halves. `None` if there is nothing to round.
fn round_double(value: f64, places: i32, rounding: Rounding, text: &mut String) -> Option<f64> {
    if let Some(unscaled) = nearest_unscaled(value, places) {
        return to_double(unscaled, places, text);
    }
    text.clear();
    write!(text, "{value:e}").ok()?;
    let (mantissa, exponent) = text.split_once('e')?;
    let digits = || mantissa.bytes().filter(u8::is_ascii_digit);
    let scale = digits().count() as i32 - 1 - exponent.parse::<i32>().ok()?;
    if scale <= places {
        return None;
    }
    let unscaled = digits().fold(0, |number, digit| number * 10 + i128::from(digit - b'0'));
    let rounded = rescale(
        if value < 0.0 { -unscaled } else { unscaled },
        places - scale,
        rounding,
    )?;
    text.clear();
    write!(text, "{rounded}e{}", -places).ok()?;
    text.parse().ok()
}
