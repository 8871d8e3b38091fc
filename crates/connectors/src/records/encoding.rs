//! The `format` option, and those that depend on it.

use std::sync::Arc;

use chrono_tz::Tz;
use rillway_formats::binary::Language;
use rillway_formats::csv::Dialect;
use rillway_formats::json::{DecodeOptions, EncodeOptions, FormatTime, ParseTime};
use rillway_formats::{EpochUnit, Format};
use rillway_text::{MICROS_PER_DAY, Pattern, Zone};

use super::dialect::take_dialect;
use crate::registry::{BINARY_FORMATS, FormatName, TableSchemas};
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
        let format = options.take_choice("format", &plain_formats())?.or(default);
        format
            .map(|format| Self::take_rest(options, timezone, format))
            .transpose()
    }

    /// Like `take`, with the formats that need each record to come whole, as a topic's do.
    pub fn take_for_topic(
        options: &mut Options,
        timezone: Tz,
        schemas: &mut TableSchemas,
    ) -> Result<Option<Self>> {
        let plain = plain_formats().map(|(name, format)| (name, FormatName::Plain(format)));
        // The connector unwraps its events, whose rows are JSON.
        let debezium = [("debezium_json", FormatName::Plain(Format::Json))];
        let Some(name) =
            options.take_choice("format", &[&plain[..], &BINARY_FORMATS, &debezium].concat())?
        else {
            return Ok(None);
        };
        let format = schemas.take_value_format(options, name)?;
        let mut encoding = Self::take_rest(options, timezone, format)?;
        if schemas
            .value
            .as_ref()
            .is_some_and(|value| value.language == Language::Protobuf)
        {
            encoding.decode.default_values =
                options.take_bool("emit.default.values")?.unwrap_or(true);
        }
        Ok(Some(encoding))
    }

    fn take_rest(options: &mut Options, timezone: Tz, format: Format) -> Result<Self> {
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
            Format::Text => return Ok(encoding),
            Format::Binary(_) => {}
        }
        encoding.take_time_options(options, timezone.into())?;
        Ok(encoding)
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

fn plain_formats() -> [(&'static str, Format); 3] {
    [
        ("json", Format::Json),
        ("csv", Format::Csv(Dialect::default())),
        ("text", Format::Text),
    ]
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
