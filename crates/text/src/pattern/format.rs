//! Writes a timestamp by a pattern.

use chrono::{Datelike, NaiveDate};

use super::{Pattern, Token};
use crate::calendar::split;
use crate::number::write_padded;
use crate::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS, WEEKDAYS, Zone,
};

struct Moment {
    instant: i64,
    zone: Zone,
    date: NaiveDate,
    /// Microseconds since midnight.
    time: i64,
}

impl Pattern {
    /// Appends `instant` as it reads in `zone`.
    pub fn format(&self, instant: i64, zone: Zone, out: &mut String) {
        let (date, time) = split(zone.to_local(instant));
        Moment {
            instant,
            zone,
            date,
            time,
        }
        .write(&self.0, out);
    }

    /// A length of wall-clock time, counted from 1970, throughout which the text stays the same.
    /// `None` if it shows a zone or a fraction of a second.
    pub fn period(&self) -> Option<i64> {
        period(&self.0)
    }
}

fn period(tokens: &[Token]) -> Option<i64> {
    tokens.iter().try_fold(MICROS_PER_DAY, |least, token| {
        Some(least.min(match token {
            Token::Literal(_) => MICROS_PER_DAY,
            Token::Optional(inner) => period(inner)?,
            Token::Field { letter, .. } => match *letter {
                b'G' | b'y' | b'Q' | b'q' | b'M' | b'L' | b'D' | b'd' | b'F' | b'E' => {
                    MICROS_PER_DAY
                }
                b'a' | b'H' | b'K' | b'h' | b'k' => MICROS_PER_HOUR,
                b'm' => MICROS_PER_MINUTE,
                b's' => MICROS_PER_SECOND,
                _ => return None,
            },
        }))
    })
}

impl Moment {
    fn write(&self, tokens: &[Token], out: &mut String) {
        for token in tokens {
            match token {
                Token::Literal(text) => out.push_str(text),
                Token::Optional(inner) => self.write(inner, out),
                &Token::Field { letter, width } => match self.number(letter, width) {
                    Some(value) => write_padded(value, width, out),
                    None => self.write_name(letter, width, out),
                },
            }
        }
    }

    fn number(&self, letter: u8, width: usize) -> Option<i64> {
        let hour = self.time / MICROS_PER_HOUR;
        Some(match letter {
            b'y' if width == 2 => self.date.year().rem_euclid(100).into(),
            b'y' => self.date.year().into(),
            b'Q' | b'q' if width <= 2 => self.date.quarter().into(),
            b'M' | b'L' if width <= 2 => self.date.month().into(),
            b'D' => self.date.ordinal().into(),
            b'd' => self.date.day().into(),
            b'F' => (self.date.day0() % 7 + 1).into(),
            b'H' => hour,
            b'K' => hour % 12,
            b'h' => (hour + 11) % 12 + 1,
            b'k' => (hour + 23) % 24 + 1,
            b'm' => self.time / MICROS_PER_MINUTE % 60,
            b's' => self.time / MICROS_PER_SECOND % 60,
            b'S' => self.time % MICROS_PER_SECOND * 1000 / 10_i64.pow(9 - width as u32),
            _ => return None,
        })
    }

    fn write_name(&self, letter: u8, width: usize, out: &mut String) {
        let pick = |short, long| if width == 4 { long } else { short };
        let shortened = |name: &'static str| pick(&name[..3], name);
        let quarter = self.date.quarter() as usize - 1;
        out.push_str(match letter {
            b'M' | b'L' => shortened(MONTHS[self.date.month0() as usize]),
            b'E' => shortened(WEEKDAYS[self.date.weekday() as usize]),
            b'a' if self.time < 12 * MICROS_PER_HOUR => "AM",
            b'a' => "PM",
            b'G' if self.date.year() > 0 => pick("AD", "Anno Domini"),
            b'G' => pick("BC", "Before Christ"),
            b'Q' | b'q' => pick(
                ["Q1", "Q2", "Q3", "Q4"][quarter],
                ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"][quarter],
            ),
            _ => return self.write_zone(letter, width, out),
        });
    }

    fn write_zone(&self, letter: u8, width: usize, out: &mut String) {
        let offset = self.zone.offset_at(self.instant);
        match (letter, width, self.zone) {
            (b'V', _, Zone::Region(region)) => out.push_str(region.name()),
            (b'V' | b'z', ..) => match self.zone.abbreviation(self.instant) {
                Some(name) => out.push_str(&name),
                None => write_offset(offset, 2, Some(":"), out),
            },
            (b'O', ..) | (b'Z', 4, _) => {
                out.push_str("GMT");
                match (offset, width) {
                    (0, _) => {}
                    (_, 1) => write_offset(offset, 1, (offset % 3600 != 0).then_some(":"), out),
                    _ => write_offset(offset, 2, Some(":"), out),
                }
            }
            (b'X', ..) | (b'Z', 5, _) if offset == 0 => out.push('Z'),
            (b'X' | b'x', 1, _) => write_offset(offset, 2, (offset % 3600 != 0).then_some(""), out),
            (b'X' | b'x', 3, _) | (_, 5, _) => write_offset(offset, 2, Some(":"), out),
            _ => write_offset(offset, 2, Some(""), out),
        }
    }
}

/// Appends the sign and hours, and the minutes if there is a separator to put before them.
fn write_offset(seconds: i32, hour_digits: usize, separator: Option<&str>, out: &mut String) {
    out.push(if seconds < 0 { '-' } else { '+' });
    let minutes = i64::from(seconds.abs() / 60);
    write_padded(minutes / 60, hour_digits, out);
    if let Some(separator) = separator {
        out.push_str(separator);
        write_padded(minutes % 60, 2, out);
    }
}
