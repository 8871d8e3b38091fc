use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use chrono_tz::Tz;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;
use prost_reflect::DynamicMessage;

use super::value::rescale;
use super::wire::{Input, from_big_endian, significant_bytes, write_varint};
use super::*;
use crate::json::{self, DecodeOptions};

const AVRO: &str = r#"{"type": "record", "name": "Node", "fields": [
  {"name": "n", "type": "int"},
  {"name": "s", "type": ["null", "string"]},
  {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
  {"name": "m", "type": {"type": "fixed", "name": "M", "size": 3, "logicalType": "decimal", "precision": 5, "scale": 2}},
  {"name": "e", "type": {"type": "enum", "name": "E", "symbols": ["A", "B"]}},
  {"name": "u", "type": ["null", "long", {"type": "array", "items": "double"}]},
  {"name": "parts", "type": {"type": "map", "values":
    {"type": "record", "name": "Part", "fields": [{"name": "ok", "type": "boolean"}]}}},
  {"name": "next", "type": ["null", "Node"]}]}"#;

const AVRO_ROW: &str = r#"{"n":-3,"s":"é","at":"2024-03-05T06:07:08.123Z","m":-1.50,"e":"B","u":{"member1":[0.5]},"parts":{"a":{"ok":true}}}"#;

const PROTO: &str = r#"syntax = "proto3";
  import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
  message Node {
    message Part { bool ok = 1; repeated string tags = 2; }
    enum E { A = 0; B = 1; }
    sint32 n = 1; optional string s = 2; google.protobuf.Timestamp at = 3; E e = 4;
    oneof u { int64 whole = 5; Part part = 6; }
    repeated fixed32 list = 7; map<int32, Part> parts = 8; google.protobuf.Struct json = 9;
    Node next = 1000;
  }"#;

const PROTO_ROW: &str = r#"{"n":-3,"s":"","at":"1969-03-05T06:07:08.123Z","e":"B","part":{"ok":true,"tags":["x"]},"list":[1,4000000000],"parts":{"-1":{"ok":false,"tags":[]}},"json":"{\"a\":[1,0.5,null,true,\"b\"]}"}"#;

static SAMPLES: LazyLock<[(Arc<Schema>, &str); 2]> =
    LazyLock::new(|| [(avro(AVRO), AVRO_ROW), (protobuf(PROTO), PROTO_ROW)]);

fn parse(language: Language, text: &str) -> Result<Schema, String> {
    Schema::parse(language, vec![Document::new("test.proto", text)], None)
}

fn avro(text: &str) -> Arc<Schema> {
    Arc::new(parse(Language::Avro, text).unwrap())
}

fn protobuf(text: &str) -> Arc<Schema> {
    Arc::new(parse(Language::Protobuf, text).unwrap())
}

fn field(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

fn encode(schema: &Arc<Schema>, columns: &Fields, row: &str) -> Result<Vec<u8>, String> {
    let row_type = DataType::Struct(columns.clone());
    let mut decoder = json::Decoder::new(&row_type, &DecodeOptions::for_table(Tz::UTC)).unwrap();
    decoder.push(row.as_bytes()).unwrap();
    let batch = RecordBatch::from(decoder.finish().unwrap().as_struct());
    let encoder = Encoder::with_schema(schema, None, &batch, &EncodeOptions::for_table(Tz::UTC))?;
    let mut record = Vec::new();
    encoder
        .write(0, &mut record)
        .map_err(|fault| fault.to_string())?;
    Ok(record)
}

/// Each record's row as JSON, or its error.
fn decode(
    schema: &Arc<Schema>,
    columns: &Fields,
    records: &[Vec<u8>],
    permissive: bool,
) -> Vec<String> {
    let schemas: Arc<dyn Schemas> = Arc::new(Fixed(schema.clone()));
    let names: Vec<_> = columns.iter().map(|column| column.name().clone()).collect();
    let mut decoder = Decoder::new(
        &schemas,
        columns,
        &names,
        &DecodeOptions::for_table(Tz::UTC),
    )
    .unwrap();
    let outcomes: Vec<_> = records
        .iter()
        .map(|record| decoder.push(record, permissive))
        .collect();
    let array = decoder.finish().unwrap();
    array.to_data().validate_full().unwrap();
    let encoder = json::Encoder::new(&array, &EncodeOptions::for_function(Tz::UTC)).unwrap();
    let mut rows = (0..array.len()).map(|row| encoder.text(row));
    let texts = outcomes.iter().map(|outcome| match outcome {
        Ok(()) => rows.next().unwrap(),
        Err(malformed) => malformed.to_string(),
    });
    texts.collect()
}

fn strict(schema: &Arc<Schema>, columns: &[Field], record: &[u8]) -> String {
    decode(schema, &columns.to_vec().into(), &[record.to_vec()], false).remove(0)
}

#[test]
fn every_type_round_trips() {
    for (schema, row) in &*SAMPLES {
        let columns = schema.columns().unwrap();
        let record = encode(schema, &columns, row).unwrap();
        assert_eq!(decode(schema, &columns, &[record], false), [*row]);
    }
}

#[test]
fn a_derived_schema_holds_its_columns() {
    let (schema, row) = &SAMPLES[0];
    let columns = schema.columns().unwrap();
    for language in [Language::Avro, Language::Protobuf] {
        let derived = Arc::new(Schema::derive(language, &columns, None).unwrap());
        let record = encode(&derived, &columns, row).unwrap();
        assert_eq!(decode(&derived, &columns, &[record], false), [*row]);
    }
}

#[test]
fn a_derived_message_never_gives_a_number_another_meaning() {
    let mut previous = None;
    for names in [&["a", "b"][..], &["a"], &["c", "a"]] {
        let columns = names
            .iter()
            .map(|name| field(name, DataType::Int32))
            .collect();
        previous = Schema::derive(Language::Protobuf, &columns, previous.as_ref()).ok();
    }
    let text = previous.unwrap().documents()[0].text.clone();
    assert!(
        ["c = 3;", "a = 1;", "reserved 2;"]
            .iter()
            .all(|line| text.contains(line)),
        "{text}"
    );
}

#[test]
fn errors_name_the_column_and_the_value() {
    let (schema, row) = &SAMPLES[0];
    let columns = schema.columns().unwrap();
    let record = encode(schema, &columns, row).unwrap();
    assert_eq!(
        strict(schema, &[field("S", DataType::Int32)], &record),
        r#"column "S": expected an INT, found "é""#
    );
    let wrong = vec![
        field("u", DataType::Int64),
        field("parts", DataType::Utf8),
        field("n", DataType::Int8),
    ];
    assert_eq!(
        decode(schema, &wrong.into(), &[record], true),
        [r#"{"n":-3}"#]
    );
    for (from, to, error) in [
        (
            "\"B\"",
            "\"C\"",
            "column \"e\": expected one of the enum's symbols, found C",
        ),
        (
            "true",
            "null",
            "column \"parts.ok\": it is NULL, which the field does not allow",
        ),
        (
            "{\"member1",
            "{\"member0\":1,\"member1",
            "column \"u\": more than one member of the union is set",
        ),
    ] {
        assert_eq!(
            encode(schema, &columns, &row.replace(from, to)).unwrap_err(),
            error
        );
    }
}

#[test]
fn a_few_bytes_cannot_claim_much() {
    let nulls = avro(r#"{"type": "array", "items": "null"}"#);
    let mut endless = Vec::new();
    write_varint(1 << 60, &mut endless);
    let column = [field("value", DataType::new_list(DataType::Utf8, true))];
    assert!(strict(&nulls, &column, &endless).contains("more items than it has bytes"));
    let chain = avro(
        r#"{"type": "record", "name": "A", "fields": [{"name": "a", "type": ["A", "null"]}]}"#,
    );
    assert!(strict(&chain, &[], &[0; 100_000]).contains("limit of 100 levels"));
    assert!(strict(&SAMPLES[1].0, &[], &[0x7b; 100_000]).contains("limit of 100 levels"));
}

#[test]
fn a_few_lines_of_schema_cannot_claim_much() {
    let doubling = (0..30).fold("\"null\"".to_owned(), |inner, level| {
        let again = if level == 0 { inner.clone() } else { format!("\"R{}\"", level - 1) };
        format!(r#"{{"type":"record","name":"R{level}","fields":[{{"name":"a","type":{inner}}},{{"name":"b","type":{again}}}]}}"#)
    });
    let doubling = avro(&doubling);
    assert!(
        doubling
            .columns()
            .unwrap_err()
            .contains("limit of 20000 fields")
    );
    assert_eq!(strict(&doubling, &[], &[]), "{}");
    let deep = "message A { // }\n".repeat(100_000);
    assert!(
        parse(Language::Protobuf, &deep)
            .err()
            .unwrap()
            .contains("limit of 32 levels")
    );
}

#[test]
fn decimals_round_half_away_from_zero() {
    assert_eq!(
        [15, 14, -15, -14].map(|n| rescale(n, 1, 3, 0)),
        [2, 1, -2, -1].map(Some)
    );
    assert_eq!(rescale(995, 1, 2, 0), None);
    assert_eq!(rescale(1, i32::MIN, 38, 0), None);
    assert_eq!(rescale(1, i32::MAX, 38, 0), Some(0));
}

fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec((any::<Index>(), prop_oneof![0..16u8, any::<u8>()]), 0..3)
}

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    damage
        .iter()
        .for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn numbers_round_trip(bits: u64, wide: i128, shift in 0..64u32, padding in 0..10usize) {
        let mut bytes = Vec::new();
        write_varint(bits >> shift, &mut bytes);
        bytes.resize(bytes.len() + padding, 0xff);
        let mut input = Input(&bytes);
        prop_assert_eq!((input.varint().unwrap(), input.0.len()), (bits >> shift, padding));
        let wide = wide >> (2 * shift);
        prop_assert_eq!(from_big_endian(&wide.to_be_bytes()[16 - significant_bytes(wide)..]), Some(wide));
    }

    #[test]
    fn a_damaged_record_leaves_the_others_alone(
        sample in 0..2usize,
        damages in prop::collection::vec(damage(), 1..10),
        skipped in any::<u16>(),
        permissive: bool,
    ) {
        let (schema, row) = &SAMPLES[sample];
        let all = schema.columns().unwrap();
        let record = encode(schema, &all, row).unwrap();
        let records: Vec<_> = damages.iter().map(|damage| damaged(record.clone(), damage)).collect();
        let read = all.iter().enumerate().filter(|(place, _)| skipped >> place & 1 == 0);
        let columns: Fields = read.map(|(_, column)| column.clone()).collect();
        let alone: Vec<_> = records.chunks(1).flat_map(|one| decode(schema, &columns, one, permissive)).collect();
        prop_assert_eq!(decode(schema, &columns, &records, permissive), alone);
    }

    /// prost-reflect merges the pieces, and writes each field once.
    #[test]
    fn fields_may_come_in_any_order_and_again(pieces in prop::collection::vec(any::<Index>(), 0..8)) {
        let schema = &SAMPLES[1].0;
        let columns = schema.columns().unwrap();
        let rows = [
            r#"{"n":1,"s":"a"}"#, r#"{"n":2,"list":[1,2]}"#, r#"{"whole":7}"#, r#"{"s":"b","list":[3]}"#,
            r#"{"part":{"ok":true}}"#, r#"{"part":{"tags":["t"]},"e":"B"}"#,
        ];
        let record: Vec<_> = pieces.iter().flat_map(|piece| encode(schema, &columns, rows[piece.index(rows.len())]).unwrap()).collect();
        let message = schema.as_protobuf().unwrap().message().unwrap();
        let merged = DynamicMessage::decode(message, &record[..]).unwrap().encode_to_vec();
        let both = decode(schema, &columns, &[record, merged], false);
        prop_assert_eq!(&both[0], &both[1]);
    }

    #[test]
    fn a_damaged_schema_is_refused_or_works(form in 0..3, damage in damage()) {
        let text = |text: &str| String::from_utf8_lossy(&damaged(text.into(), &damage)).into_owned();
        let schema = match form {
            0 => parse(Language::Avro, &text(AVRO)),
            1 => parse(Language::Protobuf, &text(PROTO)),
            _ => {
                let file = SAMPLES[1].0.as_protobuf().unwrap().message().unwrap().parent_file();
                let set = prost_reflect::prost_types::FileDescriptorSet { file: vec![file.file_descriptor_proto().clone()] };
                Schema::from_descriptor_set(&damaged(set.encode_to_vec(), &damage), None)
            }
        };
        if let Ok(schema) = schema.map(Arc::new) && let Ok(columns) = schema.columns() {
            let record = encode(&schema, &columns, "{}").unwrap_or_default();
            prop_assert_eq!(decode(&schema, &columns, &[record], true).len(), 1);
        }
    }
}
