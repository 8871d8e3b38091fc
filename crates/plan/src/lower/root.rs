//! Meets the query's mode, or says which modes would do.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use rillway_operators::{self as operators, Blueprint, Operator, Output, Placement, Rows, Tick};

use super::{Clock, Lowering, Need, Stream};
use crate::{EmitMode, OutputTime, PlanError, Result, StreamOptions, StreamPlan};

const MODES: [EmitMode; 4] = [
    EmitMode::Append,
    EmitMode::Update,
    EmitMode::Changes,
    EmitMode::Complete,
];

pub(crate) fn stream_plan(
    plan: &LogicalPlan,
    schema: &SchemaRef,
    options: &StreamOptions,
    state: &SessionState,
) -> Result<StreamPlan> {
    let in_mode = |mode| {
        let options = &StreamOptions {
            mode,
            ..options.clone()
        };
        Lowering {
            options,
            state,
            nodes: Vec::new(),
            reads_retractions: HashSet::new(),
            meanings: HashMap::new(),
        }
        .finish(plan, schema)
    };
    in_mode(options.mode).map_err(|error| {
        let others = MODES
            .into_iter()
            .filter(|&mode| mode != options.mode && in_mode(mode).is_ok());
        let others: Vec<_> = others.map(|mode| format!("EMIT {mode}")).collect();
        if others.is_empty() {
            return error;
        }
        let cause = error.message.trim_end_matches('.');
        let message = format!(
            "EMIT {} cannot work: {cause}. As it is, the query works with {}.",
            options.mode,
            others.join(" or ")
        );
        PlanError { message, ..error }
    })
}

impl Lowering<'_> {
    fn finish(mut self, plan: &LogicalPlan, schema: &SchemaRef) -> Result<StreamPlan> {
        let mode = self.options.mode;
        let mut root = match mode {
            EmitMode::Append => self.lower(plan, Need::Append)?,
            EmitMode::Update => self.lower(plan, Need::Update)?,
            EmitMode::Changes => self.lower(plan, Need::Changes)?,
            EmitMode::Complete => self.snapshot(plan, schema)?,
        };
        if root.retracts && mode == EmitMode::Append {
            return Err(PlanError::invalid("rows of this result can be retracted."));
        }
        if root.retracts && mode == EmitMode::Update {
            let node = self
                .operator(&[&root], Upserts(Arc::clone(&root.schema)))
                .node;
            root = Stream {
                node,
                retracts: false,
                ..root
            };
        }
        if mode != EmitMode::Complete {
            root = self.conform(&root, schema);
        }
        // A reader has its own steps, so it can rely only on the stored watermark.
        let times = root
            .times
            .iter()
            .map(|time| time.filter(|time| time.clock == Clock::Watermark));
        let mut plan = StreamPlan {
            nodes: Vec::new(),
            schema: Arc::clone(schema),
            mode,
            retracts: root.retracts,
            key: root.key,
            time: OutputTime {
                columns: times.collect(),
            },
            reads_retractions: Vec::new(),
        };
        self.share(root.node, &mut plan);
        Ok(plan)
    }
}

/// Drops retractions, each of which an insert with the same key follows.
#[derive(Clone)]
struct Upserts(SchemaRef);

impl Blueprint for Upserts {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn describe(&self) -> String {
        "Upserts: the new version of each changed row".to_owned()
    }

    fn instantiate(&self, _: Placement) -> operators::Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Upserts {
    fn push(
        &mut self,
        _: usize,
        mut rows: Rows,
        _: &Tick,
        output: &mut Output,
    ) -> operators::Result<()> {
        if let Some(diffs) = rows.diffs.take() {
            rows = rows.filter(&BooleanArray::from_unary(&diffs, |diff| diff > 0))?;
        }
        output.emit(rows);
        Ok(())
    }
}
