use std::sync::Arc;

use arrow::array::{Array, StructArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use chrono_tz::Tz;
use rillway_formats::json::DecodeOptions;
use rillway_formats::{BYTE_ORDER_MARK, Format, RecordDecoder};

use crate::mutate;

fn flat_fields() -> Vec<Field> {
    let types = [
        ("n", DataType::Int32),
        ("s", DataType::Utf8),
        ("f", DataType::Float64),
        ("d", DataType::Decimal128(10, 2)),
        (
            "t",
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ),
        ("day", DataType::Date32),
        ("yes", DataType::Boolean),
    ];
    Vec::from(types.map(|(name, data_type)| Field::new(name, data_type, true)))
}

pub fn nested_fields() -> Vec<Field> {
    let member = Field::new("x", DataType::Int64, true);
    let item = Field::new_struct("item", vec![member], true);
    let key = Field::new("key", DataType::Utf8, false);
    let value = Field::new("value", DataType::Int32, true);
    let nested = [
        Field::new("b", DataType::Binary, true),
        Field::new("list", DataType::List(Arc::new(item)), true),
        Field::new_map("map", "entries", key, value, false, true),
    ];
    flat_fields().into_iter().chain(nested).collect()
}

pub const JSON: [&str; 2] = [
    r#"{"n":1,"s":"a\"é\ud83d\ude00","f":-1.5e3,"d":12.34,"t":"2024-03-05T06:07:08Z","day":"2024-03-05","yes":true,"b":"AAH/","list":[{"x":1},null,{}],"map":{"k":1}}"#,
    r#"{ "N": null, "s": {"a": [1.50]}, "other": [[{"deep": "\n"}]], "list": [] }"#,
];

/// The rows of the records that were taken.
pub fn decode(
    format: &Format,
    fields: &[Field],
    records: &[&[u8]],
    permissive: bool,
) -> StructArray {
    let places: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    let options = DecodeOptions::for_table(Tz::Europe__Berlin);
    let mut decoder =
        RecordDecoder::new(format, Fields::from(fields.to_vec()), &places, &options).unwrap();
    let taken = (records.iter())
        .filter(|record| decoder.push(record, permissive).is_ok())
        .count();
    let rows = decoder.finish().unwrap();
    rows.to_data().validate_full().unwrap();
    assert_eq!(rows.len(), taken);
    rows
}

/// A record reads the same alone and between others, and leaves those as they are.
/// Returns whether it is well-formed.
fn check_among_others(format: &Format, fields: &[Field], good: &[u8], record: &[u8]) -> bool {
    let expected = decode(format, fields, &[good], false);
    assert_eq!(expected.len(), 1);
    let [strict, permissive] = [false, true].map(|permissive| {
        let alone = decode(format, fields, &[record], permissive);
        let rows = decode(format, fields, &[good, good, record, good], permissive);
        assert_eq!(rows.len(), 3 + alone.len());
        assert_eq!(rows.slice(2, alone.len()), alone);
        assert_eq!(rows.slice(1, 1), expected);
        assert_eq!(rows.slice(rows.len() - 1, 1), expected);
        alone
    });
    assert!(strict.is_empty() || strict == permissive);
    !strict.is_empty()
}

#[test]
fn json() {
    let fields = nested_fields();
    mutate::bytes(&JSON, 1500, |record| {
        if check_among_others(&Format::Json, &fields, JSON[0].as_bytes(), record) {
            // A value that no column takes is passed over without its text being checked.
            let text =
                String::from_utf8_lossy(record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record));
            serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap();
        }
    });
}

#[test]
fn csv() {
    let samples = [
        r#"1,"a ""b"", é",-1.5e3,12.34,2024-03-05 06:07:08,2024-03-05,true"#,
        ",,,,,,",
    ];
    let (format, fields) = (Format::Csv(Default::default()), flat_fields());
    mutate::bytes(&samples, 2000, |record| {
        check_among_others(&format, &fields, samples[0].as_bytes(), record);
    });
}
