//! Moving dates and times, the distances between them, and building intervals.

use arrow::datatypes::IntervalMonthDayNano;
use chrono::Datelike;
use rillway_text::*;

use super::{add_interval, add_months, day_of, in_range, on_wall_clock};
use crate::interval::Unit;
use crate::scalar::prelude::*;

const SECONDS: DataType = DataType::Decimal128(18, 6);

pub const FUNCTIONS: &[Function] = &[
    function(
        "date_add|dateadd(date, days)",
        "The date that many days later.",
        |c| move_date(c, i32::checked_add),
    ),
    function(
        "date_sub(date, days)",
        "The date that many days earlier.",
        |c| move_date(c, i32::checked_sub),
    ),
    function(
        "add_months(date, months)",
        "The date that many months later.",
        |c| move_date(c, |days, months| add_months(days, months.into())),
    ),
    function("last_day(date)", "The last day of its month.", |c| {
        move_date(c.or(1, 0), |days, _| {
            add_months(days - date_of(days).day0() as i32, 1).map(|first| first - 1)
        })
    }),
    function(
        "next_day(date, weekday)",
        "The first later date that is a `'Mo'`, `'Tue'`, `'Wednesday'`, ….",
        |c| {
            let c = c.taking(&[DATE, STRING])?;
            let weekday = Compiled::new(&c, 1, weekday)?;
            c.returning(DATE, move |a| {
                let (days, mut weekday) = (a.values::<i32>(0), weekday.rows(a));
                a.numbers(|row| {
                    in_range(days[row].checked_add(
                        (weekday.get(row)? - date_of(days[row]).weekday() as i32 + 6) % 7 + 1,
                    ))
                })
            })
        },
    ),
    function(
        "datediff|date_diff(end, start)",
        "The days from `start` to `end`.",
        |c| {
            c.taking(&[DATE])?.returning(INT, |a| {
                let (end, start) = (a.values::<i32>(0), a.values::<i32>(1));
                a.numbers(|row| in_range(end[row].checked_sub(start[row])))
            })
        },
    ),
    function(
        "months_between(end, start[, round])",
        "The months between them, with a fraction in months of 31 days.",
        |c| {
            let zone = c.zone();
            c.or(2, true)
                .taking(&[timestamp(), timestamp(), BOOLEAN])?
                .returning(DOUBLE, move |a| {
                    let (end, start, round) = (a.values::<i64>(0), a.values::<i64>(1), a.flags(2));
                    a.numbers(|row| {
                        let months =
                            months_between(zone.to_local(end[row]), zone.to_local(start[row]));
                        Ok(Some(if round(row) {
                            (months * 1e8).round() / 1e8
                        } else {
                            months
                        }))
                    })
                })
        },
    ),
    function(
        "timestampadd(unit, count, timestamp)",
        "Adds that many of a unit from `MICROSECOND` to `YEAR`; also `dateadd`.",
        |c| {
            let unit = unit(&c)?;
            let (c, zone) = on_wall_clock(c.coerce(1, &BIGINT)?, 2)?;
            let returns = c.types[2].clone();
            c.returning(returns, move |a| {
                let (counts, instants) = (a.values::<i64>(1), a.values::<i64>(2));
                let add = |count: i64, instant| match unit {
                    Unit::Months(months) => {
                        add_interval(instant, zone, count.checked_mul(months)?, 0, 0)
                    }
                    Unit::Micros(micros) => {
                        let micros = count.checked_mul(micros)?;
                        add_interval(
                            instant,
                            zone,
                            0,
                            micros / MICROS_PER_DAY,
                            micros % MICROS_PER_DAY,
                        )
                    }
                };
                a.numbers(|row| in_range(add(counts[row], instants[row])))
            })
        },
    ),
    function(
        "timestampdiff(unit, start, end)",
        "The whole units from `start` to `end`; also `datediff`.",
        |c| {
            let (unit, zone) = (unit(&c)?, c.zone());
            c.taking(&[STRING, timestamp()])?
                .returning(BIGINT, move |a| {
                    let (start, end) = (a.values::<i64>(1), a.values::<i64>(2));
                    a.numbers(|row| {
                        let (start, end) = (zone.to_local(start[row]), zone.to_local(end[row]));
                        in_range(match unit {
                            Unit::Months(months) => Some(whole_months(start, end) / months),
                            Unit::Micros(micros) => {
                                end.checked_sub(start).map(|elapsed| elapsed / micros)
                            }
                        })
                    })
                })
        },
    ),
    function(
        "make_interval([years, months, weeks, days, hours, minutes, seconds])",
        "An interval of months, days and time.",
        |c| {
            with_zeros(c, 7)
                .taking(&[INT, INT, INT, INT, INT, INT, SECONDS])?
                .returning(CALENDAR, |a| {
                    let ([years, months, weeks, days], time) =
                        ([0, 1, 2, 3].map(|at| a.values::<i32>(at)), time_of(a, 4));
                    let interval = |row: usize| {
                        let months = years[row].checked_mul(12)?.checked_add(months[row])?;
                        let days = weeks[row].checked_mul(7)?.checked_add(days[row])?;
                        Some(IntervalMonthDayNano::new(
                            months,
                            days,
                            (time(row) * 1000).try_into().ok()?,
                        ))
                    };
                    a.numbers(|row| in_range(interval(row)))
                })
        },
    ),
    function(
        "make_dt_interval([days, hours, minutes, seconds])",
        "An INTERVAL DAY TO SECOND.",
        |c| {
            with_zeros(c, 4)
                .taking(&[INT, INT, INT, SECONDS])?
                .returning(DAY_TIME, |a| {
                    let (days, time) = (a.values::<i32>(0), time_of(a, 1));
                    a.numbers(|row| {
                        in_range(
                            i64::try_from(
                                i128::from(days[row]) * i128::from(MICROS_PER_DAY) + time(row),
                            )
                            .ok(),
                        )
                    })
                })
        },
    ),
    function(
        "make_ym_interval([years, months])",
        "An INTERVAL YEAR TO MONTH.",
        |c| {
            with_zeros(c, 2).taking(&[INT])?.returning(YEAR_MONTH, |a| {
                let (years, months) = (a.values::<i32>(0), a.values::<i32>(1));
                a.numbers(|row| {
                    in_range(
                        years[row]
                            .checked_mul(12)
                            .and_then(|whole| whole.checked_add(months[row])),
                    )
                })
            })
        },
    ),
];

fn move_date(c: Call, shift: fn(i32, i32) -> Option<i32>) -> Result<Expr> {
    c.taking(&[DATE, INT])?.returning(DATE, move |a| {
        let (days, counts) = (a.values::<i32>(0), a.values::<i32>(1));
        a.numbers(|row| in_range(shift(days[row], counts[row])))
    })
}

/// 0 for Monday.
fn weekday(name: &str) -> Result<i32, String> {
    let spelt = |day: &&str| {
        [2, 3, day.len()]
            .iter()
            .any(|&length| day[..length].eq_ignore_ascii_case(name))
    };
    WEEKDAYS
        .iter()
        .position(spelt)
        .map(|day| day as i32)
        .ok_or_else(|| format!("'{}' is not a day of the week", excerpt(name)))
}

fn unit(c: &Call) -> Result<Unit> {
    let name = c.literal_text(0)?;
    match Unit::parse(&name) {
        Some(unit) => Ok(unit),
        None => refuse!(
            "{} has no unit {}; the units are YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MILLISECOND and MICROSECOND",
            c.name,
            excerpt(&name)
        ),
    }
}

/// The months since year 0, and the microseconds since the start of the month.
fn month_and_rest(local: i64) -> (i64, i64) {
    let date = date_of(day_of(local));
    (
        i64::from(date.year()) * 12 + i64::from(date.month0()),
        i64::from(date.day0()) * MICROS_PER_DAY + local.rem_euclid(MICROS_PER_DAY),
    )
}

fn whole_months(start: i64, end: i64) -> i64 {
    let (start, end) = (month_and_rest(start), month_and_rest(end));
    let months = end.0 - start.0;
    if (end.1 - start.1).signum() == -months.signum() {
        months - months.signum()
    } else {
        months
    }
}

fn months_between(end: i64, start: i64) -> f64 {
    let ends_month = |local| date_of(day_of(local) + 1).day() == 1;
    let both_last = ends_month(end) && ends_month(start);
    let (end, start) = (month_and_rest(end), month_and_rest(start));
    let whole = both_last || day_of(end.1) == day_of(start.1);
    let seconds = if whole {
        0
    } else {
        end.1 / MICROS_PER_SECOND - start.1 / MICROS_PER_SECOND
    };
    (end.0 - start.0) as f64 + seconds as f64 / (31.0 * 86_400.0)
}

fn with_zeros(c: Call, count: usize) -> Call {
    (0..count).fold(c, |c, at| c.or(at, 0))
}

/// The microseconds in the hours, minutes and seconds that start at argument `first`.
fn time_of(a: &Args, first: usize) -> impl Fn(usize) -> i128 {
    let (hours, minutes, seconds) = (
        a.values::<i32>(first),
        a.values::<i32>(first + 1),
        a.values::<i128>(first + 2),
    );
    move |row| {
        (i128::from(hours[row]) * 60 + i128::from(minutes[row])) * i128::from(MICROS_PER_MINUTE)
            + seconds[row]
    }
}
