//! The rows that a table of upserts and deletions holds now, for a bounded query.
//!
//! The changes are sorted by key, newest first, so that a large table spills like any sort.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, BooleanArray, Int8Array, Int64Array};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::{DataType, Field, Int8Type, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};
use rillway_keyed::RowCodec;

/// The first byte of an identity: whether the row's key follows, or the whole row.
const KEYED: u8 = 0;
const KEYLESS: u8 = 1;

/// How the changes to a table are laid out for the sort: the columns that a query reads, and
/// then each change's identity, place in the order of reading, and diff.
#[derive(Clone, Debug)]
pub(crate) struct ChangeLayout {
    /// The columns to decode: the query's, then the rest of the key.
    pub decoded: Vec<usize>,
    pub schema: SchemaRef,
    /// Places in `decoded`.
    key: Vec<usize>,
    wanted: SchemaRef,
}

impl ChangeLayout {
    pub fn new(projection: &[usize], wanted: SchemaRef, key: &[usize]) -> Self {
        let mut decoded = projection.to_vec();
        decoded.extend(key.iter().filter(|column| !projection.contains(column)));
        let added = [
            ("__identity", DataType::Binary),
            ("__place", DataType::Int64),
            ("__diff", DataType::Int8),
        ];
        let own = wanted.fields().iter().map(|field| field.as_ref().clone());
        let fields = own
            .map(|field| field.with_nullable(true))
            .chain(added.map(|(name, data_type)| Field::new(name, data_type, false)));
        Self {
            key: (0..decoded.len())
                .filter(|&place| key.contains(&decoded[place]))
                .collect(),
            decoded,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            wanted,
        }
    }

    /// `batch` holds the decoded columns of the chunk that was read as number `chunk`.
    pub fn changes(
        &self,
        batch: &RecordBatch,
        diffs: Option<Vec<i8>>,
        chunk: usize,
    ) -> Result<RecordBatch> {
        let encode = |columns: &[ArrayRef]| {
            let types: Vec<_> = columns.iter().map(|c| c.data_type().clone()).collect();
            RowCodec::for_keys(&types).encode(columns)
        };
        let count = batch.num_rows();
        let key = batch.project(&self.key)?;
        let (keys, mut whole_rows) = (encode(key.columns()), None);
        let (mut identities, mut identity) = (BinaryBuilder::new(), Vec::new());
        for row in 0..count {
            let (kind, bytes) = match key.columns().iter().any(|key| key.is_valid(row)) {
                true => (KEYED, &keys),
                false => (
                    KEYLESS,
                    &*whole_rows.get_or_insert_with(|| encode(batch.columns())),
                ),
            };
            identity.clear();
            identity.push(kind);
            identity.extend_from_slice(bytes.row(row));
            identities.append_value(&identity);
        }
        let first = (chunk as i64) << 32;
        let mut columns = batch.columns()[..self.wanted.fields().len()].to_vec();
        columns.extend([
            Arc::new(identities.finish()) as ArrayRef,
            Arc::new(Int64Array::from_iter_values(first..first + count as i64)),
            Arc::new(diffs.map_or_else(|| Int8Array::from_value(1, count), Into::into)),
        ]);
        Ok(rillway_operators::make_batch(&self.schema, columns, count)?)
    }

    /// The rows that remain after `changes`, whose batches come from [`Self::changes`].
    pub fn current(&self, changes: Arc<dyn PartitionStream>) -> Result<Arc<dyn PartitionStream>> {
        let width = self.wanted.fields().len();
        let by = |column: usize, descending| PhysicalSortExpr {
            expr: Arc::new(Column::new(self.schema.field(column).name(), column)),
            options: SortOptions {
                descending,
                nulls_first: true,
            },
        };
        let schema = self.schema.clone();
        let input = StreamingTableExec::try_new(schema, vec![changes], None, [], false, None)?;
        let order = LexOrdering::from([by(width, false), by(width + 1, true)]);
        Ok(Arc::new(CurrentRows {
            sorted: Arc::new(SortExec::new(order, Arc::new(input))),
            schema: self.wanted.clone(),
        }))
    }
}

#[derive(Debug)]
struct CurrentRows {
    sorted: Arc<SortExec>,
    schema: SchemaRef,
}

impl PartitionStream for CurrentRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, mut sieve) = (self.schema.clone(), Sieve::default());
        let batches = match self.sorted.execute(0, context) {
            Ok(sorted) => sorted.boxed(),
            Err(error) => stream::iter([Err::<_, DataFusionError>(error)]).boxed(),
        };
        let current = batches.map(move |batch| sieve.pass(&batch?, &schema));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), current))
    }
}

/// Walks back through each identity's changes.
#[derive(Default)]
struct Sieve {
    identity: Vec<u8>,
    /// How many of its older rows were replaced or deleted.
    gone: u64,
}

impl Sieve {
    fn pass(&mut self, batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let width = schema.fields().len();
        let identities = batch.column(width).as_binary::<i32>().iter().flatten();
        let diffs = batch.column(width + 2).as_primitive::<Int8Type>().values();
        let kept: BooleanArray = identities
            .zip(diffs)
            .map(|(identity, &diff)| Some(self.keeps(identity, diff)))
            .collect();
        let batch = filter_record_batch(batch, &kept)?;
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            batch.columns()[..width].to_vec(),
            &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
        )?)
    }

    fn keeps(&mut self, identity: &[u8], diff: i8) -> bool {
        if identity != self.identity {
            identity.clone_into(&mut self.identity);
            self.gone = 0;
        }
        let is_kept = diff > 0 && self.gone == 0;
        self.gone = match identity[0] {
            KEYED => u64::MAX,
            _ => self.gone.saturating_add_signed(-i64::from(diff)),
        };
        is_kept
    }
}
