//! Runs stream plans: steps, exchange, watermarks, commits and recovery.

mod activity;
mod checkpoint;
mod client;
mod clock;
mod cluster;
mod commit;
mod dataflow;
mod driver;
mod failure;
pub mod huge_pages;
mod job;
mod memory;
mod rejections;
mod relation;
mod set_aside;
mod sinks;
mod status;
mod supervisor;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use activity::{Activity, NodeActivity, NodeWork};
use arrow::array::{Array, RecordBatch};
pub use checkpoint::{Checkpoint, Counters};
pub use client::{Event, client_schema, with_diff_field, with_diffs};
pub use clock::Holder;
pub use cluster::{Cluster, Parts};
pub use dataflow::exchanged_bytes;
pub use failure::{Failure, Result};
pub use job::{Destination, Endpoint, Input, InputPolicy, Job};
pub use memory::{Budget, Memory};
pub use relation::part::{with_column, with_field};
pub use relation::{Cursor, Head, Lookup, Part, Portion, Relation, Shape, Staged, Write};
use rillway_formats::json::{EncodeOptions, Encoder};
use rillway_state::{Spools, Store};
pub use rillway_text::now_micros;
pub use set_aside::{SetAsideRow, SetAsideTables};
pub use status::{Phase, Status};
pub use supervisor::Running;

/// What all queries of a server share.
#[derive(Clone)]
pub struct Runtime {
    pub store: Store,
    pub spools: Spools,
    pub set_aside: SetAsideTables,
    pub memory: Arc<Memory>,
    /// On a server that workers may join.
    pub cluster: Option<Arc<Cluster>>,
}

impl Runtime {
    pub fn open(store: Store, spools: Spools, budget: Budget) -> Result<Self> {
        Checkpoint::sweep_scratch(&store)?;
        Cluster::note_restore(&store)?;
        let set_aside = SetAsideTables::open(&store)?;
        Ok(Self {
            store,
            spools,
            set_aside,
            memory: Memory::new(budget),
            cluster: None,
        })
    }
}

pub fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// The memory behind these rows alone, where the batch is a slice of a larger one.
fn batch_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &Arc<dyn Array>| column.to_data().get_slice_memory_size().unwrap_or(0);
    batch.columns().iter().map(bytes).sum()
}

fn json_rows(batch: &RecordBatch) -> Result<Vec<String>> {
    let encoder = Encoder::for_batch(batch, &EncodeOptions::for_table(chrono_tz::UTC))?;
    Ok((0..batch.num_rows()).map(|row| encoder.text(row)).collect())
}

/// Expressions are evaluated by recursion, to the depth that the parser allows.
const STACK_BYTES: usize = 8 << 20;

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    Ok(std::thread::Builder::new()
        .name(name.into())
        .stack_size(STACK_BYTES)
        .spawn(work)?)
}
