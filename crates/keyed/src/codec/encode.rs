//! Columns to rows: measure every column, allocate once, then write a column at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt8Array, UInt32Array, downcast_primitive_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use super::fixed::Fixed;
use super::{ELEMENT, END, ESCAPED_ZERO, EncodedRows, Style, VALID, plain_type};

/// A column in the form that is measured and written.
struct Column<'a> {
    values: Values,
    /// The rows of `values` and `nulls` to encode, if not all.
    picked: Option<&'a [u32]>,
    nulls: Option<NullBuffer>,
    style: Style,
}

enum Values {
    Fixed(ArrayRef, usize),
    Strings(ArrayRef),
    Binary(ArrayRef),
    Struct(EncodedRows),
    /// The offsets count from their first, which is row 0 of the elements.
    List(OffsetBuffer<i32>, EncodedRows),
}

pub(super) fn rows<'a>(
    prefixes: Option<&[u8]>,
    columns: impl Iterator<Item = (&'a ArrayRef, Style)>,
    count: usize,
) -> EncodedRows {
    let columns: Vec<_> = columns.map(|(a, style)| Column::new(a, style)).collect();
    write_rows(prefixes, &columns, count)
}

pub(super) fn picked_rows<'a>(
    columns: impl Iterator<Item = (&'a ArrayRef, Style)>,
    picked: &[u32],
) -> EncodedRows {
    let columns: Vec<_> = columns
        .map(|(array, style)| Column::of_picked(array, style, picked))
        .collect();
    write_rows(None, &columns, picked.len())
}

fn write_rows(prefixes: Option<&[u8]>, columns: &[Column<'_>], count: usize) -> EncodedRows {
    let markers = columns.len() + usize::from(prefixes.is_some());
    let mut offsets = vec![markers; count + 1];
    offsets[0] = 0;
    // This slice holds each row's length, then where to write next, which ends as the row's end.
    let cursors = &mut offsets[1..];
    for column in columns {
        column.measure(cursors);
    }
    let mut total = 0;
    for cursor in cursors.iter_mut() {
        total += std::mem::replace(cursor, total);
    }
    let mut bytes = vec![0; total];
    for (cursor, prefix) in cursors.iter_mut().zip(prefixes.unwrap_or_default()) {
        bytes[*cursor] = *prefix;
        *cursor += 1;
    }
    for column in columns {
        column.write(&mut bytes, cursors);
    }
    EncodedRows { bytes, offsets }
}

impl<'a> Column<'a> {
    fn of_picked(array: &ArrayRef, style: Style, picked: &'a [u32]) -> Self {
        let data_type = array.data_type();
        if data_type.is_primitive() || matches!(data_type, DataType::Utf8 | DataType::Binary) {
            return Self {
                picked: Some(picked),
                ..Self::new(array, style)
            };
        }
        // The other types are converted whole before they are written.
        let taken = take(array.as_ref(), &UInt32Array::from(picked.to_vec()), None);
        Self::new(&taken.expect("some of a column's rows fit its type"), style)
    }

    fn new(array: &ArrayRef, style: Style) -> Self {
        if let Some(plain) = plain_type(array.data_type()) {
            let plain = cast(array, &plain).expect("a batch's column fits 32-bit offsets");
            return Self::new(&plain, style);
        }
        let list = |offsets: &OffsetBuffer<i32>, elements: &dyn Array| {
            let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
            let used = elements.slice(first, last - first);
            let encoded = rows(None, [(&used, style)].into_iter(), used.len());
            Values::List(offsets.clone(), encoded)
        };
        let values = match array.data_type() {
            DataType::Null => Values::Fixed(Arc::new(UInt8Array::new_null(array.len())), 1),
            DataType::Boolean => {
                let bytes = array.as_boolean().values().iter().map(u8::from);
                Values::Fixed(Arc::new(UInt8Array::from_iter_values(bytes)), 1)
            }
            DataType::Utf8 => Values::Strings(Arc::clone(array)),
            DataType::Binary => Values::Binary(Arc::clone(array)),
            DataType::Struct(_) => {
                let fields = array.as_struct().columns().iter().map(|f| (f, style));
                Values::Struct(rows(None, fields, array.len()))
            }
            DataType::List(_) => list(array.as_list().offsets(), array.as_list::<i32>().values()),
            DataType::Map(..) => list(array.as_map().offsets(), array.as_map().entries()),
            other => {
                let width = other.primitive_width();
                Values::Fixed(Arc::clone(array), width.expect("RowCodec::supports it"))
            }
        };
        let nulls = array.logical_nulls().filter(|n| n.null_count() > 0);
        Self {
            values,
            picked: None,
            nulls,
            style,
        }
    }

    fn measure(&self, lengths: &mut [usize]) {
        match &self.values {
            Values::Fixed(_, width) => self.add(lengths, |_| *width),
            Values::Strings(array) => {
                let offsets = array.as_string::<i32>().value_offsets();
                self.add(lengths, |i| (offsets[i + 1] - offsets[i]) as usize + 1);
            }
            Values::Binary(array) => {
                let array = array.as_binary::<i32>();
                self.add(lengths, |i| {
                    let value = array.value(i);
                    value.len() + memchr::memchr_iter(0, value).count() + 2
                });
            }
            Values::Struct(fields) => self.add(lengths, |i| fields.row(i).len()),
            Values::List(offsets, elements) => self.add(lengths, |i| {
                let range = element_range(offsets, i);
                elements.offsets[range.end] - elements.offsets[range.start] + range.len() + 1
            }),
        }
    }

    #[inline]
    fn add(&self, lengths: &mut [usize], length: impl Fn(usize) -> usize) {
        if let Some(picked) = self.picked {
            for (total, &i) in lengths.iter_mut().zip(picked) {
                if !self.is_null(i as usize) {
                    *total += length(i as usize);
                }
            }
            return;
        }
        match &self.nulls {
            None => (lengths.iter_mut().enumerate()).for_each(|(i, total)| *total += length(i)),
            Some(nulls) => nulls.valid_indices().for_each(|i| lengths[i] += length(i)),
        }
    }

    #[inline]
    fn is_null(&self, i: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(i))
    }

    fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        let mask = self.style.mask;
        match &self.values {
            Values::Fixed(array, _) => downcast_primitive_array!(
                array => self.write_fixed(array.values(), bytes, cursors),
                other => unreachable!("{other} has a primitive width")
            ),
            Values::Strings(array) => {
                let array = array.as_string::<i32>();
                self.each(bytes, cursors, |i, out| {
                    let value = array.value(i).as_bytes();
                    // UTF-8 has no FF, so adding one frees 00 to end the string.
                    for (out, byte) in out.iter_mut().zip(value) {
                        *out = byte.wrapping_add(1) ^ mask;
                    }
                    out[value.len()] = END ^ mask;
                    value.len() + 1
                });
            }
            Values::Binary(array) => {
                let array = array.as_binary::<i32>();
                self.each(bytes, cursors, |i, out| {
                    let mut at = 0;
                    for part in array.value(i).split(|byte| *byte == 0) {
                        at += copy(part, &mut out[at..]);
                        at += copy(&[0, ESCAPED_ZERO], &mut out[at..]);
                    }
                    out[at - 1] = END;
                    out[..at].iter_mut().for_each(|byte| *byte ^= mask);
                    at
                });
            }
            Values::Struct(fields) => self.each(bytes, cursors, |i, out| copy(fields.row(i), out)),
            Values::List(offsets, elements) => self.each(bytes, cursors, |i, out| {
                let mut at = 0;
                for element in element_range(offsets, i) {
                    out[at] = ELEMENT ^ mask;
                    at += 1 + copy(elements.row(element), &mut out[at + 1..]);
                }
                out[at] = END ^ mask;
                at + 1
            }),
        }
    }

    fn write_fixed<T: Fixed>(&self, values: &[T], bytes: &mut [u8], cursors: &mut [usize]) {
        let style = self.style;
        self.each(bytes, cursors, |i, out| {
            let value = match style.normalize_floats {
                true => values[i].normalized(),
                false => values[i],
            };
            value.write(style.mask, &mut out[..T::WIDTH]);
            T::WIDTH
        });
    }

    /// Writes each row's marker and, unless it is NULL, calls `value`, which returns its length.
    #[inline]
    fn each(
        &self,
        bytes: &mut [u8],
        cursors: &mut [usize],
        value: impl Fn(usize, &mut [u8]) -> usize,
    ) {
        for (row, cursor) in cursors.iter_mut().enumerate() {
            let i = self.picked.map_or(row, |picked| picked[row] as usize);
            if self.is_null(i) {
                bytes[*cursor] = self.style.null;
                *cursor += 1;
            } else {
                bytes[*cursor] = VALID;
                *cursor += 1 + value(i, &mut bytes[*cursor + 1..]);
            }
        }
    }
}

fn element_range(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize
}

fn copy(from: &[u8], to: &mut [u8]) -> usize {
    to[..from.len()].copy_from_slice(from);
    from.len()
}
