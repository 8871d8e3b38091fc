//! The `format` option, and those that depend on it.

use std::sync::Arc;

use chrono_tz::Tz;
use rillway_formats::csv::Dialect;
use rillway_formats::json::{DecodeOptions, EncodeOptions, FormatTime, ParseTime};
use rillway_formats::{EpochUnit, Format};
use rillway_text::{MICROS_PER_DAY, Pattern, Zone};

use super::dialect::take_dialect;
use crate::{Options, Result};

#[derive(Clone)]
pub struct Encoding {
    pub format: Format,
    /// What cannot be read is NULL, and not an error.
    pub permissive: bool,
    pub decode: DecodeOptions,
    pub encode: EncodeOptions,
}

impl Encoding {
    pub fn new(format: Format, timezone: Tz) -> Self {
        Self {
            format,
            permissive: false,
            decode: DecodeOptions::for_table(timezone),
            encode: EncodeOptions::for_table(timezone),
        }
    }

    /// `None` if the table has no format, and no `default` applies.
    pub fn take(
        options: &mut Options,
        timezone: Tz,
        default: Option<Format>,
    ) -> Result<Option<Self>> {
        let formats = [
            ("json", Format::Json),
            ("csv", Format::Csv(Dialect::default())),
            ("text", Format::Text),
        ];
        let Some(format) = options.take_choice("format", &formats)?.or(default) else {
            return Ok(None);
        };
        let mut encoding = Self::new(format, timezone);
        encoding.permissive = options
            .take_choice("mode", &[("FAILFAST", false), ("PERMISSIVE", true)])?
            .unwrap_or(false);
        match &mut encoding.format {
            Format::Json => {
                encoding.encode.explicit_nulls =
                    !options.take_bool("ignoreNullFields")?.unwrap_or(true)
            }
            Format::Csv(dialect) => take_dialect(options, dialect)?,
            Format::Text => return Ok(Some(encoding)),
        }
        encoding.take_time_options(options, timezone.into())?;
        Ok(Some(encoding))
    }

    fn take_time_options(&mut self, options: &mut Options, zone: Zone) -> Result<()> {
        use EpochUnit::*;
        let units = [
            ("seconds", Seconds),
            ("milliseconds", Milliseconds),
            ("microseconds", Microseconds),
            ("nanoseconds", Nanoseconds),
        ];
        let Self { decode, encode, .. } = self;
        decode.epoch_unit = options.take_choice("timestampUnit", &units)?;
        encode.epoch_unit = decode.epoch_unit;
        (decode.timestamp_format, encode.timestamp_format) =
            take_pattern(options, "timestampFormat", Some(zone), 1)?.unzip();
        (decode.timestamp_ntz_format, encode.timestamp_ntz_format) =
            take_pattern(options, "timestampNTZFormat", None, 1)?.unzip();
        (decode.date_format, encode.date_format) =
            take_pattern(options, "dateFormat", None, MICROS_PER_DAY)?.unzip();
        Ok(())
    }
}

/// A Java pattern for values that count `unit` microseconds. With no zone they are a wall clock's.
fn take_pattern(
    options: &mut Options,
    name: &str,
    zone: Option<Zone>,
    unit: i64,
) -> Result<Option<(ParseTime, FormatTime)>> {
    let Some(text) = options.take(name) else {
        return Ok(None);
    };
    let reader = Arc::new(
        Pattern::new(&text).map_err(|cause| options.invalid(format!("option {name}: {cause}")))?,
    );
    let writer = reader.clone();
    let parse = move |text: &str| match zone {
        Some(zone) => reader.parse(text, zone),
        None => Some(reader.parse_local(text)?.div_euclid(unit)),
    };
    let format = move |value: i64| {
        let mut text = String::new();
        writer.format(
            value.saturating_mul(unit),
            zone.unwrap_or(Zone::UTC),
            &mut text,
        );
        text
    };
    Ok(Some((Arc::new(parse), Arc::new(format))))
}
