//! Intervals as text.

use std::fmt::Write;

use arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use rillway_text::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, parse_decimal,
    write_fraction,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Months(i64),
    Micros(i64),
}

impl Unit {
    pub fn parse(name: &str) -> Option<Unit> {
        let name = name.to_ascii_lowercase();
        Some(match name.strip_suffix('s').unwrap_or(&name) {
            "year" => Unit::Months(12),
            "quarter" => Unit::Months(3),
            "month" => Unit::Months(1),
            "week" => Unit::Micros(7 * MICROS_PER_DAY),
            "day" | "dayofyear" => Unit::Micros(MICROS_PER_DAY),
            "hour" => Unit::Micros(MICROS_PER_HOUR),
            "minute" => Unit::Micros(MICROS_PER_MINUTE),
            "second" => Unit::Micros(MICROS_PER_SECOND),
            "millisecond" => Unit::Micros(1000),
            "microsecond" => Unit::Micros(1),
            _ => return None,
        })
    }
}

/// Each field's name, its size in months or microseconds, and what is written before it.
const FIELDS: [(&str, i64, char); 6] = [
    ("YEAR", 12, ' '),
    ("MONTH", 1, '-'),
    ("DAY", MICROS_PER_DAY, ' '),
    ("HOUR", MICROS_PER_HOUR, ' '),
    ("MINUTE", MICROS_PER_MINUTE, ':'),
    ("SECOND", MICROS_PER_SECOND, ':'),
];
const MONTH: usize = 1;
const DAY: usize = 2;
const SECOND: usize = 5;

#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub months: i32,
    pub micros: i64,
    counts_months: bool,
    /// The places in `FIELDS` of the largest and the smallest unit written.
    fields: Option<(usize, usize)>,
}

impl Interval {
    /// Reads `1 day 2 hours`, or the standard's `INTERVAL '1 02' DAY TO HOUR`.
    pub fn parse(text: &str) -> Option<Interval> {
        if let [_, value, units] = text.split('\'').collect::<Vec<_>>()[..] {
            return Interval::parse_fields(value, units.split_whitespace().next()?);
        }
        let mut words = text
            .split_whitespace()
            .skip_while(|word| word.eq_ignore_ascii_case("interval"))
            .peekable();
        words.peek()?;
        let mut interval = Interval::default();
        while let Some(amount) = words.next() {
            interval.add(amount, Unit::parse(words.next()?)?, 1)?;
        }
        Some(interval)
    }

    /// Reads `1-2` or `1 02:03:04.5`, whose first number counts `leading`.
    pub fn parse_fields(text: &str, leading: &str) -> Option<Interval> {
        let leading = Unit::parse(leading)?;
        let units: &[&str] = match leading {
            Unit::Months(_) => &["year", "month"],
            Unit::Micros(_) => &["day", "hour", "minute", "second"],
        };
        let finer = units
            .iter()
            .filter_map(|name| Unit::parse(name))
            .skip_while(|unit| *unit != leading)
            .skip(1);
        let mut units = std::iter::once(leading).chain(finer);
        let text = text.trim();
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let mut interval = Interval::default();
        for amount in text
            .strip_prefix(['-', '+'])
            .unwrap_or(text)
            .split([' ', ':', '-'])
        {
            interval.add(amount, units.next()?, sign)?;
        }
        Some(interval)
    }

    fn add(&mut self, amount: &str, unit: Unit, sign: i64) -> Option<()> {
        let field = match unit {
            Unit::Months(months) => usize::from(months < 12),
            Unit::Micros(micros) => (DAY..SECOND)
                .find(|&at| micros >= FIELDS[at].1)
                .unwrap_or(SECOND),
        };
        let (first, last) = self.fields.unwrap_or((field, field));
        self.fields = Some((first.min(field), last.max(field)));
        match unit {
            Unit::Months(months) => {
                self.counts_months = true;
                self.months = amount
                    .parse::<i32>()
                    .ok()?
                    .checked_mul((sign * months) as i32)?
                    .checked_add(self.months)?;
            }
            Unit::Micros(micros) => {
                let added = parse_decimal(amount, 25, 6)? * i128::from(sign * micros) / 1_000_000;
                self.micros = i64::try_from(added).ok()?.checked_add(self.micros)?;
            }
        }
        Some(())
    }

    /// The months or microseconds, and the fields that they were written in, unless there are both.
    fn written(self) -> Option<(i64, (usize, usize))> {
        let fields = self.fields?;
        match fields {
            (DAY.., _) => Some((self.micros, fields)),
            (_, ..=MONTH) => Some((self.months.into(), fields)),
            _ => None,
        }
    }

    /// How many of its smallest written unit it holds.
    pub fn count(self) -> Option<i64> {
        self.written()
            .map(|(amount, (_, last))| amount / FIELDS[last].1)
    }

    /// As text, in the units that it was written in.
    pub fn text(self) -> Option<String> {
        let ((amount, fields), mut out) = (self.written()?, String::new());
        write_fields(amount, fields, &mut out);
        Some(out)
    }

    pub fn calendar(self) -> IntervalMonthDayNano {
        let days = (self.micros / MICROS_PER_DAY) as i32;
        IntervalMonthDayNano::new(self.months, days, self.micros % MICROS_PER_DAY * 1000)
    }

    /// The value in the narrowest of the three interval types.
    pub fn scalar(self) -> ScalarValue {
        match (self.counts_months, self.micros) {
            (false, micros) => ScalarValue::DurationMicrosecond(Some(micros)),
            (true, 0) => ScalarValue::IntervalYearMonth(Some(self.months)),
            (true, _) => ScalarValue::IntervalMonthDayNano(Some(self.calendar())),
        }
    }
}

fn sign(negative: bool) -> &'static str {
    if negative { "-" } else { "" }
}

fn write_fields(amount: i64, (first, last): (usize, usize), out: &mut String) {
    out.extend(["INTERVAL '", sign(amount < 0)]);
    let mut rest = amount.unsigned_abs();
    for (at, &(_, size, before)) in FIELDS.iter().enumerate().take(last + 1).skip(first) {
        out.extend((at > first).then_some(before));
        let width = if at > DAY { 2 } else { 1 };
        let _ = write!(out, "{:0width$}", rest / size as u64);
        rest %= size as u64;
    }
    if last == SECOND {
        write_fraction(rest as i64, out);
    }
    out.extend(["' ", FIELDS[first].0]);
    if first != last {
        out.extend([" TO ", FIELDS[last].0]);
    }
}

pub fn write_day_time(micros: i64, out: &mut String) {
    write_fields(micros, (DAY, SECOND), out);
}

pub fn write_year_month(months: i32, out: &mut String) {
    write_fields(months.into(), (0, MONTH), out);
}

pub fn write_calendar(interval: IntervalMonthDayNano, out: &mut String) {
    let (start, micros) = (out.len(), interval.nanoseconds / 1000);
    let counts = [
        (i64::from(interval.months / 12), "years"),
        (i64::from(interval.months % 12), "months"),
        (i64::from(interval.days), "days"),
        (micros / MICROS_PER_HOUR, "hours"),
        (micros / MICROS_PER_MINUTE % 60, "minutes"),
    ];
    for (count, unit) in counts.into_iter().filter(|(count, _)| *count != 0) {
        let _ = write!(out, "{count} {unit} ");
    }
    let rest = micros % MICROS_PER_MINUTE;
    if rest != 0 || out.len() == start {
        let _ = write!(out, "{}{}", sign(rest < 0), rest.abs() / MICROS_PER_SECOND);
        write_fraction(rest.abs() % MICROS_PER_SECOND, out);
        out.push_str(" seconds ");
    }
    out.pop();
}
