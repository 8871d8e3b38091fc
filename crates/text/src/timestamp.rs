//! Dates and timestamps as `CAST` reads and writes them.

use chrono::{Datelike, NaiveDate};

use crate::calendar::{local_micros, split};
use crate::number::write_padded;
use crate::{MICROS_PER_SECOND, Zone, date_of, days_of, trim};

/// The unread end of a text.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a str);

impl Cursor<'_> {
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.0.as_bytes().first() == Some(&byte);
        if found {
            self.0 = &self.0[1..];
        }
        found
    }

    /// Reads as many digits as there are, from `min` up to `max` (at most 18).
    #[inline]
    pub fn number(&mut self, min: usize, max: usize) -> Option<i64> {
        let (mut value, mut count) = (0, 0);
        for digit in self.0.bytes().take(max).take_while(u8::is_ascii_digit) {
            value = value * 10 + i64::from(digit - b'0');
            count += 1;
        }
        self.0 = &self.0[count..];
        (count >= min).then_some(value)
    }

    pub fn digits_ahead(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// Reads up to `max` digits after a decimal point, as whole microseconds.
    pub fn fraction(&mut self, max: usize) -> i64 {
        let count = self.digits_ahead().min(max);
        let kept = count.min(6);
        let micros = self.number(0, kept).unwrap_or(0) * 10_i64.pow(6 - kept as u32);
        self.0 = &self.0[count - kept..];
        micros
    }

    /// Reads `yyyy[-M[-d]]`. Only a full date may have more text after it.
    fn date(&mut self) -> Option<NaiveDate> {
        let negative = !self.eat(b'+') && self.eat(b'-');
        let year = self.number(4, 7)? as i32;
        let mut month_and_day = [1; 2];
        for part in &mut month_and_day {
            if !self.0.is_empty() {
                self.eat(b'-').then_some(())?;
                *part = self.number(1, 2)? as u32;
            }
        }
        NaiveDate::from_ymd_opt(
            if negative { -year } else { year },
            month_and_day[0],
            month_and_day[1],
        )
    }

    fn time_separator(&mut self) -> bool {
        self.eat(b' ') || self.eat(b'T')
    }
}

/// Reads `yyyy[-M[-d[ anything]]]`.
pub fn parse_date(text: &str) -> Option<i32> {
    let mut cursor = Cursor(trim(text));
    let date = cursor.date()?;
    (cursor.0.is_empty() || cursor.time_separator()).then(|| days_of(date))
}

/// Reads `yyyy[-M[-d[ H[:m[:s[.fraction][zone]]]]]]`, in `zone` unless the text names its own.
pub fn parse_timestamp(text: &str, zone: Zone) -> Option<i64> {
    let (local, named) = parse_reading(text)?;
    Some(named.unwrap_or(zone).to_instant(local))
}

/// Reads the same forms as `parse_timestamp`, and ignores any zone.
pub fn parse_local_timestamp(text: &str) -> Option<i64> {
    parse_reading(text).map(|(local, _)| local)
}

fn parse_reading(text: &str) -> Option<(i64, Option<Zone>)> {
    let mut cursor = Cursor(trim(text));
    let date = cursor.date()?;
    let mut time = [0; 4];
    for (at, part) in time.iter_mut().take(3).enumerate() {
        if !cursor.0.is_empty() {
            let separated = if at == 0 {
                cursor.time_separator()
            } else {
                cursor.eat(b':')
            };
            separated.then_some(())?;
            *part = cursor.number(1, 2)?;
        }
    }
    if cursor.eat(b'.') {
        time[3] = cursor.fraction(usize::MAX);
    }
    let zone = if cursor.0.is_empty() {
        None
    } else {
        Some(Zone::parse(cursor.0.trim_start())?)
    };
    Some((local_micros(date, time)?, zone))
}

/// Appends `yyyy-MM-dd`.
pub fn write_date(days: i32, out: &mut String) {
    let date = date_of(days);
    if date.year() > 9999 {
        out.push('+');
    }
    write_padded(date.year().into(), 4, out);
    for part in [date.month(), date.day()] {
        out.push('-');
        write_padded(part.into(), 2, out);
    }
}

/// Appends `yyyy-MM-dd HH:mm:ss`, and any fraction.
pub fn write_timestamp(instant: i64, zone: Zone, out: &mut String) {
    let (date, time) = split(zone.to_local(instant));
    write_date(days_of(date), out);
    let seconds = time / MICROS_PER_SECOND;
    for (separator, part) in [
        (' ', seconds / 3600),
        (':', seconds / 60 % 60),
        (':', seconds % 60),
    ] {
        out.push(separator);
        write_padded(part, 2, out);
    }
    write_fraction(time % MICROS_PER_SECOND, out);
}

/// Appends a fraction of a second with its point and no trailing zeros, or nothing for zero.
pub fn write_fraction(micros: i64, out: &mut String) {
    if micros != 0 {
        out.push('.');
        write_padded(micros, 6, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_utc(text: &str, zone: &str) -> Option<String> {
        let mut out = String::new();
        write_timestamp(
            parse_timestamp(text, Zone::parse(zone)?)?,
            Zone::UTC,
            &mut out,
        );
        Some(out)
    }

    #[test]
    fn reads_short_and_zoned_forms() {
        for (text, expected) in [
            ("2024", "2024-01-01 00:00:00"),
            (" 2024-3-5T6:7 ", "2024-03-05 06:07:00"),
            (
                "2024-03-05 06:07:08.1234567-0130",
                "2024-03-05 07:37:08.123456",
            ),
            ("1969-12-31 23:59:59.5Z", "1969-12-31 23:59:59.5"),
        ] {
            assert_eq!(in_utc(text, "UTC").as_deref(), Some(expected));
        }
        for text in [
            "",
            "24-03-05",
            "2024-02-30",
            "2024-03-05 24:00",
            "2024-03-05 06:07:08 é",
        ] {
            assert_eq!(in_utc(text, "UTC"), None, "{text}");
        }
    }

    #[test]
    fn clock_changes_take_the_earlier_offset() {
        let new_york = |text| in_utc(text, "America/New_York").unwrap();
        assert_eq!(new_york("2024-03-10 02:30"), "2024-03-10 07:30:00");
        assert_eq!(new_york("2024-11-03 01:30"), "2024-11-03 05:30:00");
    }
}
