use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray};

use super::*;

fn batch(rows: &[(Option<&str>, f64)]) -> RecordBatch {
    let names: ArrayRef = Arc::new(rows.iter().map(|row| row.0).collect::<StringArray>());
    let scores: ArrayRef = Arc::new(rows.iter().map(|row| row.1).collect::<Float64Array>());
    RecordBatch::try_from_iter_with_nullable([("name", names, true), ("x", scores, true)]).unwrap()
}

fn printed(format: Format, batches: &[RecordBatch]) -> String {
    let mut printer = Printer::new(format, batch(&[]).schema(), Tz::UTC);
    let mut out = Vec::new();
    for rows in batches {
        printer.push(rows, &mut out).unwrap();
        printer.flush(&mut out).unwrap();
    }
    printer.finish(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_table_aligns_wide_characters_and_repeats_its_header_when_it_widens() {
    let batches = [
        batch(&[(Some("東京"), 10.5)]),
        batch(&[(None, 2.0)]),
        batch(&[(Some("\x1b[m"), 3.0)]),
    ];
    let expected = [
        " name |    x",
        "------+------",
        " 東京 | 10.5",
        " NULL |  2.0",
        "",
        " name     |    x",
        "----------+------",
        " \\u001b[m |  3.0",
    ];
    assert_eq!(
        printed(Format::Table, &batches).lines().collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn csv_tells_null_from_empty() {
    let rows = batch(&[(None, 1.0), (Some(""), 2.0), (Some("a,\"b"), 3.0)]);
    assert_eq!(
        printed(Format::Csv, &[rows]),
        "name,x\n,1.0\n\"\",2.0\n\"a,\"\"b\",3.0\n"
    );
}

#[test]
fn json_keeps_nulls() {
    assert_eq!(
        printed(Format::Json, &[batch(&[(None, 1.5)])]),
        "{\"name\":null,\"x\":1.5}\n"
    );
}

#[test]
fn an_empty_result_still_has_its_header() {
    assert_eq!(printed(Format::Table, &[]), " name | x\n------+---\n");
    assert_eq!(printed(Format::Csv, &[]), "name,x\n");
    assert_eq!(printed(Format::Json, &[]), "");
}
