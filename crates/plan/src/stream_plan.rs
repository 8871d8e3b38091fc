//! What the planner hands to the runtime.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rillway_operators::{Blueprint, Pipeline, Routing};
pub use rillway_sql::EmitMode;

use crate::OutputTime;

/// An index into [`StreamPlan::nodes`].
pub type NodeId = usize;

/// A graph of nodes, inputs first and the root last. Several nodes may read the same one.
///
/// The root's rows depend on the mode. `APPEND` and `UPDATE` give inserts alone. `CHANGES` may
/// carry diffs. Under `COMPLETE`, a step that gives any batch, even an empty one, gives the whole
/// result.
#[derive(Clone)]
pub struct StreamPlan {
    pub nodes: Vec<Node>,
    pub schema: SchemaRef,
    pub mode: EmitMode,
    /// Whether the root's rows can carry retractions.
    pub retracts: bool,
    /// Columns that tell the result's rows apart, where known. Empty means at most one row.
    pub key: Option<Vec<usize>>,
    pub time: OutputTime,
    /// For each node, whether its input can carry retractions.
    pub(crate) reads_retractions: Vec<bool>,
}

#[derive(Clone)]
pub enum Node {
    Scan(Scan),
    /// Constant rows, read once before any stream.
    Values(RecordBatch),
    /// Passes rows on, and moves their partition's watermark to `column - delay`.
    /// Only local operators with one input lie between it and its scan.
    Watermark {
        input: NodeId,
        column: usize,
        delay: i64,
    },
    Operator {
        inputs: Vec<NodeId>,
        blueprint: Arc<dyn Blueprint>,
    },
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub table: String,
    /// Indices into the table's stored and metadata columns. May be empty.
    pub projection: Vec<usize>,
    /// The projected columns, all nullable.
    pub schema: SchemaRef,
    /// From `FROM t WITH (…)`.
    pub options: Vec<(String, String)>,
    /// Read to its present end before the other scans start, as the table side of a join.
    pub preload: bool,
    /// The query relies on the watermark that this materialized view stores with its batches.
    pub inherits_watermark: bool,
    /// The query's watermark does not wait for this scan while it is at its end, as the table
    /// side of a temporal join.
    pub follows_when_idle: bool,
}

impl StreamPlan {
    /// The whole plan, if it treats each row of one table alone.
    pub fn pipeline(&self) -> Option<Pipeline> {
        pipeline(&self.nodes, self.nodes.len().checked_sub(1)?)
    }

    /// In the order of their stored positions.
    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.nodes.iter().filter_map(|node| match node {
            Node::Scan(scan) => Some(scan),
            _ => None,
        })
    }

    /// The node of each of [`Self::scans`].
    pub fn scan_ids(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes.len()).filter(|&id| matches!(self.nodes[id], Node::Scan(_)))
    }
}

impl Node {
    /// What a stateful operator's stored bytes mean.
    pub fn state_signature(&self) -> Option<String> {
        match self {
            Self::Operator { blueprint, .. } => blueprint.state_signature(),
            _ => None,
        }
    }

    pub fn inputs(&self) -> &[NodeId] {
        match self {
            Self::Scan(_) | Self::Values(_) => &[],
            Self::Watermark { input, .. } => std::slice::from_ref(input),
            Self::Operator { inputs, .. } => inputs,
        }
    }

    pub(crate) fn inputs_mut(&mut self) -> &mut [NodeId] {
        match self {
            Self::Scan(_) | Self::Values(_) => &mut [],
            Self::Watermark { input, .. } => std::slice::from_mut(input),
            Self::Operator { inputs, .. } => inputs,
        }
    }
}

/// The nodes from a scan up to `node`, if each treats every row alone.
pub(crate) fn pipeline(nodes: &[Node], mut node: NodeId) -> Option<Pipeline> {
    let mut steps = Vec::new();
    loop {
        match &nodes[node] {
            Node::Scan(scan) => {
                steps.reverse();
                return Some(Pipeline {
                    projection: scan.projection.clone(),
                    input: Arc::clone(&scan.schema),
                    steps,
                });
            }
            Node::Watermark { input, .. } => node = *input,
            Node::Operator { inputs, blueprint }
                if inputs.len() == 1 && blueprint.routing(0) == Routing::Local =>
            {
                steps.push(Arc::clone(blueprint));
                node = inputs[0];
            }
            _ => return None,
        }
    }
}
