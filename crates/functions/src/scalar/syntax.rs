//! Literals and casts.

use datafusion::logical_expr::Cast;
use rillway_text::{MICROS_PER_DAY, parse_decimal};

use super::prelude::*;
use crate::cast::convert_expr;
use crate::interval::Interval;

pub const FUNCTIONS: &[Function] = &[
    function("__number(digits[, type])", "", |c| {
        match c.constant_text(1) {
            Some(kind) => Ok(c.cast(0, &parse_type(&kind)?)?.arg(0)),
            None => number(&c.literal_text(0)?).map(lit),
        }
    }),
    function("__interval(text[, unit])", "", |c| {
        Ok(lit(interval(&c)?.scalar()))
    }),
    function("__interval_text(text[, unit])", "", |c| {
        interval(&c).map(|span| lit(span.text().map_or(span.scalar(), ScalarValue::from)))
    }),
    function("__interval_count(text[, unit])", "", |c| {
        interval(&c).map(|span| lit(span.count().map_or(span.scalar(), ScalarValue::from)))
    }),
    function("__cast|__try_cast(value, type)", "", cast),
    function("__named(value, name)", "", |c| Ok(c.arg(0))),
    function(
        "__generate(name, outer, ...)",
        "",
        crate::generator::generate,
    ),
    function(
        "boolean|tinyint|smallint|int|bigint|float|double|decimal|string|binary|date|timestamp(value)",
        "A cast to the type of that name.",
        |c| Ok(c.clone().cast(0, &parse_type(c.name)?)?.arg(0)),
    ),
    function("typeof(value)", "The name of the type.", |c| {
        Ok(lit(type_name(&c.types[0])
            .to_lowercase()
            .replace(": ", ":")
            .replace(", ", ",")))
    }),
    function("current_timezone()", "The session's zone.", |c| {
        Ok(lit(c.timezone.name()))
    }),
];

/// A whole number takes the narrowest of INT, BIGINT and DECIMAL. One with an exponent is a DOUBLE.
fn number(digits: &str) -> Result<ScalarValue> {
    if let Ok(whole) = digits.parse::<i64>() {
        return Ok(i32::try_from(whole).map_or(whole.into(), ScalarValue::from));
    }
    if digits.contains(['e', 'E']) {
        return match digits.parse::<f64>() {
            Ok(value) if value.is_finite() => Ok(value.into()),
            _ => refuse!("the number {} does not fit in DOUBLE", excerpt(digits)),
        };
    }
    let scale = digits
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len());
    let significant = digits
        .bytes()
        .filter(u8::is_ascii_digit)
        .skip_while(|&digit| digit == b'0')
        .count();
    let precision = significant.max(scale).max(1);
    match parse_decimal(digits, MAX_PRECISION, scale as i8) {
        Some(value) if precision <= MAX_PRECISION.into() => Ok(ScalarValue::Decimal128(
            Some(value),
            precision as u8,
            scale as i8,
        )),
        _ => refuse!(
            "the number {} has more than {MAX_PRECISION} digits; add E0 to make it a DOUBLE",
            excerpt(digits)
        ),
    }
}

fn interval(c: &Call) -> Result<Interval> {
    let text = c.literal_text(0)?;
    let parsed = match c.constant_text(1) {
        Some(unit) => Interval::parse_fields(&text, &unit),
        None => Interval::parse(&text),
    };
    match parsed {
        Some(interval) => Ok(interval),
        None => refuse!(
            "'{}' is not a valid interval; write INTERVAL '90' MINUTE or INTERVAL '1 day 2 hours'",
            excerpt(&text)
        ),
    }
}

fn cast(c: Call) -> Result<Expr> {
    let to = parse_type(&c.literal_text(1)?)?;
    let lenient = c.name == "__try_cast";
    // The difference of two dates counts days, though its type is shared with those that count seconds.
    if (to.is_numeric() || to == STRING)
        && matches!(&c.args[0], Expr::ScalarFunction(inner) if inner.name() == super::datetime::DAYS_BETWEEN)
    {
        let days = c
            .on(vec![c.arg(0)])?
            .named("whole_days")
            .returning(BIGINT, |a| {
                let micros = a.values::<i64>(0);
                a.numbers(|row| Ok(Some(micros[row] / MICROS_PER_DAY)))
            })?;
        if to == STRING {
            return c.other("concat", vec![lit("INTERVAL '"), days, lit("' DAY")]);
        }
        return convert_expr(days, &BIGINT, &to, c.timezone, lenient);
    }
    Ok(
        match convert_expr(c.arg(0), &c.types[0], &to, c.timezone, lenient)? {
            // Beside a decimal, a literal counts only its own digits, but a cast counts all of its type's.
            whole @ Expr::Literal(..) if to.is_integer() => {
                Expr::Cast(Cast::new(Box::new(whole), to))
            }
            converted => converted,
        },
    )
}
