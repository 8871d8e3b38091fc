//! `SELECT`, bounded or as a stream to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use futures::future::OptionFuture;
use futures::stream;
use futures::{Stream, StreamExt, TryStreamExt};
use rillway_plan::{StreamOptions, StreamPlan};
use rillway_runtime::{
    Checkpoint, Destination, Endpoint, Failure, Job, Phase, Running, Status, client_schema,
};
use rillway_sql::{Emit, EmitMode, ast};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, Sleep, sleep_until};

use super::columns_read::ColumnsRead;
use super::why::Diagnosis;
use crate::catalog::{Scope, stream_inputs};
use crate::progress::Meter;
use crate::{
    Error, ErrorKind, Event, MAX_OPEN_STREAMS, Response, Result, Session, Shared, StreamInfo,
    lookup, shutting_down,
};

/// How far a stream may run ahead of its client.
const QUEUED_EVENTS: usize = 8;
const SILENCE: Duration = Duration::from_secs(4);

pub(crate) fn schema(scope: &Scope, query: &ast::Query, emit: Option<Emit>) -> Result<SchemaRef> {
    match emit {
        Some(emit) => Ok(stream_schema(&plan_stream(scope, query, emit.mode)?)),
        None => Ok(scope.plan(|planner| planner.describe(query))?.schema),
    }
}

fn stream_schema(plan: &StreamPlan) -> SchemaRef {
    let info = StreamInfo {
        mode: plan.mode,
        key: plan.key.clone().filter(|_| plan.mode == EmitMode::Update),
        acknowledged: false,
    };
    info.attach(&client_schema(plan))
}

pub(super) fn plan_stream(scope: &Scope, query: &ast::Query, mode: EmitMode) -> Result<StreamPlan> {
    let options = StreamOptions {
        mode,
        target: None,
        state_ttl: None,
        max_session_length: None,
    };
    scope.plan(|planner| planner.stream(query, &options))
}

pub(crate) async fn bounded(session: &Session, query: Box<ast::Query>) -> Result<Response> {
    if let Some(batches) = lookup::plain::read(&session.shared.catalog(), &query) {
        let schema = batches.schema();
        let filled = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        return Ok(Response {
            schema,
            tag: None,
            streaming: false,
            events: filled.map_ok(Event::Rows).err_into().boxed(),
        });
    }
    let planned = session.planning(move |scope| {
        Ok((
            scope.plan(|planner| planner.bounded(&query, None))?,
            scope.left_out.clone(),
        ))
    });
    let (plan, left_out) = planned.await?;
    let schema = plan.schema();
    let batches = crate::bounded::run(&session.shared, plan, left_out.clone()).await?;
    let notice = stream::once(async move { left_out.notice() });
    let notice = notice.filter_map(async |notice| Some(Ok(Event::Notice(notice?))));
    let events = batches.map_ok(Event::Rows).chain(notice).boxed();
    Ok(Response {
        schema,
        tag: None,
        streaming: false,
        events,
    })
}

pub(crate) fn stream(
    shared: &Arc<Shared>,
    scope: &Scope,
    query: &ast::Query,
    emit: Emit,
) -> Result<Response> {
    let permit = admit(shared)?;
    let plan = Arc::new(plan_stream(scope, query, emit.mode)?);
    let inputs: Vec<_> = stream_inputs(scope, &plan)?
        .into_iter()
        .map(|(input, _)| input)
        .collect();
    let columns = (plan.scans().zip(&inputs))
        .filter_map(|(scan, input)| match &input.endpoint {
            Endpoint::Inner(relation) => Some(ColumnsRead::new(shared, relation, &scan.schema)),
            Endpoint::External(_) => None,
        })
        .collect();
    let positions = inputs
        .iter()
        .map(|input| input.endpoint.start_position(false));
    let checkpoint = Checkpoint::start(
        &shared.runtime.store,
        &plan,
        positions.collect::<Result<_, _>>()?,
    )?;
    let (sender, events) = mpsc::channel(QUEUED_EVENTS);
    let job = Job {
        name: "SELECT".into(),
        plan: plan.clone(),
        inputs,
        destination: Destination::Client(sender),
        trigger: emit.trigger,
        workers: shared.workers,
        parallelism: None,
        recipe: None,
        dead_letter: false,
        skip: Vec::new(),
        cache: None,
        commit_interval: None,
    };
    let (publisher, status) = watch::channel(Status::new(Phase::Running, &checkpoint));
    let diagnosis = Diagnosis::of(&job, scope.timezone);
    let running = shared.runtime.start(job, checkpoint, publisher)?;
    let watched = Watched {
        events,
        columns,
        _meter: scope.meters.add_stream(plan.clone(), status.clone()),
        status,
        retrying: false,
        diagnosis,
        explain_at: Some(Instant::now() + SILENCE),
        timer: None,
        has_given_rows: false,
        _running: running,
    };
    let events = stream::try_unfold(watched, async |mut watched| {
        Ok(watched.next().await?.map(|event| (event, watched)))
    });
    Ok(open_stream(shared, permit, stream_schema(&plan), events))
}

struct Watched {
    events: mpsc::Receiver<Event>,
    columns: Vec<ColumnsRead>,
    status: watch::Receiver<Status>,
    retrying: bool,
    diagnosis: Diagnosis,
    /// When to say why no row has come. It is said once.
    explain_at: Option<Instant>,
    /// Kept between events: putting a timer off is cheap, and setting one may wake a thread.
    timer: Option<Pin<Box<Sleep>>>,
    has_given_rows: bool,
    _running: Running,
    _meter: Meter,
}

impl Watched {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            let was_retrying = self.retrying;
            let turns =
                |status: &Status| matches!(status.phase, Phase::Retrying(_)) != was_retrying;
            let turned = async { Some(self.status.wait_for(turns).await.ok()?.phase.clone()) };
            let mut silence = None;
            if let Some(at) = self.explain_at {
                let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(at)));
                timer.as_mut().reset(at);
                silence = Some(timer.as_mut());
            }
            tokio::select! {
                biased;
                event = self.events.recv() => {
                    self.columns.iter().try_for_each(ColumnsRead::check)?;
                    if let Some(Event::Rows(_)) = event {
                        self.has_given_rows = true;
                        self.explain_at = self.explain_at.map(|_| Instant::now() + SILENCE);
                    }
                    return event.map_or_else(|| self.ending(), |event| Ok(Some(event)));
                }
                Some(()) = OptionFuture::from(silence) => {
                    self.explain_at = None;
                    let status = self.status.borrow();
                    let what = match self.has_given_rows {
                        false => "No rows yet.",
                        true if status.holder.is_some() => "No more rows yet.",
                        // With no watermark, no row is being held back.
                        true => continue,
                    };
                    let why = self.diagnosis.obstacles(&status).join(" ");
                    return Ok(Some(Event::Notice(format!("{what} {why}"))));
                }
                Some(phase) = turned => {
                    self.retrying = !was_retrying;
                    if let Phase::Retrying(cause) = phase {
                        return Ok(Some(Event::Notice(format!("retrying: {cause}"))));
                    }
                }
            }
        }
    }

    fn ending(&self) -> Result<Option<Event>> {
        match &self.status.borrow().phase {
            Phase::Failed(failure @ Failure::Record { .. }) => Err(Error::invalid(format!(
                "{}. To leave such records out, read the table WITH (on_error = 'dead_letter').",
                failure.to_string().trim_end_matches('.')
            ))),
            Phase::Failed(failure) => Err(failure.clone().into()),
            _ => Ok(None),
        }
    }
}

pub(super) fn admit(shared: &Shared) -> Result<OwnedSemaphorePermit> {
    shared
        .open_streams
        .clone()
        .try_acquire_owned()
        .map_err(|_| {
            let message = format!(
                "the server has its limit of {MAX_OPEN_STREAMS} open streams. Close one first."
            );
            Error::new(ErrorKind::Exhausted, message)
        })
}

/// A stream that holds its place until it is dropped, and ends with an error at shutdown.
pub(super) fn open_stream(
    shared: &Shared,
    permit: OwnedSemaphorePermit,
    schema: SchemaRef,
    events: impl Stream<Item = Result<Event>> + Send + 'static,
) -> Response {
    let state = (events.boxed(), shared.closing.subscribe(), permit);
    let events = stream::try_unfold(state, async |(mut events, mut closing, permit)| {
        let event = tokio::select! {
            event = events.try_next() => event?,
            _ = closing.wait_for(|closing| *closing) => return Err(shutting_down()),
        };
        Ok(event.map(|event| (event, (events, closing, permit))))
    });
    Response {
        schema,
        tag: None,
        streaming: true,
        events: events.boxed(),
    }
}
