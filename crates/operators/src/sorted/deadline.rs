//! The times at which rows become late, final or useless.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, TimestampMicrosecondArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use arrow::error::ArrowError;
use rillway_keyed::NEVER;

use crate::{Cause, Output, Result, Rows, Tick};

/// The clock that deadlines are measured by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timer {
    #[default]
    Watermark,
    /// `now()`, by which nothing is late.
    Now,
}

impl Timer {
    /// The time that has been reached once the step ends.
    pub(crate) fn reached(self, tick: &Tick) -> i64 {
        match self {
            Self::Watermark => tick.watermark,
            Self::Now => tick.now,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Watermark => "the watermark",
            Self::Now => "the clock",
        }
    }
}

/// A timestamp column, or a window's end, plus a delay. It has passed once the clock reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub column: usize,
    pub delay: i64,
}

/// Several deadlines, of which the earliest counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deadlines(pub Vec<Deadline>);

impl Deadlines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each row's earliest deadline, or `None` if one of its times is NULL.
    pub(crate) fn earliest(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<i64>>> {
        self.fold(columns, vec![Some(NEVER); rows], i64::min)
    }

    pub(crate) fn latest(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<i64>>> {
        self.fold(columns, vec![Some(i64::MIN); rows], i64::max)
    }

    fn fold(
        &self,
        columns: &[ArrayRef],
        mut folded: Vec<Option<i64>>,
        pick: impl Fn(i64, i64) -> i64,
    ) -> Result<Vec<Option<i64>>> {
        for deadline in &self.0 {
            let times = instants(&columns[deadline.column])?;
            for (folded, time) in folded.iter_mut().zip(times.values()) {
                if let Some(folded) = folded {
                    *folded = pick(*folded, time.saturating_add(deadline.delay));
                }
            }
            if let Some(nulls) = times.nulls() {
                (!nulls.inner())
                    .set_indices()
                    .for_each(|row| folded[row] = None);
            }
        }
        Ok(folded)
    }

    /// Sets aside the rows with a deadline that had passed before this step.
    pub(crate) fn drop_late(
        &self,
        rows: Rows,
        reason: &str,
        tick: &Tick,
        output: &mut Output,
    ) -> Result<Rows> {
        if self.is_empty() {
            return Ok(rows);
        }
        let deadlines = self.earliest(rows.batch.columns(), rows.len())?;
        let is_late = |row: usize| deadlines[row].is_some_and(|time| time <= tick.late_before);
        set_aside(rows, is_late, Cause::Late, reason, output)
    }

    /// Sets aside the rows with a NULL time.
    pub(crate) fn drop_timeless(&self, mut rows: Rows, output: &mut Output) -> Result<Rows> {
        for deadline in &self.0 {
            if let Some(nulls) = instants(rows.batch.column(deadline.column))?.nulls() {
                let name = rows.batch.schema_ref().field(deadline.column).name();
                let reason = format!("its time \"{name}\" is NULL");
                rows = set_aside(
                    rows,
                    |row| nulls.is_null(row),
                    Cause::Unplaceable,
                    &reason,
                    output,
                )?;
            }
        }
        Ok(rows)
    }
}

fn set_aside(
    rows: Rows,
    is_out: impl Fn(usize) -> bool,
    cause: Cause,
    reason: &str,
    output: &mut Output,
) -> Result<Rows> {
    if !(0..rows.len()).any(&is_out) {
        return Ok(rows);
    }
    let out: BooleanArray = (0..rows.len()).map(|row| Some(is_out(row))).collect();
    output.reject(cause, reason, rows.filter(&out)?);
    Ok(rows.filter(&arrow::compute::not(&out)?)?)
}

/// The times of a timestamp column, or the ends of a column of windows.
pub(crate) fn instants(column: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    let end = column
        .as_struct_opt()
        .and_then(|window| window.column_by_name("end"));
    let Some(times) = end
        .unwrap_or(column)
        .as_primitive_opt::<TimestampMicrosecondType>()
    else {
        let message = format!("{} is not a time", column.data_type());
        return Err(ArrowError::InvalidArgumentError(message).into());
    };
    let nulls = NullBuffer::union(column.nulls(), times.nulls());
    Ok(TimestampMicrosecondArray::new(
        times.values().clone(),
        nulls,
    ))
}

pub(crate) const TIME_BYTES: usize = 8;

/// Bytes that compare as times do.
pub(crate) fn time_bytes(time: i64) -> [u8; TIME_BYTES] {
    (time ^ i64::MIN).to_be_bytes()
}

/// The time at the start of `bytes`.
pub(crate) fn read_time(bytes: &[u8]) -> i64 {
    bytes
        .first_chunk()
        .map_or(NEVER, |bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}
