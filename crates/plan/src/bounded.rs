//! Bounded queries, which DataFusion's executor runs. They share no aggregation with streams,
//! so each can check the other.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigNonZeroUsize;
use datafusion::datasource::provider_as_source;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use rillway_functions::Tz;
use rillway_operators::make_batch;

use crate::fence::Fence;
use crate::lower::join::{copies, temporal};
use crate::session::{lookup_state, started_state};
use crate::source::CatalogSource;
use crate::{Catalog, Result, windows};

/// DataFusion joins by sorting only if there is more than one.
const FRUGAL_PARTITIONS: usize = 2;
const FRUGAL_BATCH_ROWS: usize = 512;
const FRUGAL_MERGE_BYTES: usize = 1 << 20;

pub struct BoundedPlan {
    schema: SchemaRef,
    work: Work,
}

enum Work {
    Constant(RecordBatch),
    Query(Box<(LogicalPlan, SessionState)>),
    /// Reads so few rows that optimizing it further would cost more than running it.
    Lookup(Box<LogicalPlan>, Arc<SessionState>),
}

/// How to run a plan.
#[derive(Clone)]
pub struct Resources {
    pub runtime: Arc<RuntimeEnv>,
    pub partitions: usize,
    /// Picks slower operators that need less memory: a join by sorting can spill, but a hash
    /// join cannot.
    pub frugal: bool,
}

impl BoundedPlan {
    pub(crate) fn constant(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            work: Work::Constant(batch),
        }
    }

    pub(crate) fn new(
        plan: LogicalPlan,
        schema: SchemaRef,
        timezone: Tz,
        catalog: &dyn Catalog,
    ) -> Result<Self> {
        let plan = windows::to_relational(temporal::rewrite(copies::pair_off(plan)?)?)?;
        let plan = plan.transform_up_with_subqueries(|plan| {
            if let Some(fence) = Fence::of(&plan) {
                return Ok(Transformed::yes(fence.input.clone()));
            }
            let LogicalPlan::TableScan(mut scan) = plan else {
                return Ok(Transformed::no(plan));
            };
            if let Some(source) = CatalogSource::of(&scan) {
                scan.source =
                    provider_as_source(catalog.reader(&source.table.name, &source.options)?);
            }
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        })?;
        let state = lookup_state(timezone);
        let work = match as_lookup(&plan.data, &state)? {
            Some(lookup) => Work::Lookup(Box::new(lookup), state),
            None => {
                let state = started_state(timezone);
                Work::Query(Box::new((state.optimize(&plan.data)?, state)))
            }
        };
        Ok(Self { schema, work })
    }

    /// That of every batch. All fields are nullable.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    pub fn explain(&self) -> String {
        match &self.work {
            Work::Constant(batch) => format!("Values: {} rows", batch.num_rows()),
            Work::Query(query) => query.0.display_indent().to_string(),
            Work::Lookup(plan, _) => plan.display_indent().to_string(),
        }
    }

    pub async fn execute(&self, resources: Resources) -> Result<SendableRecordBatchStream> {
        let batches = match &self.work {
            Work::Constant(batch) => stream::iter([Ok(batch.clone())]).boxed(),
            Work::Query(query) => {
                let (plan, mut state) = (&query.0, query.1.clone());
                let options = state.config_mut().options_mut();
                options.execution.target_partitions = resources.partitions.max(1);
                if resources.frugal {
                    options.execution.batch_size = ConfigNonZeroUsize::try_new(FRUGAL_BATCH_ROWS)?;
                    options.execution.target_partitions = FRUGAL_PARTITIONS;
                    options.execution.sort_spill_reservation_bytes = FRUGAL_MERGE_BYTES;
                    options.optimizer.prefer_hash_join = false;
                }
                run(plan, &state, resources.runtime).await?.boxed()
            }
            Work::Lookup(plan, state) => run(plan, state, resources.runtime).await?.boxed(),
        };
        let schema = self.schema();
        let named = batches.map(move |batch| {
            let batch = batch?;
            Ok(make_batch(
                &schema,
                batch.columns().to_vec(),
                batch.num_rows(),
            )?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            named,
        )))
    }
}

async fn run(
    plan: &LogicalPlan,
    state: &SessionState,
    runtime: Arc<RuntimeEnv>,
) -> Result<SendableRecordBatchStream> {
    let physical = state
        .query_planner()
        .create_physical_plan(plan, state)
        .await?;
    // A physical plan holds its functions, so the context needs no copy of the state's.
    let context = TaskContext::new(
        None,
        state.session_id().to_owned(),
        state.config().clone(),
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        runtime,
    );
    Ok(execute_stream(physical, Arc::new(context))?)
}

/// The plan with its filters in its one scan, if it works row by row and the table takes some.
fn as_lookup(plan: &LogicalPlan, state: &SessionState) -> Result<Option<LogicalPlan>> {
    let mut has_filter = false;
    let needs_optimizer = plan.exists(|node| {
        has_filter |= matches!(node, LogicalPlan::Filter(_));
        let is_subquery = |expr: &Expr| {
            Ok(matches!(
                expr,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
            ))
        };
        let found = node.apply_expressions(|expr| match expr.exists(is_subquery)? {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        })?;
        let is_by_row = matches!(
            node,
            LogicalPlan::Projection(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Limit(_)
                | LogicalPlan::TableScan(_)
        );
        Ok(!is_by_row || found == TreeNodeRecursion::Stop)
    })?;
    if needs_optimizer || !has_filter {
        return Ok(None);
    }
    let context = OptimizerContext::new_with_config_options(Arc::clone(state.config_options()));
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(PushDownFilter::new()),
    ]);
    let plan = optimizer.optimize(plan.clone(), &context.with_max_passes(1), |_, _| {})?;
    let is_narrowed = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan) if !scan.filters.is_empty()))
    };
    Ok(plan.exists(is_narrowed)?.then_some(plan))
}
