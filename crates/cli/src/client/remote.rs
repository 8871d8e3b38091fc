//! A server, over Arrow Flight.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arrow::array::RecordBatch;
use arrow_flight::decode::{DecodedFlightData, DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightDescriptor, Ticket};
use futures::{StreamExt, TryStreamExt, future, stream};
use rillway_engine::Event;
use rillway_functions::Tz;
use rillway_server::wire::{self, Mark};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use super::Reply;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Remote {
    flight: FlightServiceClient<Channel>,
}

impl Remote {
    pub async fn connect(address: &str) -> Result<Self> {
        let endpoint =
            Endpoint::from_shared(format!("http://{}", address.trim_start_matches("grpc://")));
        let endpoint = endpoint
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some());
        let channel = endpoint
            .with_context(|| format!("\"{address}\" is not an address; write --connect HOST:PORT"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .connect()
            .await
            .map_err(|error| {
                anyhow!(
                    "cannot connect to {address}: {}; start a server with `rillway serve`, or name one with --connect",
                    root_cause(&error)
                )
            })?;
        let flight =
            FlightServiceClient::new(channel).max_decoding_message_size(wire::MAX_MESSAGE_BYTES);
        Ok(Self { flight })
    }

    pub async fn execute(&self, sql: &str) -> Result<Reply> {
        let answer = self
            .flight
            .clone()
            .do_get(Ticket::new(sql.to_owned()))
            .await;
        let (headers, messages, _) = answer.map_err(explain)?.into_parts();
        let mut messages =
            FlightDataDecoder::new(messages.err_into()).map_err(|error| match error {
                FlightError::Tonic(status) => explain(*status),
                other => other.into(),
            });
        let Some(DecodedPayload::Schema(schema)) =
            messages.try_next().await?.map(|first| first.payload)
        else {
            return Err(anyhow!(
                "the server sent no schema; is it a rillway server?"
            ));
        };
        let tag = headers
            .get_bin(wire::TAG_HEADER)
            .and_then(|tag| tag.to_bytes().ok());
        let timezone = headers
            .get(wire::TIMEZONE_HEADER)
            .and_then(|zone| zone.to_str().ok()?.parse().ok());
        Ok(Reply {
            schema,
            tag: tag.map(|tag| String::from_utf8_lossy(&tag).into_owned()),
            streaming: headers.contains_key(wire::STREAMING_HEADER),
            timezone: timezone.unwrap_or(Tz::UTC),
            events: messages
                .map_ok(|message| stream::iter(events(message)).map(Ok))
                .try_flatten()
                .boxed(),
        })
    }

    pub async fn append(&self, table: &str, rows: RecordBatch) -> Result<()> {
        let encoder = FlightDataEncoderBuilder::new()
            .with_flight_descriptor(Some(FlightDescriptor::new_path(vec![table.to_owned()])))
            .build(stream::iter([Ok(rows)]));
        let messages: Vec<_> = encoder.try_collect().await?;
        let answers = self
            .flight
            .clone()
            .do_put(stream::iter(messages))
            .await
            .map_err(explain)?;
        answers
            .into_inner()
            .try_for_each(|_| future::ok(()))
            .await
            .map_err(explain)
    }
}

fn events(message: DecodedFlightData) -> Vec<Event> {
    let mut events = Vec::new();
    if let DecodedPayload::RecordBatch(rows) = message.payload
        && rows.num_rows() > 0
    {
        events.push(Event::Rows(rows));
    }
    match Mark::from_bytes(&message.inner.app_metadata) {
        Some(Mark::Batch { batch, end: true }) => events.push(Event::EndOfBatch(batch)),
        Some(Mark::Notice { notice }) => events.push(Event::Notice(notice)),
        _ => {}
    }
    events
}

/// A status has a source only when it was made on this side, by the transport.
fn explain(status: Status) -> anyhow::Error {
    match status.source() {
        None => anyhow!("{}", status.message()),
        Some(source) => anyhow!(
            "lost the connection to the server: {}; a new one starts with the default settings",
            root_cause(source)
        ),
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
