//! A server, over Arrow Flight.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arrow::array::RecordBatch;
use arrow_flight::decode::{DecodedFlightData, DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, Empty, FlightDescriptor, Ticket};
use futures::{StreamExt, TryStreamExt, future, stream};
use rillway_engine::{Event, Progress};
use rillway_functions::Tz;
use rillway_server::BadToken;
use rillway_server::wire::{self, Mark};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use super::Reply;
use crate::security::Credentials;
use crate::trust::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// How a connection fails when something is there, and speaks otherwise than expected.
const BROKEN_OFF: [io::ErrorKind; 4] = [
    io::ErrorKind::InvalidData,
    io::ErrorKind::UnexpectedEof,
    io::ErrorKind::ConnectionReset,
    io::ErrorKind::BrokenPipe,
];
const TLS_SCHEMES: [&str; 2] = ["grpc+tls", "https"];
const PLAIN_SCHEMES: [&str; 3] = ["grpc", "grpc+tcp", "http"];

#[derive(Clone)]
pub struct Remote {
    flight: FlightServiceClient<InterceptedService<Channel, Bearer>>,
    /// Sent with each call, since the channel reconnects unasked and a new session is in UTC.
    timezone: Arc<Mutex<Tz>>,
}

/// Puts the token, if there is one, on every call.
#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(token: Option<String>) -> Result<Self> {
        let value = token.map(|token| AsciiMetadataValue::try_from(format!("Bearer {token}")));
        let mut value = value.transpose().map_err(|_| BadToken::Malformed)?;
        value.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", value.clone());
        }
        Ok(request)
    }
}

impl Remote {
    /// Fails unless the server is there and takes the token.
    pub async fn connect(address: &str, credentials: &Credentials) -> Result<Self> {
        let bearer = Bearer::new(credentials.token()?)?;
        let endpoint = endpoint(address, credentials)?;
        let cannot_connect = |error: &(dyn Error + 'static)| {
            let cause = root_cause(error);
            let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
            let remedy = match endpoint.uri().scheme_str() {
                _ if kind.is_some_and(|kind| !BROKEN_OFF.contains(&kind)) => {
                    "start a server with `rillway serve`, or name one with --connect"
                }
                Some("https") => {
                    "check that the server has TLS, and that --tls-ca names who signed its certificate"
                }
                _ => "if the server has TLS, add --tls or --tls-ca",
            };
            anyhow!("cannot connect to {address}: {cause}; {remedy}")
        };
        let channel = endpoint
            .connect()
            .await
            .map_err(|error| cannot_connect(&error))?;
        let mut flight = FlightServiceClient::with_interceptor(channel, bearer)
            .max_decoding_message_size(wire::MAX_MESSAGE_BYTES);
        match flight.list_actions(Empty {}).await {
            Ok(_) => Ok(Self {
                flight,
                timezone: Arc::new(Mutex::new(Tz::UTC)),
            }),
            Err(status) => Err(match status.source() {
                Some(source) => cannot_connect(source),
                None => anyhow!("{address}: {}", status.message()),
            }),
        }
    }

    fn timezone(&self) -> MutexGuard<'_, Tz> {
        self.timezone.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let timezone = AsciiMetadataValue::from_static(self.timezone().name());
        request
            .metadata_mut()
            .insert(wire::TIMEZONE_HEADER, timezone);
        request
    }

    pub async fn progress(&self) -> Option<Progress> {
        let action = Action::new(wire::PROGRESS_ACTION, "");
        let mut results = self
            .flight
            .clone()
            .do_action(action)
            .await
            .ok()?
            .into_inner();
        wire::progress_from_bytes(&results.message().await.ok()??.body)
    }

    pub async fn execute(&self, sql: &str) -> Result<Reply> {
        let answer = self
            .flight
            .clone()
            .do_get(self.request(Ticket::new(sql.to_owned())))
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
            .and_then(|zone| zone.to_str().ok()?.parse().ok())
            .unwrap_or(Tz::UTC);
        *self.timezone() = timezone;
        Ok(Reply {
            schema,
            tag: tag.map(|tag| String::from_utf8_lossy(&tag).into_owned()),
            streaming: headers.contains_key(wire::STREAMING_HEADER),
            timezone,
            events: messages
                .map_ok(|message| stream::iter(events(message)).map(Ok))
                .try_flatten()
                .boxed(),
        })
    }

    pub async fn append(&self, table: &str, rows: RecordBatch) -> Result<()> {
        // One message is one commit, so the rows are cut only where they must be.
        let encoder = FlightDataEncoderBuilder::new()
            .with_max_flight_data_size(wire::MAX_MESSAGE_BYTES / 2)
            .with_flight_descriptor(Some(FlightDescriptor::new_path(vec![table.to_owned()])))
            .build(stream::iter([Ok(rows)]));
        let messages: Vec<_> = encoder.try_collect().await?;
        let answers = self
            .flight
            .clone()
            .do_put(self.request(stream::iter(messages)))
            .await
            .map_err(explain)?;
        answers
            .into_inner()
            .try_for_each(|_| future::ok(()))
            .await
            .map_err(explain)
    }
}

fn endpoint(address: &str, credentials: &Credentials) -> Result<Endpoint> {
    let (scheme, place) = address.split_once("://").unwrap_or(("grpc", address));
    let is_tls = TLS_SCHEMES.contains(&scheme) || credentials.tls || credentials.tls_ca.is_some();
    let uri = format!("{}://{place}", if is_tls { "https" } else { "http" });
    let endpoint = (Endpoint::from_shared(uri).ok())
        .filter(|endpoint| endpoint.uri().port().is_some())
        .filter(|_| TLS_SCHEMES.contains(&scheme) || PLAIN_SCHEMES.contains(&scheme))
        .with_context(|| format!("\"{address}\" is not an address; write --connect HOST:PORT"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEPALIVE_INTERVAL);
    if !is_tls {
        return Ok(endpoint);
    }
    let host = endpoint.uri().host().unwrap_or_default();
    let tls = ClientTlsConfig::new()
        .domain_name(host.trim_matches(['[', ']']))
        .timeout(CONNECT_TIMEOUT);
    match &credentials.tls_ca {
        Some(file) => Ok(endpoint.tls_config_with_verifier(tls, Trust::load(file)?)?),
        None => (endpoint.tls_config(tls.with_native_roots()))
            .context("cannot load the system's certificates; give --tls-ca"),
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
        Some(source) => anyhow!("lost the connection to the server: {}", root_cause(source)),
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
