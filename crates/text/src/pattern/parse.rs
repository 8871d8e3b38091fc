//! Reads a timestamp by a pattern.

use chrono::NaiveDate;

use super::{Pattern, Token};
use crate::calendar::local_micros;
use crate::timestamp::Cursor;
use crate::zone::parse_offset;
use crate::{MONTHS, WEEKDAYS, Zone};

/// What has been read so far. Missing parts are those of 1970-01-01 00:00:00.
#[derive(Clone, Copy)]
struct Parts {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: Option<i64>,
    before_christ: bool,
    /// Hour, minute, second and microsecond.
    time: [i64; 4],
    afternoon: bool,
    zone: Option<Zone>,
}

impl Pattern {
    /// The instant that the whole of `text` denotes, in `zone` unless it names its own.
    pub fn parse(&self, text: &str, zone: Zone) -> Option<i64> {
        let (local, named) = self.parse_reading(text)?;
        Some(named.unwrap_or(zone).to_instant(local))
    }

    /// The wall-clock reading in `text`, whatever zone it names.
    pub fn parse_local(&self, text: &str) -> Option<i64> {
        self.parse_reading(text).map(|(local, _)| local)
    }

    fn parse_reading(&self, text: &str) -> Option<(i64, Option<Zone>)> {
        let mut cursor = Cursor(text);
        let mut parts = Parts {
            year: 1970,
            month: 1,
            day: 1,
            day_of_year: None,
            before_christ: false,
            time: [0; 4],
            afternoon: false,
            zone: None,
        };
        parts.read(&self.0, &mut cursor)?;
        cursor.0.is_empty().then_some(())?;
        let year = if parts.before_christ {
            1 - parts.year
        } else {
            parts.year
        } as i32;
        let date = match parts.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day as u32),
            None => NaiveDate::from_ymd_opt(year, parts.month as u32, parts.day as u32),
        };
        if parts.afternoon && parts.time[0] < 12 {
            parts.time[0] += 12;
        }
        Some((local_micros(date?, parts.time)?, parts.zone))
    }
}

impl Parts {
    fn read(&mut self, tokens: &[Token], cursor: &mut Cursor) -> Option<()> {
        for (at, token) in tokens.iter().enumerate() {
            match token {
                Token::Literal(text) => eat_word(cursor, text).then_some(())?,
                Token::Optional(inner) => {
                    let (mut parts, mut rest) = (*self, *cursor);
                    if parts.read(inner, &mut rest).is_some() {
                        (*self, *cursor) = (parts, rest);
                    }
                }
                &Token::Field { letter, width } => match digits(letter, width) {
                    Some((min, max)) if min == max => {
                        self.set(letter, width, cursor.number(min, max)?)?
                    }
                    Some((min, max)) => {
                        let spare = cursor
                            .digits_ahead()
                            .saturating_sub(reserved(&tokens[at + 1..]));
                        self.set(letter, width, cursor.number(min, max.min(spare))?)?;
                    }
                    None => self.read_other(letter, width, cursor)?,
                },
            }
        }
        Some(())
    }

    #[inline]
    fn set(&mut self, letter: u8, width: usize, value: i64) -> Option<()> {
        match letter {
            b'y' => self.year = if width == 2 { 2000 + value } else { value },
            b'M' | b'L' => self.month = value,
            b'd' => self.day = value,
            b'D' => self.day_of_year = Some(value),
            b'H' => self.time[0] = value,
            b'K' if value < 12 => self.time[0] = value,
            b'h' if (1..=12).contains(&value) => self.time[0] = value % 12,
            b'k' if (1..=24).contains(&value) => self.time[0] = value % 24,
            b'm' => self.time[1] = value,
            b's' => self.time[2] = value,
            _ => return None,
        }
        Some(())
    }

    fn read_other(&mut self, letter: u8, width: usize, cursor: &mut Cursor) -> Option<()> {
        let mut one_of = |names: &[&str]| {
            let length = |name: &str| {
                if width == 4 {
                    name.len()
                } else {
                    name.len().min(3)
                }
            };
            names
                .iter()
                .position(|name| eat_word(cursor, &name[..length(name)]))
        };
        match letter {
            b'M' | b'L' => self.month = one_of(&MONTHS)? as i64 + 1,
            b'E' => _ = one_of(&WEEKDAYS)?,
            b'a' => self.afternoon = one_of(&["AM", "PM"])? == 1,
            b'G' => self.before_christ = one_of(&["AD", "BC"])? == 1,
            b'S' if cursor.digits_ahead() > 0 => self.time[3] = cursor.fraction(width),
            b'V' | b'z' | b'O' => self.zone = Some(read_zone_name(cursor)?),
            b'Z' if width == 4 => self.zone = Some(read_zone_name(cursor)?),
            b'X' | b'x' | b'Z' => self.zone = Some(read_offset(letter, width, cursor)?),
            _ => return None,
        }
        Some(())
    }
}

/// The least and most digits of a whole-number field.
#[inline]
fn digits(letter: u8, width: usize) -> Option<(usize, usize)> {
    match (letter, width) {
        (b'y', 1 | 3) => Some((width, 6)),
        (b'y', _) => Some((width, width)),
        (b'D', _) => Some((width, 3)),
        (b'M' | b'L' | b'd' | b'H' | b'h' | b'K' | b'k' | b'm' | b's', 1 | 2) => Some((width, 2)),
        _ => None,
    }
}

/// The digits that a field of variable width leaves for the fixed ones straight after it.
fn reserved(following: &[Token]) -> usize {
    let fixed_width = |token: &Token| match *token {
        Token::Field { letter, width } => digits(letter, width).filter(|(min, max)| min == max),
        _ => None,
    };
    following
        .iter()
        .map_while(fixed_width)
        .map(|(width, _)| width)
        .sum()
}

#[inline]
fn eat_word(cursor: &mut Cursor, word: &str) -> bool {
    match cursor.0.split_at_checked(word.len()) {
        Some((head, rest)) if head.eq_ignore_ascii_case(word) => {
            cursor.0 = rest;
            true
        }
        _ => false,
    }
}

fn read_zone_name(cursor: &mut Cursor) -> Option<Zone> {
    let length = cursor
        .0
        .bytes()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(byte))
        .count();
    let (name, rest) = cursor.0.split_at(length);
    cursor.0 = rest;
    Zone::parse(match name {
        "EDT" => "-04",
        "CDT" => "-05",
        "MDT" => "-06",
        "PDT" => "-07",
        "CEST" => "+02",
        _ => name,
    })
}

fn read_offset(letter: u8, width: usize, cursor: &mut Cursor) -> Option<Zone> {
    if (letter == b'X' || (letter, width) == (b'Z', 5)) && eat_word(cursor, "Z") {
        return Some(Zone::UTC);
    }
    let with_colon = width == 5 || (width == 3 && letter != b'Z');
    let length = match width {
        _ if with_colon => "+hh:mm".len(),
        1 if letter != b'Z' && Cursor(cursor.0.get(1..)?).digits_ahead() < 4 => "+hh".len(),
        _ => "+hhmm".len(),
    };
    let (offset, rest) = cursor.0.split_at_checked(length)?;
    cursor.0 = rest;
    (offset.contains(':') == with_colon).then_some(())?;
    parse_offset(offset).map(Zone::Fixed)
}
