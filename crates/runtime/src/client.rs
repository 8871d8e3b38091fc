//! A client as the sink of `SELECT … EMIT`.

use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef};
use rillway_connectors::wire::{self, Batch};
use rillway_connectors::{ConnectorError, Encoded, Encoder, Marker, Payload, Result, Sink};
use rillway_operators::make_batch;
use rillway_plan::{EmitMode, StreamPlan};
use tokio::sync::mpsc;

use crate::relation::part::{with_column, with_field};

/// What a statement sends its client.
#[derive(Clone, Debug)]
pub enum Event {
    Rows(RecordBatch),
    EndOfBatch(u64),
    Notice(String),
}

const DIFF: &str = "_diff";
/// Up to this size, copying rows together costs less than a message for each piece.
const JOINED_BYTES: usize = 64 << 10;

/// The columns that a client of this plan sees.
pub fn client_schema(plan: &StreamPlan) -> SchemaRef {
    match plan.mode {
        EmitMode::Changes => with_diff_field(&plan.schema),
        _ => plan.schema.clone(),
    }
}

pub fn with_diff_field(schema: &SchemaRef) -> SchemaRef {
    with_field(schema, DIFF, DataType::Int32)
}

pub fn with_diffs(batch: &RecordBatch, diffs: Option<&[i8]>) -> crate::Result<RecordBatch> {
    let diffs = match diffs {
        Some(diffs) => Int32Array::from_iter_values(diffs.iter().map(|&diff| diff.into())),
        None => Int32Array::from_value(1, batch.num_rows()),
    };
    with_column(batch, DIFF, DataType::Int32, Arc::new(diffs))
}

pub(crate) struct ClientSink {
    pub plan: Arc<StreamPlan>,
    pub events: mpsc::Sender<Event>,
    pub batches: u64,
}

struct ClientEncoder(Arc<StreamPlan>);

impl Encoder for ClientEncoder {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded> {
        let named = || make_batch(&self.0.schema, batch.columns().to_vec(), batch.num_rows());
        let shown = || match (named()?, self.0.mode) {
            (batch, EmitMode::Changes) => with_diffs(&batch, diffs),
            (batch, _) => Ok(batch),
        };
        let batch = shown().map_err(|failure| ConnectorError::Fatal(failure.to_string()))?;
        let bytes = crate::batch_bytes(&batch);
        Ok(Encoded {
            payload: Payload {
                data: Box::new(Batch(batch)),
                bytes,
            },
            refused: Vec::new(),
        })
    }

    fn pack(&self, payload: Payload) -> Result<Vec<u8>> {
        wire::pack::<Batch>(payload)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload> {
        wire::unpack::<Batch>(packed)
    }
}

impl Sink for ClientSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(ClientEncoder(self.plan.clone()))
    }

    fn is_transactional(&self) -> bool {
        false
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        Ok(None)
    }

    fn commit(&mut self, payloads: Vec<Payload>, _: Marker) -> Result<()> {
        let bytes: usize = payloads.iter().map(|payload| payload.bytes).sum();
        let batches = payloads
            .into_iter()
            .filter_map(|p| p.data.downcast::<Batch>().ok());
        let mut batches: Vec<RecordBatch> = batches
            .filter(|batch| batch.0.num_rows() > 0)
            .map(|batch| batch.0)
            .collect();
        if batches.len() > 1
            && bytes <= JOINED_BYTES
            && let Ok(joined) = concat_batches(batches[0].schema_ref(), &batches)
        {
            batches = vec![joined];
        }
        let rows = batches.into_iter().map(Event::Rows);
        self.batches += 1;
        for event in rows.chain([Event::EndOfBatch(self.batches)]) {
            let gone = |_| ConnectorError::Fatal("the client has left".into());
            self.events.blocking_send(event).map_err(gone)?;
        }
        Ok(())
    }
}
