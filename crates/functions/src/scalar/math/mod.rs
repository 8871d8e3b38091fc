//! Functions of numbers.

pub mod arithmetic;
pub mod bits;
mod decimal;
pub mod real;
pub mod rounding;

use super::prelude::*;

/// Makes argument `at` a number: a string or a NULL becomes a DOUBLE.
fn numeric(c: Call, at: usize) -> Result<Call> {
    match &c.types[at] {
        DataType::Null | DataType::Utf8 => c.cast(at, &DOUBLE),
        kind if kind.is_unsigned_integer() => c.cast(at, &BIGINT),
        kind if kind.is_numeric() => Ok(c),
        _ => c.mismatch(at, "a number"),
    }
}
