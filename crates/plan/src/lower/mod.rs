//! Turns an optimized logical plan into a tree of incremental operators.
//!
//! A lowered [`Stream`] has the columns of its logical node, in the same order, so a logical
//! expression is compiled against the logical schema.

mod aggregate;
mod aging;
pub(crate) mod join;
mod lineage;
mod order;
mod over;
mod rank;
mod root;
mod share;
mod source;
mod stateless;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use rillway_operators::Blueprint;

use crate::fence::{Fence, FenceKind};
pub(crate) use crate::time::{Clock, Shape, TimeColumn};
use crate::{Node, NodeId, PlanError, Result, Scan, StreamOptions};
pub(crate) use root::stream_plan;
use share::Meaning;

/// What the consumer of a stream can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Need {
    /// Final rows and no retractions.
    Append,
    /// New versions of rows, none of which ever vanishes. The stream may retract a row only to
    /// replace it, and the root drops those retractions.
    Update,
    /// Inserts and retractions, as early as they are known.
    Changes,
}

impl Need {
    /// What a stateful operator with this need asks of its inputs.
    pub fn of_inputs(self) -> Self {
        if self == Self::Changes {
            Self::Changes
        } else {
            Self::Append
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub node: NodeId,
    pub schema: SchemaRef,
    pub retracts: bool,
    /// Columns that tell the rows apart, where known. Empty means at most one row.
    pub key: Option<Vec<usize>>,
    /// One entry for each column.
    pub times: Vec<Option<TimeColumn>>,
    /// It comes from `VALUES` alone, so all of it arrives before any table's rows.
    pub constant: bool,
}

impl Stream {
    /// The column's time, if state may be freed by it.
    pub fn time(&self, column: usize) -> Option<TimeColumn> {
        self.times[column].filter(|time| time.bounds_retractions)
    }
}

pub(crate) struct Lowering<'a> {
    pub options: &'a StreamOptions,
    state: &'a SessionState,
    /// May hold nodes that the root does not reach.
    nodes: Vec<Node>,
    reads_retractions: HashSet<NodeId>,
    meanings: HashMap<NodeId, Meaning>,
}

impl Lowering<'_> {
    /// Fails where `plan` cannot meet `need`. An error need not name other modes: the planner
    /// tries them and adds those that work.
    #[recursive::recursive]
    pub fn lower(&mut self, plan: &LogicalPlan, need: Need) -> Result<Stream> {
        let stream = self.lower_node(plan, need)?;
        let meaning = Meaning::of(plan, need);
        self.meanings.extend(meaning.map(|it| (stream.node, it)));
        Ok(stream)
    }

    fn lower_node(&mut self, plan: &LogicalPlan, need: Need) -> Result<Stream> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, need),
            LogicalPlan::Values(values) => self.values(&values.values, &values.schema),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                let nulls = vec![Expr::default(); empty.schema.fields().len()];
                self.values(&[nulls], &empty.schema)
            }
            LogicalPlan::EmptyRelation(empty) => self.values(&[], &empty.schema),
            LogicalPlan::SubqueryAlias(alias) => self.lower(&alias.input, need),
            LogicalPlan::Projection(projection) => {
                let input = self.lower(&projection.input, need)?;
                self.project(input, &projection.expr, projection.input.schema())
            }
            LogicalPlan::Filter(filter) => {
                if let Some(ranked) = rank::filter(self, filter, need)? {
                    return Ok(ranked);
                }
                if let Some(aging) = aging::filter(self, filter, need)? {
                    return Ok(aging);
                }
                let input = self.lower(&filter.input, need)?;
                self.filter(input, &filter.predicate, filter.input.schema())
            }
            LogicalPlan::Unnest(unnest) => self.unnest(unnest, need),
            LogicalPlan::Union(union) => self.union(union, need),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, need),
            LogicalPlan::Join(join) => join::lower(self, join, need),
            LogicalPlan::AsOfJoin(join) => join::lower_as_of(self, join, need),
            LogicalPlan::Window(window) => over::lower(self, window, need),
            LogicalPlan::Limit(limit) => self.limit(limit, need),
            LogicalPlan::Sort(_) => Err(PlanError::invalid(
                "ORDER BY without LIMIT has no meaning on rows that never end. \
                 Remove it, add a LIMIT, or sort when you read the result.",
            )),
            _ => match Fence::of(plan) {
                Some(Fence {
                    input,
                    kind: FenceKind::Watermark { time, delay },
                }) => self.watermark(input, time, *delay, need),
                Some(Fence {
                    input,
                    kind: FenceKind::Upserts { key },
                }) => self.upserts(input, key, need),
                Some(fence) => self.lower(&fence.input, need),
                None => Err(no_incremental_form(plan)),
            },
        }
    }

    /// Runs `lower`, and forgets the nodes that it added if it fails.
    pub fn attempt<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let length = self.nodes.len();
        lower(self).inspect_err(|_| self.nodes.truncate(length))
    }

    /// Adds an operator. The result retracts if an input does, and has no key and no times.
    pub fn operator(&mut self, inputs: &[&Stream], blueprint: impl Blueprint + 'static) -> Stream {
        self.shared_operator(inputs, Arc::new(blueprint))
    }

    pub fn shared_operator(&mut self, inputs: &[&Stream], blueprint: Arc<dyn Blueprint>) -> Stream {
        let schema = blueprint.schema();
        let nodes = inputs.iter().map(|input| input.node).collect();
        let node = self.add(Node::Operator {
            inputs: nodes,
            blueprint,
        });
        if inputs.iter().any(|input| input.retracts) {
            self.reads_retractions.insert(node);
        }
        Stream {
            node,
            times: vec![None; schema.fields().len()],
            schema,
            retracts: inputs.iter().any(|input| input.retracts),
            key: None,
            constant: inputs.iter().all(|input| input.constant),
        }
    }

    pub fn physical(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        let mut subquery = false;
        expr.apply(|expr| {
            subquery |= matches!(
                expr,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)
            );
            Ok(TreeNodeRecursion::Continue)
        })?;
        if subquery {
            return Err(PlanError::invalid(SUBQUERY));
        }
        Ok(create_physical_expr(
            expr,
            schema,
            self.state.execution_props(),
            &Default::default(),
        )?)
    }

    /// Calls `visit` on every scan that feeds `stream`.
    pub fn scans(&mut self, stream: &Stream, mut visit: impl FnMut(&mut Scan)) {
        let mut pending = vec![stream.node];
        while let Some(node) = pending.pop() {
            match &mut self.nodes[node] {
                Node::Scan(scan) => visit(scan),
                other => pending.extend(other.inputs()),
            }
        }
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.reads_retractions.remove(&self.nodes.len());
        self.meanings.remove(&self.nodes.len());
        self.nodes.push(node);
        self.nodes.len() - 1
    }
}

const SUBQUERY: &str = "this subquery has no incremental form. Correlate it by equalities only, or write it as a join.";

fn no_incremental_form(plan: &LogicalPlan) -> PlanError {
    PlanError::invalid(match plan {
        LogicalPlan::Subquery(_) => SUBQUERY.to_owned(),
        _ => {
            let line = plan.display().to_string();
            let name = line.split(':').next().unwrap_or_default();
            format!("{name} has no incremental form. Run it as a bounded query, without EMIT.")
        }
    })
}
