//! Numbers as Java reads and writes them.

use std::fmt::{Debug, UpperExp, Write};
use std::str::FromStr;

use crate::trim;

/// Appends `value` with at least `width` digits.
#[inline]
pub(crate) fn write_padded(value: i64, width: usize, out: &mut String) {
    // Most fields of a date or a time.
    if width == 2 && (0..100).contains(&value) {
        out.push(char::from(b'0' + value as u8 / 10));
        out.push(char::from(b'0' + value as u8 % 10));
        return;
    }
    if value < 0 {
        out.push('-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    for _ in digits.len()..width {
        out.push('0');
    }
    out.push_str(digits);
}

/// Appends `1.0`, `0.001`, `1.0E7`, `1.0E-4`, `NaN` or `-Infinity`.
pub fn write_double(value: f64, out: &mut String) {
    write_shortest(value, out);
}

pub fn write_float(value: f32, out: &mut String) {
    write_shortest(value, out);
}

fn write_shortest<T: Copy + Debug + UpperExp + Into<f64>>(value: T, out: &mut String) {
    let wide: f64 = value.into();
    let start = out.len();
    // Writing to a String cannot fail.
    if wide.is_infinite() {
        out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else if wide.is_nan() || wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        let _ = write!(out, "{value:?}");
    } else {
        let _ = write!(out, "{value:E}");
        if !out[start..].contains('.')
            && let Some(at) = out.rfind('E')
        {
            out.insert_str(at, ".0");
        }
    }
}

/// Reads a float, with an optional `d` or `f` after it, or `NaN`, `Inf` or `Infinity` in any case.
pub fn parse_float<T: FromStr>(text: &str) -> Option<T> {
    let text = trim(text);
    text.parse().ok().or_else(|| {
        let bare = text.strip_suffix(['d', 'D', 'f', 'F'])?;
        bare.ends_with(|c: char| c.is_ascii_digit() || c == '.')
            .then(|| bare.parse().ok())?
    })
}

/// Appends a decimal with exactly `scale` digits after the point.
pub fn write_decimal(unscaled: i128, scale: i8, out: &mut String) {
    if unscaled < 0 {
        out.push('-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs());
    let scale = scale.max(0) as usize;
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
}

/// Reads a number, rounding halves away from zero. `None` if it is malformed or does not fit.
pub fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let text = trim(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (unsigned, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let mut wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut value: i128 = 0;
    for digit in digits().map(|byte| i128::from(byte - b'0')) {
        if wanted <= 0 {
            value = value.checked_add(i128::from(wanted == 0 && digit >= 5))?;
            break;
        }
        value = value.checked_mul(10)?.checked_add(digit)?;
        wanted -= 1;
    }
    if wanted > 0 && value != 0 {
        value = value.checked_mul(10_i128.checked_pow(wanted.try_into().ok()?)?)?;
    }
    (value < 10_i128.checked_pow(precision.into())?).then_some(if text.starts_with('-') {
        -value
    } else {
        value
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_look_like_javas() {
        for (value, expected) in [
            (1.0, "1.0"),
            (1e7, "1.0E7"),
            (-1.5e-4, "-1.5E-4"),
            (0.001, "0.001"),
        ] {
            let mut out = String::new();
            write_double(value, &mut out);
            assert_eq!(out, expected);
        }
    }

    #[test]
    fn decimals_round_half_up_and_must_fit() {
        assert_eq!(parse_decimal("-1.005", 5, 2), Some(-101));
        assert_eq!(parse_decimal("12e2", 6, 2), Some(120_000));
        assert_eq!(parse_decimal("5e-9", 5, 2), Some(0));
        assert_eq!(parse_decimal("999.995", 5, 2), None);
        assert_eq!(parse_decimal(".", 5, 2), None);
    }
}
