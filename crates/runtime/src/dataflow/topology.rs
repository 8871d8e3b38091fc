//! The shape of a plan, as workers need it.

use std::sync::Arc;

use rillway_operators::Routing;
use rillway_plan::{Node, NodeId, Scan, StreamPlan};

use crate::Job;
use crate::clock::ClockSpec;

/// The way from a node to one that reads it.
pub(crate) struct Edge {
    pub node: NodeId,
    pub input: usize,
    pub routing: Routing,
}

pub(crate) struct Topology {
    pub plan: Arc<StreamPlan>,
    /// By node. The root has none.
    pub edges: Vec<Vec<Edge>>,
    /// By node: how many exchanges come before it. A step runs one round for each.
    pub rounds: Vec<usize>,
    /// The node of each scan.
    pub scans: Vec<NodeId>,
    pub clocks: Vec<ClockSpec>,
    /// By node: the clock that a watermark node feeds.
    pub clock_of: Vec<Option<usize>>,
}

impl Topology {
    pub fn new(job: &Job) -> Self {
        let nodes = job.plan.nodes.len();
        let mut topology = Self {
            plan: job.plan.clone(),
            edges: (0..nodes).map(|_| Vec::new()).collect(),
            rounds: vec![0; nodes],
            scans: job.plan.scan_ids().collect(),
            clocks: Vec::new(),
            clock_of: vec![None; nodes],
        };
        for (id, node) in job.plan.nodes.iter().enumerate() {
            match node {
                Node::Scan(scan) if scan.inherits_watermark => {
                    topology.add_clock(job, id, None);
                }
                Node::Scan(_) | Node::Values(_) => {}
                Node::Watermark { input, delay, .. } => {
                    topology.connect(
                        *input,
                        Edge {
                            node: id,
                            input: 0,
                            routing: Routing::Local,
                        },
                    );
                    topology.clock_of[id] = topology.add_clock(job, *input, Some(*delay));
                }
                Node::Operator { inputs, blueprint } => {
                    for (input, &from) in inputs.iter().enumerate() {
                        let routing = blueprint.routing(input);
                        topology.connect(
                            from,
                            Edge {
                                node: id,
                                input,
                                routing,
                            },
                        );
                    }
                }
            }
        }
        topology
    }

    pub fn exchanges(&self) -> usize {
        self.rounds.last().copied().unwrap_or(0)
    }

    pub fn scan(&self, index: usize) -> &Scan {
        match &self.plan.nodes[self.scans[index]] {
            Node::Scan(scan) => scan,
            _ => unreachable!("only scan nodes are listed"),
        }
    }

    fn connect(&mut self, from: NodeId, edge: Edge) {
        let round = self.rounds[from] + usize::from(edge.routing != Routing::Local);
        self.rounds[edge.node] = self.rounds[edge.node].max(round);
        self.edges[from].push(edge);
    }

    /// Adds a clock on the scan below `node`. Constant rows have none, and hold nothing back.
    fn add_clock(&mut self, job: &Job, mut node: NodeId, delay: Option<i64>) -> Option<usize> {
        loop {
            node = match &self.plan.nodes[node] {
                Node::Watermark { input, .. } => *input,
                Node::Operator { inputs, .. } => *inputs.first()?,
                Node::Scan(_) | Node::Values(_) => break,
            };
        }
        let scan = self.scans.iter().position(|&scan| scan == node)?;
        let policy = job.inputs[scan].policy;
        self.clocks.push(ClockSpec {
            scan,
            delay: delay.unwrap_or(0),
            max_future: policy.max_future,
            advance_when_idle: policy.advance_when_idle,
            follows_when_idle: self.scan(scan).follows_when_idle,
            inherited: delay.is_none(),
        });
        Some(self.clocks.len() - 1)
    }
}
