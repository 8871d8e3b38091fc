//! Timestamps as ISO 8601 text and as epoch numbers.

use std::cell::Cell;
use std::io::Write;

use chrono::{DateTime, Datelike, FixedOffset, Utc};
use chrono_tz::Tz;
use rillway_text::{
    MICROS_PER_DAY, MICROS_PER_SECOND, Zone, date_of, parse_decimal, parse_local_timestamp,
    parse_timestamp,
};
use smallvec::SmallVec;

/// What a timestamp that is written as a number counts since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl EpochUnit {
    /// The power of ten that turns this unit into microseconds.
    fn scale(self) -> i8 {
        match self {
            Self::Seconds => 6,
            Self::Milliseconds => 3,
            Self::Microseconds => 0,
            Self::Nanoseconds => -3,
        }
    }

    /// `None` for a time that no calendar can show, which suggests the wrong unit.
    pub(crate) fn parse(self, number: &[u8]) -> Option<i64> {
        if let Some(count) = crate::columns::scalar::parse(number) {
            return self.micros(count);
        }
        let micros = parse_decimal(std::str::from_utf8(number).ok()?, 19, self.scale())?
            .try_into()
            .ok()?;
        is_in_calendar(micros).then_some(micros)
    }

    /// Like `parse`, for a whole number.
    #[inline]
    pub(crate) fn micros(self, count: i64) -> Option<i64> {
        let micros = match self {
            Self::Seconds => count.checked_mul(MICROS_PER_SECOND)?,
            Self::Milliseconds => count.checked_mul(1000)?,
            Self::Microseconds => count,
            Self::Nanoseconds => count.div_euclid(1000),
        };
        is_in_calendar(micros).then_some(micros)
    }

    #[inline]
    pub(crate) fn count(self, micros: i64) -> i128 {
        match self {
            Self::Seconds => micros.div_euclid(MICROS_PER_SECOND).into(),
            Self::Milliseconds => micros.div_euclid(1000).into(),
            Self::Microseconds => micros.into(),
            Self::Nanoseconds => i128::from(micros) * 1000,
        }
    }
}

#[inline]
pub(crate) fn is_in_calendar(micros: i64) -> bool {
    const FIRST: i64 = DateTime::<Utc>::MIN_UTC.timestamp_micros();
    const LAST: i64 = DateTime::<Utc>::MAX_UTC.timestamp_micros();
    (FIRST..=LAST).contains(&micros)
}

/// Reads timestamps as a cast does. Neighbouring rows mostly share their minute and offset, and
/// then only the seconds are read.
pub(crate) struct TimeParser {
    /// `None` reads a wall clock, and ignores an offset.
    zone: Option<Zone>,
    last: Option<Minute>,
}

struct Minute {
    /// Such as `2026-01-31T10:00`.
    text: [u8; 16],
    offset: SmallVec<[u8; 8]>,
    start: i64,
}

impl TimeParser {
    pub fn new(zone: Option<Tz>) -> Self {
        Self {
            zone: zone.map(Zone::from),
            last: None,
        }
    }

    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Option<i64> {
        let Some((minute, micros, offset)) = split_at_seconds(text) else {
            return self.parse_whole(text);
        };
        if let Some(last) = &self.last
            && last.text == *minute
            && last.offset.iter().eq(offset)
        {
            return Some(last.start + micros);
        }
        let time = self.parse_whole(text)?;
        self.last = Some(Minute {
            text: *minute,
            offset: offset.into(),
            start: time - micros,
        });
        Some(time)
    }

    fn parse_whole(&self, text: &[u8]) -> Option<i64> {
        let text = std::str::from_utf8(text)
            .ok()
            .filter(|text| has_month(text))?;
        match self.zone {
            Some(zone) => parse_timestamp(text, zone),
            None => parse_local_timestamp(text),
        }
    }
}

/// A cast takes a bare number for a year. In a record it is more likely a count of days or seconds.
pub(crate) fn has_month(text: &str) -> bool {
    text.bytes().skip(1).any(|byte| byte == b'-')
}

/// Splits `2026-01-31T10:00:07.5Z` into its minute, the microseconds past it, and its offset.
#[inline]
fn split_at_seconds(text: &[u8]) -> Option<(&[u8; 16], i64, &[u8])> {
    const WEIGHTS: [i64; 6] = [100_000, 10_000, 1000, 100, 10, 1];
    let (minute @ [.., b':', _, _], [b':', tens @ b'0'..=b'5', units @ b'0'..=b'9', rest @ ..]) =
        text.split_first_chunk::<16>()?
    else {
        return None;
    };
    let mut micros = i64::from((tens - b'0') * 10 + (units - b'0')) * MICROS_PER_SECOND;
    let [b'.', fraction @ ..] = rest else {
        return Some((minute, micros, rest));
    };
    let mut digits = 0;
    while let Some(digit @ b'0'..=b'9') = fraction.get(digits) {
        micros += i64::from(digit - b'0') * WEIGHTS.get(digits).unwrap_or(&0);
        digits += 1;
    }
    Some((minute, micros, &fraction[digits..]))
}

/// Writes `2026-01-31T10:00:00.000Z`, with six digits where three would lose some.
/// A time beyond the calendar is written as its count of microseconds.
pub(crate) fn write_timestamp(micros: i64, zone: Option<Tz>, out: &mut Vec<u8>) {
    let offset = zone.map(|zone| Zone::from(zone).offset_at(micros));
    let local = micros.saturating_add(i64::from(offset.unwrap_or(0)) * MICROS_PER_SECOND);
    if !is_in_calendar(micros) || !is_in_calendar(local) {
        return out.extend_from_slice(itoa::Buffer::new().format(micros).as_bytes());
    }
    write_day(local.div_euclid(MICROS_PER_DAY) as i32, out);
    let time = local.rem_euclid(MICROS_PER_DAY);
    let seconds = (time / MICROS_PER_SECOND) as u32;
    write_field::<2>(b'T', seconds / 3600, out);
    write_field::<2>(b':', seconds / 60 % 60, out);
    write_field::<2>(b':', seconds % 60, out);
    match (time % MICROS_PER_SECOND) as u32 {
        fraction if fraction % 1000 == 0 => write_field::<3>(b'.', fraction / 1000, out),
        fraction => write_field::<6>(b'.', fraction, out),
    }
    match offset.and_then(FixedOffset::east_opt) {
        Some(offset) if offset.local_minus_utc() == 0 => out.push(b'Z'),
        Some(offset) => write!(out, "{offset}").expect("a Vec takes any write"),
        None => {}
    }
}

/// Neighbouring rows mostly share their day, so the last one's text is kept.
fn write_day(days: i32, out: &mut Vec<u8>) {
    thread_local!(static LAST: Cell<(i32, [u8; 10])> = const { Cell::new((0, *b"1970-01-01")) });
    let (last, text) = LAST.get();
    if last == days {
        return out.extend_from_slice(&text);
    }
    let (start, day) = (out.len(), date_of(days));
    if !(1000..=9999).contains(&day.year()) {
        return write!(out, "{day}").expect("a Vec takes any write");
    }
    out.extend_from_slice(itoa::Buffer::new().format(day.year()).as_bytes());
    write_field::<2>(b'-', day.month(), out);
    write_field::<2>(b'-', day.day(), out);
    if let Some(text) = out[start..].first_chunk::<10>() {
        LAST.set((days, *text));
    }
}

fn write_field<const DIGITS: usize>(separator: u8, mut value: u32, out: &mut Vec<u8>) {
    let mut digits = [0; DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
    out.push(separator);
    out.extend_from_slice(&digits);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_written_in_their_zone_and_day() {
        for (micros, zone, expected) in [
            (-1, None, "1969-12-31T23:59:59.999999"),
            (-1000, Some(Tz::UTC), "1969-12-31T23:59:59.999Z"),
            (
                -1000,
                Some(Tz::Asia__Kolkata),
                "1970-01-01T05:29:59.999+05:30",
            ),
            (i64::MAX, Some(Tz::UTC), "9223372036854775807"),
        ] {
            let mut out = Vec::new();
            write_timestamp(micros, zone, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }

    #[test]
    fn text_without_an_offset_is_in_the_zone() {
        let mut berlin = TimeParser::new(Some(Tz::Europe__Berlin));
        for (text, expected) in [
            ("2024-01-05", "2024-01-04T23:00:00.000Z"),
            ("2024-07-05 06:07", "2024-07-05T04:07:00.000Z"),
            (
                "2024-07-05 06:07:08.123456789",
                "2024-07-05T04:07:08.123456Z",
            ),
            ("2024-07-05 06:07:08-0130", "2024-07-05T07:37:08.000Z"),
            ("2024-03-31T02:30:00", "2024-03-31T01:30:00.000Z"),
            ("2024-10-27T02:30:00", "2024-10-27T00:30:00.000Z"),
        ] {
            let mut out = Vec::new();
            write_timestamp(
                berlin.parse(text.as_bytes()).unwrap(),
                Some(Tz::UTC),
                &mut out,
            );
            assert_eq!(String::from_utf8(out).unwrap(), expected, "{text}");
        }
        for text in [
            "",
            "45356",
            "2023-02-29",
            "2024-01-01 24:00",
            "2024-01-01 10:00:61",
            "2024-01-01 10:00x",
        ] {
            assert_eq!(berlin.parse(text.as_bytes()), None, "{text}");
        }
    }
}
