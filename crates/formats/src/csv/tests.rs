use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use chrono_tz::Tz;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Framing;
use crate::json::{self, DecodeOptions, EncodeOptions};

fn decoder(fields: &Fields, dialect: &Dialect) -> Decoder {
    let places: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    Decoder::new(fields, &places, dialect, &DecodeOptions::for_table(Tz::UTC)).unwrap()
}

/// A record of a number, a string and a date, as JSON, or why it is malformed.
fn read(record: &[u8], dialect: &Dialect) -> String {
    let fields = Fields::from(vec![
        Field::new("n", DataType::Float64, true),
        Field::new("s", DataType::Utf8, true),
        Field::new("day", DataType::Date32, true),
    ]);
    let mut decoder = decoder(&fields, dialect);
    if let Err(malformed) = decoder.push(record, false) {
        return malformed.to_string();
    }
    let options = EncodeOptions::for_table(Tz::UTC);
    let rows = json::Encoder::new(&decoder.finish().unwrap(), &options);
    rows.unwrap().text(0)
}

#[test]
fn spellings_of_one_row() {
    for record in [
        r#"1.5,"a,""b""",2024-03-05"#,
        r#" 1.5 , "a,""b""" ,2024/03/05,,"#,
        r#""1.5","a,\"b\"",05.03.2024"#,
        r#"15e-1,"a,""b""","March 5, 2024""#,
        r#"+1.50,"a,""b""",5-Mar-2024"#,
    ] {
        assert_eq!(
            read(record.as_bytes(), &Dialect::default()),
            r#"{"n":1.5,"s":"a,\"b\"","day":"2024-03-05"}"#,
            "{record}"
        );
    }
}

#[test]
fn what_is_ambiguous_names_its_option() {
    for (record, cause) in [
        (&b"1,a,05/03/2024"[..], "dateFormat"),
        (b"\"1,234\",a,", "decimalSeparator"),
        (b"1;a;", "expected 3 cells, found 1; check the option sep"),
        (b"1,a,,x", "expected 3 cells, found 4"),
        (b"1,\"a,", "cell 2 is never closed"),
        (b"1,\"a\"b,", "cell 2 is closed before the cell ends"),
        (b"1,caf\xE9,", "option encoding"),
        (b"N,s,day", "header = 'true'"),
    ] {
        let said = read(record, &Dialect::default());
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_decimal_comma_makes_points_group_thousands() {
    let dialect = Dialect {
        separator: ";".into(),
        decimal_separator: Some(','),
        ..Dialect::default()
    };
    assert_eq!(
        read(b"-1.234,5;;", &dialect),
        r#"{"n":-1234.5,"s":null,"day":null}"#
    );
    assert!(read(b"1.5;;", &dialect).contains("expected a number"));
}

#[test]
fn a_guess_changes_no_value() {
    for (cells, expected) in [
        (&["1", "", "-20"][..], DataType::Int64),
        (&["1", "2.0", "NaN"], DataType::Float64),
        (&["01234", "12345"], DataType::Utf8),
        (&["12345678901234567890"], DataType::Utf8),
        (&["TRUE", "false"], DataType::Boolean),
        (&["Nan", "y"], DataType::Utf8),
        (&["2024-03-05"], DataType::Date32),
        (&[], DataType::Utf8),
    ] {
        let mut guess = TypeGuess::new(&Dialect::default(), &DecodeOptions::for_table(Tz::UTC));
        cells.iter().for_each(|cell| guess.add(cell));
        assert_eq!(guess.data_type(), expected, "{cells:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn written_rows_come_back_wherever_the_text_is_cut(
        rows in prop::collection::vec([prop::option::of("[a,|\"\\\\ \r\né]{1,6}"), prop::option::of("[b\"\n]{1,3}")], 1..8),
        separator in prop::sample::select(vec![",", "||"]),
        escape in prop::option::of(Just(b'\\')),
        cut in 0..100usize,
    ) {
        let dialect = Dialect { separator: separator.into(), escape, ..Dialect::default() };
        let column = |place: usize| Arc::new(StringArray::from_iter(rows.iter().map(|row| row[place].clone()))) as ArrayRef;
        let batch = RecordBatch::try_from_iter_with_nullable([("a", column(0), true), ("b", column(1), true)]).unwrap();
        let encoder = Encoder::new(&batch, &dialect, &EncodeOptions::for_table(Tz::UTC)).unwrap();
        let mut text = Vec::new();
        for row in 0..rows.len() {
            encoder.write(row, &mut text);
            text.push(b'\n');
        }
        let framing = Framing::Csv(dialect.clone());
        let (first, second) = text.split_at(framing.cut(&text[..cut.min(text.len())], false).end);
        let mut decoder = decoder(batch.schema_ref().fields(), &dialect);
        for (_, record) in framing.records(first).chain(framing.records(second)) {
            prop_assert!(!dialect.is_empty_row(record));
            decoder.push(record, false).unwrap();
        }
        prop_assert_eq!(RecordBatch::from(decoder.finish().unwrap()), batch);
    }

    #[test]
    fn the_shortcut_reads_as_the_general_reader_does(
        cells in prop::collection::vec(r#"(|"|""|\\| |-|0|7|123456789|99999999999|1\.0|1e2|a|é|NA|2024-03-05 10:00:01){1,3}|"[a7,\\ ]{0,3}"|[0-9]{1,9}|"#, 3..6),
        separator in prop::sample::select(vec![",", "\t", " "]),
        null_value in prop::sample::select(vec!["", "NA", "7"]),
        quote in prop::option::weighted(0.8, Just(b'"')),
        is_permissive: bool,
    ) {
        let kinds = [DataType::Int32, DataType::Utf8, DataType::Float64, DataType::Timestamp(TimeUnit::Microsecond, None)];
        let fields = kinds.into_iter().zip(["n", "s", "x", "t"]).map(|(kind, name)| Field::new(name, kind, true));
        let dialect = Dialect { separator: separator.into(), null_value: null_value.into(), quote, ..Dialect::default() };
        let fields: Fields = fields.collect();
        let outcome = |mut decoder: Decoder| {
            let pushed = decoder.push(cells.join(separator).as_bytes(), is_permissive);
            (pushed.map_err(|fault| fault.to_string()), decoder.finish().unwrap())
        };
        prop_assert_eq!(outcome(decoder(&fields, &dialect)), outcome(decoder(&fields, &dialect).without_shortcut()));
    }

    #[test]
    fn any_text_has_the_same_records_wherever_it_is_cut(text in "[a,\"\\\\ \r\né]{0,40}", cut in 0..40usize) {
        let (dialect, text) = (Dialect::default(), text.as_bytes());
        let framing = Framing::Csv(dialect.clone());
        let (first, second) = text.split_at(framing.cut(&text[..cut.min(text.len())], false).end);
        let cells = |text| framing.records(text).map(|(_, record)| dialect.cells(record));
        prop_assert!(cells(first).chain(cells(second)).eq(cells(text)));
    }
}
