//! Turns the lowered tree into a graph, so that a table or a subquery that is used twice is read
//! or computed once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use rillway_operators::{Expr, Project};

use super::{Lowering, Need};
use crate::source::CatalogSource;
use crate::{Node, NodeId, Scan, StreamPlan};

/// What a node computes. Nodes that mean the same, over the same scans, give the same rows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Meaning(LogicalPlan, Need);

impl Meaning {
    /// Only plans that end in state are worth sharing.
    pub fn of(plan: &LogicalPlan, need: Need) -> Option<Self> {
        let is_stateful = match plan {
            LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_) => true,
            LogicalPlan::Filter(filter) => matches!(*filter.input, LogicalPlan::Window(_)),
            _ => false,
        };
        is_stateful.then(|| Self(plan.clone(), need))
    }

    fn is_repeatable(&self) -> bool {
        let is_volatile =
            |plan: &LogicalPlan| plan.expressions().iter().any(|expr| expr.is_volatile());
        // The options of a table that is looked up are in no scan, which would tell them apart.
        let has_hidden_options = |plan: &LogicalPlan| {
            matches!(plan, LogicalPlan::TableScan(scan)
                if CatalogSource::of(scan).is_some_and(|it| it.lookup.is_some() && !it.options.is_empty()))
        };
        let found = self
            .0
            .exists(|plan| Ok(is_volatile(plan) || has_hidden_options(plan)));
        found.is_ok_and(|found| !found)
    }
}

/// The scans that differ only in their columns.
struct Reading<'a> {
    scan: &'a Scan,
    columns: BTreeMap<usize, FieldRef>,
    node: Option<NodeId>,
}

struct Graph<'a> {
    tree: &'a Lowering<'a>,
    plan: &'a mut StreamPlan,
    readings: Vec<Reading<'a>>,
    computed: HashMap<(&'a Meaning, Vec<usize>), NodeId>,
}

impl Lowering<'_> {
    /// Adds to `plan` the nodes that `root` reaches, inputs first.
    pub(super) fn share(&self, root: NodeId, plan: &mut StreamPlan) {
        let mut graph = Graph {
            tree: self,
            plan,
            readings: Vec::new(),
            computed: HashMap::new(),
        };
        for scan in self.scans_below(root) {
            let reading = graph.reading(scan);
            let fields = scan.schema.fields().iter().cloned();
            (graph.readings[reading].columns).extend(scan.projection.iter().copied().zip(fields));
        }
        graph.copy(root);
    }

    fn scans_below(&self, root: NodeId) -> Vec<&Scan> {
        let (mut pending, mut scans) = (vec![root], Vec::new());
        while let Some(node) = pending.pop() {
            match &self.nodes[node] {
                Node::Scan(scan) => scans.push(scan),
                other => pending.extend(other.inputs()),
            }
        }
        scans
    }
}

impl<'a> Graph<'a> {
    fn reading(&mut self, scan: &'a Scan) -> usize {
        let manner = |scan: &'a Scan| {
            let traits = [
                scan.preload,
                scan.inherits_watermark,
                scan.follows_when_idle,
            ];
            (&scan.table, &scan.options, traits)
        };
        let mut known = self.readings.iter();
        let found = known.position(|reading| manner(reading.scan) == manner(scan));
        found.unwrap_or_else(|| {
            self.readings.push(Reading {
                scan,
                columns: BTreeMap::new(),
                node: None,
            });
            self.readings.len() - 1
        })
    }

    #[recursive::recursive]
    fn copy(&mut self, id: NodeId) -> NodeId {
        let tree = self.tree;
        if let Node::Scan(scan) = &tree.nodes[id] {
            return self.read(scan);
        }
        // A logical scan's equality leaves out its options and the way that a join reads it.
        let identity = tree.meanings.get(&id).map(|meaning| {
            let scans = tree.scans_below(id).into_iter();
            (meaning, scans.map(|scan| self.reading(scan)).collect())
        });
        if let Some(identity) = &identity
            && let Some(&node) = self.computed.get(identity)
            && identity.0.is_repeatable()
        {
            return node;
        }
        let mut node = tree.nodes[id].clone();
        for input in node.inputs_mut() {
            *input = self.copy(*input);
        }
        let node = self.add(node, tree.reads_retractions.contains(&id));
        self.computed.extend(identity.map(|key| (key, node)));
        node
    }

    /// The shared scan, cut down to the columns of `scan`.
    fn read(&mut self, scan: &'a Scan) -> NodeId {
        let reading = self.reading(scan);
        let Reading { columns, node, .. } = &self.readings[reading];
        let projection: Vec<_> = columns.keys().copied().collect();
        let shared = match *node {
            Some(node) => node,
            None => {
                let fields: Vec<_> = columns.values().cloned().collect();
                let whole = Scan {
                    projection: projection.clone(),
                    schema: Arc::new(Schema::new(fields)),
                    ..scan.clone()
                };
                self.add(Node::Scan(whole), false)
            }
        };
        self.readings[reading].node = Some(shared);
        if projection == scan.projection {
            return shared;
        }
        let wanted = scan.projection.iter().zip(scan.schema.fields());
        let exprs = wanted.map(|(column, field)| {
            let place = projection.partition_point(|other| other < column);
            Arc::new(Column::new(field.name(), place)) as Expr
        });
        let blueprint = Arc::new(Project {
            exprs: exprs.collect(),
            schema: Arc::clone(&scan.schema),
        });
        let inputs = vec![shared];
        self.add(Node::Operator { inputs, blueprint }, false)
    }

    fn add(&mut self, node: Node, reads_retractions: bool) -> NodeId {
        self.plan.nodes.push(node);
        self.plan.reads_retractions.push(reads_retractions);
        self.plan.nodes.len() - 1
    }
}
