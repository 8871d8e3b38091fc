//! Reading and building columns of lists. A map is handled as a list of its entries.
//!
//! Most functions only choose which elements go where, so they work on positions and leave the
//! copying to one `take`, whatever the element type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ListArray, MapArray, NullBufferBuilder, StringBuilder, StructArray, UInt64Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::Field;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::internal_err;

use crate::scalar::prelude::*;

/// Positions in a list's values; `None` stands for a NULL element.
pub type Picks = Vec<Option<usize>>;

/// The positions of one row's elements in the list's values.
#[inline]
pub fn items(list: &ListArray, row: usize) -> Range<usize> {
    let offsets = list.value_offsets();
    if list.is_valid(row) {
        offsets[row] as usize..offsets[row + 1] as usize
    } else {
        0..0
    }
}

pub fn entries(map: &MapArray) -> ListArray {
    let entry = Arc::new(Field::new_list_field(
        map.entries().data_type().clone(),
        true,
    ));
    ListArray::new(
        entry,
        map.offsets().clone(),
        Arc::new(map.entries().clone()),
        map.nulls().cloned(),
    )
}

/// An array or a map as a list.
pub fn as_list(collection: &ArrayRef) -> ListArray {
    collection
        .as_map_opt()
        .map_or_else(|| collection.as_list().clone(), entries)
}

/// The same list, with no values but those of its rows.
pub fn compact(list: &ListArray) -> Result<ListArray> {
    let used: usize = (0..list.len()).map(|row| items(list, row).len()).sum();
    if used == list.values().len() {
        return Ok(list.clone());
    }
    let a = Args::of(&(Arc::new(list.clone()) as ArrayRef), list.data_type());
    Ok(
        pick_range(&a, list.values(), |row| Ok(items(list, row).map(Some)))?
            .as_list()
            .clone(),
    )
}

pub fn structure(
    kind: &DataType,
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = kind else {
        return internal_err!("{kind} is not a struct");
    };
    Ok(Arc::new(StructArray::try_new(
        fields.clone(),
        columns,
        nulls,
    )?))
}

/// An array or a map, as `kind` says.
pub fn assemble(
    kind: &DataType,
    offsets: OffsetBuffer<i32>,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(match kind {
        DataType::List(element) => {
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        DataType::Map(entry, sorted) => {
            if values.logical_null_count() > 0
                || values.as_struct().column(0).logical_null_count() > 0
            {
                return Err(failure!("a map's key cannot be NULL"));
            }
            let pairs = structure(
                entry.data_type(),
                values.as_struct().columns().to_vec(),
                None,
            )?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                pairs.as_struct().clone(),
                nulls,
                *sorted,
            )?)
        }
        _ => return internal_err!("{kind} is neither an array nor a map"),
    })
}

pub fn gather(
    values: &ArrayRef,
    picks: impl IntoIterator<Item = Option<usize>>,
) -> Result<ArrayRef> {
    let picks = picks.into_iter();
    let expected = picks.size_hint().0;
    let mut positions: Vec<u64> = Vec::with_capacity(expected);
    let mut present = NullBufferBuilder::new(expected);
    for pick in picks {
        positions.push(pick.unwrap_or(0) as u64);
        present.append(pick.is_some());
    }
    let positions = UInt64Array::new(positions.into(), present.finish());
    if positions.null_count() == positions.len() {
        return Ok(arrow::array::new_null_array(
            values.data_type(),
            positions.len(),
        ));
    }
    Ok(take(values, &positions, None)?)
}

/// Builds lists out of `values`. `choose` appends a row's picks, and returns false for NULL.
pub fn pick(
    a: &Args,
    values: &ArrayRef,
    mut choose: impl FnMut(usize, &mut Picks) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut picks = Picks::new();
    let (offsets, nulls) = a.ranges(|row| Ok((choose(row, &mut picks)?, picks.len())))?;
    assemble(&a.returns, offsets, gather(values, picks)?, nulls)
}

/// `pick`, for a row's picks as one iterator.
pub fn pick_range<I>(
    a: &Args,
    values: &ArrayRef,
    mut choose: impl FnMut(usize) -> Result<I>,
) -> Result<ArrayRef>
where
    I: Iterator<Item = Option<usize>>,
{
    pick(a, values, |row, picks| {
        choose(row)
            .map(|chosen| picks.extend(chosen))
            .map(|()| true)
    })
}

/// One of `values`, or NULL, for each row.
pub fn select(
    a: &Args,
    values: &ArrayRef,
    mut choose: impl FnMut(usize) -> Result<Option<usize>>,
) -> Result<ArrayRef> {
    let mut picks = Picks::with_capacity(a.rows);
    for row in 0..a.rows {
        picks.push(if a.is_valid(row) { choose(row)? } else { None });
    }
    gather(values, picks)
}

pub fn string_lists(
    a: &Args,
    mut append: impl FnMut(usize, &mut StringBuilder) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut strings = StringBuilder::new();
    let (offsets, nulls) = a.ranges(|row| Ok((append(row, &mut strings)?, strings.len())))?;
    assemble(&a.returns, offsets, Arc::new(strings.finish()), nulls)
}

/// Bytes for each value, which are equal and ordered as the values are, with NULL first.
pub fn sort_keys(values: &ArrayRef) -> Result<Rows> {
    Ok(
        RowConverter::new(vec![SortField::new(values.data_type().clone())])?
            .convert_columns(std::slice::from_ref(values))?,
    )
}

/// Which of `values` are not NULL.
pub fn presence(values: &ArrayRef) -> impl Fn(usize) -> bool + use<> {
    let nulls = values.logical_nulls();
    move |at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at))
}

/// The elements of several arguments in one array, so that a result can draw on all of them.
pub struct Pool {
    pub values: ArrayRef,
    sources: Vec<(usize, Option<ListArray>)>,
}

impl Pool {
    /// The first `lists` arguments are collections, and the rest are single elements.
    pub fn new(a: &Args, lists: usize) -> Result<Pool> {
        Pool::of(a.arrays()?, lists)
    }

    pub fn of(arguments: Vec<ArrayRef>, lists: usize) -> Result<Pool> {
        let (mut parts, mut sources, mut start) = (Vec::new(), Vec::new(), 0);
        for (at, argument) in arguments.into_iter().enumerate() {
            let list = (at < lists).then(|| as_list(&argument));
            let part = list.as_ref().map_or(argument, |list| list.values().clone());
            sources.push((start, list));
            start += part.len();
            parts.push(part);
        }
        Ok(Pool {
            values: concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
            sources,
        })
    }

    /// The positions of what argument `at` holds in `row`.
    pub fn items(&self, at: usize, row: usize) -> Range<usize> {
        let (start, list) = &self.sources[at];
        let range = list.as_ref().map_or(row..row + 1, |list| items(list, row));
        start + range.start..start + range.end
    }

    /// The positions of everything in `row`, in the order of the arguments.
    pub fn row(&self, row: usize) -> impl Iterator<Item = usize> + '_ {
        (0..self.sources.len()).flat_map(move |at| self.items(at, row))
    }
}
