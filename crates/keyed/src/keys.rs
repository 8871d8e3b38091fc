//! Stored keys: a key group's byte, the key columns' bytes, then whatever the operator adds.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::{EncodedRows, RowCodec, key_groups};

/// Converts between the columns that an operator's input is routed by and key bytes.
#[derive(Clone, Debug)]
pub struct KeyCodec(RowCodec);

impl KeyCodec {
    pub fn new(types: &[DataType]) -> Self {
        Self(RowCodec::for_keys(types))
    }

    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> EncodedRows {
        self.0.encode_prefixed(&key_groups(columns, rows), columns)
    }

    /// Bytes after the key columns are not read.
    pub fn decode<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        self.0.decode(keys.into_iter().map(|key| &key[1..]))
    }
}

/// A reusable list of keys that are put together from parts.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    /// With room for `count` keys, of `bytes` in all.
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(count),
        }
    }

    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) {
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        self.ends.push(self.bytes.len());
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[index]]
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}
