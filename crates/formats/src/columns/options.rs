//! How text becomes typed values.

use std::sync::Arc;

use chrono_tz::Tz;

use crate::EpochUnit;

/// Reads text in a declared pattern: microseconds for a timestamp, days for a date.
pub type ParseTime = Arc<dyn Fn(&str) -> Option<i64> + Send + Sync>;

#[derive(Clone)]
pub struct DecodeOptions {
    /// The zone of timestamps that have no offset.
    pub timezone: Tz,
    pub ignore_case: bool,
    /// Without one, a number is not a timestamp.
    pub epoch_unit: Option<EpochUnit>,
    pub timestamp_format: Option<ParseTime>,
    pub timestamp_ntz_format: Option<ParseTime>,
    pub date_format: Option<ParseTime>,
    /// A fraction that is read into a string keeps its spelling, where Spark makes `1.50` `1.5`.
    pub exact_numbers: bool,
    /// Text after the value is ignored.
    pub allow_trailing: bool,
    /// A Protobuf field that cannot tell absent from zero is zero when absent, and not NULL.
    pub default_values: bool,
    /// The format has day-time intervals.
    pub intervals: bool,
}

impl DecodeOptions {
    pub fn for_table(timezone: Tz) -> Self {
        Self {
            timezone,
            ignore_case: true,
            epoch_unit: None,
            timestamp_format: None,
            timestamp_ntz_format: None,
            date_format: None,
            exact_numbers: true,
            allow_trailing: false,
            default_values: true,
            intervals: false,
        }
    }

    /// As Spark's `from_json`.
    pub fn for_function(timezone: Tz) -> Self {
        Self {
            ignore_case: false,
            epoch_unit: Some(EpochUnit::Seconds),
            exact_numbers: false,
            allow_trailing: true,
            ..Self::for_table(timezone)
        }
    }
}
