//! `ALTER QUERY`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use rillway_connectors::Seek;
use rillway_functions::Tz;
use rillway_runtime::{Checkpoint, Endpoint, Failure, Phase};
use rillway_sql::{AlterQuery, SeekTarget};

use super::change::{self, Edit};
use super::define::redefine;
use crate::catalog::{Binder, Object, Rows, StoredTrigger};
use crate::{Error, Response, Result, Shared, options};

pub(crate) fn alter(
    shared: &Shared,
    name: &str,
    action: AlterQuery,
    timezone: Tz,
) -> Result<Response> {
    let catalog = shared.catalog();
    let object = catalog.get_query(name)?;
    let label = object.label();
    let phase = shared.runs.status(name).map(|status| status.phase);
    let mut record = object.record.clone();
    let mut notices = Vec::new();
    match action {
        AlterQuery::Pause => {
            record.alterations.paused = true;
            restart(
                shared,
                object,
                Object {
                    record,
                    ..Object::clone(object)
                },
                None,
            )?;
        }
        AlterQuery::Resume {
            skip,
            force,
            trigger,
        } => {
            let mut start = None;
            match phase {
                Some(Phase::Failed(Failure::Record { position, .. })) if skip => {
                    record.alterations.skip.push(position);
                }
                Some(Phase::Failed(Failure::Diverged { held, .. })) if force => {
                    let load = |id| Checkpoint::load(&shared.runtime.store, id);
                    start = record
                        .checkpoint
                        .map(load)
                        .transpose()?
                        .map(|last| last.adopting(held));
                }
                _ if force => {
                    return Err(Error::invalid(format!(
                        "{label} has not failed over its sink's progress, so there is nothing to \
                         force. Use RESUME."
                    )));
                }
                _ if skip => {
                    return Err(Error::invalid(format!(
                        "{label} has not failed on a record, so there is none to skip. Use RESUME."
                    )));
                }
                Some(phase) if phase.is_live() && trigger.is_none() => return Ok(done(notices)),
                _ => {}
            }
            record.alterations.paused = false;
            record.alterations.trigger = trigger.map(StoredTrigger).or(record.alterations.trigger);
            let rows = object
                .relation()
                .map_or(Rows::Stored, |rows| Rows::Inherited(rows));
            let (resumed, _) = Binder::bind(shared, &catalog, &record, &object.definition, rows)?;
            restart(shared, object, resumed, start)?;
        }
        AlterQuery::Set(given) => {
            let given = shared.secrets.resolve(&given)?;
            record.alterations.options = options::overlay(&record.alterations.options, &given);
            notices = redefine(shared, &record, &object.definition, false)?;
        }
        AlterQuery::Rollback => {
            record.text = record.previous.take().ok_or_else(|| {
                Error::invalid(format!(
                    "{label} has no replacement that kept its state, so nothing to roll back."
                ))
            })?;
            notices = redefine(shared, &record, &record.text.parse()?.definition, false)?;
        }
        AlterQuery::Seek(target) => {
            if !matches!(phase, Some(Phase::Paused)) {
                return Err(Error::invalid(format!(
                    "{label} is not paused. First run ALTER QUERY {name} PAUSE."
                )));
            }
            let moved =
                seek(shared, object, &target, timezone).map_err(|error| error.within(&label))?;
            restart(shared, object, Object::clone(object), Some(moved))?;
        }
    }
    Ok(done(notices))
}

fn done(notices: Vec<String>) -> Response {
    Response::done("ALTER QUERY", notices)
}

fn restart(
    shared: &Shared,
    old: &Arc<Object>,
    new: Object,
    start: Option<Checkpoint>,
) -> Result<()> {
    let name = old.record.name.clone();
    let edit = Edit {
        name,
        old: Some(old.clone()),
        new: Some(Arc::new(new)),
        start,
        run_again: true,
    };
    change::apply(shared, &[edit])
}

/// The query's checkpoint with each Kafka source at `target`. Its state and watermark stay.
fn seek(shared: &Shared, object: &Object, target: &SeekTarget, timezone: Tz) -> Result<Checkpoint> {
    let store = &shared.runtime.store;
    let (Some(query), Some(id)) = (object.query(), object.record.checkpoint) else {
        return Err(Error::invalid("its definition no longer plans."));
    };
    let mut checkpoint = Checkpoint::load(store, id)?;
    if checkpoint.is_in_doubt(store)? {
        return Err(Error::invalid(
            "its last commit waits for the sink. RESUME it until that is done.",
        ));
    }
    let target = match target {
        SeekTarget::Earliest => Seek::Earliest,
        SeekTarget::Latest => Seek::Latest,
        SeekTarget::Offsets(json) => Seek::Offsets(json.clone()),
        SeekTarget::Timestamp(text) => Seek::Time(parse_time(text, timezone)?),
    };
    let mut moved = false;
    for (input, position) in query.job.inputs.iter().zip(&mut checkpoint.positions) {
        if let Endpoint::External(connector) = &input.endpoint
            && let Some(sought) = connector.seek(position, &target)?
        {
            (*position, moved) = (sought, true);
        }
    }
    if !moved {
        return Err(Error::invalid(
            "SEEK TO moves Kafka sources, and it reads none. To read from the start again, use \
             CREATE OR REPLACE … WITH (reset = true).",
        ));
    }
    Ok(checkpoint)
}

fn parse_time(text: &str, timezone: Tz) -> Result<i64> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let time = rillway_functions::cast_array(&text, &timestamp, timezone)?;
    Ok(time.as_primitive::<TimestampMicrosecondType>().value(0))
}
