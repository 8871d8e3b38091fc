//! Values as people type them, in the spelling that a cast reads. Nothing ambiguous is taken.

use chrono::{Datelike, NaiveDate};

/// `01/02/2026` is not among them: it is a different day in London and in New York.
const DATE_FORMS: [&str; 9] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d/%B/%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%Y-%B-%d",
];

/// Beside the one of `.` and `,` that is not the decimal separator.
const GROUP_MARKS: [char; 4] = [' ', '\'', '\u{a0}', '\u{202f}'];

pub fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

/// The date that starts `text` as ISO 8601, and then the rest.
pub fn date(text: &str) -> Option<String> {
    DATE_FORMS.iter().find_map(|form| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, form).ok()?;
        let stands_alone = !rest.starts_with(|next: char| next.is_ascii_digit());
        (date.year() >= 1000 && stands_alone).then(|| format!("{date}{rest}"))
    })
}

/// Without its marks between thousands, and with `.` for `point`.
pub fn number(text: &str, point: char) -> Option<String> {
    let (whole, fraction) = text.split_at(text.find(point).unwrap_or(text.len()));
    let mut groups = whole.split(|mark| mark == '.' || mark == ',' || GROUP_MARKS.contains(&mark));
    let mut plain = groups.next()?.to_owned();
    let leads = plain.trim_start_matches(['-', '+']);
    let may_group = (1..=3).contains(&leads.len()) && !leads.starts_with('0');
    for group in groups {
        plain += (may_group && group.len() == 3).then_some(group)?;
    }
    if let Some(digits) = fraction.strip_prefix(point) {
        plain.extend([".", digits]);
    }
    Some(plain)
}
