//! What a kernel reads and how it writes its result.

use std::cell::Cell;
use std::ops::Index;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, NullBufferBuilder,
    StringArray, UInt32Array, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{DataFusionError, Result};
use rillway_formats::byte_offsets;

use crate::error::failure;

/// The most bytes or elements in one value that is generated from a count.
const MAX_GENERATED: usize = 1 << 26;
/// The most bytes that one call generates for a whole batch.
const MAX_GENERATED_BATCH_BYTES: usize = 256 << 20;

/// The arguments of one batch. A constant is held as a single row.
///
/// The methods that build a result call their closure only for rows with no NULL argument, and
/// make the others NULL.
pub struct Args {
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    generated_bytes: Cell<usize>,
    pub rows: usize,
    pub returns: DataType,
}

/// A column of fixed-width values. A constant's `mask` sends every row to its only one.
pub struct Values<T: ArrowNativeType> {
    values: ScalarBuffer<T>,
    mask: usize,
}

impl<T: ArrowNativeType> Index<usize> for Values<T> {
    type Output = T;

    #[inline]
    fn index(&self, row: usize) -> &T {
        &self.values[row & self.mask]
    }
}

pub struct Texts<'a> {
    array: &'a StringArray,
    mask: usize,
}

impl Index<usize> for Texts<'_> {
    type Output = str;

    #[inline]
    fn index(&self, row: usize) -> &str {
        self.array.value(row & self.mask)
    }
}

impl Texts<'_> {
    pub fn get(&self, row: usize) -> Option<&str> {
        self.array.is_valid(row & self.mask).then(|| &self[row])
    }

    /// The offsets of `part` in a row, from the left and with no overlap. An empty one has none.
    #[inline]
    pub fn occurrences(&self, row: usize, part: &str) -> impl Iterator<Item = usize> {
        let (text, part) = (self[row].as_bytes(), part.as_bytes());
        let start = self.array.value_offsets()[row & self.mask] as usize;
        // The first byte of a character is the same across most of its alphabet.
        let (length, last) = part.last().map_or((0, 0), |&last| (text.len(), last));
        let mut free = 0;
        byte_offsets(&self.array.value_data()[start..], length, last).filter_map(move |offset| {
            let end = offset + 1;
            if part.len() > 1 && !text[free..end].ends_with(part) {
                return None;
            }
            free = end;
            Some(end - part.len())
        })
    }
}

pub struct Bytes {
    array: BinaryArray,
    mask: usize,
}

impl Index<usize> for Bytes {
    type Output = [u8];

    #[inline]
    fn index(&self, row: usize) -> &[u8] {
        self.array.value(row & self.mask)
    }
}

impl Args {
    pub fn new(columns: Vec<ArrayRef>, rows: usize, returns: DataType) -> Args {
        let mut args = Args {
            columns,
            nulls: None,
            generated_bytes: Cell::new(0),
            rows,
            returns,
        };
        args.null_with(args.len());
        args
    }

    pub fn of(array: &ArrayRef, returns: &DataType) -> Args {
        Args::new(vec![array.clone()], array.len(), returns.clone())
    }

    /// Allows a value of `length` items of the type `T` to be made from a count.
    pub fn allow<T>(&self, name: &str, length: i128) -> Result<usize> {
        let Ok(length @ ..=MAX_GENERATED) = usize::try_from(length.max(0)) else {
            return Err(failure!(
                "{name} would make a value of length {length}, over the limit of {MAX_GENERATED}"
            ));
        };
        self.generated_bytes
            .update(|bytes| bytes + length * size_of::<T>());
        if self.generated_bytes.get() <= MAX_GENERATED_BATCH_BYTES {
            return Ok(length);
        }
        let (rows, limit) = (self.rows, MAX_GENERATED_BATCH_BYTES >> 20);
        Err(match rows {
            1 => failure!("{name} would make a value over the limit of {limit} MiB"),
            // No one row is at fault.
            _ => DataFusionError::ResourcesExhausted(format!(
                "{name} would make values over the limit of {limit} MiB for a batch of {rows} \
                 rows; make them smaller"
            )),
        })
    }

    /// Only the first `count` arguments make a row NULL.
    pub fn null_with(&mut self, count: usize) {
        self.nulls = self.columns[..count].iter().fold(None, |so_far, column| {
            let nulls = column
                .logical_nulls()
                .filter(|nulls| nulls.null_count() > 0);
            let spread = |nulls: NullBuffer| {
                if nulls.len() == self.rows {
                    nulls
                } else {
                    NullBuffer::new_null(self.rows)
                }
            };
            NullBuffer::union(so_far.as_ref(), nulls.map(spread).as_ref())
        });
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn nulls(&self) -> Option<NullBuffer> {
        self.nulls.clone()
    }

    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    fn mask(&self, at: usize) -> usize {
        if self.columns[at].len() == self.rows {
            usize::MAX
        } else {
            0
        }
    }

    /// An argument as it is held, and where in it to find each row.
    pub fn column(&self, at: usize) -> (&ArrayRef, impl Fn(usize) -> usize + use<>) {
        let mask = self.mask(at);
        (&self.columns[at], move |row| row & mask)
    }

    /// An argument with a value for each row.
    pub fn array(&self, at: usize) -> Result<ArrayRef> {
        match self.mask(at) {
            0 => Ok(take(
                &self.columns[at],
                &UInt32Array::from_value(0, self.rows),
                None,
            )?),
            _ => Ok(self.columns[at].clone()),
        }
    }

    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.len()).map(|at| self.array(at)).collect()
    }

    pub fn list(&self, at: usize) -> Result<ListArray> {
        Ok(self.array(at)?.as_list().clone())
    }

    /// The stored values of a number, date, timestamp or interval.
    pub fn values<T: ArrowNativeType>(&self, at: usize) -> Values<T> {
        let data = self.columns[at].to_data();
        Values {
            values: ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()),
            mask: self.mask(at),
        }
    }

    pub fn flags(&self, at: usize) -> impl Fn(usize) -> bool + '_ {
        let (array, mask) = (self.columns[at].as_boolean(), self.mask(at));
        move |row| array.value(row & mask)
    }

    pub fn text(&self, at: usize) -> Texts<'_> {
        Texts {
            array: self.columns[at].as_string(),
            mask: self.mask(at),
        }
    }

    /// The bytes of a `BINARY` or a `STRING`.
    pub fn bytes(&self, at: usize) -> Bytes {
        let array = match self.columns[at].as_string_opt::<i32>() {
            Some(text) => text.clone().into(),
            None => self.columns[at].as_binary().clone(),
        };
        Bytes {
            array,
            mask: self.mask(at),
        }
    }

    /// Builds numbers, dates, timestamps or intervals from their stored values.
    #[inline]
    pub fn numbers<T: ArrowNativeType>(
        &self,
        mut compute: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        let mut values = vec![T::default(); self.rows];
        let mut missing = Vec::new();
        for (row, slot) in values.iter_mut().enumerate() {
            if self.is_valid(row) {
                match compute(row)? {
                    Some(value) => *slot = value,
                    None => missing.push(row),
                }
            }
        }
        self.primitive_array(Buffer::from_vec(values), &missing)
    }

    fn primitive_array(&self, values: Buffer, missing: &[usize]) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.returns.clone())
            .len(self.rows)
            .add_buffer(values);
        Ok(make_array(data.nulls(self.nulls_and(missing)).build()?))
    }

    pub fn booleans(
        &self,
        mut compute: impl FnMut(usize) -> Result<Option<bool>>,
    ) -> Result<ArrayRef> {
        let values = (0..self.rows).map(|row| {
            if self.is_valid(row) {
                compute(row)
            } else {
                Ok(None)
            }
        });
        Ok(Arc::new(values.collect::<Result<BooleanArray>>()?))
    }

    /// Builds strings. `write` appends a row's text, and returns false for NULL.
    #[inline]
    pub fn texts(
        &self,
        mut write: impl FnMut(usize, &mut String) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut text = String::new();
        let (offsets, nulls) = self.ranges(|row| Ok((write(row, &mut text)?, text.len())))?;
        Ok(Arc::new(StringArray::try_new(
            offsets,
            text.into_bytes().into(),
            nulls,
        )?))
    }

    /// Builds strings that need no work but copying.
    pub fn slices<S: AsRef<str>>(
        &self,
        mut compute: impl FnMut(usize) -> Result<Option<S>>,
    ) -> Result<ArrayRef> {
        self.texts(|row, out| {
            Ok(compute(row)?
                .map(|text| out.push_str(text.as_ref()))
                .is_some())
        })
    }

    /// Builds `BINARY` values, or strings from UTF-8, in the way of `texts`.
    pub fn binaries(
        &self,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut bytes = Vec::new();
        let (offsets, nulls) = self.ranges(|row| Ok((write(row, &mut bytes)?, bytes.len())))?;
        Ok(match self.returns {
            DataType::Utf8 => Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?),
            _ => Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?),
        })
    }

    /// Builds the offsets of rows that vary in length. `append` adds a row's items somewhere, and
    /// returns whether the row has a value and how many items there now are.
    #[inline]
    pub fn ranges(
        &self,
        mut append: impl FnMut(usize) -> Result<(bool, usize)>,
    ) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>)> {
        let mut offsets = Vec::with_capacity(self.rows + 1);
        let (mut end, mut missing) = (0, Vec::new());
        offsets.push(end);
        for row in 0..self.rows {
            if self.is_valid(row) {
                let (present, total) = append(row)?;
                end = total
                    .try_into()
                    .map_err(|_| failure!("the results of one batch exceed 2 GiB"))?;
                if !present {
                    missing.push(row);
                }
            }
            offsets.push(end);
        }
        Ok((OffsetBuffer::new(offsets.into()), self.nulls_and(&missing)))
    }

    fn nulls_and(&self, missing: &[usize]) -> Option<NullBuffer> {
        if missing.is_empty() {
            return self.nulls();
        }
        let mut present = NullBufferBuilder::new_with_len(self.rows);
        for &row in missing {
            present.set_bit(row, false);
        }
        NullBuffer::union(self.nulls.as_ref(), present.finish().as_ref())
    }
}
