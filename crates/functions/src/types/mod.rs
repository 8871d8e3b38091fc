//! Spark's types, as Arrow holds them.

mod coercion;
mod parse;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};

pub use coercion::{as_decimal, can_store, common_type, converts_implicitly, decimal_result};
pub use parse::{data_type, parse_schema, parse_type};

pub const BOOLEAN: DataType = DataType::Boolean;
pub const INT: DataType = DataType::Int32;
pub const BIGINT: DataType = DataType::Int64;
pub const DOUBLE: DataType = DataType::Float64;
pub const STRING: DataType = DataType::Utf8;
pub const BINARY: DataType = DataType::Binary;
pub const DATE: DataType = DataType::Date32;
pub const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const DAY_TIME: DataType = DataType::Duration(TimeUnit::Microsecond);
pub const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);
pub const CALENDAR: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub const MAX_PRECISION: u8 = 38;

/// An instant. The session's zone is no part of the type: functions carry it.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn array_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![
        Field::new("key", key, false),
        Field::new("value", value, true),
    ]);
    DataType::Map(
        Arc::new(Field::new("entries", DataType::Struct(entry), false)),
        false,
    )
}

pub fn struct_of<S: Into<String>>(fields: impl IntoIterator<Item = (S, DataType)>) -> DataType {
    DataType::Struct(
        fields
            .into_iter()
            .map(|(name, kind)| Field::new(name, kind, true))
            .collect(),
    )
}

/// The key and value types of a map whose entries are `entries`.
pub fn key_and_value(entries: &FieldRef) -> (&DataType, &DataType) {
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => (pair[0].data_type(), pair[1].data_type()),
        other => (other, other),
    }
}

pub fn is_datetime(kind: &DataType) -> bool {
    matches!(kind, DataType::Date32 | DataType::Timestamp(..))
}

pub fn is_interval(kind: &DataType) -> bool {
    matches!(kind, DataType::Duration(_) | DataType::Interval(_))
}

/// The type as it is written in SQL.
pub fn type_name(kind: &DataType) -> String {
    use DataType::*;
    match kind {
        Null => "VOID",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 | UInt8 => "SMALLINT",
        Int32 | UInt16 => "INT",
        Int64 | UInt32 | UInt64 => "BIGINT",
        Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "STRING",
        Binary | LargeBinary | BinaryView => "BINARY",
        Date32 | Date64 => "DATE",
        Timestamp(_, Some(_)) => "TIMESTAMP",
        Timestamp(_, None) => "TIMESTAMP_NTZ",
        Duration(_) => "INTERVAL DAY TO SECOND",
        Interval(IntervalUnit::YearMonth) => "INTERVAL YEAR TO MONTH",
        Interval(_) => "INTERVAL",
        Decimal128(precision, scale) => return format!("DECIMAL({precision},{scale})"),
        List(element) | LargeList(element) => {
            return format!("ARRAY<{}>", type_name(element.data_type()));
        }
        Map(entries, _) => {
            let (key, value) = key_and_value(entries);
            return format!("MAP<{}, {}>", type_name(key), type_name(value));
        }
        Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}: {}", quoted(field.name()), type_name(field.data_type())));
            return format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "));
        }
        Dictionary(_, values) => return type_name(values),
        other => return other.to_string(),
    }
    .to_owned()
}

pub fn type_names(kinds: &[DataType]) -> String {
    kinds.iter().map(type_name).collect::<Vec<_>>().join(", ")
}

fn quoted(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain {
        name.to_owned()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}
