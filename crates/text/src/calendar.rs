//! Units of time, and the proleptic Gregorian calendar.

use chrono::{Datelike, NaiveDate};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
];

const EPOCH_FROM_YEAR_ONE: i32 = 719_163;

/// The date `days` after 1970-01-01, held within the calendar's range of ±262,000 years.
pub fn date_of(days: i32) -> NaiveDate {
    let limit = if days < 0 {
        NaiveDate::MIN
    } else {
        NaiveDate::MAX
    };
    NaiveDate::from_num_days_from_ce_opt(days.saturating_add(EPOCH_FROM_YEAR_ONE)).unwrap_or(limit)
}

pub fn days_of(date: NaiveDate) -> i32 {
    date.num_days_from_ce() - EPOCH_FROM_YEAR_ONE
}

/// A wall-clock reading as microseconds, if every part is in range.
pub(crate) fn local_micros(
    date: NaiveDate,
    [hour, minute, second, micros]: [i64; 4],
) -> Option<i64> {
    if hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let time = ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND + micros;
    i64::from(days_of(date))
        .checked_mul(MICROS_PER_DAY)?
        .checked_add(time)
}

/// The date of a wall-clock reading, and the microseconds since its midnight.
pub(crate) fn split(local: i64) -> (NaiveDate, i64) {
    (
        date_of(local.div_euclid(MICROS_PER_DAY) as i32),
        local.rem_euclid(MICROS_PER_DAY),
    )
}
