//! Plans queries: bounded ones for DataFusion's executor, streams as incremental operators.
//!
//! `bind` turns syntax into a logical plan. `bounded` hands that to DataFusion. For a stream,
//! `optimize` applies the rewrites that are safe on endless input, and `lower` picks operators.

mod bind;
mod bounded;
mod catalog;
mod error;
mod explain;
mod fence;
mod lower;
mod names;
mod optimize;
mod parameters;
mod planner;
mod replace;
mod session;
mod source;
mod stream_plan;
mod target;
mod tested_values;
#[cfg(test)]
mod tests;
mod time;
mod values;
mod windows;

pub use bounded::{BoundedPlan, Resources};
pub use catalog::{
    Catalog, ComputedColumn, Matching, Relation, SqlFunction, Table, Target, View, Watermark,
};
pub use error::{PlanError, PlanErrorKind, Result};
pub use parameters::parameter_types;
pub use planner::{Description, Planner, Settings, StreamOptions};
pub use stream_plan::{EmitMode, Node, NodeId, Scan, StreamPlan};
pub use time::OutputTime;
