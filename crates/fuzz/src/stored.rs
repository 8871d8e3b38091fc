use std::fs;

use rillway_formats::Format;
use rillway_keyed::{Backing, Delta, RowCodec};
use rillway_state::{StateError, Store, Transaction};

use crate::mutate;
use crate::records::{JSON, decode, nested_fields};

#[test]
fn row_bytes() {
    let fields = nested_fields();
    let types: Vec<_> = fields
        .iter()
        .map(|field| field.data_type().clone())
        .collect();
    let codec = RowCodec::new(&types);
    let rows = decode(&Format::Json, &fields, &JSON.map(str::as_bytes), false);
    let samples = codec.encode(rows.columns());
    mutate::bytes(&samples.iter().collect::<Vec<_>>(), 10_000, |row| {
        let length = codec.row_len(row);
        if let Ok(columns) = codec.decode([row]) {
            assert_eq!(codec.decode([&row[..length.unwrap()]]).unwrap(), columns);
            assert_eq!(
                codec.decode(codec.encode(&columns).iter()).unwrap(),
                columns
            );
        }
    });
}

#[test]
fn run_files_give_the_right_entries_or_an_error() {
    let value = |key: u32| key.to_le_bytes().repeat(8);
    let folder = tempfile::TempDir::new().unwrap();
    // With so little memory every run is a file, and little of it is cached.
    let store = Store::scratch(folder.path(), 0).unwrap();
    let table = store.table(1, 0).unwrap();
    let mut delta = Delta::default();
    for key in 0..400_u32 {
        delta.put(&key.to_be_bytes(), key.into(), |out| out.extend(value(key)));
    }
    table.write(1, delta).unwrap();
    let mut transaction = Transaction::default();
    transaction.seal(&table, 1);
    store.commit(transaction).unwrap();
    let mut files = fs::read_dir(folder.path().join("segments")).unwrap();
    let file = files.next().unwrap().unwrap().path();

    let expected: Vec<_> = (0..400).map(value).collect();
    let mut refused = 0;
    mutate::bytes(&[fs::read(&file).unwrap()], 500, |damaged| {
        fs::write(&file, damaged).unwrap();
        let values = store.snapshot(1).iter().map(|entry| Ok(entry?.1.to_vec()));
        match values.collect::<Result<Vec<_>, _>>() {
            Ok(values) => assert_eq!(values, expected),
            Err(StateError::Corrupt { .. }) => refused += 1,
            Err(other) => panic!("{other}"),
        }
        if let Ok(found) = store.snapshot(1).get(&7_u32.to_be_bytes()) {
            assert_eq!(found.unwrap(), value(7));
        }
        let mut due = 0;
        let mut count = |_: &[u8]| {
            due += 1;
            true
        };
        if table.due(99, 199, &[], &mut count).is_ok() {
            assert!(due >= 100);
        }
    });
    assert!(refused > 100, "the damage was seldom read: {refused}");
}
