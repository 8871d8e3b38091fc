use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono_tz::Tz;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::EpochUnit;

fn row_type() -> DataType {
    let field = |name, data_type| Field::new(name, data_type, true);
    let user =
        DataType::Struct(vec![field("id", DataType::Int64), field("ok", DataType::Boolean)].into());
    let key = Field::new("key", DataType::Utf8, false);
    DataType::Struct(
        vec![
            field("n", DataType::Int32),
            field("s", DataType::Utf8),
            field(
                "t",
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            ),
            field("d", DataType::Date32),
            field("x", DataType::Float64),
            field("m", DataType::Decimal128(5, 2)),
            field("b", DataType::Binary),
            field("users", DataType::List(Arc::new(field("item", user)))),
            Field::new_map(
                "tags",
                "entries",
                key,
                field("value", DataType::Int64),
                false,
                true,
            ),
        ]
        .into(),
    )
}

/// Each record's row as JSON, or its error.
fn decode(records: &[&[u8]], options: &DecodeOptions, permissive: bool) -> Vec<String> {
    let mut decoder = Decoder::new(&row_type(), options).unwrap();
    let mut push = |record: &&[u8]| {
        if !permissive {
            return decoder.push(record);
        }
        decoder.push_permissive(record);
        Ok(())
    };
    let outcomes: Vec<_> = records.iter().map(&mut push).collect();
    let array = decoder.finish().unwrap();
    let encoder = Encoder::new(&array, &EncodeOptions::for_function(Tz::UTC)).unwrap();
    let mut rows = (0..array.len()).map(|row| encoder.text(row));
    let texts = outcomes.iter().map(|outcome| match outcome {
        Ok(()) => rows.next().unwrap(),
        Err(malformed) => malformed.to_string(),
    });
    texts.collect()
}

fn strict(record: &str) -> String {
    decode(
        &[record.as_bytes()],
        &DecodeOptions::for_table(Tz::UTC),
        false,
    )
    .remove(0)
}

#[test]
fn every_type_round_trips() {
    let record = r#"{"n":-1,"s":"é\n","t":"2024-03-05T06:07:08.123Z","d":"2024-03-05","x":1.0E10,"m":1.50,"b":"aGk=","users":[{"id":1,"ok":true},null,{}],"tags":{"a":1,"b":null}}"#;
    assert_eq!(strict(record), record);
}

#[test]
fn keys_ignore_case_and_the_later_of_two_wins() {
    assert_eq!(
        strict(r#"{"N":1,"other":[{}],"n":2,"S": { "a" : [1.50, null] }}"#),
        r#"{"n":2,"s":"{\"a\":[1.50,null]}"}"#
    );
}

#[test]
fn errors_name_the_column_and_the_value() {
    assert_eq!(
        strict(r#"{"n":3000000000}"#),
        r#"column "n": expected an INT, found 3000000000"#
    );
    assert_eq!(
        strict(r#"{"users":[{"id":"x"}]}"#),
        r#"column "users.id": expected a BIGINT, found "x""#
    );
    assert_eq!(strict("null"), "expected an object, found null");
    assert!(strict(r#"{"t":1700000000}"#).contains("timestampUnit"));
    assert!(
        strict(r#"{"n":1}{"n":2}"#).starts_with("not valid JSON: trailing characters at byte 8")
    );
    for key in ["s", "skipped"] {
        let deep = format!("{{\"{key}\":{}", "[".repeat(100_000));
        assert_eq!(
            strict(&deep),
            "the JSON nests deeper than the limit of 200 levels"
        );
    }
}

#[test]
fn numbers_are_timestamps_in_the_declared_unit() {
    let options = DecodeOptions {
        epoch_unit: Some(EpochUnit::Milliseconds),
        ..DecodeOptions::for_table(Tz::UTC)
    };
    assert_eq!(
        decode(&[br#"{"t":1500}"#], &options, false),
        [r#"{"t":"1970-01-01T00:00:01.500Z"}"#]
    );
}

#[test]
fn permissive_reading_keeps_the_fields_that_are_right() {
    let records: [&[u8]; 4] = [
        br#"{"n":"1","tags":{"a":1,"b":[],"c":2},"users":[{"id":1.5,"ok":true}],"s":2.50}"#,
        br#"{"n":1,"s":"#,
        br#"{"n":1} trailing"#,
        b"",
    ];
    assert_eq!(
        decode(&records, &DecodeOptions::for_function(Tz::UTC), true),
        [
            r#"{"s":"2.5","users":[{"ok":true}]}"#,
            "{}",
            r#"{"n":1}"#,
            "null"
        ]
    );
}

/// Mostly records of one layout, some with a byte replaced.
fn record() -> impl Strategy<Value = Vec<u8>> {
    let number = "[0-9]{1,11}|-?[0-9]{1,20}|null|1\\.5|2e1";
    let text = r#"[a-z]{0,40}(é|\\n|\\"|\\u00e9)?[a-z]{0,20}"#;
    let time = r"2024-03-0[12] 06:0[78]:[0-6]9(\.[0-9]{1,7})?(Z|\+02:00)?";
    let damage = prop::option::weighted(0.3, (any::<prop::sample::Index>(), any::<u8>()));
    (number, number, text, time, damage).prop_map(|(n, id, text, time, damage)| {
        let mut record = format!(
            r#"{{"n":{n},"a rather long skipped key":{id},"s":"{text}","users":[{{"id":{id}}}],"t":"{time}","z":"{text}"}}"#
        )
        .into_bytes();
        if let Some((place, byte)) = damage {
            *place.get_mut(&mut record) = byte;
        }
        record
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..Default::default() })]

    /// A decoder's first record never takes the shortcut.
    #[test]
    fn a_record_decodes_alike_alone_and_after_others(
        records in prop::collection::vec(record(), 1..20),
        permissive: bool,
    ) {
        let options = DecodeOptions::for_table(Tz::Europe__Berlin);
        let records: Vec<&[u8]> = records.iter().map(Vec::as_slice).collect();
        let alone: Vec<_> = records.iter().flat_map(|record| decode(&[record], &options, permissive)).collect();
        prop_assert_eq!(decode(&records, &options, permissive), alone);
    }

    #[test]
    fn lines_decode_alike_together_and_singly(
        records in prop::collection::vec(record(), 1..20),
        line_break in "\r?\n",
        cut in any::<prop::sample::Index>(),
    ) {
        let mut text = records.join(line_break.as_bytes());
        // JSON allows a line break here, but a record does not.
        let places = Vec::from_iter(memchr::memmem::find_iter(&text, b"[{").map(|at| at + 1));
        if !places.is_empty() {
            text.insert(*cut.get(&places), b'\n');
        }
        let rows = |together: bool| {
            let options = DecodeOptions::for_table(Tz::UTC);
            let (mut decoder, mut rest) = (Decoder::new(&row_type(), &options).unwrap(), &text[..]);
            while !rest.is_empty() {
                decoder.push_permissive(crate::lines(rest).next().unwrap().1);
                rest = memchr::memchr(b'\n', rest).map_or(&[], |at| &rest[at + 1..]);
                if together {
                    decoder.push_alike_lines(&mut rest);
                }
            }
            decoder.finish().unwrap()
        };
        prop_assert_eq!(rows(true).to_data(), rows(false).to_data());
    }
}
