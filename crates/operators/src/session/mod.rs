//! `GROUP BY session_window(…)`, in two stages: the first turns each row into a span of time and
//! sets late ones aside, and the second owns keys and joins spans that touch.

mod merge;
mod prepare;
mod state;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;

use crate::accumulate::Accumulators;
use crate::aggregate::{Lifetime, Shape};
use crate::evaluate::sql_text;
use crate::window::duration_text;
use crate::{AggregateCall, Blueprint, Close, Emit, Expr, Operator, Placement, Result, Routing};

/// How long a session stays open after a row.
#[derive(Clone, Debug)]
pub enum Gap {
    Fixed(i64),
    /// Microseconds as a `BIGINT`, a duration, or an interval without months.
    PerRow(Expr),
}

/// Aggregates append-only rows. The result has the keys, the session's window, and the calls.
#[derive(Clone, Debug)]
pub struct SessionAggregate {
    pub input: SchemaRef,
    pub keys: Vec<(Expr, String)>,
    pub calls: Vec<AggregateCall>,
    pub time: Expr,
    pub gap: Gap,
    /// A session ends at most this long after its start, and the next row starts another.
    /// Sessions are never split, so rows that come out of order can move the cuts.
    pub max_length: Option<i64>,
    pub close: Close,
    pub emit: Emit,
    /// Under [`Close::Never`], a key's sessions are forgotten this long after its last row.
    pub state_ttl: Option<i64>,
}

impl SessionAggregate {
    /// The plan nodes, each the input of the next.
    pub fn stages(&self) -> Result<Vec<Arc<dyn Blueprint>>> {
        if let (Close::Key { .. }, _) | (Close::Never, Emit::Append) = (self.close, self.emit) {
            return Err(internal_datafusion_err!(
                "these sessions cannot close by {:?}",
                self.close
            )
            .into());
        }
        let shape = Shape::new(&self.input, &self.keys, Some(&self.time), &self.calls)?;
        let (exchanged, inputs) =
            shape.exchanged(&["start", "end"], self.accumulators()?.inputs(), None)?;
        let lifetime = Lifetime::new(self.close, self.state_ttl);
        let plan = Arc::new(Plan {
            spec: self.clone(),
            shape,
            lifetime,
            exchanged,
            inputs,
        });
        Ok(vec![
            Arc::new(FirstStage(plan.clone())),
            Arc::new(SecondStage(plan)),
        ])
    }

    fn accumulators(&self) -> Result<Accumulators> {
        Accumulators::new(&self.calls, &self.input, false)
    }
}

/// What both stages know.
struct Plan {
    spec: SessionAggregate,
    shape: Shape,
    lifetime: Lifetime,
    exchanged: SchemaRef,
    inputs: Range<usize>,
}

impl Plan {
    fn summary(&self) -> String {
        let gap = match &self.spec.gap {
            Gap::Fixed(gap) => duration_text(*gap),
            Gap::PerRow(gap) => sql_text(gap),
        };
        let mut sessions = format!(
            "sessions on {} with a gap of {gap}",
            sql_text(&self.spec.time)
        );
        if let Some(length) = self.spec.max_length {
            sessions += &format!(", at most {} long", duration_text(length));
        }
        self.shape.summary(Some(sessions))
    }
}

struct FirstStage(Arc<Plan>);

impl Blueprint for FirstStage {
    fn schema(&self) -> SchemaRef {
        self.0.exchanged.clone()
    }

    fn describe(&self) -> String {
        "Prepare rows for the sessions".into()
    }

    fn instantiate(&self, _: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(prepare::Prepare::new(self.0.clone())?))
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
        Some(format!(
            "aggregate {}; {}; {}",
            plan.summary(),
            plan.shape.types(),
            plan.lifetime.signature()
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(merge::Sessions::new(self.0.clone(), &placement)?))
    }
}
