//! Binds `CREATE QUERY` and `CREATE MATERIALIZED VIEW`.

use std::sync::Arc;

use rillway_connectors::{Options, WriteTarget};
use rillway_plan::{EmitMode, Matching, Scan, StreamOptions, StreamPlan};
use rillway_runtime::{Destination, Endpoint, Input, Job, Shape, micros};
use rillway_sql::{InsertTarget, MaterializedViewDefinition, QueryDefinition, Trigger, ast};

use super::bind_table::CHANGE_RETENTION;
use super::{Binder, Bound, Catalog, Identity, QueryEntry, Scope, TableEntry};
use crate::options::{self, QueryOptions};
use crate::recipe::Recipe;
use crate::{Error, Result};

/// A table that a statement writes.
pub(crate) struct Target {
    pub entry: Arc<TableEntry>,
    pub takes: WriteTarget,
    /// `None` when the table takes whatever columns the query has.
    pub columns: Option<rillway_plan::Target>,
}

impl Target {
    pub fn find(catalog: &Catalog, target: &InsertTarget) -> Result<Self> {
        let name = &target.table;
        if name.starts_with("rillway.") {
            return Err(Error::invalid(format!(
                "\"{name}\" is the server's own, and cannot be written."
            )));
        }
        let object = catalog.get("table", name)?;
        let Bound::Table(entry) = object.bound.clone()? else {
            return Err(Error::invalid(format!(
                "{} cannot be written. Name a table.",
                object.label()
            )));
        };
        let takes = match &entry.endpoint {
            Endpoint::External(connector) => connector.write_target()?,
            Endpoint::Inner(relation) => WriteTarget {
                schema: Some(relation.schema()),
                by_name: false,
                takes_retractions: relation.is_changing(),
                takes_overwrites: true,
            },
        };
        let listed: Vec<_> = target
            .columns
            .iter()
            .map(|column| column.value.clone())
            .collect();
        if takes.schema.is_none() && !listed.is_empty() {
            return Err(Error::invalid(format!(
                "table \"{name}\" declares no columns. Remove the list, and name them in the query."
            )));
        }
        let matching = match listed.is_empty() {
            false => Matching::Listed(listed),
            true if target.by_name || takes.by_name => Matching::ByName,
            true => Matching::ByPosition,
        };
        let columns = takes.schema.clone();
        let columns = columns.map(|schema| rillway_plan::Target {
            table: name.clone(),
            schema,
            matching,
        });
        Ok(Self {
            entry,
            takes,
            columns,
        })
    }

    fn is_keyed(&self) -> bool {
        !self.entry.table.primary_key.is_empty()
    }

    fn takes(&self, plan: &StreamPlan) -> bool {
        (plan.mode != EmitMode::Complete || self.takes.takes_overwrites)
            && (!plan.retracts || self.takes.takes_retractions)
    }
}

/// The inputs of a plan's scans, in order.
pub(crate) fn stream_inputs(scope: &Scope, plan: &StreamPlan) -> Result<Vec<(Input, Identity)>> {
    let input = |Scan { table, options, .. }: &Scan| {
        let entry = scope.table(table).ok_or_else(|| {
            Error::invalid(format!(
                "\"{table}\" is not a stream. Read it with a SELECT that has no EMIT."
            ))
        })?;
        Ok((entry.input(options)?, entry.identity(options)))
    };
    plan.scans().map(input).collect()
}

impl Binder<'_> {
    pub(super) fn query(&mut self, definition: &QueryDefinition) -> Result<Bound> {
        let QueryDefinition {
            query,
            mode,
            trigger,
            ..
        } = definition;
        let mut options = self.query_options(&definition.options)?;
        let settings = self.finish_options(&mut options)?;
        let Some(named) = &definition.target else {
            let plan = self.plan(query, mode.unwrap_or(EmitMode::Append), None, &settings)?;
            let results = self.relation(plan.schema.clone(), Shape::Outbox)?;
            let sink = (
                Endpoint::Inner(results.clone()),
                Identity::Inner(results.id()),
            );
            let entry = self.entry(plan, sink, *trigger, &settings)?;
            return Ok(Bound::Query(Arc::new(QueryEntry {
                results: Some(results),
                ..entry
            })));
        };

        let target = Target::find(self.scope.catalog, named)?;
        self.record.uses.push(named.table.clone());
        let mode = mode.unwrap_or(if target.is_keyed() {
            EmitMode::Changes
        } else {
            EmitMode::Append
        });
        let plan = self.plan(query, mode, Some(&target), &settings)?;
        if !target.takes(&plan) {
            return Err(self.refuse_mode(query, mode, &target, &settings));
        }
        let sink = (target.entry.endpoint.clone(), target.entry.identity(&[]));
        let mut entry = self.entry(plan, sink, *trigger, &settings)?;
        if let Destination::Table { dead_letter, .. } = &mut entry.job.destination {
            *dead_letter = target.entry.input(&[])?.policy.dead_letter;
        }
        Ok(Bound::Query(Arc::new(entry)))
    }

    pub(super) fn materialized_view(
        &mut self,
        definition: &MaterializedViewDefinition,
    ) -> Result<Bound> {
        let mut options = self.query_options(&definition.options)?;
        let retention = options
            .take_duration("retention")?
            .unwrap_or(CHANGE_RETENTION);
        let settings = self.finish_options(&mut options)?;
        let mode = definition.mode.unwrap_or(EmitMode::Changes);
        if mode == EmitMode::Update {
            return Err(Error::invalid(
                "EMIT UPDATE would keep the old version of each row. Leave EMIT out: the view \
                 then holds the current result.",
            ));
        }
        let plan = self.plan(&definition.query, mode, None, &settings)?;
        let fields = plan.schema.fields();
        for (index, field) in fields.iter().enumerate() {
            if fields[..index]
                .iter()
                .any(|earlier| earlier.name().eq_ignore_ascii_case(field.name()))
            {
                let name = field.name();
                return Err(Error::invalid(format!(
                    "two columns are named \"{name}\". Give each its own alias."
                )));
            }
        }

        let changing = plan.retracts || mode == EmitMode::Complete;
        let results = self.relation(
            plan.schema.clone(),
            if changing {
                Shape::of_view(&plan.schema, plan.key.clone())
            } else {
                Shape::Log
            },
        )?;
        let view = TableEntry::of_relation(
            &self.record.name,
            results.clone(),
            plan.key.clone().unwrap_or_default(),
            plan.time.clone(),
            // Where rows only arrive, the log is the view.
            changing.then_some(retention),
        );
        let sink = (view.endpoint.clone(), view.identity(&[]));
        let entry = self.entry(plan, sink, definition.trigger, &settings)?;
        Ok(Bound::Query(Arc::new(QueryEntry {
            results: Some(results),
            view: Some(Arc::new(view)),
            ..entry
        })))
    }

    fn query_options(&self, declared: &rillway_sql::Options) -> Result<Options> {
        let altered = &self.record.alterations.options;
        Ok(Options::new(
            &self.label,
            options::overlay(&self.scope.shared.secrets.resolve(declared)?, altered),
        ))
    }

    fn finish_options(&mut self, options: &mut Options) -> Result<QueryOptions> {
        let settings = QueryOptions::take(options)?;
        self.notices
            .extend(options.take_needless(&["checkpointLocation", "queryName"]));
        options.finish()?;
        Ok(settings)
    }

    fn plan(
        &mut self,
        query: &ast::Query,
        mode: EmitMode,
        target: Option<&Target>,
        settings: &QueryOptions,
    ) -> Result<StreamPlan> {
        let options = StreamOptions {
            mode,
            target: target.and_then(|target| target.columns.clone()),
            state_ttl: settings.state_ttl.map(micros),
            max_session_length: settings.max_session_length.map(micros),
        };
        let plan = self.scope.plan(|planner| planner.stream(query, &options))?;
        let description = self.scope.plan(|planner| planner.describe(query))?;
        self.note_reads(description);
        Ok(plan)
    }

    fn refuse_mode(
        &mut self,
        query: &ast::Query,
        mode: EmitMode,
        target: &Target,
        settings: &QueryOptions,
    ) -> Error {
        let modes = [
            EmitMode::Append,
            EmitMode::Update,
            EmitMode::Complete,
            EmitMode::Changes,
        ];
        let works = |&mode: &EmitMode| {
            self.plan(query, mode, Some(target), settings)
                .is_ok_and(|p| target.takes(&p))
        };
        let others: Vec<_> = modes
            .into_iter()
            .filter(works)
            .map(|mode| format!("EMIT {mode}"))
            .collect();
        let table = &target.entry.table.name;
        let (cause, keyed) = match mode {
            EmitMode::Complete => ("be overwritten", "write to a table that can"),
            _ => ("take retractions", "write to a table with a PRIMARY KEY"),
        };
        let remedy = match others.is_empty() {
            true => format!("Keep the result in a materialized view, or {keyed}"),
            false => format!("Use {}, or {keyed}", others.join(" or ")),
        };
        Error::invalid(format!(
            "under EMIT {mode}, table \"{table}\" must {cause}, and it cannot. {remedy}."
        ))
    }

    fn entry(
        &self,
        plan: StreamPlan,
        (endpoint, sink): (Endpoint, Identity),
        trigger: Trigger,
        settings: &QueryOptions,
    ) -> Result<QueryEntry> {
        let (shared, record) = (self.scope.shared, &self.record);
        let (inputs, sources) = stream_inputs(&self.scope, &plan)?.into_iter().unzip();
        let job = Job {
            name: record.name.clone(),
            plan: Arc::new(plan),
            inputs,
            destination: Destination::Table {
                endpoint,
                dead_letter: false,
                console: shared.console.writer(&record.name),
            },
            trigger: record
                .alterations
                .trigger
                .map_or(trigger, |altered| altered.0),
            workers: settings.parallelism.unwrap_or(shared.workers),
            parallelism: settings.parallelism,
            recipe: Recipe::write(shared, self.scope.catalog, record)?,
            dead_letter: settings.dead_letter,
            skip: record.alterations.skip.clone(),
            cache: settings.cache,
            commit_interval: settings.commit_interval,
        };
        Ok(QueryEntry {
            job,
            sources,
            sink,
            results: None,
            view: None,
        })
    }
}
