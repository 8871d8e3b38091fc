//! `CREATE`, `CREATE OR REPLACE` and `DROP`.

use std::sync::Arc;

use rillway_functions::Tz;
use rillway_runtime::{Checkpoint, Endpoint, Phase};
use rillway_sql::{Create, Definition, ObjectKind};

use super::change::{self, Edit};
use super::replay::check_replay;
use crate::catalog::{Binder, Bound, Catalog, ExternalColumns, Object, Record, Rows, Text};
use crate::{Error, ErrorKind, Response, Result, Shared};

pub(crate) fn create(shared: &Shared, create: &Create, text: Text) -> Result<Response> {
    let Create {
        name,
        definition,
        reset,
        ..
    } = create;
    let tag = format!("CREATE {}", definition.kind().to_string().to_uppercase());
    if name.starts_with("rillway.") {
        return Err(Error::invalid(
            "names that start with \"rillway.\" are the server's. Choose another.",
        ));
    }
    let catalog = shared.catalog();
    let Some(old) = catalog.objects.get(name) else {
        let notices = redefine(shared, &Record::new(name, text), definition, false)?;
        return Ok(Response::done(tag, notices));
    };

    let is_same = old.definition == *definition && old.record.text.timezone == text.timezone;
    let notices = if is_same && !(create.or_replace && (*reset || old.bound.is_err())) {
        if shared
            .runs
            .status(name)
            .is_some_and(|status| matches!(status.phase, Phase::Finished))
        {
            shared.runs.start(&shared.runtime, old, true)?;
        }
        Vec::new()
    } else if create.if_not_exists {
        vec![format!(
            "{} already exists, and is left as it is",
            old.label()
        )]
    } else if old.kind() != definition.kind() {
        let message = format!(
            "{} already exists. Drop it, or choose another name.",
            old.label()
        );
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    } else if create.or_replace {
        let mut record = Record {
            text,
            previous: Some(old.record.text.clone()),
            ..old.record.clone()
        };
        // The new statement says everything but whether the query is paused.
        (record.alterations.trigger, record.alterations.options) = (None, Vec::new());
        redefine(shared, &record, definition, *reset)?
    } else {
        let difference = if old.definition == *definition {
            "time zone"
        } else {
            "definition"
        };
        let message = format!(
            "{} already exists, with another {difference}. Use CREATE OR REPLACE.",
            old.label()
        );
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    };
    Ok(Response::done(tag, notices))
}

/// Makes `definition` current and replans what depends on it, or changes nothing.
pub(super) fn redefine(
    shared: &Shared,
    record: &Record,
    definition: &Definition,
    reset: bool,
) -> Result<Vec<String>> {
    let catalog = shared.catalog();
    let affected = catalog.with_dependents(&record.name);
    let mut planning = Replanning {
        shared,
        catalog: Catalog::clone(&catalog),
        may_reset: reset,
        edits: Vec::new(),
        notices: Vec::new(),
    };
    // Without them in sight, a definition cannot come to depend on itself.
    for object in &affected {
        planning.catalog.objects.remove(&object.record.name);
    }
    let old = catalog.objects.get(&record.name);
    planning
        .replan(old, record, definition, reset)
        .map_err(|error| {
            let cyclic = |object: &&Arc<Object>| {
                error
                    .message
                    .contains(&format!("\"{}\" does not exist", object.record.name))
            };
            match affected.iter().find(cyclic) {
                Some(used) => Error::invalid(format!(
                    "\"{}\" cannot use {}, as it would then depend on itself.",
                    record.name,
                    used.label()
                )),
                None => error,
            }
        })?;

    let mut restarted = vec![record.name.as_str()];
    for object in affected.iter().skip(1) {
        let Record { name, reads, .. } = &object.record;
        let restart = reset && reads.iter().any(|read| restarted.contains(&read.as_str()));
        restarted.extend(restart.then_some(name.as_str()));
        planning.replan(Some(object), &object.record, &object.definition, restart)?;
    }
    planning.edits[0].run_again = true;
    change::apply(shared, &planning.edits)?;
    Ok(planning.notices)
}

struct Replanning<'a> {
    shared: &'a Shared,
    catalog: Catalog,
    may_reset: bool,
    edits: Vec<Edit>,
    notices: Vec<String>,
}

impl Replanning<'_> {
    fn replan(
        &mut self,
        old: Option<&Arc<Object>>,
        record: &Record,
        definition: &Definition,
        restart: bool,
    ) -> Result<()> {
        let bind = |rows| Binder::bind(self.shared, &self.catalog, record, definition, rows);
        // A table keeps its rows through a reset wherever they still fit.
        let inherited = old
            .filter(|old| !(restart && old.is_query()))
            .and_then(|old| old.relation());
        let (mut new, notices) = bind(inherited.map_or(Rows::None, |rows| Rows::Inherited(rows)))?;
        let loss = old.and_then(|old| loss(old, &new));
        if let Some(loss) = loss.as_ref().filter(|_| !self.may_reset) {
            return Err(Error::invalid(format!(
                "{} cannot be changed in place: {}. To give that up and start again, use \
                 CREATE OR REPLACE … WITH (reset = true).",
                new.label(),
                loss.trim_end_matches('.')
            )));
        }

        let mut start = None;
        if new.is_query() && (old.is_none() || restart || loss.is_some()) {
            if inherited.is_some() {
                new = bind(Rows::None)?.0;
            }
            start = Some(first_checkpoint(self.shared, &new)?);
            new.record.checkpoint = start.as_ref().map(|start| start.id);
            new.record.previous = None;
        }
        if self.edits.is_empty() {
            self.notices = [notices, contact(self.shared, &new)?].concat();
        }
        self.notices.extend(check_replay(&self.catalog, &new)?);
        let (name, new) = (record.name.clone(), Arc::new(new));
        self.catalog.objects.insert(name.clone(), new.clone());
        self.edits.push(Edit {
            name,
            old: old.cloned(),
            new: Some(new),
            start,
            run_again: false,
        });
        Ok(())
    }
}

/// Tries a table's or a connection's address, which binding never does. Gives notices.
fn contact(shared: &Shared, object: &Object) -> Result<Vec<String>> {
    match &object.bound {
        Ok(Bound::Table(table)) if let Endpoint::External(connector) = &table.endpoint => {
            Ok(connector.check()?)
        }
        Ok(Bound::Connection(options)) => {
            let no_columns = ExternalColumns {
                paths: shared.paths.clone(),
                ..ExternalColumns::default()
            };
            let spec = no_columns.spec(&object.record.name, Tz::UTC, options.clone());
            rillway_connectors::check_connection(spec)?;
            Ok(Vec::new())
        }
        _ => Ok(Vec::new()),
    }
}

/// What `old` has stored that `new` could not go on from.
fn loss(old: &Object, new: &Object) -> Option<String> {
    match (old.query(), new.query()) {
        (Some(old), Some(new)) if let Err(loss) = new.job.plan.keeps_state_of(&old.job.plan) => {
            Some(loss)
        }
        (Some(old), Some(new)) if old.sources != new.sources => {
            Some("it would read other sources, where its positions mean nothing".into())
        }
        (Some(old), Some(new)) if old.sink != new.sink && old.results.is_none() => {
            Some("it would write to another sink, which lacks its earlier output".into())
        }
        (None, Some(_)) => {
            Some("its stored definition no longer plans, so its state cannot be matched".into())
        }
        _ if old.record.relation.is_some() && old.record.relation != new.record.relation => {
            Some("its stored rows do not fit the new definition, and would go".into())
        }
        _ => None,
    }
}

/// Resolves where the query starts, before `CREATE` returns.
fn first_checkpoint(shared: &Shared, object: &Object) -> Result<Checkpoint> {
    let query = object
        .query()
        .ok_or_else(|| Error::new(ErrorKind::Internal, "a query did not bind"))?;
    let positions = query
        .job
        .inputs
        .iter()
        .map(|input| input.endpoint.start_position(false));
    let positions = positions
        .collect::<Result<_, _>>()
        .map_err(|e| Error::from(e).within(&object.label()))?;
    Ok(Checkpoint::start(
        &shared.runtime.store,
        &query.job.plan,
        positions,
    )?)
}

pub(crate) fn drop(
    shared: &Shared,
    kind: ObjectKind,
    name: &str,
    if_exists: bool,
    cascade: bool,
) -> Result<Response> {
    let tag = format!("DROP {}", kind.to_string().to_uppercase());
    let catalog = shared.catalog();
    if if_exists && !catalog.objects.contains_key(name) {
        return Ok(Response::done(
            tag,
            vec![format!(
                "{kind} \"{name}\" does not exist, so nothing is dropped"
            )],
        ));
    }
    let object = catalog.get(&kind.to_string(), name)?;
    if object.kind() != kind
        && (kind, object.kind()) != (ObjectKind::View, ObjectKind::MaterializedView)
    {
        let (actual, keyword) = (object.kind(), object.kind().to_string().to_uppercase());
        return Err(Error::invalid(format!(
            "\"{name}\" is a {actual}, not a {kind}. Use DROP {keyword}."
        )));
    }
    let dropped = catalog.with_dependents(name);
    let dependents: Vec<_> = dropped[1..].iter().map(|object| object.label()).collect();
    if !cascade && !dependents.is_empty() {
        let (label, dependents) = (object.label(), dependents.join(", "));
        return Err(Error::invalid(format!(
            "{label} is used by {dependents}. Add CASCADE to drop them too."
        )));
    }
    let edit = |old: Arc<Object>| Edit {
        name: old.record.name.clone(),
        old: Some(old),
        new: None,
        start: None,
        run_again: false,
    };
    change::apply(shared, &dropped.into_iter().map(edit).collect::<Vec<_>>())?;
    Ok(Response::done(
        tag,
        dependents
            .into_iter()
            .map(|label| format!("{label} is dropped too"))
            .collect(),
    ))
}
