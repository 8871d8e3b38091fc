use arrow::datatypes::{DataType, Field};

use super::*;
use crate::records::timestamp_type;

fn reader(has_binary_decimals: bool) -> Reader {
    let fields = [
        ("day", DataType::Date32),
        ("at", timestamp_type()),
        ("price", DataType::Decimal128(10, 2)),
        ("note", DataType::Utf8),
    ];
    let fields = fields.map(|(name, data_type)| Field::new(name, data_type, true));
    Reader::new(
        fields.to_vec().into(),
        Settings {
            has_binary_decimals,
        },
    )
}

fn after(reader: &mut Reader, record: &str) -> Result<String, String> {
    let Ok(Event::Insert { after }) = reader.event(record.as_bytes()) else {
        panic!("not an insert: {record}");
    };
    match reader.row(after) {
        Ok(row) => Ok(String::from_utf8_lossy(row).into_owned()),
        Err(fault) => Err(fault.to_string()),
    }
}

fn insert(row: &str) -> String {
    format!(r#"{{"before":null,"after":{row},"op":"c"}}"#)
}

#[test]
fn a_schema_gives_units_and_scales_until_it_changes() {
    let wrapped = |unit: &str, row: &str| {
        format!(
            r#"{{"schema":{{"fields":[{{"field":"after","type":"struct","fields":[
            {{"field":"at","name":"io.debezium.time.{unit}"}},
            {{"field":"price","name":"org.apache.kafka.connect.data.Decimal","parameters":{{"scale":"3"}}}}
            ]}}]}},"payload":{}}}"#,
            insert(row)
        )
    };
    let mut reader = reader(false);
    for (record, expected) in [
        (
            wrapped("MicroTimestamp", r#"{"at":1500,"price":"/w=="}"#),
            r#"{"at":"1970-01-01 00:00:00.001500","price":-0.001}"#,
        ),
        (
            wrapped("MicroTimestamp", r#"{"at":null,"PRICE":"MDk="}"#),
            r#"{"at":null,"PRICE":12.345}"#,
        ),
        (
            wrapped("Timestamp", r#"{"at":1500}"#),
            r#"{"at":"1970-01-01 00:00:01.500"}"#,
        ),
        (
            insert(r#"{"at":1500,"day":-1,"price":{"scale":1,"value":"MDk="}}"#),
            r#"{"at":1500,"day":"1969-12-31","price":1234.5}"#,
        ),
    ] {
        assert_eq!(after(&mut reader, &record).as_deref(), Ok(expected));
    }
}

#[test]
fn what_cannot_be_known_is_not_guessed() {
    let binary = insert(r#"{"price":"MDk="}"#);
    assert_eq!(
        after(&mut reader(true), &binary).unwrap(),
        r#"{"price":123.45}"#
    );
    assert!(
        after(&mut reader(false), &binary)
            .unwrap_err()
            .contains("decimalHandlingMode")
    );
    let left_out = |column| insert(&format!(r#"{{"{column}":"__debezium_unavailable_value"}}"#));
    assert!(
        after(&mut reader(false), &left_out("note"))
            .unwrap_err()
            .contains("REPLICA IDENTITY")
    );
    assert!(after(&mut reader(false), &left_out("unread")).is_ok());
}

#[test]
fn members_after_the_payload_are_left_out_of_every_record() {
    let record = br#"{"schema":{},"payload":{"n":1},"more":2}"#;
    let mut reader = reader(false);
    for _ in 0..2 {
        assert_eq!(reader.payload(record), Ok(&br#"{"n":1}"#[..]));
    }
}

#[test]
fn written_events_read_back() {
    let (old, new) = (&b"{\"n\":1}"[..], &b"{\"n\":2}"[..]);
    for (before, after, expected) in [
        (None, Some(new), Event::Insert { after: new }),
        (
            Some(old),
            Some(new),
            Event::Update {
                before: Some(old),
                after: new,
            },
        ),
        (Some(old), None, Event::Delete { before: Some(old) }),
    ] {
        let mut record = Vec::new();
        let image = write_event(before, after, &mut record);
        assert_eq!(Some(&record[image]), after.or(before));
        assert_eq!(reader(false).event(&record), Ok(expected));
    }
}
