//! Computes window functions over the sorted rows of many partitions at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter, is_not_null, take};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::carry::Carry;
use super::frame::{Order, positions};
use super::{Frame, FrameBound, Over, OverCall};
use crate::rank::rank_column;
use crate::sorted::{Listing, Partitions};
use crate::{Ranking, Result, make_batch};

/// The rows of one partition within a [`Sorted`].
pub struct Segment {
    pub rows: Range<usize>,
    /// The rows to compute values for.
    pub wanted: Range<usize>,
    pub carry: Carry,
}

/// Decoded rows, one partition after another.
pub struct Sorted {
    pub batch: RecordBatch,
    pub order: Order,
}

impl Sorted {
    pub fn new(over: &Over, partitions: &Partitions, listing: &Listing) -> Result<Self> {
        let columns = partitions.row_codec.decode(listing.rows())?;
        let has_offsets = over
            .calls
            .iter()
            .any(|call| call.frame().has_range_offset());
        let positions = match over.partitioning.order.first().filter(|_| has_offsets) {
            Some(&(column, options)) => positions(&columns[column], options)?,
            None => Vec::new(),
        };
        let peers = (0..listing.len()).scan(0, |peer, row| {
            *peer += u64::from(row > 0 && listing.head(row) != listing.head(row - 1));
            Some(*peer)
        });
        let batch = make_batch(&over.partitioning.input, columns, listing.len())?;
        Ok(Self {
            batch,
            order: Order {
                peers: peers.collect(),
                positions,
            },
        })
    }

    /// One column for each call, with a value for each wanted row.
    pub fn compute(&self, over: &Over, segments: &[Segment]) -> Result<Vec<ArrayRef>> {
        let fields = &over.schema.fields()[self.batch.num_columns()..];
        let calls = over.calls.iter().zip(fields).enumerate();
        calls
            .map(|(index, (call, field))| self.call(index, call, field.data_type(), segments))
            .collect()
    }

    fn call(
        &self,
        index: usize,
        call: &OverCall,
        data_type: &DataType,
        segments: &[Segment],
    ) -> Result<ArrayRef> {
        let rows = segments
            .iter()
            .flat_map(|segment| segment.wanted.clone().map(move |row| (segment, row)));
        let peer_edge = |segment: &Segment, row, is_end| {
            self.order.peer_edge(row, segment.rows.clone(), is_end) - segment.rows.start
        };
        match call {
            OverCall::Rank(ranking) => {
                let rank = |(segment, row): (&Segment, usize)| match ranking {
                    Ranking::RowNumber => {
                        segment.carry.dropped_rows + (row - segment.rows.start) as u64
                    }
                    Ranking::Rank => {
                        segment.carry.dropped_rows + peer_edge(segment, row, false) as u64
                    }
                    Ranking::DenseRank => {
                        let peers = &self.order.peers;
                        segment.carry.dropped_peer_groups + peers[row] - peers[segment.rows.start]
                    }
                };
                rank_column(rows.map(|row| rank(row) + 1), data_type)
            }
            OverCall::PercentRank => Ok(Arc::new(Float64Array::from_iter_values(rows.map(
                |(segment, row)| {
                    peer_edge(segment, row, false) as f64 / (segment.rows.len() - 1).max(1) as f64
                },
            )))),
            OverCall::CumeDist => Ok(Arc::new(Float64Array::from_iter_values(rows.map(
                |(segment, row)| peer_edge(segment, row, true) as f64 / segment.rows.len() as f64,
            )))),
            OverCall::Ntile(tiles) => {
                let tile = |(segment, row): (&Segment, usize)| {
                    ntile(
                        (row - segment.rows.start) as u64,
                        segment.rows.len() as u64,
                        *tiles,
                    )
                };
                rank_column(rows.map(tile), data_type)
            }
            OverCall::Shift {
                value,
                offset,
                default,
            } => {
                let source = |(segment, row): (&Segment, usize)| {
                    let source = usize::try_from((row as i64).checked_add(*offset)?).ok()?;
                    segment.rows.contains(&source).then_some(source as u32)
                };
                let sources: UInt32Array = rows.map(source).collect();
                let shifted = take(self.batch.column(*value), &sources, None)?;
                let Some(default) = default else {
                    return Ok(shifted);
                };
                let defaults = take(self.batch.column(*default), &wanted_rows(segments), None)?;
                Ok(zip(&is_not_null(&sources)?, &shifted, &defaults)?)
            }
            OverCall::Aggregate {
                function,
                filter,
                frame,
            } => {
                let arguments = Arguments::new(function, *filter, &self.batch)?;
                let mut values = Vec::new();
                for segment in segments.iter().filter(|segment| !segment.wanted.is_empty()) {
                    arguments.aggregate(
                        *frame,
                        segment,
                        segment.carry.states.get(index),
                        &self.order,
                        &mut values,
                    )?;
                }
                Ok(if values.is_empty() {
                    new_empty_array(data_type)
                } else {
                    ScalarValue::iter_to_array(values)?
                })
            }
        }
    }

    /// Folds the rows of each segment before its entry in `kept_from` into its carry.
    pub fn drop_rows(
        &self,
        over: &Over,
        segments: &mut [Segment],
        kept_from: &[usize],
    ) -> Result<()> {
        let running = |call| match call {
            &OverCall::Aggregate {
                ref function,
                filter,
                frame,
            } if frame.start == FrameBound::Unbounded => {
                Arguments::new(function, filter, &self.batch).map(Some)
            }
            _ => Ok(None),
        };
        let running = over.calls.iter().map(running).collect::<Result<Vec<_>>>()?;
        for (Segment { rows, carry, .. }, &kept_from) in segments.iter_mut().zip(kept_from) {
            let dropped = rows.start..kept_from;
            if dropped.is_empty() {
                continue;
            }
            let mut states = vec![Vec::new(); running.len()];
            for (index, arguments) in running.iter().enumerate() {
                if let Some(arguments) = arguments {
                    let mut accumulator = arguments.resume(carry.states.get(index))?;
                    accumulator.update_batch(&arguments.slice(dropped.clone())?)?;
                    states[index] = accumulator.state()?;
                }
            }
            carry.states = states;
            carry.dropped_rows += dropped.len() as u64;
            carry.dropped_peer_groups +=
                self.order.peers[kept_from - 1] - self.order.peers[rows.start] + 1;
        }
        Ok(())
    }
}

pub fn wanted_rows(segments: &[Segment]) -> UInt32Array {
    UInt32Array::from_iter_values(
        segments
            .iter()
            .flat_map(|segment| segment.wanted.clone())
            .map(|row| row as u32)
            .collect::<Vec<_>>(),
    )
}

/// The tile of the row at `index`. The first tiles are one row larger if the rows do not divide.
fn ntile(index: u64, rows: u64, tiles: u64) -> u64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    match index.checked_sub(larger * (size + 1)) {
        Some(past_larger) => larger + past_larger / size + 1,
        None => index / (size + 1) + 1,
    }
}

/// An aggregate and its inputs for every row.
struct Arguments<'a> {
    function: &'a AggregateFunctionExpr,
    columns: Vec<ArrayRef>,
    filter: Option<&'a ArrayRef>,
}

impl<'a> Arguments<'a> {
    fn new(
        function: &'a AggregateFunctionExpr,
        filter: Option<usize>,
        batch: &'a RecordBatch,
    ) -> Result<Self> {
        let evaluate = |expr: &crate::Expr| expr.evaluate(batch)?.into_array(batch.num_rows());
        let columns = function
            .expressions()
            .iter()
            .map(evaluate)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            function,
            columns,
            filter: filter.map(|column| batch.column(column)),
        })
    }

    fn slice(&self, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let columns = self
            .columns
            .iter()
            .map(|column| column.slice(rows.start, rows.len()));
        match self.filter.and_then(|keep| keep.as_boolean_opt()) {
            Some(keep) => {
                let keep = keep.slice(rows.start, rows.len());
                Ok(columns
                    .map(|column| filter(&column, &keep))
                    .collect::<Result<_, _>>()?)
            }
            None => Ok(columns.collect()),
        }
    }

    fn resume(&self, state: Option<&Vec<ScalarValue>>) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.create_accumulator()?;
        if let Some(state) = state.filter(|state| !state.is_empty()) {
            accumulator.merge_batch(
                &state
                    .iter()
                    .map(ScalarValue::to_array)
                    .collect::<Result<Vec<_>, _>>()?,
            )?;
        }
        Ok(accumulator)
    }

    /// An accumulator that rows can leave in the order they entered. Taking a float away again
    /// would leave its rounding, or a NaN, behind.
    fn sliding(&self, frame: Frame) -> Option<Box<dyn Accumulator>> {
        let exact = !self
            .columns
            .iter()
            .any(|column| column.data_type().is_floating());
        let slides = exact && frame.start != FrameBound::Unbounded;
        slides
            .then(|| self.function.create_sliding_accumulator().ok())
            .flatten()
    }

    fn aggregate(
        &self,
        frame: Frame,
        segment: &Segment,
        state: Option<&Vec<ScalarValue>>,
        order: &Order,
        values: &mut Vec<ScalarValue>,
    ) -> Result<()> {
        let sliding = self.sliding(frame);
        let slides = sliding.is_some();
        let mut accumulator = sliding.map_or_else(|| self.resume(state), Ok)?;
        let mut held: Option<Range<usize>> = None;
        for row in segment.wanted.clone() {
            let rows = frame.of(row, &segment.rows, order);
            if let Some(same) = values.last().filter(|_| held.as_ref() == Some(&rows)) {
                values.push(same.clone());
                continue;
            }
            let mut before = held.replace(rows.clone()).unwrap_or(rows.start..rows.start);
            let leaving = before.start..rows.start.min(before.end);
            if slides && !leaving.is_empty() {
                accumulator.retract_batch(&self.slice(leaving)?)?;
            } else if !leaving.is_empty() {
                accumulator = self.function.create_accumulator()?;
                before.end = rows.start;
            }
            let entering = before.end.max(rows.start)..rows.end;
            if !entering.is_empty() {
                accumulator.update_batch(&self.slice(entering)?)?;
            }
            values.push(accumulator.evaluate()?);
        }
        Ok(())
    }
}
