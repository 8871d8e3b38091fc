//! Lengths of time, in microseconds.

use sqlparser::ast::{DateTimeField, Expr, Interval, UnaryOperator, Value};

use crate::error::{ParseError, Result, nearest};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Each unit's name, short forms and length.
const UNITS: [(&str, &[&str], i64); 7] = [
    ("microsecond", &["us"], 1),
    ("millisecond", &["ms"], 1_000),
    ("second", &["s", "sec", "secs"], SECOND),
    ("minute", &["m", "min", "mins"], MINUTE),
    ("hour", &["h"], HOUR),
    ("day", &["d"], DAY),
    ("week", &["w"], 7 * DAY),
];

/// The singular, in lower case, of a word that may follow a number in an `INTERVAL`.
pub(crate) fn interval_unit(word: &str) -> Option<&'static str> {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    let mut names = UNITS.iter().map(|unit| unit.0).chain(["month", "year"]);
    names.find(|name| name.eq_ignore_ascii_case(singular))
}

/// Reads `10 seconds`, `1 day 2 hours`, `1.5s` and the like. The result may be negative.
pub fn parse_duration(text: &str) -> Result<i64> {
    let lower = text.trim().to_lowercase();
    let terms = lower.strip_prefix("interval").unwrap_or(&lower);
    sum_terms(terms.trim_start())
        .map_err(|cause| ParseError::unplaced(format!("'{text}' is not a length of time: {cause}")))
}

/// A length in the largest unit that divides it, as `parse_duration` reads it.
pub(crate) fn spell_duration(micros: i64) -> String {
    let mut units = UNITS.iter().rev();
    let whole = units.find(|unit| micros >= unit.2 && micros % unit.2 == 0);
    let (name, length) = whole.map_or(("second", SECOND), |unit| (unit.0, unit.2));
    let plural = if micros == length { "" } else { "s" };
    format!("{} {name}{plural}", micros / length)
}

/// The length of an `INTERVAL` literal, or of a string that `parse_duration` reads.
pub fn interval_micros(expr: &Expr) -> Result<i64> {
    match expr {
        Expr::Nested(inner) => interval_micros(inner),
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => Ok(interval_micros(expr)?.saturating_neg()),
        Expr::Interval(Interval {
            value,
            leading_field: Some(first),
            ..
        }) => parse_duration(&spell_fields(string(value)?, first)?),
        Expr::Interval(interval) => parse_duration(string(&interval.value)?),
        _ => parse_duration(string(expr)?),
    }
}

fn string(expr: &Expr) -> Result<&str> {
    if let Expr::Value(value) = expr
        && let Value::SingleQuotedString(text) = &value.value
    {
        return Ok(text);
    }
    Err(ParseError::unplaced(format!(
        "expected a length of time, such as INTERVAL '5' SECOND, found {expr}"
    )))
}

/// Spells `1 02:03` from `DAY` as `1 day 02 hour 03 minute`.
fn spell_fields(text: &str, first: &DateTimeField) -> Result<String> {
    let (sign, digits) = match text.trim().strip_prefix('-') {
        Some(digits) => ("-", digits),
        None => ("", text.trim()),
    };
    let first = first.to_string().to_lowercase();
    let mut units = ["year", "month", "day", "hour", "minute", "second"]
        .into_iter()
        .skip_while(|unit| *unit != first);
    let terms: Option<String> = digits
        .split([' ', ':', '-'])
        .map(|amount| Some(format!("{sign}{amount} {} ", units.next()?)))
        .collect();
    terms.ok_or_else(|| ParseError::unplaced(format!("the interval '{text}' has too many fields")))
}

fn sum_terms(mut rest: &str) -> std::result::Result<i64, String> {
    const FORM: &str = "write a number and a unit, as in '10 seconds'";
    if rest == "0" {
        return Ok(0);
    }
    let mut total: i64 = 0;
    loop {
        let (amount, after) = rest.split_at(rest.find(char::is_alphabetic).ok_or(FORM)?);
        let (unit, after) = after.split_at(
            after
                .find(|c: char| !c.is_alphabetic())
                .unwrap_or(after.len()),
        );
        let (digits, scale) = decimal(amount.trim()).ok_or(FORM)?;
        total = digits
            .checked_mul(unit_length(unit)?.into())
            .and_then(|scaled| i64::try_from(scaled / scale).ok())
            .and_then(|term| total.checked_add(term))
            .ok_or("it is too long")?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// A decimal number as a fraction, so that `0.3 seconds` is exact.
fn decimal(text: &str) -> Option<(i128, i128)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let scale = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
    Some((format!("{whole}{fraction}").parse().ok()?, scale))
}

fn unit_length(word: &str) -> std::result::Result<i64, String> {
    let full = interval_unit(word);
    let unit = UNITS
        .iter()
        .find(|(name, short, _)| full == Some(*name) || short.contains(&word));
    unit.map(|unit| unit.2).ok_or_else(|| {
        match (
            full,
            nearest(word, UNITS.iter().map(|unit| format!("{}s", unit.0))),
        ) {
            (Some(name), _) => format!("a {name} has no fixed length; use days"),
            (None, Some(meant)) => format!("unknown unit \"{word}\"; did you mean {meant}?"),
            (None, None) => format!("unknown unit \"{word}\"; units go from microseconds to weeks"),
        }
    })
}
