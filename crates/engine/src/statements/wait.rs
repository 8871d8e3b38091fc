//! `FLUSH` and `AWAIT`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use rillway_runtime::{Endpoint, Phase};
use rillway_sql::Trigger;

use crate::catalog::{Catalog, Identity, Object, QueryEntry};
use crate::runs::{failed, trouble};
use crate::{Error, ErrorKind, Response, Result, Shared, shutting_down};

const STALL_LIMIT: Duration = Duration::from_secs(30);
/// How long a flush waits for a query that is between attempts.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) async fn flush(shared: &Shared, name: Option<&str>) -> Result<Response> {
    let catalog = shared.catalog();
    let mut waiting: Vec<&Object> = match name {
        Some(name) => feeding(&catalog, catalog.get("query, view or table", name)?),
        None => catalog.queries().map(|object| &**object).collect(),
    };
    let mut outcome = Ok(());
    while !waiting.is_empty() {
        let is_ready =
            |reader: &&Object| !waiting.iter().any(|writer| feeds(&catalog, writer, reader));
        let (mut ready, mut rest): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_ready);
        // Queries that feed each other have no right order.
        if ready.is_empty() {
            ready.push(rest.remove(0));
        }
        let flushed = join_all(
            ready
                .iter()
                .map(|query| flush_one(shared, &query.record.name)),
        )
        .await;
        outcome = flushed.into_iter().fold(outcome, Result::and);
        waiting = rest;
    }
    outcome.map(|()| Response::done("FLUSH", Vec::new()))
}

/// Whether `writer`'s commits add to what `reader` reads.
fn feeds(catalog: &Catalog, writer: &Object, reader: &Object) -> bool {
    let (Some(writing), Some(reading)) = (writer.query(), reader.query()) else {
        return false;
    };
    let is_set_aside =
        |source: &Identity| catalog.system.values().any(|t| t.identity(&[]) == *source);
    writer.record.name != reader.record.name
        && reading
            .sources
            .iter()
            .any(|source| *source == writing.sink || is_set_aside(source))
}

/// `object` if it is a query, and every query whose output reaches it.
fn feeding<'a>(catalog: &'a Catalog, object: &'a Object) -> Vec<&'a Object> {
    let mut seen = BTreeSet::from([&object.record.name]);
    let mut found = vec![object];
    let mut next = 0;
    while let Some(&reader) = found.get(next) {
        next += 1;
        let identity = reader.table().map(|table| table.identity(&[]));
        let writes = |other: &Object| {
            other
                .query()
                .is_some_and(|q| Some(&q.sink) == identity.as_ref())
        };
        for other in catalog.objects.values() {
            let name = &other.record.name;
            let reaches = reader.record.reads.contains(name)
                || writes(other)
                || feeds(catalog, other, reader);
            if reaches && seen.insert(name) {
                found.push(other);
            }
        }
    }
    found.retain(|object| object.is_query());
    found
}

async fn flush_one(shared: &Shared, name: &str) -> Result<()> {
    let started = Instant::now();
    let mut answer = None;
    while let Some(status) = shared.runs.status(name) {
        let deadline = status.progressed.max(started) + STALL_LIMIT;
        match status.phase {
            Phase::Failed(_) => return Err(failed(name, &status.phase)),
            Phase::Paused | Phase::Finished => break,
            _ if shared.is_closing() => return Err(shutting_down()),
            _ if Instant::now() >= deadline => return Err(stalled(name, &status.phase)),
            _ => {}
        }
        answer = answer.or_else(|| shared.runs.flush(name));
        if let Some(pending) = &mut answer {
            match tokio::time::timeout_at(deadline.into(), pending).await {
                Ok(Ok(())) => break,
                Ok(Err(_)) => answer = None,
                Err(_) => continue,
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    Ok(())
}

fn stalled(name: &str, phase: &Phase) -> Error {
    let cause =
        trouble(name, phase).unwrap_or_else(|| format!("WHY {name} says what it waits for."));
    let message = format!(
        "query \"{name}\" has made no progress for {} s: {cause}",
        STALL_LIMIT.as_secs()
    );
    Error::new(ErrorKind::Unavailable, message)
}

pub(crate) async fn until_finished(shared: &Shared, name: &str) -> Result<Response> {
    shared.catalog().get_query(name)?;
    let mut closing = shared.closing.subscribe();
    tokio::select! {
        ended = until(shared, name, |phase| matches!(phase, Phase::Finished)) => ended?,
        _ = closing.wait_for(|closing| *closing) => return Err(shutting_down()),
    }
    Ok(Response::done("AWAIT", Vec::new()))
}

/// Waits for a phase that passes `ends`, and fails if the query does.
async fn until(shared: &Shared, name: &str, ends: impl Fn(&Phase) -> bool) -> Result<()> {
    let dropped = || Error::new(ErrorKind::NotFound, format!("query \"{name}\" was dropped"));
    let mut status = shared.runs.watch(name).ok_or_else(dropped)?;
    let ended =
        status.wait_for(|status| ends(&status.phase) || matches!(status.phase, Phase::Failed(_)));
    match &ended.await.map_err(|_| dropped())?.phase {
        phase @ Phase::Failed(_) => Err(failed(name, phase)),
        _ => Ok(()),
    }
}

/// A query that reads only inner tables has nothing more to do once their writers have finished.
pub(crate) async fn until_all_finish(shared: &Shared) -> Result<()> {
    let catalog = shared.catalog();
    let runs_by_itself = |query: &QueryEntry| {
        matches!(query.job.trigger, Trigger::AvailableNow | Trigger::Once)
            || query
                .job
                .inputs
                .iter()
                .any(|input| matches!(input.endpoint, Endpoint::External(_)))
    };
    let (leaders, followers): (Vec<_>, Vec<_>) = catalog
        .queries()
        .partition(|object| object.query().is_some_and(|query| runs_by_itself(query)));
    let ending = try_join_all(
        leaders
            .iter()
            .map(|q| until(shared, &q.record.name, |p| !p.is_live())),
    );
    let failing = try_join_all(
        followers
            .iter()
            .map(|q| until(shared, &q.record.name, |_| false)),
    );
    tokio::select! {
        ended = ending => drop(ended?),
        Err(error) = failing => return Err(error),
    }
    flush(shared, None).await.map(drop)
}
