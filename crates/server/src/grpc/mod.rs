//! The `rillway.v1` service, for clients that have no Arrow.

mod queries;
mod rows;

mod proto {
    tonic::include_proto!("rillway.v1");
}

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use rillway_engine::{Event, Session};
use rillway_functions::type_name;
use rillway_sql::quote_name;
use tonic::{Request, Response, Status};

use crate::connection::session;
use crate::script::Script;
use crate::status;
use proto::event::Kind;
pub use proto::rillway_server::RillwayServer;
use proto::{
    AcknowledgeRequest, AcknowledgeResponse, ExecuteRequest, ExecuteResponse, QueryStatusRequest,
    QueryStatusResponse, SubscribeRequest,
};

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What gRPC clients accept unless told otherwise.
const MAX_RESULT_BYTES: usize = 4 << 20;

type Answer<T> = Result<Response<T>, Status>;
type Events = BoxStream<'static, Result<proto::Event, Status>>;

pub struct Grpc;

async fn run(session: &Session, script: Script<'_>) -> Result<Events, Status> {
    let result = script.run().await?;
    let timezone = session.timezone();
    let columns = result.schema.fields().iter().map(|field| proto::Column {
        name: field.name().clone(),
        r#type: type_name(field.data_type()),
    });
    let header = Kind::Header(proto::Header {
        columns: columns.collect(),
        tag: result.tag.unwrap_or_default(),
    });
    let rest = result
        .events
        .map_err(status::from_engine)
        .map(move |event| {
            let kinds = match event? {
                Event::Rows(batch) => rows::messages(&batch, timezone)?
                    .into_iter()
                    .map(Kind::Rows)
                    .collect(),
                Event::EndOfBatch(number) => vec![Kind::EndOfBatch(number)],
                Event::Notice(notice) => vec![Kind::Notice(notice)],
            };
            Ok::<_, Status>(stream::iter(kinds).map(Ok))
        });
    let kinds = stream::iter([Ok(header)]).chain(rest.try_flatten());
    Ok(kinds
        .map_ok(|kind| proto::Event { kind: Some(kind) })
        .boxed())
}

async fn stream(session: &Session, sql: &str) -> Answer<Events> {
    run(session, Script::new(session, sql)?)
        .await
        .map(Response::new)
}

#[tonic::async_trait]
impl proto::rillway_server::Rillway for Grpc {
    type StreamStream = Events;
    type SubscribeStream = Events;

    async fn execute(&self, request: Request<ExecuteRequest>) -> Answer<ExecuteResponse> {
        let session = session(&request)?;
        let script = Script::new(&session, &request.get_ref().sql)?.require_end("call Stream")?;
        let mut events = run(&session, script).await?;
        let (mut response, mut bytes) = (ExecuteResponse::default(), 0);
        while let Some(event) = events.try_next().await? {
            bytes += event.encoded_len();
            if bytes > MAX_RESULT_BYTES {
                return Err(Status::resource_exhausted(format!(
                    "the result is over {} MiB, the limit of Execute; call Stream",
                    MAX_RESULT_BYTES >> 20
                )));
            }
            match event.kind {
                Some(Kind::Header(header)) => response.header = Some(header),
                Some(Kind::Rows(rows)) => response.rows.extend(rows.rows),
                Some(Kind::Notice(notice)) => response.notices.push(notice),
                Some(Kind::EndOfBatch(_)) | None => {}
            }
        }
        Ok(Response::new(response))
    }

    async fn stream(&self, request: Request<ExecuteRequest>) -> Answer<Events> {
        stream(&session(&request)?, &request.get_ref().sql).await
    }

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Answer<Events> {
        let SubscribeRequest { name, after } = request.get_ref();
        let after = after.map_or(String::new(), |batch| format!(" AFTER {batch}"));
        stream(
            &session(&request)?,
            &format!("SUBSCRIBE {}{after}", quote_name(name)),
        )
        .await
    }

    async fn acknowledge(
        &self,
        request: Request<AcknowledgeRequest>,
    ) -> Answer<AcknowledgeResponse> {
        let AcknowledgeRequest { name, batch } = request.get_ref();
        let sql = format!("ACK {} {batch}", quote_name(name));
        Script::new(&session(&request)?, &sql)?.complete().await?;
        Ok(Response::new(AcknowledgeResponse {}))
    }

    async fn query_status(
        &self,
        request: Request<QueryStatusRequest>,
    ) -> Answer<QueryStatusResponse> {
        let name = request.get_ref().name.as_deref();
        let queries = queries::status(&session(&request)?, name).await?;
        Ok(Response::new(QueryStatusResponse { queries }))
    }
}
