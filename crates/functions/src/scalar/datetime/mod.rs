//! Functions of dates, timestamps and intervals.

mod clock;
pub mod convert;
pub mod operators;
pub mod parts;
pub mod shift;

use chrono::{Months, NaiveDate};
use rillway_text::{MICROS_PER_DAY, Zone, date_of, days_of};

pub use clock::{now, reads_clock};
pub use operators::DAYS_BETWEEN;

use super::prelude::*;

/// Makes argument `at` a timestamp, and gives the zone in which its wall clock is read.
fn on_wall_clock(c: Call, at: usize) -> Result<(Call, Zone)> {
    if c.types[at] == TIMESTAMP_NTZ {
        return Ok((c, Zone::UTC));
    }
    let zone = c.zone();
    Ok((c.coerce(at, &timestamp())?, zone))
}

fn day_of(local: i64) -> i32 {
    local.div_euclid(MICROS_PER_DAY) as i32
}

/// A day past the end of the month becomes its last.
fn add_months(days: i32, months: i64) -> Option<i32> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    let shift = if months < 0 {
        NaiveDate::checked_sub_months
    } else {
        NaiveDate::checked_add_months
    };
    shift(date_of(days), count).map(days_of)
}

/// Adds months and days on the wall clock, and then elapsed time.
pub fn add_interval(instant: i64, zone: Zone, months: i64, days: i64, micros: i64) -> Option<i64> {
    if (months, days) == (0, 0) {
        return instant.checked_add(micros);
    }
    let local = zone.to_local(instant);
    let day = i64::from(add_months(day_of(local), months)?).checked_add(days)?;
    let moved = day
        .checked_mul(MICROS_PER_DAY)?
        .checked_add(local.rem_euclid(MICROS_PER_DAY))?;
    zone.to_instant_near(moved, instant).checked_add(micros)
}

/// For results that must exist.
fn in_range<T>(result: Option<T>) -> Result<Option<T>> {
    result
        .map(Some)
        .ok_or_else(|| failure!("the resulting date, time or interval is out of range"))
}
