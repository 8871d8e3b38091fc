//! Time zones: regions and fixed offsets.

use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};
use chrono_tz::Tz;

use crate::{MICROS_PER_DAY, MICROS_PER_SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    /// Seconds east of UTC.
    Fixed(i32),
    Region(Tz),
}

/// The abbreviations that Java accepts in place of a region.
const SHORT_IDS: [(&str, &str); 12] = [
    ("AET", "Australia/Sydney"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MST", "-07:00"),
    ("PST", "America/Los_Angeles"),
];

impl From<Tz> for Zone {
    fn from(region: Tz) -> Self {
        match region {
            Tz::UTC | Tz::Etc__UTC | Tz::GMT => Zone::UTC,
            _ => Zone::Region(region),
        }
    }
}

impl Zone {
    pub const UTC: Zone = Zone::Fixed(0);

    /// Reads `Z`, `+01:00`, `-0530`, `GMT+8`, `PST` or `Europe/Paris`.
    pub fn parse(name: &str) -> Option<Zone> {
        if matches!(name, "Z" | "UTC" | "GMT" | "UT") {
            return Some(Zone::UTC);
        }
        let offset = ["UTC", "GMT", "UT"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix));
        let offset = offset.unwrap_or(name);
        if offset.starts_with(['+', '-']) {
            return parse_offset(offset).map(Zone::Fixed);
        }
        match SHORT_IDS.iter().find(|(short, _)| *short == name) {
            Some((_, long)) => Zone::parse(long),
            None => name.parse::<Tz>().ok().map(Zone::from),
        }
    }

    /// Seconds east of UTC at `instant`.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i32 {
        match self {
            Zone::Fixed(seconds) => seconds,
            Zone::Region(region) => region
                .offset_from_utc_datetime(&naive(instant))
                .fix()
                .local_minus_utc(),
        }
    }

    /// What a wall clock in this zone reads at `instant`.
    #[inline]
    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(i64::from(self.offset_at(instant)) * MICROS_PER_SECOND)
    }

    /// The instant of a wall-clock reading. One that is repeated or skipped when the clocks change
    /// takes the offset from before the change.
    #[inline]
    pub fn to_instant(self, local: i64) -> i64 {
        let offset = match self {
            Zone::Fixed(seconds) => seconds,
            Zone::Region(region) => {
                match region.offset_from_local_datetime(&naive(local)).earliest() {
                    Some(offset) => offset.fix().local_minus_utc(),
                    None => self.offset_at(local.saturating_sub(MICROS_PER_DAY)),
                }
            }
        };
        local.saturating_sub(i64::from(offset) * MICROS_PER_SECOND)
    }

    /// Like `to_instant`, but a repeated reading keeps the offset that holds at `near`.
    pub fn to_instant_near(self, local: i64, near: i64) -> i64 {
        let same_offset = Zone::Fixed(self.offset_at(near)).to_instant(local);
        if self.to_local(same_offset) == local {
            same_offset
        } else {
            self.to_instant(local)
        }
    }

    /// The abbreviation in use at `instant`, such as `CEST`, where there is one.
    pub(crate) fn abbreviation(self, instant: i64) -> Option<String> {
        match self {
            Zone::UTC => Some("UTC".to_owned()),
            Zone::Fixed(_) => None,
            Zone::Region(region) => {
                Some(region.offset_from_utc_datetime(&naive(instant)).to_string())
            }
        }
    }
}

fn naive(micros: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(micros)
        .unwrap_or_default()
        .naive_utc()
}

/// Reads a sign and then `h`, `hh`, `hhmm`, `hhmmss`, `h:m` or `hh:mm:ss`.
pub(crate) fn parse_offset(text: &str) -> Option<i32> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let body = text.strip_prefix(['+', '-'])?;
    if !body
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b':')
    {
        return None;
    }
    let mut parts = ["0"; 3];
    match body.len() {
        _ if body.contains(':') => {
            for (at, part) in body.splitn(3, ':').enumerate() {
                parts[at] = part;
            }
        }
        1 | 2 => parts[0] = body,
        4 => parts = [&body[..2], &body[2..], "0"],
        6 => parts = [&body[..2], &body[2..4], &body[4..]],
        _ => return None,
    }
    let [hours, minutes, seconds] = parts.map(|part| part.parse::<u8>().ok().map(i32::from));
    let total = (hours? * 60 + minutes?) * 60 + seconds?;
    (minutes? < 60 && seconds? < 60 && total <= 18 * 3600).then_some(sign * total)
}
