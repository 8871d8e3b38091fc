//! Window functions: `f(…) OVER (PARTITION BY … ORDER BY …)`.

mod calls;
mod carry;
mod frame;
mod ordered;
#[cfg(test)]
mod tests;
mod whole;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::{Blueprint, Operator, Partitioning, Placement, Ranking, Release, Result, Routing};
pub use frame::{Frame, FrameBound};

/// A function over sorted rows. Its arguments are columns of the input.
#[derive(Clone, Debug)]
pub enum OverCall {
    Rank(Ranking),
    /// `lead`, or `lag` with a negative offset.
    Shift {
        value: usize,
        offset: i64,
        default: Option<usize>,
    },
    Aggregate {
        function: Arc<AggregateFunctionExpr>,
        filter: Option<usize>,
        frame: Frame,
    },
    PercentRank,
    CumeDist,
    Ntile(u64),
}

impl OverCall {
    /// The rows that a row's value depends on.
    fn frame(&self) -> Frame {
        let rows = |start, end| Frame {
            start: FrameBound::Rows(start),
            end: FrameBound::Rows(end),
        };
        match self {
            Self::Rank(_) => Frame {
                start: FrameBound::Unbounded,
                end: FrameBound::Rows(0),
            },
            Self::Shift { offset, .. } => rows(*offset, *offset),
            Self::Aggregate { frame, .. } => *frame,
            Self::PercentRank | Self::CumeDist | Self::Ntile(_) => Frame {
                start: FrameBound::Unbounded,
                end: FrameBound::Unbounded,
            },
        }
    }

    /// Whether a row's value is ever final while its partition is open.
    pub fn settles(&self) -> bool {
        self.frame().end != FrameBound::Unbounded
    }

    /// Whether it treats rows that tie alike.
    pub fn reads_peers(&self) -> bool {
        match self {
            Self::Rank(Ranking::RowNumber) | Self::Shift { .. } | Self::Ntile(_) => false,
            Self::Aggregate { frame, .. } => [frame.start, frame.end]
                .iter()
                .any(|bound| matches!(bound, FrameBound::Range(_))),
            _ => true,
        }
    }

    /// How much time after its own a row waits for, or `None` if it waits for a number of rows.
    pub fn wait(&self) -> Option<i64> {
        match self.frame().end {
            FrameBound::Range(offset) => Some(offset.max(0)),
            FrameBound::Rows(offset) => (offset <= 0).then_some(0),
            FrameBound::Unbounded => None,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Rank(ranking) => format!("{ranking:?}"),
            Self::Aggregate {
                function,
                filter,
                frame,
            } => {
                let arguments: Vec<_> = function
                    .expressions()
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                let distinct = if function.is_distinct() {
                    "DISTINCT "
                } else {
                    ""
                };
                let nulls = if function.ignore_nulls() {
                    " IGNORE NULLS"
                } else {
                    ""
                };
                let filter = filter
                    .map(|column| format!(" FILTER @{column}"))
                    .unwrap_or_default();
                format!(
                    "{}({distinct}{}){nulls}{filter} {frame}",
                    function.fun().name(),
                    arguments.join(", ")
                )
            }
            other => format!("{other:?}"),
        }
    }
}

/// Appends one column for each call.
#[derive(Clone, Debug)]
pub struct Over {
    pub partitioning: Partitioning,
    pub calls: Vec<OverCall>,
    pub schema: SchemaRef,
}

impl Over {
    fn describe_calls(&self) -> String {
        self.calls
            .iter()
            .map(OverCall::describe)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Blueprint for Over {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let state = self.partitioning.describe_state();
        let state = match self.partitioning.release {
            Release::InTimeOrder { .. } => {
                format!(
                    "rows freed by {}, what a key carries on {state}",
                    self.partitioning.timer.name()
                )
            }
            _ => format!("state {state}"),
        };
        format!(
            "Over ({}): {}; {state}",
            self.describe_calls(),
            self.partitioning.describe()
        )
    }

    fn routing(&self, _input: usize) -> Routing {
        Routing::Keys(self.partitioning.keys.clone())
    }

    fn state_signature(&self) -> Option<String> {
        Some(format!(
            "over {} {}",
            self.describe_calls(),
            self.partitioning.signature()
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(match self.partitioning.release {
            Release::InTimeOrder { .. } => Box::new(ordered::InTimeOrder::new(self, &placement)?),
            _ => Box::new(whole::WholePartitions::new(self, &placement)),
        })
    }
}
