//! Dates and timestamps to and from text, counts since 1970, parts and zones.

use chrono::NaiveDate;
use rillway_text::{MICROS_PER_DAY, MICROS_PER_MINUTE, MICROS_PER_SECOND, Pattern, Zone, days_of};

use super::{in_range, on_wall_clock};
use crate::cast::convert_expr;
use crate::scalar::prelude::*;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub const FUNCTIONS: &[Function] = &[
    function(
        "to_timestamp|to_timestamp_ltz(value[, pattern])",
        "Reads a timestamp by a pattern, or casts.",
        |c| read(c, timestamp()),
    ),
    function(
        "try_to_timestamp(value[, pattern])",
        "The same, or NULL if it does not parse.",
        |c| read(c, timestamp()),
    ),
    function(
        "to_timestamp_ntz(value[, pattern])",
        "Reads a TIMESTAMP_NTZ.",
        |c| read(c, TIMESTAMP_NTZ),
    ),
    function(
        "to_date(value[, pattern])",
        "Reads a date by a pattern, or casts.",
        |c| read(c, DATE),
    ),
    function(
        "try_to_date(value[, pattern])",
        "The same, or NULL if it does not parse.",
        |c| read(c, DATE),
    ),
    function(
        "date_format|to_char(timestamp, pattern)",
        "Writes it by a pattern.",
        date_format,
    ),
    function(
        "unix_timestamp|to_unix_timestamp(value[, pattern])",
        "Seconds since 1970, of a time, of text, or with no argument of now.",
        |c| {
            let instant = read(c.clone().or(1, DEFAULT_PATTERN), timestamp())?;
            count(c.on(vec![instant])?, MICROS_PER_SECOND, |micros, unit| {
                micros / unit
            })
        },
    ),
    function(
        "from_unixtime(seconds[, pattern])",
        "Writes seconds since 1970 as text.",
        |c| {
            let c = c.or(1, DEFAULT_PATTERN).coerce(0, &BIGINT)?;
            c.other(
                "date_format",
                vec![c.other("timestamp_seconds", vec![c.arg(0)])?, c.arg(1)],
            )
        },
    ),
    function(
        "timestamp_seconds(seconds)",
        "The timestamp that long after 1970; fractions count.",
        |c| {
            let c = if c.types[0].is_numeric() {
                c
            } else {
                c.taking(&[DOUBLE])?
            };
            if c.types[0].is_integer() {
                instant(c, MICROS_PER_SECOND)
            } else {
                Ok(c.cast(0, &timestamp())?.arg(0))
            }
        },
    ),
    function(
        "timestamp_millis(millis)",
        "The timestamp that long after 1970.",
        |c| instant(c, 1000),
    ),
    function(
        "timestamp_micros(micros)",
        "The timestamp that long after 1970.",
        |c| instant(c, 1),
    ),
    function(
        "unix_seconds(timestamp)",
        "Whole seconds since 1970.",
        |c| count(c, MICROS_PER_SECOND, i64::div_euclid),
    ),
    function(
        "unix_millis(timestamp)",
        "Whole milliseconds since 1970.",
        |c| count(c, 1000, i64::div_euclid),
    ),
    function("unix_micros(timestamp)", "Microseconds since 1970.", |c| {
        count(c, 1, i64::div_euclid)
    }),
    function("unix_date(date)", "Days since 1970.", |c| {
        relabel(c, DATE, INT)
    }),
    function(
        "date_from_unix_date(days)",
        "The date that many days after 1970-01-01.",
        |c| relabel(c, INT, DATE),
    ),
    function(
        "from_utc_timestamp(timestamp, zone)",
        "Shifts a time in UTC to the wall clock of a zone.",
        |c| in_zone(c, Zone::to_local),
    ),
    function(
        "to_utc_timestamp(timestamp, zone)",
        "Shifts the wall clock of a zone to UTC.",
        |c| in_zone(c, Zone::to_instant),
    ),
    function(
        "convert_timezone(from, to[, timestamp])",
        "Moves a TIMESTAMP_NTZ between zones; `(to, timestamp)` starts from the session's.",
        |c| {
            let from = if c.len() == 3 {
                c.arg(0)
            } else {
                lit(c.timezone.name())
            };
            let reading = c
                .clone()
                .coerce(c.len() - 1, &TIMESTAMP_NTZ)?
                .arg(c.len() - 1);
            let utc = in_zone(
                c.on(vec![reading, from])?.named("to_utc_timestamp"),
                Zone::to_instant,
            )?;
            in_zone(
                c.on(vec![utc, c.arg(c.len() - 2)])?
                    .named("from_utc_timestamp"),
                Zone::to_local,
            )
        },
    ),
    function(
        "make_date(year, month, day)",
        "The date with these parts.",
        |c| {
            c.taking(&[INT])?.returning(DATE, |a| {
                let parts = [0, 1, 2].map(|at| a.values::<i32>(at));
                a.numbers(|row| match date(parts.each_ref().map(|part| part[row])) {
                    None => Err(failure!(
                        "make_date: there is no date {}-{}-{}",
                        parts[0][row],
                        parts[1][row],
                        parts[2][row]
                    )),
                    days => Ok(days),
                })
            })
        },
    ),
    function(
        "make_timestamp|make_timestamp_ltz(year, month, day, hour, minute, second[, zone])",
        "The timestamp with these parts.",
        make_timestamp,
    ),
    function(
        "try_make_timestamp(year, month, day, hour, minute, second[, zone])",
        "The same, or NULL if there is none.",
        make_timestamp,
    ),
    function(
        "make_timestamp_ntz(year, month, day, hour, minute, second)",
        "The TIMESTAMP_NTZ with these parts.",
        make_timestamp,
    ),
];

/// Neighbouring rows mostly have the same text, which is then copied.
fn date_format(c: Call) -> Result<Expr> {
    let (c, zone) = on_wall_clock(c.coerce(1, &STRING)?, 0)?;
    let pattern = Compiled::new(&c, 1, Pattern::new)?;
    let period = (c.constant_text(1)).and_then(|text| Pattern::new(&text).ok()?.period());
    c.returning(STRING, move |a| {
        let (instants, mut pattern) = (a.values::<i64>(0), pattern.rows(a));
        let (mut last_period, mut last_text) = (0..0_i64, 0..0_usize);
        a.texts(|row, out| {
            let timed = period.map(|period| (zone.to_local(instants[row]), period));
            if timed.is_some_and(|(local, _)| last_period.contains(&local)) {
                out.extend_from_within(last_text.clone());
                return Ok(true);
            }
            let start = out.len();
            pattern.get(row)?.format(instants[row], zone, out);
            if let Some((local, period)) = timed {
                let past = local.rem_euclid(period);
                last_period = local.saturating_sub(past)..local.saturating_add(period - past);
                last_text = start..out.len();
            }
            Ok(true)
        })
    })
}

fn read(c: Call, to: DataType) -> Result<Expr> {
    let lenient = c.name.starts_with("try_");
    if c.len() == 1 || is_datetime(&c.types[0]) {
        let c = if to == DATE && c.types[0].is_numeric() {
            c.cast(0, &STRING)?
        } else {
            c
        };
        return convert_expr(c.arg(0), &c.types[0], &to, c.timezone, lenient);
    }
    let c = c.taking(&[STRING])?;
    let pattern = Compiled::new(&c, 1, Pattern::new)?;
    let zone = (to != TIMESTAMP_NTZ).then(|| c.zone());
    let instant = c.clone().returning(if zone.is_some() { timestamp() } else { TIMESTAMP_NTZ }, move |a| {
        let (text, written, mut pattern) = (a.text(0), a.text(1), pattern.rows(a));
        a.numbers(|row| {
            let pattern = pattern.get(row)?;
            match zone.map_or_else(|| pattern.parse_local(&text[row]), |zone| pattern.parse(&text[row], zone)) {
                None if !lenient => Err(failure!(
                    "'{}' is not a time in the pattern '{}'; correct it, or use try_to_timestamp to get NULL instead",
                    excerpt(&text[row]),
                    &written[row]
                )),
                instant => Ok(instant),
            }
        })
    })?;
    Ok(c.on(vec![instant])?.cast(0, &to)?.arg(0))
}

fn instant(c: Call, unit: i64) -> Result<Expr> {
    c.taking(&[BIGINT])?.returning(timestamp(), move |a| {
        let counts = a.values::<i64>(0);
        a.numbers(|row| in_range(counts[row].checked_mul(unit)))
    })
}

fn count(
    c: Call,
    unit: i64,
    divide: impl Fn(i64, i64) -> i64 + Send + Sync + 'static,
) -> Result<Expr> {
    c.taking(&[timestamp()])?.returning(BIGINT, move |a| {
        let instants = a.values::<i64>(0);
        a.numbers(|row| Ok(Some(divide(instants[row], unit))))
    })
}

fn relabel(c: Call, from: DataType, to: DataType) -> Result<Expr> {
    c.taking(&[from])?
        .returning(to, |a| Ok(arrow::compute::cast(&a.array(0)?, &a.returns)?))
}

fn zone(name: &str) -> Result<Zone, String> {
    Zone::parse(name).ok_or_else(|| {
        format!(
            "unknown time zone '{}'; write a region such as 'Europe/Paris', or '+01:00'",
            excerpt(name)
        )
    })
}

fn in_zone(c: Call, shift: fn(Zone, i64) -> i64) -> Result<Expr> {
    let (c, _) = on_wall_clock(c.coerce(1, &STRING)?, 0)?;
    let (zone, returns) = (Compiled::new(&c, 1, zone)?, c.types[0].clone());
    c.returning(returns, move |a| {
        let (instants, mut zone) = (a.values::<i64>(0), zone.rows(a));
        a.numbers(|row| Ok(Some(shift(*zone.get(row)?, instants[row]))))
    })
}

fn date([year, month, day]: [i32; 3]) -> Option<i32> {
    NaiveDate::from_ymd_opt(year, month as u32, day as u32).map(days_of)
}

fn make_timestamp(c: Call) -> Result<Expr> {
    let lenient = c.name.starts_with("try_");
    let (returns, default) = if c.name.ends_with("_ntz") {
        (TIMESTAMP_NTZ, "UTC")
    } else {
        (timestamp(), c.timezone.name())
    };
    let c =
        c.or(6, default)
            .taking(&[INT, INT, INT, INT, INT, DataType::Decimal128(16, 6), STRING])?;
    let zone = Compiled::new(&c, 6, zone)?;
    c.returning(returns, move |a| {
        let (parts, seconds, mut zone) = ([0, 1, 2, 3, 4].map(|at| a.values::<i32>(at)), a.values::<i128>(5), zone.rows(a));
        a.numbers(|row| {
            let [year, month, day, hour, minute] = parts.each_ref().map(|part| part[row]);
            let micros = seconds[row] as i64;
            let valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..=MICROS_PER_MINUTE).contains(&micros);
            match date([year, month, day]).filter(|_| valid) {
                Some(days) => {
                    let time = i64::from(hour * 60 + minute) * MICROS_PER_MINUTE + micros;
                    Ok(Some(zone.get(row)?.to_instant(i64::from(days) * MICROS_PER_DAY + time)))
                }
                None if lenient => Ok(None),
                None => Err(failure!(
                    "there is no time {year}-{month}-{day} {hour}:{minute}:{}; use try_make_timestamp to get NULL instead",
                    micros / MICROS_PER_SECOND
                )),
            }
        })
    })
}
