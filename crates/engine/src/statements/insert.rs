//! `INSERT`, and rows that a client sends as Arrow.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt, future};
use rillway_connectors::{ConnectorError, Encoder, Marker, Payload, Rejected, Sink, SinkRequest};
use rillway_operators::Rows;
use rillway_runtime::{Endpoint, Relation, Write};
use rillway_sql::{Insert, InsertTarget};

use super::conform::match_by_name;
use crate::bounded::{self, Batches};
use crate::catalog::Target;
use crate::{Error, Response, Result, Session, Shared, blocking};

pub(crate) async fn insert(
    session: &Session,
    Insert { target, query }: Insert,
) -> Result<Response> {
    let planned = session.planning(move |scope| {
        let target = Target::find(scope.catalog, &target)?;
        let plan = scope.plan(|planner| planner.bounded(&query, target.columns.as_ref()))?;
        Ok((target, plan, scope.left_out.clone()))
    });
    let (target, plan, left_out) = planned.await?;
    let schema = plan.schema();
    let batches = bounded::run(&session.shared, plan, left_out.clone()).await?;
    let rows = write(&session.shared, &target, schema, batches).await?;
    Ok(Response::done(
        format!("INSERT {rows}"),
        left_out.notice().into_iter().collect(),
    ))
}

impl Session {
    /// How much a caller may gather in memory for one [`Session::append`].
    pub fn append_bytes(&self) -> usize {
        self.shared.runtime.memory.budget.unsent()
    }
}

pub(crate) async fn append(
    session: &Session,
    table: &str,
    batches: Vec<RecordBatch>,
) -> Result<usize> {
    let target = whole_table(&session.shared, table)?;
    let given = batches.first().map(RecordBatch::schema);
    let Some(schema) = target.takes.schema.clone().or(given) else {
        return Ok(0);
    };
    let (columns, timezone, label) = (
        schema.clone(),
        session.timezone(),
        format!("table \"{table}\""),
    );
    let matched = blocking(move || {
        let matched = batches
            .iter()
            .map(|batch| match_by_name(batch, &columns, timezone));
        matched
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.within(&label))
    });
    write(
        &session.shared,
        &target,
        schema,
        stream::iter(matched.await?).map(Ok).boxed(),
    )
    .await
}

pub(super) fn whole_table(shared: &Shared, table: &str) -> Result<Target> {
    let target = InsertTarget {
        table: table.to_owned(),
        columns: Vec::new(),
        by_name: false,
    };
    Target::find(&shared.catalog(), &target)
}

pub(super) fn column_index(schema: &Schema, name: &str) -> Result<usize> {
    let names = schema.fields().iter().map(|field| field.name());
    names
        .clone()
        .position(|column| column.eq_ignore_ascii_case(name))
        .ok_or_else(|| {
            let hint =
                rillway_sql::nearest(name, names).map(|near| format!(" Did you mean \"{near}\"?"));
            Error::invalid(format!(
                "there is no column \"{name}\" to write.{}",
                hint.unwrap_or_default()
            ))
        })
}

fn encode(encoder: &dyn Encoder, rows: &Rows) -> Result<Payload> {
    let encoded = encoder.encode(
        &rows.batch,
        rows.diffs.as_ref().map(|diffs| &diffs.values()[..]),
    )?;
    match encoded.refused.into_iter().next() {
        Some((_, reason)) => Err(Error::invalid(reason)),
        None => Ok(encoded.payload),
    }
}

async fn write(
    shared: &Shared,
    target: &Target,
    schema: SchemaRef,
    batches: Batches,
) -> Result<usize> {
    match &target.entry.endpoint {
        Endpoint::Inner(relation) => {
            let changes = batches.map_ok(|batch| vec![Rows::inserts(batch)]).boxed();
            let (write, count) = gather(shared, relation, changes).await?;
            let _changing = target.entry.changing.lock().await;
            let relation = relation.clone();
            blocking(move || Ok(relation.write(write).map(|()| count)?)).await
        }
        Endpoint::External(connector) => {
            let (connector, console) = (
                connector.clone(),
                shared.console.writer(&target.entry.table.name),
            );
            let spool = shared.runtime.spools.temporary();
            let request = SinkRequest {
                schema,
                writer: None,
                overwrite: false,
                console,
                spool: spool.0.path.clone(),
                on_rejected: Arc::new(refuse),
            };
            write_outside(
                blocking(move || Ok(connector.sink(request)?)).await?,
                batches,
                2 * shared.runtime.memory.budget.unsent(),
            )
            .await
        }
    }
}

/// A bounded insert has nowhere to set a row aside.
fn refuse(rejected: Vec<Rejected>) -> Result<(), ConnectorError> {
    rejected.first().map_or(Ok(()), |row| {
        let message = format!("{}: {}", row.position(), row.reason);
        Err(ConnectorError::Invalid(message))
    })
}

/// Encodes rows for one atomic write, and counts the first of each change. What does not fit in memory waits on disk.
pub(super) async fn gather(
    shared: &Shared,
    relation: &Arc<Relation>,
    mut changes: BoxStream<'_, Result<Vec<Rows>>>,
) -> Result<(Write, usize)> {
    let encoder = relation.encoder();
    let (mut payloads, mut bytes, mut count) = (Vec::new(), 0, 0);
    while let Some(change) = changes.try_next().await? {
        if bytes >= shared.runtime.memory.budget.unsent() {
            let relation = relation.clone();
            payloads = blocking(move || Ok(relation.move_to_disk(payloads)?)).await?;
            bytes = 0;
        }
        count += change.first().map_or(0, Rows::len);
        for rows in &change {
            let payload = encode(&*encoder, rows)?;
            bytes += payload.bytes;
            payloads.push(payload);
        }
    }
    Ok((Write::payloads(payloads), count))
}

async fn write_outside(sink: Box<dyn Sink>, batches: Batches, max_bytes: usize) -> Result<usize> {
    let encoder = sink.encoder();
    let mut encoded = batches
        .and_then(|batch| {
            let (encoder, rows) = (encoder.clone(), batch.num_rows());
            blocking(move || Ok((encode(&*encoder, &Rows::inserts(batch))?, rows)))
        })
        .boxed();
    let partly = |error: Error, visible: usize| match visible {
        0 => error,
        _ => error.within(&format!("after {visible} rows were written")),
    };
    let (mut payloads, mut bytes, mut rows) = (Vec::new(), 0, 0);
    // The sink writes one piece while the next is encoded. It comes back with the rows in sight.
    let mut writing = future::ok::<_, Error>((sink, 0)).boxed();
    let ending = loop {
        let (payload, count) = match encoded.try_next().await {
            Ok(Some(next)) => next,
            ending => break ending.map(drop),
        };
        if bytes >= max_bytes {
            let (mut sink, visible) = writing.await?;
            let ahead = std::mem::take(&mut payloads);
            writing = blocking(move || match sink.write_ahead(ahead) {
                Ok(is_hidden) => Ok((sink, if is_hidden { visible } else { rows })),
                Err(error) => Err(partly(error.into(), visible)),
            })
            .boxed();
            bytes = 0;
        }
        (bytes, rows) = (bytes + payload.bytes, rows + count);
        payloads.push(payload);
    };
    let (mut sink, visible) = writing.await?;
    ending.map_err(|error| partly(error, visible))?;
    // Closing a sink can block too.
    let committing = blocking(move || {
        if !payloads.is_empty() {
            sink.commit(payloads, Marker { epoch: 0, token: 0 })?;
        }
        Ok(sink.publish()?)
    });
    committing.await.map_err(|error| partly(error, visible))?;
    Ok(rows)
}
