use chrono_tz::Tz;
use rillway_text::{
    Pattern, Zone, parse_date, parse_decimal, parse_float, parse_timestamp, write_date,
    write_decimal, write_timestamp,
};

use crate::mutate;

const BERLIN: Zone = Zone::Region(Tz::Europe__Berlin);
const INSTANTS: [i64; 4] = [1_709_618_828_123_456, -1, i64::MIN, i64::MAX];

fn written(write: impl FnOnce(&mut String)) -> String {
    let mut text = String::new();
    write(&mut text);
    text
}

#[test]
fn timestamps_and_dates_read_back() {
    let samples = [
        "2024-03-31 02:30:00.123456",
        "2024-03-05T06:07:08.9+05:30",
        "-0044-3-15 1:2:3 Europe/Rome",
        "+262142-12-31 23:59:59 GMT-18",
        "1969",
    ];
    mutate::text(&samples, 30_000, |text| {
        if let Some(instant) = parse_timestamp(text, BERLIN) {
            written(|out| write_timestamp(instant, BERLIN, out));
            let again = written(|out| write_timestamp(instant, Zone::UTC, out));
            let read = parse_timestamp(&again, Zone::UTC);
            // A zone can move the last day that there is past the end.
            assert!(read == Some(instant) || instant.abs() > 8e18 as i64);
        }
        if let Some(days) = parse_date(text) {
            assert_eq!(
                parse_date(&written(|out| write_date(days, out))),
                Some(days)
            );
        }
    });
}

const PATTERNS: &[&str] = &[
    "yyyy-MM-dd'T'HH:mm:ss[.SSSSSS][XXX]",
    "yyyyMMddHHmmssSSS",
    "EEE, d MMM yy hh:mm a z",
    "G y DDD QQQ LLLL kk KK '''' VV OOOO ZZZZZ xx",
];

#[test]
fn patterns() {
    mutate::text(PATTERNS, 10_000, |pattern| {
        let Ok(pattern) = Pattern::new(pattern) else {
            return;
        };
        for instant in INSTANTS {
            pattern.parse(&written(|out| pattern.format(instant, BERLIN, out)), BERLIN);
        }
    });
}

#[test]
fn text_under_a_pattern() {
    for pattern in PATTERNS {
        let pattern = Pattern::new(pattern).unwrap();
        let sample = written(|out| pattern.format(INSTANTS[0], BERLIN, out));
        mutate::text(&[&sample], 5000, |text| {
            let _ = (pattern.parse(text, BERLIN), pattern.parse_local(text));
        });
    }
}

#[test]
fn decimals_agree_with_floats() {
    mutate::text(
        &["-123.4567", "1e-3", " +.5E+10 ", "00012."],
        30_000,
        |text| {
            let Some(unscaled) = parse_decimal(text, 20, 4) else {
                return;
            };
            let again = written(|out| write_decimal(unscaled, 4, out));
            assert_eq!(parse_decimal(&again, 20, 4), Some(unscaled));
            let float: f64 = parse_float(text).unwrap();
            assert!((unscaled as f64 / 1e4 - float).abs() <= 1e-4 + float.abs() * 1e-12);
        },
    );
}
