//! Which rows are in a row's frame.

use std::fmt;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Int64Type};

use crate::Result;
use crate::sorted::instants;

/// An end of a frame, as an offset from the current row that is negative for `PRECEDING`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameBound {
    Unbounded,
    Rows(i64),
    /// In the units of the first sort column. Zero is the row's peers.
    Range(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub start: FrameBound,
    pub end: FrameBound,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {:?} to {:?}", self.start, self.end)
    }
}

impl Frame {
    pub(super) fn has_range_offset(&self) -> bool {
        [self.start, self.end]
            .iter()
            .any(|bound| matches!(bound, FrameBound::Range(offset) if *offset != 0))
    }

    /// The frame of `row`. Both of its ends rise with `row`.
    pub(super) fn of(&self, row: usize, partition: &Range<usize>, order: &Order) -> Range<usize> {
        let edge = |bound, is_end: bool| {
            let within = partition.clone();
            match bound {
                FrameBound::Unbounded => {
                    if is_end {
                        within.end
                    } else {
                        within.start
                    }
                }
                FrameBound::Rows(offset) => {
                    let edge = (row as i64 + i64::from(is_end)).saturating_add(offset);
                    edge.clamp(within.start as i64, within.end as i64) as usize
                }
                FrameBound::Range(offset)
                    if offset == 0 || order.positions[row].abs() == NULL_POSITION =>
                {
                    order.peer_edge(row, within, is_end)
                }
                FrameBound::Range(offset) => {
                    let edge = order.positions[row] + i128::from(offset) + i128::from(is_end);
                    within.start
                        + order.positions[within].partition_point(|&position| position < edge)
                }
            }
        };
        let end = edge(self.end, true);
        edge(self.start, false).min(end)..end
    }
}

/// Further from zero than any value and offset.
const NULL_POSITION: i128 = 1 << 100;

/// Where sorted rows stand relative to one another.
pub struct Order {
    /// A number that rises by one between rows that are not peers.
    pub peers: Vec<u64>,
    /// The first sort column as ascending numbers, if a frame has a `RANGE` offset.
    pub positions: Vec<i128>,
}

impl Order {
    /// The first of the row's peers, or the row after the last.
    pub fn peer_edge(&self, row: usize, within: Range<usize>, is_end: bool) -> usize {
        let edge = self.peers[row] + u64::from(is_end);
        within.start + self.peers[within].partition_point(|&peer| peer < edge)
    }
}

pub fn positions(column: &ArrayRef, options: SortOptions) -> Result<Vec<i128>> {
    let values = match column.data_type() {
        DataType::Timestamp(..) => instants(column)?.reinterpret_cast(),
        _ => cast(column, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .clone(),
    };
    let null = if options.nulls_first {
        -NULL_POSITION
    } else {
        NULL_POSITION
    };
    let sign = if options.descending { -1 } else { 1 };
    Ok(values
        .iter()
        .map(|value| value.map_or(null, |value| sign * i128::from(value)))
        .collect())
}
