//! Setting aside the rows that are late, or that no window can take.

use arrow::array::{Array, BooleanArray, Int64Array};

use super::grid::MAX_TIME;
use crate::{Cause, Output, Result, Rows};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    OnTime,
    /// Counts in its open windows, and is reported for the closed ones.
    PartlyLate,
    Late,
    NoTime,
    OutOfRange,
    NoGap,
}

const REPORTS: [(Verdict, Cause, &str); 5] = [
    (
        Verdict::PartlyLate,
        Cause::Late,
        "some of its windows had closed; it counts in the others",
    ),
    (Verdict::Late, Cause::Late, "its window had closed"),
    (Verdict::NoTime, Cause::Unplaceable, "its time is NULL"),
    (
        Verdict::OutOfRange,
        Cause::Unplaceable,
        "its time is too far from 1970 for a window",
    ),
    (
        Verdict::NoGap,
        Cause::Unplaceable,
        "its session gap is NULL, not positive, or in months",
    ),
];

/// Reports rows, and gives a mask of those that count unless all do.
/// `judge` gets the index and time of each row whose time can be used.
pub(crate) fn admit(
    rows: &Rows,
    times: &Int64Array,
    output: &mut Output,
    judge: impl Fn(usize, i64) -> Verdict,
) -> Result<Option<BooleanArray>> {
    let verdict = |row| match times.value(row) {
        _ if times.is_null(row) => Verdict::NoTime,
        time if !(-MAX_TIME..=MAX_TIME).contains(&time) => Verdict::OutOfRange,
        time => judge(row, time),
    };
    if (0..times.len()).all(|row| verdict(row) == Verdict::OnTime) {
        return Ok(None);
    }
    let verdicts: Vec<_> = (0..times.len()).map(verdict).collect();
    let rows_judged =
        |wanted: &[Verdict]| BooleanArray::from_iter(verdicts.iter().map(|v| wanted.contains(v)));
    for (verdict, cause, reason) in REPORTS {
        if verdicts.contains(&verdict) {
            output.reject(cause, reason, rows.filter(&rows_judged(&[verdict]))?);
        }
    }
    Ok(Some(rows_judged(&[Verdict::OnTime, Verdict::PartlyLate])))
}
