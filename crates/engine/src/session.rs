//! One client's settings, and the way from its SQL to the code that runs it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use rillway_functions::Tz;
use rillway_sql::{Show, Statement, redact};

use crate::catalog::{Scope, Text};
use crate::progress::Meters;
use crate::statements::{
    alter, backup, define, explain, insert, select, show, subscribe, update, wait, why,
};
use crate::{
    Access, Error, Event, Response, Result, Shared, blocking, hide_secrets, shutting_down,
};

#[derive(Clone)]
pub struct Session {
    pub(crate) shared: Arc<Shared>,
    timezone: Arc<Mutex<Tz>>,
    access: Access,
    pub(crate) meters: Meters,
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            timezone: Arc::new(Mutex::new(Tz::UTC)),
            access: Access::Full,
            meters: Meters::default(),
        }
    }

    /// The same session and settings, for a client that may do only so much.
    pub fn with_access(&self, access: Access) -> Self {
        Self {
            access,
            ..self.clone()
        }
    }

    /// The same session, but with a zone of its own, which its `SET` changes alone.
    pub fn in_timezone(&self, name: &str) -> Result<Self> {
        Ok(Self {
            timezone: Arc::new(Mutex::new(parse_timezone(name)?)),
            ..self.clone()
        })
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn timezone(&self) -> Tz {
        *self.timezone.lock()
    }

    /// Runs one statement. One that gives no rows has taken effect on return.
    pub async fn execute(&self, sql: &str) -> Result<Response> {
        if self.shared.is_closing() {
            return Err(shutting_down());
        }
        let statement = self.parse(sql)?;
        let is_logged = matches!(
            statement,
            Statement::Create(_)
                | Statement::Drop { .. }
                | Statement::AlterQuery { .. }
                | Statement::Backup { .. }
        );
        let mut response = self.run(statement, sql).await?;
        if is_logged {
            tracing::info!(statement = redact(sql.trim()), "ran a statement");
        }
        response.events = response.events.map_ok(without_secrets).boxed();
        Ok(response)
    }

    /// Refuses text that would take too much memory to split or to parse.
    pub fn check_size(&self, sql: &str) -> Result<()> {
        let memory = self.shared.runtime.memory.budget.bounded_queries();
        Ok(rillway_sql::check_tokens(sql, memory)?)
    }

    pub(crate) fn parse(&self, sql: &str) -> Result<Statement> {
        self.check_size(sql)?;
        let statement = rillway_sql::parse(sql)?;
        self.access.check(&statement)?;
        Ok(statement)
    }

    /// The columns that `execute` would give, with nothing changed and no query run.
    pub async fn describe(&self, sql: &str) -> Result<SchemaRef> {
        match self.parse(sql)? {
            Statement::Select { query, emit } => {
                self.planning(move |scope| select::schema(scope, &query, emit))
                    .await
            }
            Statement::Subscribe { name, .. } => subscribe::schema(&self.shared.catalog(), &name),
            Statement::Explain { .. } | Statement::ExplainObject { .. } => explain::schema(),
            statement @ (Statement::Show(_)
            | Statement::Describe(_)
            | Statement::DescribeQuery(_)
            | Statement::Why(_)) => Ok(self.run(statement, sql).await?.schema),
            _ => Ok(Arc::new(Schema::empty())),
        }
    }

    /// Inserts rows whose columns are matched by name, and returns once they are durable.
    pub async fn append(&self, table: &str, batches: Vec<RecordBatch>) -> Result<usize> {
        self.access.require_full("writing to a table")?;
        insert::append(self, &table.to_lowercase(), batches).await
    }

    /// Runs `work` on the catalog as it is now, where it may block.
    pub(crate) async fn planning<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Scope) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (shared, timezone) = (self.shared.clone(), self.timezone());
        let (meters, access) = (self.meters.clone(), self.access);
        blocking(move || {
            let catalog = shared.catalog();
            let mut scope = Scope::new(&shared, &catalog, timezone);
            scope.meters = meters;
            scope.access = access;
            work(&scope)
        })
        .await
    }

    /// Runs `work` while nothing else changes the catalog.
    async fn defining(
        &self,
        work: impl FnOnce(&Shared) -> Result<Response> + Send + 'static,
    ) -> Result<Response> {
        let shared = self.shared.clone();
        blocking(move || {
            let _defining = shared.defining.lock();
            if shared.is_closing() {
                Err(shutting_down())
            } else {
                work(&shared)
            }
        })
        .await
    }

    async fn run(&self, statement: Statement, sql: &str) -> Result<Response> {
        let (shared, timezone) = (&self.shared, self.timezone());
        let text = || Text {
            sql: sql.trim().to_owned(),
            timezone: timezone.name().to_owned(),
            inferred: None,
        };
        match statement {
            Statement::Select { query, emit: None } => select::bounded(self, query).await,
            Statement::Select {
                query,
                emit: Some(emit),
            } => {
                let shared = shared.clone();
                self.planning(move |scope| select::stream(&shared, scope, &query, emit))
                    .await
            }
            Statement::Insert(statement) => insert::insert(self, statement).await,
            Statement::Update(update) => update::update(self, *update).await,
            Statement::Delete { table, filter } => update::delete(self, table, filter).await,
            Statement::Create(create) => {
                let text = text();
                self.defining(move |shared| define::create(shared, &create, text))
                    .await
            }
            Statement::Drop {
                kind,
                name,
                if_exists,
                cascade,
            } => {
                self.defining(move |shared| define::drop(shared, kind, &name, if_exists, cascade))
                    .await
            }
            Statement::AlterQuery { name, action } => {
                self.defining(move |shared| alter::alter(shared, &name, action, timezone))
                    .await
            }
            Statement::Show(Show::Setting(name)) => {
                check_setting(&name)?;
                Response::lines("timezone", timezone.name())
            }
            Statement::Show(what) => self.planning(move |scope| show::show(scope, what)).await,
            Statement::Describe(name) => {
                self.planning(move |scope| show::describe(scope, &name))
                    .await
            }
            Statement::DescribeQuery(query) => {
                self.planning(move |scope| {
                    show::columns(&*select::schema(scope, &query, None)?, None)
                })
                .await
            }
            Statement::Explain { analyze, statement } => {
                let text = text();
                self.planning(move |scope| explain::statement(scope, *statement, analyze, text))
                    .await
            }
            Statement::ExplainObject { analyze, name } => {
                self.planning(move |scope| explain::object(scope, &name, analyze))
                    .await
            }
            Statement::Set { name, value } => {
                check_setting(&name)?;
                *self.timezone.lock() = parse_timezone(&value)?;
                Ok(Response::done("SET", Vec::new()))
            }
            Statement::Flush(name) => {
                let _meter = self.meters.add_queries(shared, name.as_deref());
                wait::flush(shared, name.as_deref()).await
            }
            Statement::Await(name) => {
                let _meter = self.meters.add_queries(shared, Some(&name));
                wait::until_finished(shared, &name).await
            }
            Statement::Why(name) => why::why(shared, &name, timezone),
            Statement::Subscribe { name, after } => subscribe::subscribe(shared, &name, after),
            Statement::Ack { name, batch } => {
                self.planning(move |scope| subscribe::acknowledge(scope.shared, &name, batch))
                    .await
            }
            Statement::Backup { path } => {
                self.planning(move |scope| backup::backup(scope.shared, &path))
                    .await
            }
        }
    }
}

fn without_secrets(event: Event) -> Event {
    match event {
        Event::Notice(notice) => Event::Notice(hide_secrets(&notice).into_owned()),
        other => other,
    }
}

fn check_setting(name: &str) -> Result<()> {
    match name {
        "timezone" | "spark.sql.session.timezone" => Ok(()),
        _ => Err(Error::invalid(format!(
            "there is no setting \"{name}\". The one setting is timezone."
        ))),
    }
}

/// The tz database names whole-hour offsets too, with the opposite sign.
fn offset_zone(offset: &str) -> Option<Tz> {
    let seconds = offset
        .parse::<chrono::FixedOffset>()
        .ok()?
        .local_minus_utc();
    format!("Etc/GMT{:+}", -seconds / 3600)
        .parse()
        .ok()
        .filter(|_| seconds % 3600 == 0)
}

fn parse_timezone(name: &str) -> Result<Tz> {
    let zones = chrono_tz::TZ_VARIANTS.iter();
    zones
        .clone()
        .find(|zone| zone.name().eq_ignore_ascii_case(name))
        .copied()
        .or_else(|| offset_zone(name))
        .ok_or_else(|| {
            let nearest = rillway_sql::nearest(name, zones.map(|zone| zone.name()));
            let example = nearest.unwrap_or_else(|| "Europe/Paris".into());
            Error::invalid(format!(
                "'{name}' is not a time zone. Name one of the tz database, such as '{example}'."
            ))
        })
}
