//! Bounded queries, which DataFusion's executor runs. They share no aggregation with streams,
//! so each can check the other.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use rillway_operators::make_batch;

use crate::fence::Fence;
use crate::lower::join::{copies, temporal};
use crate::source::CatalogSource;
use crate::{Catalog, Result, windows};

pub struct BoundedPlan {
    schema: SchemaRef,
    work: Work,
}

enum Work {
    Constant(RecordBatch),
    Query(Box<(LogicalPlan, SessionState)>),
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
        state: SessionState,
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
        let plan = state.optimize(&plan.data)?;
        Ok(Self {
            schema,
            work: Work::Query(Box::new((plan, state))),
        })
    }

    /// That of every batch. All fields are nullable.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    pub fn explain(&self) -> String {
        match &self.work {
            Work::Constant(batch) => format!("Values: {} rows", batch.num_rows()),
            Work::Query(query) => query.0.display_indent().to_string(),
        }
    }

    pub async fn execute(
        &self,
        runtime: Arc<RuntimeEnv>,
        partitions: usize,
    ) -> Result<SendableRecordBatchStream> {
        let batches = match &self.work {
            Work::Constant(batch) => stream::iter([Ok(batch.clone())]).boxed(),
            Work::Query(query) => {
                let (plan, mut state) = (&query.0, query.1.clone());
                state.config_mut().options_mut().execution.target_partitions = partitions.max(1);
                let physical = state
                    .query_planner()
                    .create_physical_plan(plan, &state)
                    .await?;
                let context = Arc::new(TaskContext::from(&state).with_runtime(runtime));
                execute_stream(physical, context)?.boxed()
            }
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
