//! Runs bounded plans within their share of memory.

mod pool;

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rillway_plan::{BoundedPlan, Resources};

use crate::reader::LeftOut;
use crate::{ErrorKind, Result, Shared};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// All bounded queries share `memory`, and spill to `folder` for as long as the disk has room.
pub(crate) fn environment(memory: usize, folder: &Path) -> Result<Arc<RuntimeEnv>> {
    Ok(RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool::Pool::new(memory)))
        .with_temp_file_path(folder)
        .with_max_temp_directory_size(u64::MAX)
        .build_arc()?)
}

/// A plan that runs out of memory before its first row is run again, frugally.
pub(crate) async fn run(shared: &Shared, plan: BoundedPlan, left_out: LeftOut) -> Result<Batches> {
    let mut resources = Resources {
        runtime: shared.bounded.clone(),
        partitions: shared.workers,
        frugal: false,
    };
    let mut batches = start(&plan, resources.clone()).await?;
    let batches = stream::once(async move {
        match batches.next().await {
            Some(Err(error)) if error.kind == ErrorKind::Exhausted => {
                drop(batches);
                left_out.clear();
                resources.frugal = true;
                start(&plan, resources).await
            }
            None => Ok(stream::empty().boxed()),
            first => Ok(stream::iter(first).chain(batches).boxed()),
        }
    });
    Ok(batches.try_flatten().boxed())
}

async fn start(plan: &BoundedPlan, resources: Resources) -> Result<Batches> {
    let batches = plan.execute(resources).await?;
    let logged = batches.inspect_err(|error| tracing::debug!("a bounded query failed: {error}"));
    Ok(logged.err_into().boxed())
}
