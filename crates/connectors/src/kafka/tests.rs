//! What needs no broker. The tests under `tests/` use a real one.

use arrow::array::record_batch;
use arrow::datatypes::{DataType, Field};

use super::*;
use crate::{ColumnSpec, Encoder, TableSpec};

fn table(
    columns: &[&str],
    primary_key: &[&str],
    extra: &[(&str, &str)],
) -> Result<Arc<dyn Connector>> {
    let options = [("connector", "kafka"), ("kafka.bootstrap.servers", "")];
    let column = |name: &&str| ColumnSpec {
        field: Field::new(*name, DataType::Utf8, true).into(),
        metadata: None,
    };
    let spec = TableSpec {
        name: "t".into(),
        columns: columns.iter().map(column).collect(),
        primary_key: primary_key.iter().map(|&name| name.into()).collect(),
        options: options
            .iter()
            .chain(extra)
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
        timezone: chrono_tz::UTC,
        paths: Default::default(),
    };
    Ok(crate::open(spec)?.connector)
}

fn encoder(table: Arc<dyn Connector>) -> Arc<dyn Encoder> {
    let schema = table.write_target().unwrap().schema.unwrap();
    table
        .sink(SinkRequest {
            schema,
            writer: None,
            overwrite: false,
            console: Arc::new(drop),
            spool: Default::default(),
            on_rejected: Arc::new(|_| Ok(())),
        })
        .unwrap()
        .encoder()
}

#[test]
fn wrong_options_are_named() {
    for (options, expected) in [
        (
            &[("startingOffset", "earliest")][..],
            "Did you mean 'startingOffsets'?",
        ),
        (&[("on_eror", "fail")], "Did you mean 'on_error'?"),
        (
            &[("startingOffsets", "first")],
            "must be 'earliest', 'latest' or JSON",
        ),
        (
            &[("subscribe", "a"), ("assign", r#"{"a":[0]}"#)],
            "only one of",
        ),
        (
            &[("kafka.auto.offset.reset", "earliest")],
            "use startingOffsets",
        ),
        (&[("kafka.plugin.library.paths", "x")], "would run code"),
        (
            &[("kafka.sasl.pasword", "hunter2")],
            "No such configuration property",
        ),
        (
            &[(
                "kafka.sasl.jaas.config",
                "Module required password='hunter2';",
            )],
            "must hold username",
        ),
    ] {
        let error = table(&[], &[], options).err().unwrap().to_string();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn only_a_key_that_is_gone_gets_a_tombstone() {
    let encoder =
        encoder(table(&["k", "v"], &["k"], &[("topic", "out"), ("format", "json")]).unwrap());
    let batch = record_batch!(
        ("k", Utf8, ["a", "a", "b"]),
        ("v", Utf8, ["old", "new", "old"])
    )
    .unwrap();
    let payload = encoder.encode(&batch, Some(&[-1, 1, -1])).unwrap().payload;
    let outgoing = payload.data.downcast::<write::Outgoing>().unwrap();
    let records: Vec<_> = outgoing
        .records()
        .map(|record| (record.key.unwrap(), record.payload))
        .collect();
    assert_eq!(
        records,
        [
            (&br#"{"k":"a"}"#[..], Some(&br#"{"k":"a","v":"new"}"#[..])),
            (br#"{"k":"b"}"#, None)
        ]
    );
}

#[test]
fn rows_that_a_broker_would_refuse_are_left_out() {
    let encoder = encoder(
        table(
            &["topic", "value"],
            &[],
            &[("kafka.max.request.size", "1000")],
        )
        .unwrap(),
    );
    let long = "x".repeat(1000);
    let topics = [Some("a"), None, Some("a b"), Some("a")];
    let batch = record_batch!(
        ("topic", Utf8, [topics[0], topics[1], topics[2], topics[3]]),
        ("value", Utf8, ["1", "2", "3", &long])
    )
    .unwrap();
    let refused = encoder.encode(&batch, None).unwrap().refused;
    assert_eq!(
        refused.iter().map(|(row, _)| *row).collect::<Vec<_>>(),
        [1, 2, 3]
    );
}
