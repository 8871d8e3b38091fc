//! The console's SQL: statements in, and a line of JSON out for each event.

use std::convert::Infallible;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use axum::body::Body;
use axum::extract::rejection::JsonRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rillway_engine::{Event, Session};
use rillway_functions::{Tz, cast_array, type_name};
use rillway_sql::{EmitMode, MAX_STATEMENT_BYTES, Statement};
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::refuse;
use crate::script::Script;
use crate::status;

/// A page parses a line at once, and must stay responsive.
const LINE_ROWS: usize = 1000;

#[derive(Deserialize)]
pub struct Submitted {
    sql: String,
    /// The zone that the page's last statement ended in.
    timezone: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Header {
        columns: Vec<Column>,
        tag: Option<String>,
        streaming: bool,
        /// Each batch is the whole result.
        complete: bool,
        timezone: &'static str,
    },
    /// As text, since a JavaScript number cannot hold every `BIGINT`.
    Rows(Vec<Vec<Option<String>>>),
    Batch(u64),
    Notice(String),
    Error(String),
}

#[derive(Serialize)]
struct Column {
    name: String,
    r#type: String,
    numeric: bool,
}

type Lines = BoxStream<'static, Result<Line, Status>>;

/// Closing the request cancels the statement.
pub async fn run(
    Extension(session): Extension<Session>,
    submitted: Result<Json<Submitted>, JsonRejection>,
) -> Response {
    let submitted = match submitted {
        Ok(Json(submitted)) => submitted,
        Err(rejection) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            let limit = MAX_STATEMENT_BYTES >> 20;
            let cause = format!("the SQL is too long: the limit is {limit} MiB; split it");
            return refuse(rejection.status(), cause);
        }
        Err(rejection) => return rejection.into_response(),
    };
    let lines = stream::once(start(session, submitted)).try_flatten();
    let body = lines.map(|line| {
        let line = line.unwrap_or_else(|status| Line::Error(status.message().to_owned()));
        let json = serde_json::to_string(&line).expect("a line is numbers and strings");
        Ok::<_, Infallible>(json + "\n")
    });
    let content_type = [(header::CONTENT_TYPE, "application/x-ndjson")];
    (content_type, Body::from_stream(body)).into_response()
}

async fn start(session: Session, Submitted { sql, timezone }: Submitted) -> Result<Lines, Status> {
    let session = match timezone {
        Some(zone) => session.in_timezone(&zone).map_err(status::from_engine)?,
        None => session,
    };
    let script = Script::new(&session, &sql)?;
    let complete = matches!(
        rillway_sql::parse(script.last()),
        Ok(Statement::Select { emit: Some(emit), .. }) if emit.mode == EmitMode::Complete
    );
    let result = script.run().await?;
    let timezone = session.timezone();
    let columns = result.schema.fields().iter().map(|field| Column {
        name: field.name().clone(),
        r#type: type_name(field.data_type()),
        numeric: field.data_type().is_numeric(),
    });
    let header = Line::Header {
        columns: columns.collect(),
        tag: result.tag,
        streaming: result.streaming,
        complete,
        timezone: timezone.name(),
    };
    let events = result.events.map_err(status::from_engine);
    let rest = events.map_ok(move |event| lines(event, timezone));
    Ok(stream::iter([Ok(header)]).chain(rest.try_flatten()).boxed())
}

fn lines(event: Event, timezone: Tz) -> Lines {
    match event {
        Event::Rows(batch) => {
            let starts = stream::iter((0..batch.num_rows()).step_by(LINE_ROWS));
            let slice = move |start| batch.slice(start, LINE_ROWS.min(batch.num_rows() - start));
            (starts.map(slice).map(move |part| rows(&part, timezone))).boxed()
        }
        Event::EndOfBatch(number) => stream::iter([Ok(Line::Batch(number))]).boxed(),
        Event::Notice(notice) => stream::iter([Ok(Line::Notice(notice))]).boxed(),
    }
}

fn rows(batch: &RecordBatch, timezone: Tz) -> Result<Line, Status> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for column in batch.columns() {
        for (row, value) in rows.iter_mut().zip(&texts(column, timezone)?) {
            row.push(value.map(str::to_owned));
        }
    }
    Ok(Line::Rows(rows))
}

/// Bytes read as text with escapes, because they are mostly raw records.
fn texts(column: &ArrayRef, timezone: Tz) -> Result<StringArray, Status> {
    let Some(binary) = column.as_binary_opt::<i32>() else {
        let texts = cast_array(column, &DataType::Utf8, timezone).map_err(status::invalid)?;
        return Ok(texts.as_string().clone());
    };
    let text = |bytes: &[u8]| {
        let chunks = bytes.utf8_chunks();
        let chunks =
            chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
        chunks.collect::<String>()
    };
    Ok(binary.iter().map(|bytes| bytes.map(text)).collect())
}
