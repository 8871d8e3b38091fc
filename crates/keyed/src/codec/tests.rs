use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::*;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::RowCodec;

fn types_of(columns: &[ArrayRef]) -> Vec<DataType> {
    columns.iter().map(|c| c.data_type().clone()).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn stored_bytes_are_pinned() {
    let list = ListArray::from_iter_primitive::<Int8Type, _, _>([Some([Some(1), None])]);
    let flag: ArrayRef = Arc::new(BooleanArray::from(vec![true]));
    let record = StructArray::try_from(vec![("a", Arc::clone(&flag))]).unwrap();
    let interval = IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, 2, 3)]);
    let cases: [(ArrayRef, &str); 11] = [
        (flag, "0101"),
        (Arc::new(Int32Array::from(vec![None])), "00"),
        (Arc::new(Int32Array::from(vec![-2])), "017ffffffe"),
        (
            Arc::new(TimestampMicrosecondArray::from(vec![258])),
            "018000000000000102",
        ),
        (
            Arc::new(Float64Array::from(vec![-1.0])),
            "01400fffffffffffff",
        ),
        (
            Arc::new(Decimal128Array::from(vec![5])),
            "0180000000000000000000000000000005",
        ),
        (Arc::new(StringArray::from(vec!["a\0"])), "01620100"),
        (
            Arc::new(BinaryArray::from_vec(vec![&[7, 0]])),
            "010700ff0000",
        ),
        (Arc::new(interval), "0180000001800000028000000000000003"),
        (Arc::new(list), "01010181010000"),
        (Arc::new(record), "010101"),
    ];
    for (column, expected) in cases {
        let columns = [column];
        let rows = RowCodec::new(&types_of(&columns)).encode(&columns);
        assert_eq!(hex(rows.row(0)), expected, "{columns:?}");
    }
    let descending = RowCodec::with_order(&[(DataType::Utf8, SortOptions::new(true, false))]);
    let rows = descending.encode(&[Arc::new(StringArray::from(vec![Some("a"), None]))]);
    assert_eq!([hex(rows.row(0)), hex(rows.row(1))], ["019dff", "ff"]);
}

#[test]
fn only_keys_normalize_floats() {
    let floats = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY];
    let columns: [ArrayRef; 1] = [Arc::new(Float64Array::from(floats.to_vec()))];
    let exact = RowCodec::new(&[DataType::Float64]);
    let decoded = exact.decode(exact.encode(&columns).iter()).unwrap();
    let decoded = decoded[0].as_primitive::<Float64Type>().values();
    assert!(
        decoded
            .iter()
            .map(|f| f.to_bits())
            .eq(floats.map(f64::to_bits))
    );

    let keys = RowCodec::for_keys(&[DataType::Float64]).encode(&columns);
    assert_eq!(keys.row(0), keys.row(1));
    assert_eq!(keys.row(2), keys.row(3));
    assert!(keys.row(3) > keys.row(4));
}

#[test]
fn rows_without_columns_are_empty() {
    let codec = RowCodec::new(&[]);
    assert!(codec.encode(&[]).row(5).is_empty());
    assert_eq!(codec.encode_rows(&[], 3).len(), 3);
    assert_eq!(codec.encode_prefixed(&[8, 9], &[]).row(1), [9]);
    assert!(codec.decode([&[][..]]).unwrap().is_empty());
}

fn below(rng: &mut TestRng, limit: usize) -> usize {
    rng.next_u32() as usize % limit
}

fn pick<T: Copy>(rng: &mut TestRng, rows: usize, choices: &[T]) -> Vec<Option<T>> {
    let one = |_| choices.get(below(rng, choices.len() + 1)).copied();
    (0..rows).map(one).collect()
}

/// A column of a random type, sliced so that its buffers do not start at zero.
fn random_column(rng: &mut TestRng, rows: usize, depth: usize) -> ArrayRef {
    let n = rows + 1;
    let nulls = Some(NullBuffer::from_iter((0..n).map(|_| below(rng, 5) > 0)));
    let offsets = OffsetBuffer::from_lengths((0..n).map(|_| below(rng, 3)));
    let elements = offsets[n] as usize;
    let field = |name, of: &ArrayRef| Arc::new(Field::new(name, of.data_type().clone(), true));
    let strings = StringArray::from(pick(rng, n, &["", "\0", "a", "a\0", "ab", "\u{10FFFF}"]));
    let binary: [&[u8]; 6] = [&[], &[0], &[0, 0], &[0, 255], &[255], &[1, 0, 1]];
    let integers = Int64Array::from(pick(rng, n, &[i64::MIN, -1, 0, 255, 256, i64::MAX]));
    let column: ArrayRef = match below(rng, if depth == 0 { 11 } else { 15 }) {
        0 => Arc::new(NullArray::new(n)),
        1 => Arc::new(BooleanArray::from(pick(rng, n, &[false, true]))),
        2 => Arc::new(integers),
        3 => Arc::new(
            integers
                .reinterpret_cast::<TimestampMicrosecondType>()
                .with_timezone("UTC"),
        ),
        4 => cast(&integers, &DataType::Decimal128(30, 2)).unwrap(),
        5 => Arc::new(Float32Array::from(pick(
            rng,
            n,
            &[f32::MIN, -1.5, 0.0, 2.0, f32::NAN],
        ))),
        6 => Arc::new(BinaryArray::from(pick(rng, n, &binary))),
        7 => cast(&strings, &DataType::Utf8View).unwrap(),
        8 => Arc::new(strings),
        9 => cast(&integers, &DataType::Decimal256(50, 2)).unwrap(),
        10 => {
            let intervals = [(0, 1), (-1, 5), (0, -1)].map(|(d, ms)| IntervalDayTime::new(d, ms));
            Arc::new(IntervalDayTimeArray::from(pick(rng, n, &intervals)))
        }
        11 | 12 => {
            let items = random_column(rng, elements, depth - 1);
            Arc::new(ListArray::new(field("item", &items), offsets, items, nulls))
        }
        13 => {
            let columns = vec![random_column(rng, n, depth - 1), random_column(rng, n, 0)];
            let fields = vec![field("a", &columns[0]), field("b", &columns[1])];
            Arc::new(StructArray::new(fields.into(), columns, nulls))
        }
        _ => {
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..elements as i32));
            let values = random_column(rng, elements, depth - 1);
            let key = Arc::new(Field::new("key", DataType::Int32, false));
            let entries = StructArray::from(vec![(key, keys), (field("value", &values), values)]);
            let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::new(entry, offsets, entries, nulls, false))
        }
    };
    column.slice(1, rows)
}

#[test]
fn random_rows_round_trip_and_compare_as_arrow_does() {
    const ROWS: usize = 12;
    let rng = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    for _ in 0..400 {
        let columns = [random_column(rng, ROWS, 2), random_column(rng, ROWS, 2)];
        let options = [(); 2].map(|()| SortOptions::new(below(rng, 2) == 0, below(rng, 2) == 0));
        let order: Vec<_> = types_of(&columns).into_iter().zip(options).collect();
        let codec = RowCodec::with_order(&order);
        let rows = codec.encode(&columns);

        let doubled: Vec<_> = rows.iter().map(|row| row.repeat(2)).collect();
        let mut cursors: Vec<_> = doubled.iter().map(Vec::as_slice).collect();
        assert_eq!(codec.decode_front(&mut cursors).unwrap(), columns);
        assert!(cursors.into_iter().eq(rows.iter()));

        let compare =
            [0, 1].map(|c| make_comparator(&columns[c], &columns[c], options[c]).unwrap());
        for (a, row) in rows.iter().enumerate() {
            assert_eq!(codec.row_len(&doubled[a]).unwrap(), row.len());
            assert!(codec.decode([&row[..row.len() - 1]]).is_err());
            for b in 0..ROWS {
                let expected = compare[0](a, b).then(compare[1](a, b));
                assert_eq!(row.cmp(rows.row(b)), expected, "{a} and {b} of {columns:?}");
            }
        }
    }
}

#[test]
fn picked_rows_have_the_bytes_that_they_have_among_all() {
    let lists = [Some(vec![Some(1)]), None, Some(vec![]), Some(vec![None])];
    let columns: [ArrayRef; 4] = [
        Arc::new(Int32Array::from(vec![Some(1), Some(2), None, Some(4)])),
        Arc::new(StringArray::from(vec![
            None,
            Some("b"),
            Some(""),
            Some("dd"),
        ])),
        Arc::new(BooleanArray::from(vec![true, false, false, true])),
        Arc::new(ListArray::from_iter_primitive::<Int8Type, _, _>(lists)),
    ];
    let codec = RowCodec::new(&types_of(&columns));
    let all = codec.encode(&columns);
    for picked in [vec![], vec![1_u32], vec![3, 0, 2]] {
        let expected = picked.iter().map(|&row| all.row(row as usize));
        assert!(codec.encode_picked(&columns, &picked).iter().eq(expected));
    }
}
