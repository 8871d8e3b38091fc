//! `CAST` and `try_cast`, by Spark's ANSI rules.

mod nested;
mod number;
mod text;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit::Microsecond;
use chrono_tz::Tz;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, lit};
use rillway_text::{MICROS_PER_DAY, Zone};

pub use number::{Rounding, fits, nearest_unscaled, rescale, to_double};

use crate::bind::{Args, Kernel};
use crate::error::{excerpt, failure, refuse};
use crate::types::{DAY_TIME, YEAR_MONTH, is_datetime, is_interval, type_name};

/// An expression that casts `expr`, of any type, to `to`.
pub fn cast(expr: Expr, to: DataType, timezone: Tz) -> Expr {
    cast_kernel(expr, to, timezone, false)
}

/// Casts an array, failing at the first value that does not convert.
pub fn cast_array(array: &ArrayRef, to: &DataType, timezone: Tz) -> Result<ArrayRef> {
    Converter {
        zone: timezone.into(),
        lenient: false,
    }
    .convert(array, to)
}

/// Casts an array, with NULL for each value that does not convert.
pub(crate) fn try_cast_array(array: &ArrayRef, to: &DataType, timezone: Tz) -> Result<ArrayRef> {
    Converter {
        zone: timezone.into(),
        lenient: true,
    }
    .convert(array, to)
}

/// Whether `CAST` allows this pair of types.
pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    let counts = |interval: &DataType, number: &DataType| {
        [DAY_TIME, YEAR_MONTH].contains(interval) && number.is_numeric() && !number.is_floating()
    };
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (_, Utf8) => true,
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => {
            can_cast(from.data_type(), to.data_type())
        }
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from
                    .iter()
                    .zip(to)
                    .all(|(from, to)| can_cast(from.data_type(), to.data_type()))
        }
        (Utf8, _) => !to.is_nested() && *to != Null,
        (Boolean | Timestamp(_, Some(_)), other) | (other, Boolean | Timestamp(_, Some(_)))
            if other.is_numeric() =>
        {
            true
        }
        _ if !is_spark_type(from) || !is_spark_type(to) => arrow::compute::can_cast_types(from, to),
        _ => {
            (from.is_numeric() && to.is_numeric())
                || (is_datetime(from) && is_datetime(to))
                || counts(from, to)
                || counts(to, from)
        }
    }
}

/// Casts a bound expression in the cheapest way. With `lenient`, a bad value becomes NULL.
pub(crate) fn convert_expr(
    expr: Expr,
    from: &DataType,
    to: &DataType,
    timezone: Tz,
    lenient: bool,
) -> Result<Expr> {
    if from == to {
        return Ok(expr);
    }
    if !can_cast(from, to) {
        refuse!("cannot cast {} to {}", type_name(from), type_name(to));
    }
    let converter = Converter {
        zone: timezone.into(),
        lenient,
    };
    if let Some(Ok(value)) = expr
        .as_literal()
        .map(|value| converter.convert(&value.to_array()?, to))
    {
        return Ok(lit(ScalarValue::try_from_array(&value, 0)?));
    }
    // The optimizer can see through its own cast, which is right wherever nothing can fail.
    if number::always_fits(from, to) {
        return Ok(Expr::Cast(Cast::new(Box::new(expr), to.clone())));
    }
    Ok(cast_kernel(expr, to.clone(), timezone, lenient))
}

fn cast_kernel(expr: Expr, to: DataType, timezone: Tz, lenient: bool) -> Expr {
    let name = format!(
        "{}cast_as_{}",
        if lenient { "try_" } else { "" },
        type_name(&to).to_lowercase()
    );
    let converter = Converter {
        zone: timezone.into(),
        lenient,
    };
    Kernel::new(
        &name,
        to,
        timezone,
        Box::new(move |a| converter.convert(&a.array(0)?, &a.returns)),
    )
    .call(vec![expr])
}

fn is_spark_type(kind: &DataType) -> bool {
    matches!(
        kind,
        Null | Boolean
            | Float32
            | Float64
            | Decimal128(..)
            | Utf8
            | Binary
            | Date32
            | Timestamp(Microsecond, _)
    ) || matches!(
        kind,
        List(_) | Map(..) | Struct(_) | Duration(Microsecond) | Interval(_)
    ) || kind.is_signed_integer()
}

#[derive(Clone, Copy)]
struct Converter {
    zone: Zone,
    lenient: bool,
}

impl Converter {
    fn convert(self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = array.data_type();
        let converted = match (from, to) {
            _ if from == to => return Ok(array.clone()),
            (Null, _) => return Ok(new_null_array(to, array.len())),
            _ if !can_cast(from, to) => {
                return Err(failure!(
                    "cannot cast {} to {}",
                    type_name(from),
                    type_name(to)
                ));
            }
            (LargeUtf8 | Utf8View, _) => {
                return self.convert(&arrow::compute::cast(array, &Utf8)?, to);
            }
            (Dictionary(_, values), _) => {
                return self.convert(&arrow::compute::cast(array, values)?, to);
            }
            _ if !is_spark_type(from) || !is_spark_type(to) => arrow::compute::cast(array, to)?,
            (List(_) | Map(..) | Struct(_), _) => return nested::convert(self, array, to),
            (_, Utf8) => return text::write(array, self.zone),
            (Utf8, _) => text::read(array, to, self.zone)?,
            _ if is_datetime(from) && is_datetime(to) => self.convert_datetime(array, to)?,
            _ => number::convert(array, to)?,
        };
        if self.lenient || converted.null_count() == array.logical_null_count() {
            return Ok(converted);
        }
        let row = (0..array.len())
            .find(|&row| array.is_valid(row) && converted.is_null(row))
            .unwrap_or(0);
        let text = self.convert(&array.slice(row, 1), &Utf8)?;
        let (value, to) = (excerpt(text.as_string::<i32>().value(0)), type_name(to));
        Err(match from {
            Utf8 => failure!(
                "'{value}' is not a valid {to}; correct the value, or use try_cast to get NULL instead"
            ),
            _ if is_interval(from) => failure!("{value} does not fit in {to}; use a wider type"),
            _ => failure!(
                "{value} does not fit in {to}; use a wider type, or try_cast to get NULL instead"
            ),
        })
    }

    fn convert_datetime(self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let zone_of = |kind: &DataType| {
            if matches!(kind, Timestamp(_, Some(_))) {
                self.zone
            } else {
                Zone::UTC
            }
        };
        let (source, target) = (zone_of(array.data_type()), zone_of(to));
        let a = Args::of(array, to);
        if *array.data_type() == Date32 {
            let days = a.values::<i32>(0);
            return a.numbers(|row| {
                Ok(i64::from(days[row])
                    .checked_mul(MICROS_PER_DAY)
                    .map(|at| target.to_instant(at)))
            });
        }
        let micros = a.values::<i64>(0);
        match to {
            Date32 => a.numbers(|row| {
                Ok(Some(
                    source.to_local(micros[row]).div_euclid(MICROS_PER_DAY) as i32,
                ))
            }),
            _ if source == target => a.numbers(|row| Ok(Some(micros[row]))),
            _ => a.numbers(|row| Ok(Some(target.to_instant(source.to_local(micros[row]))))),
        }
    }
}
