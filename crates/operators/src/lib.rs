//! Incremental operators: rows and a watermark in, rows and state changes out.

mod accumulate;
mod aggregate;
mod aging;
mod evaluate;
mod join;
mod latest;
mod limit;
mod operator;
mod over;
mod rank;
mod rows;
mod session;
mod snapshot;
mod sorted;
mod stateless;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod window;

pub use accumulate::{Accumulators, AggregateCall};
pub use aggregate::{Aggregate, Close, Emit};
pub use aging::AgingFilter;
pub use evaluate::{Expr, Now, evaluate, timestamp_type};
pub use join::{Join, JoinSide, LookupJoin, LookupTable, Solo, TemporalJoin};
pub use latest::Latest;
pub use limit::Limit;
pub use operator::{
    BATCH_ROWS, Blueprint, Cause, NO_WATERMARK, Operator, OperatorError, Output, Placement, Result,
    Routing, SetAside, Tick,
};
pub use over::{Frame, FrameBound, Over, OverCall};
pub use rank::{Ranking, TopN};
pub use rows::{Rows, make_batch};
pub use session::{Gap, SessionAggregate};
pub use snapshot::Snapshot;
pub use sorted::{Deadline, Deadlines, Partitioning, Release, Timer};
pub use stateless::{Filter, Pipeline, Project, Union, Unnest};
pub use window::{AssignWindows, MAX_WINDOWS_PER_ROW, Windows, window_type};
