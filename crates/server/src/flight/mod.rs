//! Arrow Flight. A command or a ticket is either UTF-8 SQL or a Flight SQL message.

mod actions;
mod cancel;
mod encode;
mod put;
mod sql;

use arrow::datatypes::Schema;
use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{Command, ProstMessageExt, TicketStatementQuery};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use rillway_engine::Session;
use rillway_sql::quote_name;
use tonic::metadata::{BinaryMetadataValue, MetadataValue};
use tonic::{Request, Response, Status, Streaming};

use crate::script::Script;
use crate::{connection, status, wire};
use cancel::{Readers, TicketId};

type Answer<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Default)]
pub struct Flight {
    readers: Readers,
}

/// What a descriptor or a ticket asks for.
enum Wanted {
    Sql(String),
    /// A ticket that `GetFlightInfo` gave.
    Planned(TicketId, String),
    /// The ticket of a statement that has already run.
    Nothing,
    Metadata(Box<Command>),
}

impl Wanted {
    fn from_bytes(bytes: &Bytes) -> Result<Self, Status> {
        Ok(match sql::command(bytes)? {
            None => Self::Sql(text(bytes)?),
            Some(Command::CommandStatementQuery(command)) => Self::Sql(command.query),
            Some(Command::CommandPreparedStatementQuery(command)) => {
                Self::Sql(sql::bound_text(&command.prepared_statement_handle)?)
            }
            Some(Command::TicketStatementQuery(ticket)) => {
                let handle = cancel::parse_handle(&ticket.statement_handle)?;
                handle.map_or(Self::Nothing, |(id, sql)| Self::Planned(id, sql))
            }
            Some(command) => Self::Metadata(Box::new(command)),
        })
    }

    fn from_descriptor(descriptor: &FlightDescriptor) -> Result<Self, Status> {
        match descriptor.r#type() {
            DescriptorType::Path => Ok(Self::Sql(select_all(&table_name(descriptor)?))),
            _ => Self::from_bytes(&descriptor.cmd),
        }
    }
}

/// The connection's session, in the request's own time zone if it names one.
fn session<T>(request: &Request<T>) -> Result<Session, Status> {
    let session = connection::session(request)?;
    let Some(zone) = request.metadata().get(wire::TIMEZONE_HEADER) else {
        return Ok(session);
    };
    let zone = String::from_utf8_lossy(zone.as_bytes());
    session.in_timezone(&zone).map_err(status::from_engine)
}

fn text(bytes: &[u8]) -> Result<String, Status> {
    let text = std::str::from_utf8(bytes).map(str::to_owned);
    text.map_err(|error| status::invalid(format!("SQL must be UTF-8 text: {error}")))
}

fn table_name(descriptor: &FlightDescriptor) -> Result<String, Status> {
    match descriptor.path.as_slice() {
        [name] => Ok(name.to_lowercase()),
        _ => Err(status::invalid(
            "the descriptor must be a path of one part: the table's name",
        )),
    }
}

fn select_all(table: &str) -> String {
    let parts: Vec<String> = table.split('.').map(quote_name).collect();
    format!("SELECT * FROM {}", parts.join("."))
}

fn once<T: Send + 'static>(message: T) -> Messages<T> {
    stream::iter([Ok(message)]).boxed()
}

fn info(
    descriptor: FlightDescriptor,
    schema: &Schema,
    ticket: impl Into<Bytes>,
) -> Result<FlightInfo, Status> {
    let info = FlightInfo::new()
        .try_with_schema(schema)
        .map_err(status::internal)?;
    // One endpoint, because drivers read endpoints in turn and a stream never ends.
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket));
    Ok(info.with_descriptor(descriptor).with_endpoint(endpoint))
}

/// Runs whatever has no result, since a driver may never fetch it.
async fn plan(session: &Session, descriptor: FlightDescriptor) -> Result<FlightInfo, Status> {
    match Wanted::from_descriptor(&descriptor)? {
        Wanted::Sql(sql) | Wanted::Planned(_, sql) => {
            let mut script = Script::new(session, &sql)?;
            script.run_leading().await?;
            let schema = script.describe_last().await?;
            if !schema.fields().is_empty() {
                return info(descriptor, &schema, cancel::ticket(script.last()));
            }
            script.complete().await?;
        }
        Wanted::Metadata(command) => {
            let rows = sql::metadata(session, *command).await?;
            let ticket = descriptor.cmd.clone();
            return info(descriptor, rows.schema_ref(), ticket);
        }
        Wanted::Nothing => {}
    }
    let ticket = TicketStatementQuery::default().as_any().encode_to_vec();
    info(descriptor, &Schema::empty(), ticket)
}

async fn run(session: &Session, sql: &str, must_end: bool) -> Answer<Messages<FlightData>> {
    let mut script = Script::new(session, sql)?;
    if must_end {
        script = script.require_end("read it as a stream")?;
    }
    let result = script.run().await?;
    let mut answer = Response::new(encode::events(result.schema, result.events));
    let headers = answer.metadata_mut();
    headers.insert(
        wire::TIMEZONE_HEADER,
        MetadataValue::from_static(session.timezone().name()),
    );
    if let Some(tag) = result.tag {
        headers.insert_bin(
            wire::TAG_HEADER,
            BinaryMetadataValue::from_bytes(tag.as_bytes()),
        );
    }
    if result.streaming {
        headers.insert(wire::STREAMING_HEADER, MetadataValue::from_static("true"));
    }
    Ok(answer)
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Messages<HandshakeResponse>;
    type ListFlightsStream = Messages<FlightInfo>;
    type DoGetStream = Messages<FlightData>;
    type DoPutStream = Messages<PutResult>;
    type DoExchangeStream = Messages<FlightData>;
    type DoActionStream = Messages<arrow_flight::Result>;
    type ListActionsStream = Messages<ActionType>;

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Answer<Self::HandshakeStream> {
        // Credentials are checked, on every call, before it gets here.
        Ok(Response::new(once(HandshakeResponse::default())))
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        let session = session(&request)?;
        let relations = sql::relations(&session).await?;
        let flights = stream::iter(relations).then(move |relation| {
            let session = session.clone();
            async move { plan(&session, FlightDescriptor::new_path(vec![relation.name])).await }
        });
        // A table that can only be written is no flight.
        Ok(Response::new(
            flights
                .filter(|flight| std::future::ready(flight.is_ok()))
                .boxed(),
        ))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        plan(&session(&request)?, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        let info = self.get_flight_info(request).await?.into_inner();
        Ok(Response::new(PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let session = session(&request)?;
        let schema = match Wanted::from_descriptor(request.get_ref())? {
            Wanted::Sql(sql) | Wanted::Planned(_, sql) => {
                Script::new(&session, &sql)?.describe_last().await?
            }
            Wanted::Nothing => Schema::empty().into(),
            Wanted::Metadata(command) => sql::metadata(&session, *command).await?.schema(),
        };
        let schema = encode::schema_bytes(&schema)?;
        Ok(Response::new(SchemaResult { schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let session = session(&request)?;
        let must_end = request.metadata().contains_key(wire::WHOLE_RESULT_HEADER);
        let messages = match Wanted::from_bytes(&request.get_ref().ticket)? {
            Wanted::Sql(sql) => return run(&session, &sql, must_end).await,
            Wanted::Planned(id, sql) => {
                let answer = run(&session, &sql, must_end).await?;
                return Ok(answer.map(|messages| self.readers.admit(id, messages)));
            }
            Wanted::Nothing => encode::events(Schema::empty().into(), stream::empty().boxed()),
            Wanted::Metadata(command) => encode::batch(sql::metadata(&session, *command).await?),
        };
        Ok(Response::new(messages))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let session = session(&request)?;
        let mut messages = request.into_inner();
        let mut first = messages.try_next().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.take().unwrap_or_default();
        let batches = put::decode(once(first).chain(messages));
        let answers = match sql::command(&descriptor.cmd)? {
            Some(command) => once(sql::put(&session, command, batches).await?),
            None => put::acknowledged(session, table_name(&descriptor)?, batches),
        };
        Ok(Response::new(answers))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Answer<Self::DoExchangeStream> {
        Err(Status::unimplemented(
            "there is no DoExchange; write with DoPut and read with DoGet",
        ))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let body = actions::act(&session(&request)?, &self.readers, request.into_inner()).await?;
        let results = stream::iter(body).map(|body| Ok(arrow_flight::Result::new(body)));
        Ok(Response::new(results.boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        let actions = actions::ACTIONS.map(|(name, description)| {
            Ok(ActionType {
                r#type: name.into(),
                description: description.into(),
            })
        });
        Ok(Response::new(stream::iter(actions).boxed()))
    }
}
