//! Key groups: the unit in which keys are shared among workers.
//!
//! A key's group is part of its stored bytes, so the hash never changes.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, TimeUnit, TimestampMicrosecondType};
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::RowCodec;

pub const KEY_GROUPS: usize = 256;

const NULL_HASH: u64 = 0x6E75_6C6C;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

/// The worker that owns a key group.
#[inline]
pub fn owner(group: u8, workers: usize) -> usize {
    usize::from(group) * workers / KEY_GROUPS
}

/// Consecutive key groups.
pub type Groups = Range<usize>;

/// The key groups that `some` of all `workers` own.
pub fn groups_of(some: Range<usize>, workers: usize) -> Groups {
    let first = |worker: usize| (worker * KEY_GROUPS).div_ceil(workers);
    first(some.start)..first(some.end)
}

/// The key group of each row. With no columns, every row is in group 0.
pub fn key_groups(columns: &[ArrayRef], rows: usize) -> Vec<u8> {
    let mut hashes = vec![0; rows];
    for column in columns {
        mix_column(&mut hashes, column);
    }
    hashes.iter().map(|hash| (hash >> 56) as u8).collect()
}

fn mix_column(hashes: &mut [u64], column: &ArrayRef) {
    match column.data_type() {
        DataType::Int32 => mix_integers::<Int32Type>(hashes, column),
        DataType::Int64 => mix_integers::<Int64Type>(hashes, column),
        DataType::Date32 => mix_integers::<Date32Type>(hashes, column),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            mix_integers::<TimestampMicrosecondType>(hashes, column);
        }
        DataType::Utf8 => {
            let strings = column.as_string::<i32>();
            mix(hashes, column, |row| xxh3_64(strings.value(row).as_bytes()));
        }
        other => {
            let codec = RowCodec::for_keys(std::slice::from_ref(other));
            let encoded = codec.encode(std::slice::from_ref(column));
            mix(hashes, column, |row| xxh3_64(encoded.row(row)));
        }
    }
}

fn mix_integers<T: ArrowPrimitiveType<Native: Into<i64>>>(hashes: &mut [u64], column: &ArrayRef) {
    let values = column.as_primitive::<T>().values();
    mix(hashes, column, |row| values[row].into() as u64);
}

fn mix(hashes: &mut [u64], column: &ArrayRef, value: impl Fn(usize) -> u64) {
    let nulls = column.nulls();
    for (row, hash) in hashes.iter_mut().enumerate() {
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
        let value = if is_null { NULL_HASH } else { value(row) };
        let spread = (*hash ^ value).wrapping_mul(GOLDEN_RATIO);
        *hash = (spread ^ (spread >> 32)).wrapping_mul(GOLDEN_RATIO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_s_groups_are_those_that_it_owns() {
        for workers in 1..=KEY_GROUPS {
            for group in 0..=u8::MAX {
                let worker = owner(group, workers);
                assert!(groups_of(worker..worker + 1, workers).contains(&group.into()));
            }
            assert_eq!(groups_of(0..workers, workers), 0..KEY_GROUPS);
        }
    }
}
