//! Numbers laid out as text, and the parts of URLs.

use std::fmt::Write;

use datafusion_spark::function::{string as spark, url};

use super::url::parse_url;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function(
        "format_string|printf(format[, value, ...])",
        "Java's `String.format`.",
        |c| {
            as_java_prints(limit_widths(c.coerce(0, &STRING)?)?)?
                .library(spark::format_string(), STRING)
        },
    ),
    function(
        "format_number(number, places)",
        "With commas between thousands, as in `12,345.68`.",
        |c| {
            let c = c.coerce(1, &INT)?;
            let exact = as_decimal(&c.types[0]).is_some()
                && c.constant(1).is_some_and(|places| places >= 0.into());
            let number = if exact {
                c.other("bround", c.args.clone())?
            } else {
                c.clone().coerce(0, &DOUBLE)?.arg(0)
            };
            let c = c.on(vec![number, c.arg(1)])?;
            if exact { c.cast(0, &STRING)? } else { c }.returning(STRING, format_number)
        },
    ),
    function(
        "parse_url(url, part[, key])",
        "`HOST`, `PATH`, `QUERY`, `REF`, `PROTOCOL`, `FILE`, `AUTHORITY` or `USERINFO`; or one key of the query.",
        parse_url,
    ),
    function(
        "try_parse_url(url, part[, key])",
        "The same, or NULL for a malformed URL.",
        parse_url,
    ),
    function("url_encode(str)", "In form encoding.", |c| {
        c.taking(&[STRING])?.library(url::url_encode(), STRING)
    }),
    function("url_decode(str)", "Out of form encoding.", |c| {
        c.taking(&[STRING])?.library(url::url_decode(), STRING)
    }),
    function(
        "try_url_decode(str)",
        "The same, or NULL for malformed text.",
        |c| c.taking(&[STRING])?.library(url::try_url_decode(), STRING),
    ),
];

/// The number is a DOUBLE, or the text of an exact one that is already rounded.
fn format_number(a: &mut Args) -> Result<ArrayRef> {
    const MOST_PLACES: usize = 340;
    let exact = (*a.column(0).0.data_type() == STRING).then(|| a.text(0));
    let doubles = exact.is_none().then(|| a.values::<f64>(0));
    let (places, mut plain) = (a.values::<i32>(1), String::new());
    a.texts(|row, out| {
        let Ok(places) = usize::try_from(places[row]).map(|places| places.min(MOST_PLACES)) else {
            return Ok(false);
        };
        plain.clear();
        plain.extend(exact.as_ref().map(|exact| &exact[row]));
        if let Some(doubles) = &doubles {
            let _ = write!(plain, "{:.places$}", doubles[row]);
        }
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        for (at, digit) in whole.char_indices() {
            out.push(digit);
            if digit.is_ascii_digit() && (whole.len() - at) % 3 == 1 && at + 1 < whole.len() {
                out.push(',');
            }
        }
        Ok(places == 0 || write!(out, ".{fraction:0<places$}").is_ok())
    })
}

/// The library pads to any width that a format asks for.
fn limit_widths(mut c: Call) -> Result<Call> {
    match c.constant_text(0) {
        Some(format) => check_widths(&format)?,
        None => {
            c.args[0] = c.on(vec![c.arg(0)])?.returning(STRING, |a| {
                let formats = a.text(0);
                a.slices(|row| check_widths(&formats[row]).map(|()| Some(&formats[row])))
            })?;
        }
    }
    Ok(c)
}

fn check_widths(format: &str) -> Result<()> {
    const MAX_WIDTH: u32 = 10_000;
    let mut rest = format;
    while let Some((_, specifier)) = rest.split_once('%') {
        let ends = |c: char| c.is_ascii_alphabetic() || c == '%';
        let flags;
        (flags, rest) = specifier.split_once(ends).unwrap_or((specifier, ""));
        let mut numbers = flags.split(|c: char| !c.is_ascii_digit());
        if numbers.any(|n| !n.is_empty() && !n.parse().is_ok_and(|n: u32| n <= MAX_WIDTH)) {
            return Err(failure!(
                "format_string has a width or a precision over the limit of {MAX_WIDTH}"
            ));
        }
    }
    Ok(())
}

/// Prepares the values that the library would print unlike Java: a `%s` is cast to text, and a
/// `%f` is rounded half up.
fn as_java_prints(mut c: Call) -> Result<Call> {
    let format = c
        .constant_text(0)
        .filter(|format| !format.contains(['$', '<']))
        .unwrap_or_default();
    let format = format.replace("%%", "").replace("%n", "");
    for (at, specifier) in format.split('%').enumerate().take(c.len()).skip(1) {
        let (flags, conversion) =
            specifier.split_at(specifier.find(char::is_alphabetic).unwrap_or(0));
        if conversion.starts_with(['s', 'S']) {
            c = c.cast(at, &STRING)?;
        } else if conversion.starts_with('f') && c.types[at].is_floating() {
            let places: i32 = flags
                .split_once('.')
                .and_then(|(_, places)| places.parse().ok())
                .unwrap_or(6);
            let rounded = c.other("round", vec![c.arg(at), lit(places)])?;
            let signed = with_sign_of(c.on(vec![rounded, c.arg(at)])?)?;
            (c.args[at], c.types[at]) = (signed, DOUBLE);
        }
    }
    Ok(c)
}

/// The first argument with the sign of the second: `round` never gives -0.0, but Java prints it.
fn with_sign_of(c: Call) -> Result<Expr> {
    let c = c.named("copysign").taking(&[DOUBLE])?;
    c.returning(DOUBLE, |a| {
        let (values, signs) = (a.values::<f64>(0), a.values::<f64>(1));
        a.numbers(|row| Ok(Some(values[row].copysign(signs[row]))))
    })
}
