//! Digests and hashes.

use arrow::compute::cast;
use datafusion::functions::{crypto, string};
use datafusion_spark::function::hash as spark;

use super::lists::{as_list, items};
use super::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("md5(bytes)", "The MD5 digest, in hexadecimal.", |c| {
        c.taking(&[BINARY])?.library(crypto::md5(), STRING)
    }),
    function(
        "sha1|sha(bytes)",
        "The SHA-1 digest, in hexadecimal.",
        |c| c.taking(&[BINARY])?.library(spark::sha1(), STRING),
    ),
    function(
        "sha2(bytes, bits)",
        "The SHA-2 digest of 224, 256 (or 0), 384 or 512 bits.",
        |c| c.taking(&[BINARY, INT])?.library(spark::sha2(), STRING),
    ),
    function("crc32(bytes)", "The CRC-32 checksum.", |c| {
        c.taking(&[BINARY])?.library(spark::crc32(), BIGINT)
    }),
    function("xxhash64(value, ...)", "Spark's 64-bit hash.", |c| {
        c.library(spark::xxhash64(), BIGINT)
    }),
    function("hash(value, ...)", "Spark's 32-bit Murmur3 hash.", |c| {
        c.returning(INT, |a| {
            a.null_with(0);
            let parts = a.arrays()?.iter().map(hasher).collect::<Result<Vec<_>>>()?;
            a.numbers(|row| Ok(Some(parts.iter().fold(42, |seed, hash| hash(row, seed)))))
        })
    }),
    function("uuid()", "A random UUID.", |_| {
        Ok(string::uuid().call(Vec::new()))
    }),
];

/// From a row and a seed to a hash. A NULL leaves the seed as it is.
type Hasher = Box<dyn Fn(usize, u32) -> u32>;

fn hasher(array: &ArrayRef) -> Result<Hasher> {
    fn fixed<T: arrow::datatypes::ArrowNativeType, const N: usize>(
        array: &ArrayRef,
        bytes: fn(T) -> [u8; N],
    ) -> Hasher {
        let values = Args::of(array, &INT).values::<T>(0);
        Box::new(move |row, seed| murmur3(&bytes(values[row]), seed))
    }
    let a = Args::of(array, &INT);
    let hash: Hasher = match array.data_type() {
        DataType::Null => Box::new(|_, seed| seed),
        DataType::Boolean | DataType::Int8 | DataType::Int16 => return hasher(&cast(array, &INT)?),
        &INT | &DATE | &YEAR_MONTH => fixed(array, i32::to_le_bytes),
        &BIGINT | &DAY_TIME | DataType::Timestamp(..) => fixed(array, i64::to_le_bytes),
        DataType::Float32 => fixed(array, |value: f32| (value + 0.0).to_le_bytes()),
        &DOUBLE => fixed(array, |value: f64| (value + 0.0).to_le_bytes()),
        DataType::Decimal128(..=18, _) => fixed(array, |value: i128| (value as i64).to_le_bytes()),
        DataType::Decimal128(..) => {
            // The shortest two's complement, most significant byte first, as Java's BigInteger gives it.
            let values = a.values::<i128>(0);
            Box::new(move |row, seed| {
                let sign_bits = (values[row] ^ values[row] >> 127).leading_zeros();
                murmur3(
                    &values[row].to_be_bytes()[(sign_bits as usize - 1) / 8..],
                    seed,
                )
            })
        }
        &STRING | &BINARY => {
            let bytes = a.bytes(0);
            Box::new(move |row, seed| murmur3(&bytes[row], seed))
        }
        DataType::List(_) | DataType::Map(..) => {
            let list = as_list(array);
            let element = hasher(list.values())?;
            Box::new(move |row, seed| items(&list, row).fold(seed, |seed, at| element(at, seed)))
        }
        DataType::Struct(_) => {
            let fields = array
                .as_struct()
                .columns()
                .iter()
                .map(hasher)
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |row, seed| fields.iter().fold(seed, |seed, hash| hash(row, seed)))
        }
        other => return Err(failure!("hash cannot take {}", type_name(other))),
    };
    Ok(Box::new(move |row, seed| {
        if a.is_valid(row) {
            hash(row, seed)
        } else {
            seed
        }
    }))
}

/// Murmur3, except that Spark mixes each trailing byte as a whole signed word.
fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, trailing) = bytes.as_chunks::<4>();
    let words = words
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .chain(trailing.iter().map(|&byte| byte as i8 as u32));
    let mut hash = words.fold(seed, |hash, word| {
        let word = word
            .wrapping_mul(0xcc9e_2d51)
            .rotate_left(15)
            .wrapping_mul(0x1b87_3593);
        (hash ^ word)
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(0xe654_6b64)
    });
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
