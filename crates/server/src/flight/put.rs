//! `DoPut`: batches go to a table while more arrive.

use std::panic::AssertUnwindSafe;

use arrow::array::RecordBatch;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, PutResult};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use rillway_engine::Session;
use tokio::sync::{Semaphore, mpsc, watch};
use tonic::Status;

use super::Messages;
use crate::status;
use crate::wire::Mark;

/// The batches of a stream. Its schema comes as an empty one, so that it is checked too.
pub fn decode(
    messages: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
) -> Messages<RecordBatch> {
    let messages = messages.try_filter(|message| future::ready(!message.data_header.is_empty()));
    let decoder = FlightDataDecoder::new(messages.map_err(FlightError::from));
    // Arrow's reader panics on some corrupt messages.
    let batches = AssertUnwindSafe(decoder)
        .catch_unwind()
        .map(|decoded| match decoded {
            Ok(Ok(decoded)) => Ok(match decoded.payload {
                DecodedPayload::None => None,
                DecodedPayload::Schema(schema) => Some(RecordBatch::new_empty(schema)),
                DecodedPayload::RecordBatch(rows) => Some(rows),
            }),
            Ok(Err(FlightError::Tonic(status))) => Err(*status),
            Ok(Err(error)) => Err(status::invalid(format!(
                "the stream is not valid Arrow: {error}"
            ))),
            Err(_) => Err(status::invalid("the stream is not valid Arrow")),
        });
    batches.try_filter_map(future::ok).boxed()
}

/// Appends every batch, calling `durable` with the number of rows so far after each commit.
pub async fn append(
    session: &Session,
    table: &str,
    mut batches: Messages<RecordBatch>,
    durable: impl Fn(u64),
) -> Result<u64, Status> {
    // What is read ahead while a commit is under way becomes the next one.
    let read_ahead = session.append_bytes();
    let room = Semaphore::new(read_ahead);
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let read = async {
        let sender = sender;
        while let Some(rows) = batches.try_next().await? {
            let bytes = super::encode::estimated_bytes(&rows).map_err(status::invalid)?;
            let permit = room
                .acquire_many(bytes.clamp(1024, read_ahead) as u32)
                .await;
            sender.send((rows, permit)).map_err(status::internal)?;
        }
        Ok(())
    };
    let write = async {
        let (mut total, mut waiting) = (0, Vec::new());
        while receiver.recv_many(&mut waiting, usize::MAX).await > 0 {
            let group = waiting.drain(..).map(|(rows, _)| rows).collect();
            let appended = status::call(session.append(table, group)).await?;
            if appended > 0 {
                total += appended as u64;
                durable(total);
            }
        }
        Ok::<_, Status>(total)
    };
    Ok(tokio::try_join!(read, write)?.1)
}

/// Appends, and answers with counts. A client that reads none of them holds nothing up.
pub fn acknowledged(
    session: Session,
    table: String,
    batches: Messages<RecordBatch>,
) -> Messages<PutResult> {
    let (sender, counts) = watch::channel(0);
    let task = tokio::spawn(async move {
        let report = |rows| _ = sender.send_replace(rows);
        if append(&session, &table, batches, report).await? == 0 {
            report(0);
        }
        Ok(())
    });
    let answers = stream::unfold(counts, async |mut counts| {
        counts.changed().await.ok()?;
        let rows = *counts.borrow_and_update();
        let app_metadata = Mark::Durable { rows }.to_bytes().into();
        Some((Ok(PutResult { app_metadata }), counts))
    });
    let failure = stream::once(task).filter_map(async |ended| {
        ended
            .map_err(status::internal)
            .and_then(|result| result)
            .err()
            .map(Err)
    });
    answers.chain(failure).boxed()
}
