//! One way to run a statement, whether the engine is in this process or in a server.

mod remote;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use rillway_engine::{Engine, Event, Progress, Session};
use rillway_functions::Tz;

pub use remote::Remote;

#[derive(Clone)]
pub enum Client {
    Embedded(Engine, Session),
    Remote(Remote),
}

/// Dropping it cancels the statement.
pub struct Reply {
    pub schema: SchemaRef,
    pub tag: Option<String>,
    pub streaming: bool,
    pub timezone: Tz,
    pub events: BoxStream<'static, Result<Event>>,
}

impl Client {
    pub async fn execute(&self, sql: &str) -> Result<Reply> {
        let session = match self {
            Self::Remote(remote) => return remote.execute(sql).await,
            Self::Embedded(_, session) => session,
        };
        let response = session.execute(sql).await?;
        Ok(Reply {
            schema: response.schema,
            tag: response.tag,
            streaming: response.streaming,
            timezone: session.timezone(),
            events: response.events.err_into().boxed(),
        })
    }

    pub async fn append(&self, table: &str, rows: RecordBatch) -> Result<()> {
        match self {
            Self::Remote(remote) => remote.append(table, rows).await,
            Self::Embedded(_, session) => Ok(session.append(table, vec![rows]).await.map(drop)?),
        }
    }

    /// How far the statement that is running has read.
    pub async fn progress(&self) -> Option<Progress> {
        match self {
            Self::Remote(remote) => remote.progress().await,
            Self::Embedded(_, session) => session.progress(),
        }
    }

    /// The strings in the first column of a result.
    pub async fn strings(&self, sql: &str) -> Result<Vec<String>> {
        let mut events = self.execute(sql).await?.events;
        let mut strings = Vec::new();
        while let Some(event) = events.try_next().await? {
            if let Event::Rows(rows) = event
                && let Some(column) = rows
                    .columns()
                    .first()
                    .and_then(|c| c.as_string_opt::<i32>())
            {
                strings.extend(column.iter().flatten().map(str::to_owned));
            }
        }
        Ok(strings)
    }

    /// Completes when a durable query of an embedded engine fails. A server's are not ours to watch.
    pub async fn query_failure(&self) -> anyhow::Error {
        if let Self::Embedded(engine, _) = self
            && let Err(error) = engine.finished().await
        {
            return error.into();
        }
        std::future::pending().await
    }
}
