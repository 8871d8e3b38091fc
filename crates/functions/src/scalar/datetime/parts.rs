//! Taking a part of a date or a time, and cutting off the smaller parts.

use chrono::{Datelike, NaiveDate};
use rillway_text::*;

use super::{day_of, on_wall_clock};
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("year(date)", "The year.", |c| {
        of_date(c, |date| date.year())
    }),
    function("quarter(date)", "The quarter, 1 to 4.", |c| {
        of_date(c, |date| date.quarter() as i32)
    }),
    function("month(date)", "The month, 1 to 12.", |c| {
        of_date(c, |date| date.month() as i32)
    }),
    function("day|dayofmonth(date)", "The day of the month.", |c| {
        of_date(c, |date| date.day() as i32)
    }),
    function("dayofyear(date)", "The day of the year, from 1.", |c| {
        of_date(c, |date| date.ordinal() as i32)
    }),
    function("dayofweek(date)", "1 for Sunday to 7 for Saturday.", |c| {
        of_date(c, |date| date.weekday().number_from_sunday() as i32)
    }),
    function("weekday(date)", "0 for Monday to 6 for Sunday.", |c| {
        of_date(c, |date| date.weekday() as i32)
    }),
    function("weekofyear(date)", "The ISO week.", |c| {
        of_date(c, |date| date.iso_week().week() as i32)
    }),
    function("dayname(date)", "`Mon` to `Sun`.", |c| {
        c.other("date_format", vec![c.arg(0), lit("E")])
    }),
    function("monthname(date)", "`Jan` to `Dec`.", |c| {
        c.other("date_format", vec![c.arg(0), lit("MMM")])
    }),
    function("hour(timestamp)", "The hour, 0 to 23.", |c| {
        of_time(c, MICROS_PER_HOUR, 24)
    }),
    function("minute(timestamp)", "The minute.", |c| {
        of_time(c, MICROS_PER_MINUTE, 60)
    }),
    function("second(timestamp)", "The whole second.", |c| {
        of_time(c, MICROS_PER_SECOND, 60)
    }),
    function(
        "date_part|datepart(field, value)",
        "`extract(field FROM value)`, of a date, a timestamp or an interval.",
        date_part,
    ),
    function(
        "date_trunc(unit, timestamp)",
        "The start of its `YEAR`, `QUARTER`, `MONTH`, `WEEK`, `DAY`, `HOUR`, `MINUTE`, `SECOND` or `MILLISECOND`.",
        |c| {
            let c = c.taking(&[STRING, timestamp()])?;
            let (unit, zone) = (Compiled::new(&c, 0, Truncation::new)?, c.zone());
            c.returning(timestamp(), move |a| {
                let (mut unit, instants) = (unit.rows(a), a.values::<i64>(1));
                a.numbers(|row| {
                    let local = zone.to_local(instants[row]);
                    Ok(match *unit.get(row)? {
                        Truncation::Time(micros) => Some(zone.to_instant_near(
                            local.saturating_sub(local.rem_euclid(micros)),
                            instants[row],
                        )),
                        Truncation::Day => Some(
                            zone.to_instant(local.saturating_sub(local.rem_euclid(MICROS_PER_DAY))),
                        ),
                        larger => larger
                            .first_day(day_of(local))
                            .map(|day| zone.to_instant(i64::from(day) * MICROS_PER_DAY)),
                    })
                })
            })
        },
    ),
    function(
        "trunc(date, unit)",
        "The first day of its `YEAR`, `QUARTER`, `MONTH` or `WEEK`.",
        |c| {
            let c = c.taking(&[DATE, STRING])?;
            let unit = Compiled::new(&c, 1, Truncation::new)?;
            c.returning(DATE, move |a| {
                let (days, mut unit) = (a.values::<i32>(0), unit.rows(a));
                a.numbers(|row| Ok(unit.get(row)?.first_day(days[row])))
            })
        },
    ),
];

fn of_date(c: Call, part: fn(NaiveDate) -> i32) -> Result<Expr> {
    c.taking(&[DATE])?.returning(INT, move |a| {
        let days = a.values::<i32>(0);
        a.numbers(|row| Ok(Some(part(date_of(days[row])))))
    })
}

fn of_time(c: Call, unit: i64, cycle: i64) -> Result<Expr> {
    let (c, zone) = on_wall_clock(c, 0)?;
    c.returning(INT, move |a| {
        let instants = a.values::<i64>(0);
        a.numbers(|row| {
            Ok(Some(
                zone.to_local(instants[row])
                    .div_euclid(unit)
                    .rem_euclid(cycle) as i32,
            ))
        })
    })
}

fn date_part(c: Call) -> Result<Expr> {
    let field = c.literal_text(0)?.to_lowercase();
    let part = match field.as_str() {
        "year" | "y" | "years" | "yr" | "yrs" => "year",
        "yearofweek" | "isoyear" => "yearofweek",
        "quarter" | "qtr" => "quarter",
        "month" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "day" | "d" | "days" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "dayofweek_iso" | "dow_iso" | "isodow" => "dayofweek_iso",
        "doy" | "dayofyear" => "dayofyear",
        "hour" | "h" | "hours" | "hr" | "hrs" => "hour",
        "minute" | "m" | "min" | "mins" | "minutes" => "minute",
        "second" | "s" | "sec" | "seconds" | "secs" => "exact_second",
        _ => refuse!(
            "cannot extract {}; the fields are YEAR, YEAROFWEEK, QUARTER, MONTH, WEEK, DAY, DAYOFWEEK, DAYOFWEEK_ISO, DOY, HOUR, MINUTE and SECOND",
            excerpt(&field)
        ),
    };
    let c = c.on(vec![c.arg(1)])?.named(part);
    match part {
        _ if is_interval(&c.types[0]) => of_interval(c),
        "yearofweek" => of_date(c, |date| date.iso_week().year()),
        "dayofweek_iso" => of_date(c, |date| date.weekday().number_from_monday() as i32),
        "exact_second" => {
            let (c, zone) = on_wall_clock(c, 0)?;
            exact_second(c, move |instant| {
                zone.to_local(instant).rem_euclid(MICROS_PER_MINUTE)
            })
        }
        _ => c.other(part, c.args.clone()),
    }
}

fn exact_second(c: Call, micros: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Result<Expr> {
    c.returning(DataType::Decimal128(8, 6), move |a| {
        let values = a.values::<i64>(0);
        a.numbers(|row| Ok(Some(i128::from(micros(values[row])))))
    })
}

fn of_interval(c: Call) -> Result<Expr> {
    // Cast to a number, an interval counts seconds or months.
    let (unit, cycle) = match (c.name, &c.types[0]) {
        ("exact_second", &DAY_TIME) => return exact_second(c, |micros| micros % MICROS_PER_MINUTE),
        ("day", &DAY_TIME) => (86_400, None),
        ("hour", &DAY_TIME) => (3600, Some(24)),
        ("minute", &DAY_TIME) => (60, Some(60)),
        ("year", &YEAR_MONTH) => (12, None),
        ("month", &YEAR_MONTH) => (1, Some(12)),
        (_, kind) => refuse!("cannot extract this field from an {}", type_name(kind)),
    };
    let mut part = c.other("div", vec![c.clone().cast(0, &BIGINT)?.arg(0), lit(unit)])?;
    if let Some(cycle) = cycle {
        part = c.other("mod", vec![part, lit(cycle)])?;
    }
    c.other(if cycle.is_some() { "tinyint" } else { "int" }, vec![part])
}

#[derive(Clone, Copy)]
enum Truncation {
    Months(u32),
    Week,
    Day,
    Time(i64),
    /// Gives NULL, as in Spark.
    Unknown,
}

impl Truncation {
    fn new(unit: &str) -> Result<Truncation, String> {
        Ok(match unit.to_ascii_lowercase().as_str() {
            "year" | "yyyy" | "yy" => Truncation::Months(12),
            "quarter" => Truncation::Months(3),
            "month" | "mm" | "mon" => Truncation::Months(1),
            "week" => Truncation::Week,
            "day" | "dd" => Truncation::Day,
            "hour" => Truncation::Time(MICROS_PER_HOUR),
            "minute" => Truncation::Time(MICROS_PER_MINUTE),
            "second" => Truncation::Time(MICROS_PER_SECOND),
            "millisecond" => Truncation::Time(1000),
            "microsecond" => Truncation::Time(1),
            _ => Truncation::Unknown,
        })
    }

    /// Only for units larger than a day.
    fn first_day(self, days: i32) -> Option<i32> {
        let date = date_of(days);
        match self {
            Truncation::Months(size) => {
                NaiveDate::from_ymd_opt(date.year(), date.month0() / size * size + 1, 1)
                    .map(days_of)
            }
            Truncation::Week => Some(days_of(date) - date.weekday() as i32),
            _ => None,
        }
    }
}
