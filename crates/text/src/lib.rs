//! Spark's text forms of numbers, dates and timestamps, shared by casts, functions and formats.
//!
//! Timestamps are microseconds since 1970 and dates are days since 1970.

mod calendar;
mod clock;
mod number;
mod pattern;
mod timestamp;
mod zone;

pub use calendar::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS, WEEKDAYS,
    date_of, days_of,
};
pub use clock::{micros_since_epoch, now_micros};
pub use number::{parse_decimal, parse_float, write_decimal, write_double, write_float};
pub use pattern::Pattern;
pub use timestamp::{
    parse_date, parse_local_timestamp, parse_timestamp, write_date, write_fraction, write_timestamp,
};
pub use zone::Zone;

/// Strips the spaces and control characters that Spark ignores around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c <= ' ' || c == '\x7f')
}
