//! Flight SQL, for ADBC and JDBC.
//!
//! A prepared statement's handle is its text, and binding gives a new handle. So the server keeps
//! nothing, and a handle outlives its connection.

mod bind;
mod catalog;
mod ingest;
mod keys;
mod literal;

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::PutResult;
use arrow_flight::sql::{
    ActionCreatePreparedStatementResult, Any, Command, DoPutPreparedStatementResult,
    DoPutUpdateResult,
};
use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use rillway_engine::Session;
use tonic::Status;

use super::Messages;
use super::encode::schema_bytes;
use crate::script::Script;
use crate::status;
use bind::Template;
pub use bind::bound_text;
pub use catalog::{metadata, relations};

const TYPE_PREFIX: &str = "type.googleapis.com/arrow.flight.protocol.sql.";

/// The Flight SQL message in `bytes`, or `None` if they are something else.
pub fn command(bytes: &Bytes) -> Result<Option<Command>, Status> {
    let any = Any::decode(bytes.clone()).ok();
    let any = any.filter(|any| any.type_url.starts_with(TYPE_PREFIX));
    any.map(Command::try_from)
        .transpose()
        .map_err(status::invalid)
}

fn unsupported(command: &Command) -> Status {
    let name = command.type_url().trim_start_matches(TYPE_PREFIX);
    Status::unimplemented(format!("Flight SQL's {name:.80} is not supported here"))
}

pub async fn prepare(
    session: &Session,
    sql: String,
) -> Result<ActionCreatePreparedStatementResult, Status> {
    let template = Template::new(&sql)?;
    let unbound = template.with_nulls();
    let script = Script::new(session, &unbound)?;
    let schema = match script.describe_last().await {
        Ok(schema) => schema,
        // It may yet work, with real values or after the statements before it.
        Err(_) if template.has_parameters() || !script.is_single() => Schema::empty().into(),
        Err(status) => return Err(status),
    };
    let mut types = HashMap::new();
    if template.has_parameters() {
        // A statement whose parameters defeat the planner may still run once they have values.
        types = status::call(session.parameter_types(&template.numbered()))
            .await
            .unwrap_or_default();
    }
    let parameter_schema = schema_bytes(&template.parameter_schema(&types))?;
    Ok(ActionCreatePreparedStatementResult {
        dataset_schema: schema_bytes(&schema)?,
        parameter_schema,
        prepared_statement_handle: sql.into(),
    })
}

pub async fn put(
    session: &Session,
    command: Command,
    batches: Messages<RecordBatch>,
) -> Result<PutResult, Status> {
    let rows = match command {
        Command::CommandStatementUpdate(command) => update(session, &command.query).await?,
        Command::CommandPreparedStatementUpdate(command) => {
            update_each(session, &command.prepared_statement_handle, batches).await?
        }
        Command::CommandStatementIngest(command) => {
            ingest::ingest(session, command, batches).await?
        }
        Command::CommandPreparedStatementQuery(command) => {
            let handle = bind::bind(&command.prepared_statement_handle, batches).await?;
            return Ok(answer(DoPutPreparedStatementResult {
                prepared_statement_handle: Some(handle),
            }));
        }
        other => return Err(unsupported(&other)),
    };
    // Never -1, on which JDBC would run the statement again as a query.
    let record_count = rows.try_into().unwrap_or(i64::MAX);
    Ok(answer(DoPutUpdateResult { record_count }))
}

fn answer(message: impl Message) -> PutResult {
    PutResult {
        app_metadata: message.encode_to_vec().into(),
    }
}

/// The number of rows that `sql` changed, which ends its tag.
async fn update(session: &Session, sql: &str) -> Result<u64, Status> {
    let script = Script::new(session, sql)?.require_end("run it as a query")?;
    let tag = script.complete().await?.unwrap_or_default();
    Ok(tag
        .rsplit(' ')
        .next()
        .and_then(|count| count.parse().ok())
        .unwrap_or(0))
}

async fn update_each(
    session: &Session,
    handle: &[u8],
    mut batches: Messages<RecordBatch>,
) -> Result<u64, Status> {
    let sql = bind::unbound_text(handle)?;
    let template = Template::new(&sql)?;
    if !template.has_parameters() {
        return update(session, &sql).await;
    }
    let mut changed = 0;
    while let Some(values) = batches.try_next().await? {
        let mut rows = 0..values.num_rows();
        while let Some(statement) = template.next_update(&values, &mut rows)? {
            changed += update(session, &statement).await?;
        }
    }
    Ok(changed)
}
