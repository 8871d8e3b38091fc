//! `rillway.queries` as protobuf messages.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use rillway_engine::Session;
use rillway_sql::quote_name;
use tonic::Status;

use super::proto::Query;
use crate::script::Script;

/// Every query, or the one that is named, which also says `WHY`.
pub async fn status(session: &Session, name: Option<&str>) -> Result<Vec<Query>, Status> {
    let tables = Script::new(session, "SHOW QUERIES")?.rows().await?;
    let queries = tables
        .iter()
        .flat_map(|rows| (0..rows.num_rows()).map(|row| query(rows, row)));
    let mut queries: Vec<_> = queries.collect();
    if let Some(name) = name.map(str::to_lowercase) {
        let why = Script::new(session, &format!("WHY {}", quote_name(&name)))?
            .rows()
            .await?;
        let sentences = why
            .iter()
            .flat_map(|rows| rows.column(0).as_string::<i32>().iter().flatten());
        queries.retain(|query| query.name == name);
        if let Some(query) = queries.first_mut() {
            query.why = sentences.map(str::to_owned).collect();
        }
    }
    Ok(queries)
}

fn query(rows: &RecordBatch, row: usize) -> Query {
    let cell = |name| {
        rows.column_by_name(name)
            .filter(|column| column.is_valid(row))
    };
    let text = |name| Some(cell(name)?.as_string_opt::<i32>()?.value(row).to_owned());
    let count = |name| Some(cell(name)?.as_primitive_opt::<Int64Type>()?.value(row));
    let time = |name| {
        Some(
            cell(name)?
                .as_primitive_opt::<TimestampMicrosecondType>()?
                .value(row),
        )
    };
    Query {
        name: text("name").unwrap_or_default(),
        status: text("status").unwrap_or_default(),
        error: text("error"),
        rows_in: count("rows_in").unwrap_or_default(),
        rows_out: count("rows_out").unwrap_or_default(),
        rows_late: count("rows_late").unwrap_or_default(),
        rows_rejected: count("rows_rejected").unwrap_or_default(),
        rows_future: count("rows_future").unwrap_or_default(),
        watermark_micros: time("watermark"),
        lag: count("lag"),
        commits: count("commits").unwrap_or_default(),
        state_bytes: count("state_bytes").unwrap_or_default(),
        why: Vec::new(),
    }
}
