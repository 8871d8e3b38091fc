//! A result as Flight messages.

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rillway_engine::{Error, Event};
use tonic::Status;

use super::{Messages, once};
use crate::status;
use crate::wire::Mark;

/// Many clients refuse a message of more than 4 MiB.
const MESSAGE_BYTES: usize = 2 << 20;

pub fn schema_bytes(schema: &Schema) -> Result<Bytes, Status> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(status::internal)?.0)
}

pub fn batch(rows: RecordBatch) -> Messages<FlightData> {
    events(rows.schema(), stream::iter([Ok(Event::Rows(rows))]).boxed())
}

/// Dropping the messages, as tonic does when the client leaves, drops the events.
pub fn events(
    schema: SchemaRef,
    events: BoxStream<'static, Result<Event, Error>>,
) -> Messages<FlightData> {
    let (mut encoder, header) = Encoder::new(schema);
    let messages = events.map_err(status::from_engine).map(move |event| {
        let messages = encoder.event(event?).map_err(status::internal)?;
        Ok::<_, Status>(stream::iter(messages).map(Ok))
    });
    once(header).chain(messages.try_flatten()).boxed()
}

struct Encoder {
    no_rows: RecordBatch,
    /// `no_rows`, once it has been encoded.
    carrier: Option<FlightData>,
    options: IpcWriteOptions,
    dictionaries: DictionaryTracker,
    context: IpcWriteContext,
}

impl Encoder {
    /// The encoder, and the message that gives the schema.
    fn new(schema: SchemaRef) -> (Self, FlightData) {
        let options = IpcWriteOptions::default();
        let mut dictionaries = DictionaryTracker::new(false);
        let header = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
            &schema,
            &mut dictionaries,
            &options,
        );
        let encoder = Self {
            no_rows: RecordBatch::new_empty(schema),
            carrier: None,
            options,
            dictionaries,
            context: IpcWriteContext::default(),
        };
        (encoder, header.into())
    }

    fn event(&mut self, event: Event) -> Result<Vec<FlightData>, ArrowError> {
        let mut messages = Vec::new();
        let mark = match event {
            Event::Rows(rows) => {
                let pieces = estimated_bytes(&rows)?.div_ceil(MESSAGE_BYTES);
                return self
                    .in_pieces(&rows, pieces, &mut messages)
                    .map(|()| messages);
            }
            Event::EndOfBatch(batch) => Mark::Batch { batch, end: true },
            Event::Notice(notice) => Mark::Notice { notice },
        };
        // A mark rides on an empty batch: pyarrow's `read_all` stops at a message that has none.
        let carrier = match self.carrier.take() {
            Some(carrier) => carrier,
            None => self.encode(&self.no_rows.clone(), &mut messages)?,
        };
        self.carrier = Some(carrier.clone());
        messages.push(carrier.with_app_metadata(mark.to_bytes()));
        Ok(messages)
    }

    fn in_pieces(
        &mut self,
        rows: &RecordBatch,
        pieces: usize,
        out: &mut Vec<FlightData>,
    ) -> Result<(), ArrowError> {
        let length = rows.num_rows().div_ceil(pieces.max(1)).max(1);
        for start in (0..rows.num_rows()).step_by(length) {
            let piece = rows.slice(start, length.min(rows.num_rows() - start));
            let message = self.encode(&piece, out)?;
            // Rows of uneven size defeat the estimate.
            match message.data_body.len() > MESSAGE_BYTES * 3 / 2 && piece.num_rows() > 1 {
                true => self.in_pieces(&piece, 2, out)?,
                false => out.push(message),
            }
        }
        Ok(())
    }

    /// The message for `rows`. Dictionaries that must come before it go to `out`.
    fn encode(
        &mut self,
        rows: &RecordBatch,
        out: &mut Vec<FlightData>,
    ) -> Result<FlightData, ArrowError> {
        let (dictionaries, encoded) = IpcDataGenerator::default().encode(
            rows,
            &mut self.dictionaries,
            &self.options,
            &mut self.context,
        )?;
        out.extend(dictionaries.into_iter().map(FlightData::from));
        Ok(encoded.into())
    }
}

pub fn estimated_bytes(rows: &RecordBatch) -> Result<usize, ArrowError> {
    let columns = rows.columns().iter();
    columns
        .map(|column| column.to_data().get_slice_memory_size())
        .sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};
    use arrow::compute::concat_batches;
    use arrow_flight::utils::flight_data_to_batches;

    use super::*;

    #[test]
    fn uneven_rows_arrive_whole_in_small_messages() {
        let large = "x".repeat(1 << 20);
        let texts = (0..1000).map(|row| if row < 8 { large.as_str() } else { "y" });
        let column: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
        let rows = RecordBatch::try_from_iter([("text", column)]).unwrap();

        let (mut encoder, header) = Encoder::new(rows.schema());
        let mut messages = vec![header];
        messages.extend(encoder.event(Event::EndOfBatch(6)).unwrap());
        messages.extend(encoder.event(Event::Rows(rows.clone())).unwrap());
        messages.extend(encoder.event(Event::EndOfBatch(7)).unwrap());

        assert!(
            messages
                .iter()
                .all(|message| message.data_body.len() < 4 << 20)
        );
        assert_eq!(
            messages.last().unwrap().app_metadata,
            r#"{"batch":7,"end":true}"#
        );
        let received = flight_data_to_batches(&messages).unwrap();
        assert_eq!(concat_batches(rows.schema_ref(), &received).unwrap(), rows);
    }
}
