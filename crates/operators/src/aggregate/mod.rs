//! `GROUP BY`, with or without windows, in two stages.
//!
//! The first runs where the rows are. It evaluates expressions, sets late rows aside while they
//! are whole, and folds the rest by key and pane. The second owns keys, and adds each pane to the
//! open windows that hold it.

mod candidates;
mod distinct;
mod grouped;
mod groups;
mod partial;
mod policy;
mod prepare;
mod report;
mod shape;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::internal_datafusion_err;

use crate::accumulate::{Accumulators, Members};
use crate::evaluate::sql_text;
use crate::window::{MAX_TIME, micros};
use crate::{AggregateCall, Blueprint, Expr, Operator, Placement, Result, Routing, Windows};
pub(crate) use policy::Lifetime;
pub use policy::{Close, Emit};
pub(crate) use shape::Shape;

/// The caches of the second stage. Its trees have the spaces before these.
const GROUP_SPACE: u8 = 3;
const DISTINCT_SPACE: u8 = 4;

/// The result has the keys, the window if any, and the calls.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub input: SchemaRef,
    pub input_retracts: bool,
    pub keys: Vec<(Expr, String)>,
    pub calls: Vec<AggregateCall>,
    /// The time, and the windows it is put in.
    pub window: Option<(Expr, Windows)>,
    pub close: Close,
    pub emit: Emit,
    /// Under [`Close::Never`], a group is forgotten this long after its last row.
    /// The one row of a global aggregate always stays.
    pub state_ttl: Option<i64>,
}

impl Aggregate {
    /// The plan nodes, each the input of the next.
    pub fn stages(&self) -> Result<Vec<Arc<dyn Blueprint>>> {
        let closes = match self.close {
            Close::Never => self.emit != Emit::Append,
            Close::Watermark { .. } | Close::Clock => self.window.is_some(),
            Close::Key { key, .. } => key < self.keys.len() && self.window.is_none(),
        };
        if !closes {
            return Err(internal_datafusion_err!(
                "this aggregate cannot close by {:?}",
                self.close
            )
            .into());
        }
        let plan = Arc::new(Plan::new(self)?);
        Ok(vec![
            Arc::new(FirstStage(plan.clone())),
            Arc::new(SecondStage(plan)),
        ])
    }

    fn is_global(&self) -> bool {
        self.keys.is_empty() && self.window.is_none()
    }
}

/// What both stages know.
struct Plan {
    spec: Aggregate,
    shape: Shape,
    lifetime: Lifetime,
    members: Members,
    /// A row has either the accumulators' inputs or, in the last column, their state.
    exchanged: SchemaRef,
    inputs: Range<usize>,
}

impl Plan {
    fn new(spec: &Aggregate) -> Result<Self> {
        let time = spec.window.as_ref().map(|(time, _)| time);
        let shape = Shape::new(&spec.input, &spec.keys, time, &spec.calls)?;
        let lifetime = Lifetime::new(spec.close, spec.state_ttl.filter(|_| !spec.is_global()));
        // Values with keys of their own could not expire together with their group.
        let members = if lifetime.ttl.is_some() {
            Members::InGroup
        } else {
            Members::Outside
        };
        let accumulators =
            Accumulators::with_members(&spec.calls, &spec.input, spec.input_retracts, members)?;
        let times: &[&str] = if time.is_some() { &["pane"] } else { &[] };
        let state = Field::new("state", DataType::LargeBinary, true);
        let (exchanged, inputs) = shape.exchanged(times, accumulators.inputs(), Some(state))?;
        Ok(Self {
            spec: spec.clone(),
            shape,
            lifetime,
            members,
            exchanged,
            inputs,
        })
    }

    fn accumulators(&self) -> Result<Accumulators> {
        let spec = &self.spec;
        Accumulators::with_members(&spec.calls, &spec.input, spec.input_retracts, self.members)
    }

    fn windows(&self) -> Option<Windows> {
        self.spec.window.as_ref().map(|(_, windows)| *windows)
    }

    /// The times that windows are cut from or groups close by. A NULL key is a group that never
    /// closes, unless only closed groups are emitted: then it stays NULL, to be set aside.
    fn times(&self, column: &ArrayRef) -> Result<Int64Array> {
        let times = micros(column)?;
        if self.spec.window.is_some() || self.spec.emit == Emit::Append || times.null_count() == 0 {
            return Ok(times);
        }
        Ok(Int64Array::from_iter_values(
            times.iter().map(|time| time.unwrap_or(MAX_TIME)),
        ))
    }

    fn summary(&self) -> String {
        let window = self.spec.window.as_ref();
        self.shape
            .summary(window.map(|(time, windows)| format!("{windows} on {}", sql_text(time))))
    }
}

struct FirstStage(Arc<Plan>);

impl Blueprint for FirstStage {
    fn schema(&self) -> SchemaRef {
        self.0.exchanged.clone()
    }

    fn describe(&self) -> String {
        "Prepare rows for the aggregate".into()
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(prepare::Prepare::new(
            self.0.clone(),
            placement.workers,
        )?))
    }
}

struct SecondStage(Arc<Plan>);

impl Blueprint for SecondStage {
    fn schema(&self) -> SchemaRef {
        self.0.shape.result.clone()
    }

    fn describe(&self) -> String {
        let plan = &self.0;
        format!(
            "Aggregate {}; {}; {}",
            plan.summary(),
            plan.spec.emit.describe(),
            plan.lifetime.describe()
        )
    }

    fn routing(&self, _: usize) -> Routing {
        self.0.shape.routing()
    }

    fn state_signature(&self) -> Option<String> {
        let plan = &self.0;
        let input = if plan.spec.input_retracts {
            "changes"
        } else {
            "inserts"
        };
        Some(format!(
            "aggregate {} of {input}; {}; {}",
            plan.summary(),
            plan.shape.types(),
            plan.lifetime.signature()
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(groups::Groups::new(self.0.clone(), &placement)?))
    }
}
