//! Rows as bytes that compare as the rows do. The bytes are stored, so they never change.
//!
//! A row is its values, one after another. A NULL is one byte, `00` or (sorted last) `FF`.
//! Any other value is `01` and then, with every bit inverted if it sorts descending:
//!
//! | type | bytes |
//! |---|---|
//! | numbers, times | big-endian, sign bit flipped; negative floats inverted |
//! | string | each byte plus one, then `00` |
//! | binary | `00` escaped as `00 FF`, then `00 00` |
//! | struct | its fields |
//! | array, map | `01` before each element, then `00` |
//!
//! No row is a prefix of another, so encodings can be concatenated and still compare.

mod decode;
mod encode;
mod fixed;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

const VALID: u8 = 1;
const ELEMENT: u8 = 1;
const END: u8 = 0;
const ESCAPED_ZERO: u8 = 0xFF;

/// Converts between columns and row bytes.
#[derive(Clone, Debug)]
pub struct RowCodec {
    columns: Vec<(DataType, Style)>,
}

/// How one column, and everything nested in it, is written.
#[derive(Clone, Copy, Debug)]
struct Style {
    null: u8,
    /// XORed with every byte of a value: `FF` reverses the order.
    mask: u8,
    normalize_floats: bool,
}

impl RowCodec {
    /// For stored values: every bit comes back, including `-0.0` and a NaN's payload.
    pub fn new(types: &[DataType]) -> Self {
        Self::ascending(types, false)
    }

    /// For keys: values that SQL groups together (`-0.0` and `0.0`, all NaNs) get the same bytes.
    pub fn for_keys(types: &[DataType]) -> Self {
        Self::ascending(types, true)
    }

    /// For sort keys. Floats are normalized as in [`Self::for_keys`], and NaN is the greatest.
    pub fn with_order(columns: &[(DataType, SortOptions)]) -> Self {
        Self::build(columns.iter().cloned(), true)
    }

    fn ascending(types: &[DataType], normalize_floats: bool) -> Self {
        let columns = types.iter().map(|t| (t.clone(), SortOptions::default()));
        Self::build(columns, normalize_floats)
    }

    fn build(
        columns: impl Iterator<Item = (DataType, SortOptions)>,
        normalize_floats: bool,
    ) -> Self {
        let style = |options: SortOptions| Style {
            null: if options.nulls_first { 0 } else { 0xFF },
            mask: if options.descending { 0xFF } else { 0 },
            normalize_floats,
        };
        Self {
            columns: columns.map(|(t, options)| (t, style(options))).collect(),
        }
    }

    /// Whether the type can be encoded. All can but Arrow's unions, which SQL does not have.
    pub fn supports(data_type: &DataType) -> bool {
        match data_type {
            DataType::Union(..) => false,
            DataType::Struct(fields) => fields.iter().all(|f| Self::supports(f.data_type())),
            DataType::List(item) | DataType::Map(item, _) => Self::supports(item.data_type()),
            other => plain_type(other).is_none_or(|plain| Self::supports(&plain)),
        }
    }

    /// Encodes one column per type of this codec. With no columns, `row(i)` is empty for any `i`;
    /// use [`Self::encode_rows`] if `len()` matters then.
    pub fn encode(&self, columns: &[ArrayRef]) -> EncodedRows {
        self.encode_rows(columns, columns.first().map_or(0, |column| column.len()))
    }

    pub fn encode_rows(&self, columns: &[ArrayRef], rows: usize) -> EncodedRows {
        encode::rows(None, self.styled(columns), rows)
    }

    /// Encodes the rows at the distinct indices `picked`, in that order.
    pub fn encode_picked(&self, columns: &[ArrayRef], picked: &[u32]) -> EncodedRows {
        encode::picked_rows(self.styled(columns), picked)
    }

    /// Starts each row with its byte of `prefixes`, such as its key group.
    pub fn encode_prefixed(&self, prefixes: &[u8], columns: &[ArrayRef]) -> EncodedRows {
        encode::rows(Some(prefixes), self.styled(columns), prefixes.len())
    }

    fn styled<'a>(
        &'a self,
        columns: &'a [ArrayRef],
    ) -> impl Iterator<Item = (&'a ArrayRef, Style)> {
        assert_eq!(columns.len(), self.columns.len(), "one column per type");
        columns.iter().zip(self.columns.iter().map(|(_, s)| *s))
    }

    /// Decodes the row at the start of each slice. Bytes after it are not read.
    pub fn decode<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        self.decode_front(&mut rows.into_iter().collect::<Vec<_>>())
    }

    /// Decodes the row at the start of each slice, and leaves the slice at what follows.
    pub fn decode_front(&self, rows: &mut [&[u8]]) -> Result<Vec<ArrayRef>, ArrowError> {
        self.columns
            .iter()
            .map(|(data_type, style)| decode::column(data_type, *style, rows))
            .collect()
    }

    /// The length of the row at the start of `bytes`.
    pub fn row_len(&self, bytes: &[u8]) -> Result<usize, ArrowError> {
        let mut rest = bytes;
        for (data_type, style) in &self.columns {
            decode::skip(data_type, *style, &mut rest)?;
        }
        Ok(bytes.len() - rest.len())
    }
}

/// The type that stands in for a rarer Arrow layout of the same values.
fn plain_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(Arc::clone(item))
        }
        Dictionary(_, values) => values.as_ref().clone(),
        RunEndEncoded(_, values) => values.data_type().clone(),
        _ => return None,
    })
}

/// The bytes of many rows, in one allocation.
#[derive(Clone, Debug)]
pub struct EncodedRows {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl EncodedRows {
    #[inline]
    pub fn row(&self, index: usize) -> &[u8] {
        if self.bytes.is_empty() {
            return &[];
        }
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    /// The length of all rows together.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.offsets.windows(2).map(|at| &self.bytes[at[0]..at[1]])
    }
}
