//! Everything that the runtime needs to run one query.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rillway_connectors::{Connector, ConnectorError, Position, Source, SourceRequest};
use rillway_plan::StreamPlan;
use rillway_sql::Trigger;
use tokio::sync::mpsc;

use crate::Event;
use crate::relation::Relation;

#[derive(Clone)]
pub struct Job {
    pub name: String,
    pub plan: Arc<StreamPlan>,
    /// One for each of the plan's scans, in order.
    pub inputs: Vec<Input>,
    pub destination: Destination,
    pub trigger: Trigger,
    /// On a single server.
    pub workers: usize,
    /// The workers that the query itself asks for.
    pub parallelism: Option<usize>,
    /// What another process needs to make the same job. Without it the job stays in this one.
    pub recipe: Option<Arc<[u8]>>,
    /// Sets every bad record aside, where the default is to stop.
    pub dead_letter: bool,
    /// The positions of single records to set aside.
    pub skip: Vec<String>,
    /// A bound on this query's cached state, below the server's.
    pub cache: Option<usize>,
    /// Takes the place of the query's own pace.
    pub commit_interval: Option<Duration>,
}

#[derive(Clone)]
pub struct Input {
    pub table: String,
    pub endpoint: Endpoint,
    pub policy: InputPolicy,
}

/// The options of a table that hold whatever its connector is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputPolicy {
    pub dead_letter: bool,
    pub idle_timeout: Duration,
    pub max_future: Duration,
    /// How long the whole source must be quiet before its time follows the clock.
    pub advance_when_idle: Option<Duration>,
}

impl Default for InputPolicy {
    fn default() -> Self {
        Self {
            dead_letter: false,
            idle_timeout: Duration::from_secs(1),
            max_future: Duration::from_secs(300),
            advance_when_idle: None,
        }
    }
}

/// A table, outside the server or inside it.
#[derive(Clone)]
pub enum Endpoint {
    External(Arc<dyn Connector>),
    Inner(Arc<Relation>),
}

impl Endpoint {
    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::External(connector) => connector.schema(),
            Self::Inner(relation) => relation.schema(),
        }
    }

    pub fn is_changing(&self) -> bool {
        match self {
            Self::External(connector) => connector.is_changing(),
            Self::Inner(relation) => relation.is_changing(),
        }
    }

    pub fn start_position(&self, bounded: bool) -> Result<Position, ConnectorError> {
        match self {
            Self::External(connector) => connector.start_position(bounded),
            Self::Inner(_) => Ok(Relation::position_after(None)),
        }
    }

    pub fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>, ConnectorError> {
        match self {
            Self::External(connector) => connector.source(request),
            Self::Inner(relation) => relation.source(request),
        }
    }
}

#[derive(Clone)]
pub enum Destination {
    /// Gets each step's result at once. Such a query is not durable.
    Client(mpsc::Sender<Event>),
    Table {
        endpoint: Endpoint,
        /// The table's own `on_error`, for rows that it cannot take.
        dead_letter: bool,
        console: Arc<dyn Fn(RecordBatch) + Send + Sync>,
    },
}

impl Job {
    pub(crate) fn is_durable(&self) -> bool {
        !matches!(self.destination, Destination::Client(_))
    }

    pub(crate) fn sink_dead_letters(&self) -> bool {
        matches!(
            self.destination,
            Destination::Table {
                dead_letter: true,
                ..
            }
        )
    }

    /// Tells whoever watches the query.
    pub(crate) fn notify(&self, notice: String) {
        match &self.destination {
            // A client that has left ends the query by itself.
            Destination::Client(events) => drop(events.blocking_send(Event::Notice(notice))),
            Destination::Table { .. } => tracing::warn!("query \"{}\": {notice}", self.name),
        }
    }
}
