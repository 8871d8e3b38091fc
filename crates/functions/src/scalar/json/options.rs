//! The map of options that the JSON and CSV functions take last.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::common::DataFusionError;
use rillway_formats::json::{DecodeOptions, EncodeOptions, FormatTime, ParseTime};
use rillway_text::{MICROS_PER_DAY, Pattern, Zone};

use crate::scalar::prelude::*;

const SHARED: [&str; 4] = [
    "timestampFormat",
    "timestampNTZFormat",
    "dateFormat",
    "timeZone",
];

pub struct Options {
    given: Vec<(String, String)>,
    pub timezone: Tz,
}

impl Options {
    /// Reads argument `at`, if there is one, which may hold the shared options and `own`.
    pub fn new(c: &Call, at: usize, own: &[&str]) -> Result<Options> {
        let mut options = Options {
            given: Vec::new(),
            timezone: c.timezone,
        };
        if at < c.len() {
            c.entry(at)?;
            let Some(ScalarValue::Map(map)) =
                c.clone().cast(at, &map_of(STRING, STRING))?.constant(at)
            else {
                refuse!(
                    "the options of {} must be constant, as in map('dateFormat', 'dd/MM/yyyy')",
                    c.name
                );
            };
            let pairs = map
                .keys()
                .as_string::<i32>()
                .iter()
                .zip(map.values().as_string::<i32>());
            options.given = pairs
                .filter_map(|(key, value)| Some((key?.to_owned(), value?.to_owned())))
                .collect();
        }
        let known = || own.iter().chain(&SHARED).copied();
        if let Some((key, _)) = options
            .given
            .iter()
            .find(|(key, _)| !known().any(|name| name.eq_ignore_ascii_case(key)))
        {
            refuse!(
                "{} has no option {key}; it has {}",
                c.name,
                known().collect::<Vec<_>>().join(", ")
            );
        }
        if let Some(name) = options.get("timeZone") {
            let Ok(timezone) = name.parse() else {
                refuse!("unknown time zone '{name}'; write a region such as 'Europe/Paris'")
            };
            options.timezone = timezone;
        }
        Ok(options)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.given
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    pub fn fail_fast(&self) -> Result<bool> {
        match self.get("mode").map(str::to_uppercase).as_deref() {
            None | Some("PERMISSIVE") => Ok(false),
            Some("FAILFAST") => Ok(true),
            Some(other) => refuse!("there is no mode {other}; use PERMISSIVE or FAILFAST"),
        }
    }

    /// The pattern given for values of a type, with their zone and their unit in microseconds.
    fn pattern(&self, kind: &DataType) -> Result<Option<(Pattern, Zone, i64)>> {
        let (name, zone, unit) = match kind {
            DataType::Timestamp(_, Some(_)) => ("timestampFormat", self.timezone.into(), 1),
            DataType::Timestamp(_, None) => ("timestampNTZFormat", Zone::UTC, 1),
            DataType::Date32 => ("dateFormat", Zone::UTC, MICROS_PER_DAY),
            _ => return Ok(None),
        };
        let pattern = self
            .get(name)
            .map(Pattern::new)
            .transpose()
            .map_err(DataFusionError::Plan)?;
        Ok(pattern.map(|pattern| (pattern, zone, unit)))
    }

    pub fn parser(&self, kind: &DataType) -> Result<Option<ParseTime>> {
        Ok(self.pattern(kind)?.map(|(pattern, zone, unit)| {
            Arc::new(move |text: &str| {
                pattern
                    .parse(text, zone)
                    .map(|micros| micros.div_euclid(unit))
            }) as ParseTime
        }))
    }

    pub fn formatter(&self, kind: &DataType) -> Result<Option<FormatTime>> {
        Ok(self.pattern(kind)?.map(|(pattern, zone, unit)| {
            Arc::new(move |value: i64| {
                let mut text = String::new();
                pattern.format(value.saturating_mul(unit), zone, &mut text);
                text
            }) as FormatTime
        }))
    }

    pub fn decode(&self, defaults: DecodeOptions) -> Result<DecodeOptions> {
        Ok(DecodeOptions {
            timestamp_format: self.parser(&timestamp())?,
            timestamp_ntz_format: self.parser(&TIMESTAMP_NTZ)?,
            date_format: self.parser(&DATE)?,
            ..defaults
        })
    }

    pub fn encode(&self, defaults: EncodeOptions) -> Result<EncodeOptions> {
        Ok(EncodeOptions {
            timestamp_format: self.formatter(&timestamp())?,
            timestamp_ntz_format: self.formatter(&TIMESTAMP_NTZ)?,
            date_format: self.formatter(&DATE)?,
            ..defaults
        })
    }

    /// Supplies an option that was not given.
    pub fn or(mut self, name: &str, default: &str) -> Options {
        self.given.push((name.to_owned(), default.to_owned()));
        self
    }
}
