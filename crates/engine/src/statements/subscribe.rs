//! `SUBSCRIBE` and `ACK`.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::{DataType, SchemaRef};
use futures::{TryStreamExt, stream};
use rillway_connectors::Waker;
use rillway_runtime::{
    Cursor, Phase, Relation, Shape, Status, with_column, with_diff_field, with_diffs, with_field,
};
use rillway_sql::EmitMode;
use tokio::sync::{Notify, watch};

use super::columns_read::ColumnsRead;
use super::select::{admit, open_stream};
use crate::catalog::{Catalog, Object};
use crate::numbering::Numbering;
use crate::runs::trouble;
use crate::{Error, Event, Response, Result, Shared, StreamInfo, blocking};

const BATCH: &str = "_batch";
const READ_BYTES: usize = 1 << 20;

fn subscribed<'a>(catalog: &'a Catalog, name: &str) -> Result<(&'a Object, &'a Arc<Relation>)> {
    let object = catalog.get("view or query", name)?;
    object.bound.as_ref().map_err(Error::clone)?;
    let relation = object.relation().ok_or_else(|| {
        Error::invalid(format!(
            "{} keeps no batches. SUBSCRIBE takes a materialized view, a query with no sink or an \
             inner table; anything else streams with SELECT … EMIT.",
            object.label()
        ))
    })?;
    Ok((object, relation))
}

pub(crate) fn schema(catalog: &Catalog, name: &str) -> Result<SchemaRef> {
    let (object, relation) = subscribed(catalog, name)?;
    Ok(columns(object, relation))
}

fn columns(object: &Object, relation: &Relation) -> SchemaRef {
    let acknowledged = *relation.shape() == Shape::Outbox;
    let query = object.query().filter(|_| acknowledged);
    let info = StreamInfo {
        mode: query.map_or(EmitMode::Changes, |query| query.job.plan.mode),
        key: None,
        acknowledged,
    };
    info.attach(&with_diff_field(&with_field(
        &relation.schema(),
        BATCH,
        DataType::Int64,
    )))
}

/// The stored batch that a client's number names.
fn issued(object: &Object, relation: &Relation, numbering: &Numbering, batch: u64) -> Result<u64> {
    let (label, head) = (object.label(), relation.head());
    let Some(stored) = numbering.stored(batch) else {
        return Err(Error::invalid(format!(
            "{label} was restored from a backup that has no batch {batch}. SUBSCRIBE from its start."
        )));
    };
    if (head.first..=head.last).contains(&stored) {
        return Ok(stored);
    }
    let [first, last] = [head.first, head.last].map(|stored| numbering.shown(stored));
    Err(Error::invalid(format!(
        "{label} did not issue batch {batch}: its numbers run from {first} to {last}. \
         If it was made again, SUBSCRIBE from its start."
    )))
}

pub(crate) fn subscribe(shared: &Arc<Shared>, name: &str, after: Option<u64>) -> Result<Response> {
    let catalog = shared.catalog();
    let (object, relation) = subscribed(&catalog, name)?;
    let numbering = Numbering::of(&shared.runtime.store, name)?;
    let after = after
        .map(|after| issued(object, relation, &numbering, after))
        .transpose()?;
    if let Some(after) = after.filter(|&after| after < relation.head().trimmed) {
        return Err(Error::invalid(format!(
            "{} no longer keeps the batches after {}. SUBSCRIBE without AFTER.",
            object.label(),
            numbering.shown(after)
        )));
    }
    let news = Arc::new(Notify::new());
    let waker: Waker = Arc::new({
        let news = news.clone();
        move || news.notify_one()
    });
    relation.watch(&waker);
    let subscriber = Subscriber {
        columns: ColumnsRead::new(shared, relation, &relation.schema()),
        cursor: Cursor::new(relation.clone(), after),
        relation: relation.clone(),
        numbering,
        news,
        status: shared.runs.watch(name),
        told: Phase::Running.name(),
        _waker: waker,
    };
    let events = stream::try_unfold(subscriber, Subscriber::next);
    let events = events
        .map_ok(|events| stream::iter(events.into_iter().map(Ok)))
        .try_flatten();
    Ok(open_stream(
        shared,
        admit(shared)?,
        columns(object, relation),
        events,
    ))
}

struct Subscriber {
    columns: ColumnsRead,
    relation: Arc<Relation>,
    cursor: Cursor,
    numbering: Numbering,
    news: Arc<Notify>,
    /// Of the query that writes the relation, if one does.
    status: Option<watch::Receiver<Status>>,
    /// The phase that the client takes that query to be in.
    told: &'static str,
    _waker: Waker,
}

impl Subscriber {
    async fn next(mut self) -> Result<Option<(Vec<Event>, Self)>> {
        loop {
            // Taken before the read, so that a notice follows every batch from before it.
            let phase = self
                .status
                .as_ref()
                .map(|status| status.borrow().phase.clone());
            let events;
            (events, self) = blocking(move || Ok((self.read()?, self))).await?;
            if !events.is_empty() {
                return Ok(Some((events, self)));
            }
            if let Some(notice) = phase.and_then(|phase| self.notice(&phase)) {
                return Ok(Some((vec![Event::Notice(notice)], self)));
            }
            let turned = async {
                let status = self.status.as_mut()?;
                status
                    .wait_for(|status| status.phase.name() != self.told)
                    .await
                    .ok()
                    .map(drop)
            };
            tokio::select! {
                () = self.news.notified() => {}
                Some(()) = turned => {}
            }
        }
    }

    /// Says that the query has stopped giving batches. Clients go by the word before the colon.
    fn notice(&mut self, phase: &Phase) -> Option<String> {
        if std::mem::replace(&mut self.told, phase.name()) == phase.name() {
            return None;
        }
        let name = self.relation.name();
        let cause = match phase {
            Phase::Finished => format!("\"{name}\" has read all that its trigger allows."),
            _ => trouble(name, phase)?,
        };
        Some(format!("{}: {cause}", phase.name()))
    }

    fn read(&mut self) -> Result<Vec<Event>> {
        let portions = self.cursor.read(READ_BYTES, u64::MAX)?;
        self.columns.check()?;
        let mut events = Vec::new();
        for portion in portions {
            let batch = self.numbering.shown(portion.batch);
            for part in &portion.parts {
                let rows = part.decode(&self.relation)?;
                let numbers = Arc::new(Int64Array::from_value(batch as i64, rows.len()));
                let numbered = with_column(&rows.batch, BATCH, DataType::Int64, numbers)?;
                let diffs = rows.diffs.as_ref().map(|diffs| &diffs.values()[..]);
                events.push(Event::Rows(with_diffs(&numbered, diffs)?));
            }
            events.extend(portion.ends_batch.then_some(Event::EndOfBatch(batch)));
        }
        Ok(events)
    }
}

pub(crate) fn acknowledge(shared: &Shared, name: &str, batch: u64) -> Result<Response> {
    let catalog = shared.catalog();
    let (object, relation) = subscribed(&catalog, name)?;
    if *relation.shape() != Shape::Outbox {
        return Err(Error::invalid(format!(
            "{} waits for no ACK. To resume, use SUBSCRIBE {name} AFTER {batch}.",
            object.label()
        )));
    }
    let numbering = Numbering::of(&shared.runtime.store, name)?;
    relation.trim(issued(object, relation, &numbering, batch)?)?;
    Ok(Response::done("ACK", Vec::new()))
}
