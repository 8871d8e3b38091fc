//! Rows of an inner join that wait, unindexed, for as long as no result has to go out.
//!
//! In a backlog most rows expire between two emitting steps. Such a row only probes the other
//! input, once, and is never stored.

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use rillway_keyed::NEVER;

use super::JoinSide;
use crate::{Result, Rows};

struct Batch {
    rows: Rows,
    /// The earliest time at which one of the rows must be joined.
    due: i64,
}

/// Invariant: a row is let go no later than when it expires, or a row that it matches could.
#[derive(Default)]
pub struct Held(Vec<Batch>);

impl Held {
    pub fn push(&mut self, rows: Rows) {
        self.0.push(Batch {
            rows,
            due: i64::MIN,
        });
    }

    /// Takes the rows that must be joined by the time `reached`.
    pub fn take(&mut self, side: &JoinSide, reached: i64) -> Result<Vec<Rows>> {
        let mut taken = Vec::new();
        for batch in std::mem::take(&mut self.0) {
            if batch.due > reached {
                self.0.push(batch);
                continue;
            }
            let (columns, length) = (batch.rows.batch.columns(), batch.rows.len());
            let deadlines = side.late.earliest(columns, length)?;
            let deadlines = deadlines
                .into_iter()
                .zip(side.expires.earliest(columns, length)?);
            let dues: Vec<_> = deadlines
                .map(|(a, b)| a.min(b).unwrap_or(i64::MIN))
                .collect();
            let [now, later] = partition(batch.rows, |row| dues[row] <= reached)?;
            taken.extend(now);
            self.0.extend(later.map(|rows| {
                Batch {
                    // Origins do not outlast their step.
                    rows: Rows {
                        origins: None,
                        ..rows
                    },
                    due: dues
                        .into_iter()
                        .filter(|&due| due > reached)
                        .min()
                        .unwrap_or(NEVER),
                }
            }));
        }
        Ok(taken)
    }

    pub fn take_all(&mut self) -> Vec<Rows> {
        self.0.drain(..).map(|batch| batch.rows).collect()
    }

    pub fn memory(&self) -> usize {
        self.0
            .iter()
            .map(|batch| batch.rows.batch.get_array_memory_size())
            .sum()
    }
}

/// The rows that pass `test`, and those that do not.
pub fn partition(rows: Rows, test: impl FnMut(usize) -> bool) -> Result<[Option<Rows>; 2]> {
    let passes = BooleanBuffer::collect_bool(rows.len(), test);
    Ok(match passes.count_set_bits() {
        0 => [None, Some(rows)],
        count if count == rows.len() => [Some(rows), None],
        _ => [
            Some(rows.filter(&BooleanArray::from(passes.clone()))?),
            Some(rows.filter(&BooleanArray::from(!&passes))?),
        ],
    })
}
