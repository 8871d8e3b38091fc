//! Spark's row for a Kafka record.

use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use crate::records::timestamp_type;

pub fn fields(include_headers: bool) -> Vec<Field> {
    let columns = [
        ("key", DataType::Binary),
        ("value", DataType::Binary),
        ("topic", DataType::Utf8),
        ("partition", DataType::Int32),
        ("offset", DataType::Int64),
        ("timestamp", timestamp_type()),
        ("timestampType", DataType::Int32),
    ];
    let headers = include_headers.then(|| ("headers", DataType::List(header())));
    columns
        .into_iter()
        .chain(headers)
        .map(|(name, data_type)| Field::new(name, data_type, true))
        .collect()
}

pub fn header() -> FieldRef {
    Field::new_list_field(DataType::Struct(header_fields()), true).into()
}

pub fn header_fields() -> Fields {
    vec![
        Field::new("key", DataType::Utf8, true),
        Field::new("value", DataType::Binary, true),
    ]
    .into()
}
