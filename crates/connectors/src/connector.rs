//! A table outside the server.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use chrono_tz::Tz;

use crate::{
    Borrower, Compiler, Lookup, PathPolicy, Position, Result, Sink, SinkRequest, Source,
    SourceRequest,
};

/// A table's definition, without its computed columns and the options that the engine reads.
#[derive(Clone)]
pub struct TableSpec {
    pub name: String,
    pub columns: Vec<ColumnSpec>,
    pub primary_key: Vec<String>,
    pub options: Vec<(String, String)>,
    pub timezone: Tz,
    pub paths: PathPolicy,
}

#[derive(Clone)]
pub struct ColumnSpec {
    pub field: FieldRef,
    /// The key after `METADATA FROM`.
    pub metadata: Option<String>,
}

pub struct Opened {
    pub connector: Arc<dyn Connector>,
    pub notices: Vec<String>,
}

/// Calls may block on the network, for a bounded time.
pub trait Connector: Send + Sync {
    /// The declared columns in their order, or the connector's own when none are declared.
    fn schema(&self) -> SchemaRef;

    /// The columns that an insert may fill. Fails if the table cannot be written.
    fn write_target(&self) -> Result<WriteTarget>;

    /// Whether rows that were read can later be retracted.
    fn is_changing(&self) -> bool {
        false
    }

    /// For a changing table whose changes name only a key: its columns. A row then replaces the one
    /// with its key, and a retraction deletes by key alone. Where a key is all NULL, a retraction
    /// holds the whole row.
    fn upsert_key(&self) -> Option<Vec<usize>> {
        None
    }

    /// How many of the schema's last columns only serve as the upsert key, unseen by queries.
    fn hidden_columns(&self) -> usize {
        0
    }

    /// Contacts the other side when the table is created, to find a wrong address or password
    /// then. Gives notices.
    fn check(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether a source can read again what came after a position.
    fn can_replay(&self) -> bool {
        true
    }

    /// Whether a durable reader removes what it has committed, so that no other can read it.
    fn is_consumed(&self) -> bool {
        false
    }

    /// Where a new query starts, with `latest` and its kin resolved.
    /// Fails if the table cannot be read.
    fn start_position(&self, bounded: bool) -> Result<Position>;

    /// If a new stream starts at the table's end: the option that makes it read what is there.
    fn skips_existing(&self) -> Option<&'static str> {
        None
    }

    /// `position` moved to `target`, or `None` if the connector cannot seek.
    fn seek(&self, _position: &Position, _target: &Seek) -> Result<Option<Position>> {
        Ok(None)
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>>;

    /// Whether several sources can each read a `Share` from one position.
    fn is_divisible(&self) -> bool {
        false
    }

    /// One position for those of all shares, unless they are at odds for the moment.
    fn unite(&self, _positions: &[&Position]) -> Option<Position> {
        None
    }

    /// For a table whose chunks have loans.
    fn borrower(&self, _projection: &[usize]) -> Option<Box<dyn Borrower>> {
        None
    }

    /// For a table that a stream's join reads by key.
    fn lookup(&self) -> Option<Arc<dyn Lookup>> {
        None
    }

    /// Called once, after opening, so that options that are SQL expressions can be compiled.
    fn compile_expressions(&self, _compile: &mut Compiler) -> Result<()> {
        Ok(())
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>>;
}

pub enum Seek {
    Earliest,
    Latest,
    /// Microseconds.
    Time(i64),
    /// JSON in the form of `startingOffsets`. Partitions that it leaves out stay where they are.
    Offsets(String),
}

pub struct WriteTarget {
    /// `None` takes whatever columns the query has.
    pub schema: Option<SchemaRef>,
    /// Columns are matched by name, and those left out are NULL.
    pub by_name: bool,
    pub takes_retractions: bool,
    pub takes_overwrites: bool,
}
