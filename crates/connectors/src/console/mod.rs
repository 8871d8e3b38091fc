//! The `console` sink, and `blackhole`, which is a console that shows nothing.

use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::open::Definition;
use crate::wire::{self, Batch};
use crate::{
    Connector, ConnectorError, Encoded, Encoder, Marker, Payload, Position, Result, Sink,
    SinkRequest, Source, SourceRequest, WriteTarget,
};

pub fn open_console(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    definition.take_needless(&["numRows", "truncate"]);
    open(definition, true)
}

pub fn open_blackhole(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    open(definition, false)
}

fn open(Definition { spec, options, .. }: &Definition, shows: bool) -> Result<Arc<dyn Connector>> {
    if let Some(column) = spec.columns.iter().find(|column| column.metadata.is_some()) {
        return Err(options.invalid(format!(
            "column \"{}\": this connector has no metadata",
            column.field.name()
        )));
    }
    let fields: Vec<_> = spec
        .columns
        .iter()
        .map(|column| column.field.clone())
        .collect();
    Ok(Arc::new(Console {
        owner: options.owner().to_owned(),
        schema: Arc::new(Schema::new(fields)),
        shows,
    }))
}

struct Console {
    owner: String,
    schema: SchemaRef,
    shows: bool,
}

impl Console {
    fn not_readable(&self) -> ConnectorError {
        ConnectorError::Invalid(format!(
            "{} keeps no rows, so it cannot be read; use a table with no connector",
            self.owner
        ))
    }
}

impl Connector for Console {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        Ok(WriteTarget {
            schema: (!self.schema.fields().is_empty()).then(|| self.schema.clone()),
            by_name: false,
            takes_retractions: true,
            takes_overwrites: true,
        })
    }

    fn start_position(&self, _bounded: bool) -> Result<Position> {
        Err(self.not_readable())
    }

    fn source(&self, _request: SourceRequest) -> Result<Box<dyn Source>> {
        Err(self.not_readable())
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>> {
        Ok(Box::new(ConsoleSink {
            request,
            shows: self.shows,
        }))
    }
}

struct ConsoleSink {
    request: SinkRequest,
    shows: bool,
}

impl Sink for ConsoleSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(ConsoleEncoder { shows: self.shows })
    }

    fn is_transactional(&self) -> bool {
        false
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        Ok(None)
    }

    fn commit(&mut self, payloads: Vec<Payload>, _marker: Marker) -> Result<()> {
        let batches = payloads
            .into_iter()
            .filter_map(|payload| *payload.data.downcast::<Option<Batch>>().ok()?);
        batches.for_each(|batch| (self.request.console)(batch.0));
        Ok(())
    }
}

struct ConsoleEncoder {
    shows: bool,
}

impl Encoder for ConsoleEncoder {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded> {
        let shown = match diffs {
            _ if !self.shows => None,
            Some(diffs) => Some(with_diffs(batch, diffs)?),
            None => Some(batch.clone()),
        };
        let payload = Payload {
            bytes: shown.as_ref().map_or(0, RecordBatch::get_array_memory_size),
            data: Box::new(shown.map(Batch)),
        };
        Ok(Encoded {
            payload,
            refused: Vec::new(),
        })
    }

    fn pack(&self, payload: Payload) -> Result<Vec<u8>> {
        wire::pack::<Option<Batch>>(payload)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload> {
        wire::unpack::<Option<Batch>>(packed)
    }
}

fn with_diffs(batch: &RecordBatch, diffs: &[i8]) -> Result<RecordBatch> {
    let mut fields = batch.schema().fields().to_vec();
    let mut columns = batch.columns().to_vec();
    fields.push(Field::new("_diff", DataType::Int8, false).into());
    columns.push(Arc::new(Int8Array::from(diffs.to_vec())));
    Ok(RecordBatch::try_new(
        Arc::new(Schema::new(fields)),
        columns,
    )?)
}
