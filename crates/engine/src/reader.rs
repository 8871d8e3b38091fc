//! A table up to its present end, for DataFusion's executor.

mod current_rows;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rillway_connectors::{Chunk, Decoded, Limit, SourceRequest};
use rillway_operators::make_batch;
use rillway_runtime::{Endpoint, Input};
use tokio::sync::mpsc;

use crate::lookup::Keys;
use crate::progress::{Meters, ScanProgress};
use crate::{Error, Result, blocking};
use current_rows::ChangeLayout;

/// How soon a reader that waits for its source notices that its query has gone.
const CANCEL_CHECK: Duration = Duration::from_millis(200);

/// The malformed records that a statement's readers passed over: how many, and the first.
#[derive(Clone, Default)]
pub(crate) struct LeftOut(Arc<Mutex<Option<(usize, String)>>>);

impl LeftOut {
    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    pub fn notice(&self) -> Option<String> {
        let (count, first) = self.0.lock().take()?;
        let rows = if count == 1 { "row" } else { "rows" };
        Some(format!(
            "{count} rejected {rows} left out, starting with {first}"
        ))
    }
}

#[derive(Clone)]
pub(crate) struct TableReader {
    pub input: Input,
    pub workers: usize,
    /// How much to read ahead.
    pub buffer_bytes: usize,
    pub left_out: LeftOut,
    pub meters: Meters,
}

impl TableReader {
    fn read(&self, projection: Vec<usize>, schema: SchemaRef) -> Result<Arc<dyn PartitionStream>> {
        let key = match &self.input.endpoint {
            Endpoint::External(connector) => connector.upsert_key(),
            Endpoint::Inner(_) => None,
        };
        let reader = self.clone();
        let Some(key) = key else {
            return Ok(Arc::new(Scan {
                reader,
                projection,
                schema,
                changes: None,
            }));
        };
        let layout = ChangeLayout::new(&projection, schema, &key);
        Ok(layout.current(Arc::new(Scan {
            reader,
            projection: layout.decoded.clone(),
            schema: layout.schema.clone(),
            changes: Some(layout.clone()),
        }))?)
    }

    fn keys(&self, filters: &[&Expr]) -> Option<Keys> {
        match &self.input.endpoint {
            Endpoint::Inner(relation) => Keys::find(relation, filters),
            Endpoint::External(_) => None,
        }
    }
}

impl fmt::Debug for TableReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.input.table)
    }
}

#[async_trait]
impl TableProvider for TableReader {
    fn schema(&self) -> SchemaRef {
        self.input.endpoint.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>, DataFusionError> {
        let keys = self.keys(filters);
        let support = |index| match keys.as_ref().is_some_and(|keys| keys.uses_filter(index)) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok((0..filters.len()).map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let whole = self.schema();
        let projection =
            projection.map_or_else(|| (0..whole.fields().len()).collect(), <[usize]>::to_vec);
        let schema = Arc::new(whole.project(&projection)?);
        let scan = match self.keys(&filters.iter().collect::<Vec<_>>()) {
            Some(keys) => keys.scan(projection, schema.clone())?,
            None => self.read(projection, schema.clone())?,
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![scan],
            None,
            [],
            false,
            limit,
        )?))
    }
}

#[derive(Clone, Debug)]
struct Scan {
    reader: TableReader,
    projection: Vec<usize>,
    schema: SchemaRef,
    /// For a table of upserts, which gives its changes here.
    changes: Option<ChangeLayout>,
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// One thread polls, and others decode, with the chunks kept in order.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (scan, in_flight) = (Arc::new(self.clone()), 2 * self.reader.workers);
        let (sender, mut chunks) = mpsc::channel(in_flight);
        let progress = Arc::new(Mutex::new(ScanProgress::default()));
        let meter = self.reader.meters.add({
            let progress = progress.clone();
            move || Some(progress.lock().progress())
        });
        let polling = blocking({
            let (scan, progress) = (scan.clone(), progress.clone());
            move || scan.poll_to_end(&sender, &progress)
        });
        let decoding = stream::poll_fn(move |context| chunks.poll_recv(context))
            .enumerate()
            .map(move |(number, chunk)| {
                let _lives_as_long_as_the_stream = &meter;
                let (scan, progress) = (scan.clone(), progress.clone());
                blocking(move || {
                    let batches = scan.decode(&*chunk, number)?;
                    let rows = batches.iter().map(RecordBatch::num_rows).sum();
                    progress.lock().decoded(&*chunk, rows);
                    Ok(stream::iter(batches).map(Ok))
                })
            });
        let ending = stream::once(polling).filter_map(async |polled| polled.err().map(Err));
        let batches = decoding
            .buffered(in_flight)
            .try_flatten()
            .chain(ending)
            .map(|batch| Ok(batch?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl Scan {
    fn poll_to_end(
        &self,
        chunks: &mpsc::Sender<Arc<dyn Chunk>>,
        progress: &Mutex<ScanProgress>,
    ) -> Result<()> {
        let Input {
            endpoint, policy, ..
        } = &self.reader.input;
        let this_thread = std::thread::current();
        let mut source = endpoint.source(SourceRequest {
            share: rillway_connectors::Share::WHOLE,
            projection: self.projection.clone(),
            position: endpoint.start_position(true)?,
            idle_timeout: policy.idle_timeout,
            buffer_bytes: self.reader.buffer_bytes,
            wake: Arc::new(move || this_thread.unpark()),
        })?;
        source.mark()?;
        while !chunks.is_closed() {
            let polled = source.poll(&Limit {
                bytes: self.reader.buffer_bytes,
                stop_at_mark: true,
                paused: &[],
            })?;
            progress.lock().polled(&polled, source.lag());
            let is_waiting = polled.is_empty();
            for chunk in polled {
                chunks.blocking_send(chunk).ok();
            }
            if source.reached_mark() {
                break;
            } else if is_waiting {
                std::thread::park_timeout(CANCEL_CHECK);
            }
        }
        Ok(())
    }

    fn decode(&self, chunk: &dyn Chunk, number: usize) -> Result<Vec<RecordBatch>> {
        if let Some(layout) = &self.changes {
            let decoded = self.checked(chunk, chunk.decode()?)?;
            return Ok(vec![layout.changes(
                &decoded.batch,
                decoded.diffs,
                number,
            )?]);
        }
        let batches = chunk.parts().map(|decoded| {
            let (_, columns, rows) = self.checked(chunk, decoded?)?.batch.into_parts();
            Ok(make_batch(&self.schema, columns, rows)?)
        });
        batches.collect()
    }

    fn checked(&self, chunk: &dyn Chunk, decoded: Decoded) -> Result<Decoded> {
        let Input { table, policy, .. } = &self.reader.input;
        if self.changes.is_none() && decoded.diffs.iter().flatten().any(|&diff| diff < 0) {
            return Err(Error::invalid(format!(
                "table \"{table}\" holds retractions. Read it through a materialized view."
            )));
        }
        if let Some((record, reason)) = decoded.malformed.first() {
            let first = format!("{}: {reason}", record.position);
            if !policy.dead_letter && chunk.malformed_stops() {
                return Err(Error::invalid(format!(
                    "{}. To leave such records out, read FROM {table} WITH (on_error = 'dead_letter').",
                    first.trim_end_matches('.')
                )));
            }
            self.reader.left_out.0.lock().get_or_insert((0, first)).0 += decoded.malformed.len();
        }
        Ok(decoded)
    }
}
