//! The contract between an operator and the runtime.
//!
//! In each step every operator gets any number of `push` calls, then one `advance`. Inputs are
//! pushed from the last to the first, and each input's rows in the order they were read.
//!
//! An `advance` that closes more stored state than [`Pacing`] allows does a part. Steps with no
//! input then follow, between the same two watermarks, until it has done all.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use rillway_keyed::{Backing, BackingError, Cache, Home, Pacing, SlotState};

use crate::Rows;

/// The watermark before any row has moved it.
pub const NO_WATERMARK: i64 = i64::MIN;

/// The most rows in a batch that an operator makes.
pub const BATCH_ROWS: usize = 8192;

/// A failure that no single row explains. It ends the attempt.
#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error(transparent)]
    State(#[from] BackingError),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    #[error(transparent)]
    Evaluation(#[from] DataFusionError),
    #[error("{0}")]
    Limit(String),
    /// A table that is looked up cannot be read as it is declared.
    #[error("{0}")]
    Lookup(String),
    /// Such a table cannot be reached for now.
    #[error("{0}")]
    Outage(String),
}

pub type Result<T, E = OperatorError> = std::result::Result<T, E>;

/// The clocks of one step, in microseconds. A query has one watermark; an operator whose input
/// trails it, as after a join with a time bound, is planned with that lag.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    /// The watermark before this step, which decides what is late.
    pub late_before: i64,
    /// The watermark after this step, which decides what closes. Only a stateful operator's
    /// `advance` may rely on it.
    pub watermark: i64,
    /// The value of `now()`. It never goes back.
    pub now: i64,
    /// Whether updates to open results must go out now. Until then they may be folded.
    pub emit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Late,
    /// No window can take the row. It never stops a query.
    Unplaceable,
    /// An expression failed. The runtime decides whether the query stops.
    Failed,
}

/// Rows that an operator left out.
pub struct SetAside {
    pub cause: Cause,
    pub reason: String,
    pub rows: Rows,
}

#[derive(Default)]
pub struct Output<'a> {
    /// The retraction of a row comes before the insert that replaces it.
    pub rows: Vec<Rows>,
    pub set_aside: Vec<SetAside>,
    /// Takes rows before the operator returns. Without it they stay in `rows`.
    pub downstream: Option<&'a mut Downstream<'a>>,
}

/// Is also told whether the rows were multiplied from fewer, which has a limit.
pub type Downstream<'a> = dyn FnMut(Rows, bool) -> Result<()> + 'a;

impl Output<'_> {
    /// Emits rows and hands them on at once, for an operator that can give far more than it takes.
    pub fn pass_on(&mut self, rows: Rows) -> Result<()> {
        self.emit(rows);
        self.drain(true)
    }

    /// Hands on the rows so far, so that much state is never in memory a second time as rows.
    pub fn hand_on(&mut self) -> Result<()> {
        self.drain(false)
    }

    fn drain(&mut self, are_multiplied: bool) -> Result<()> {
        match &mut self.downstream {
            Some(downstream) => {
                (self.rows.drain(..)).try_for_each(|rows| downstream(rows, are_multiplied))
            }
            None => Ok(()),
        }
    }

    /// Adds rows, in batches of at most [`BATCH_ROWS`]. No rows add no batch.
    pub fn emit(&mut self, rows: Rows) {
        if rows.len() > BATCH_ROWS {
            self.rows.extend(rows.chunks(BATCH_ROWS));
        } else if !rows.is_empty() {
            self.rows.push(rows);
        }
    }

    pub fn reject(&mut self, cause: Cause, reason: impl Into<String>, rows: Rows) {
        if !rows.is_empty() {
            self.set_aside.push(SetAside {
                cause,
                reason: reason.into(),
                rows,
            });
        }
    }
}

/// One worker's share of a plan node.
pub trait Operator: Send {
    fn push(&mut self, input: usize, rows: Rows, tick: &Tick, output: &mut Output) -> Result<()>;

    /// Ends the step.
    fn advance(&mut self, _tick: &Tick, _output: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Writes what changed since the last call to the backing. Always follows an emitting step.
    fn save(&mut self, _epoch: u64) -> Result<()> {
        Ok(())
    }

    /// Empties the cache. Always follows `save`.
    fn evict(&mut self) {}

    /// The bytes that `evict` would free. Cheap enough to ask at every step.
    fn memory(&self) -> usize {
        0
    }

    /// The watermark that would close its next window, for `WHY`. Cheap enough for every step.
    fn closes_at(&self) -> Option<i64> {
        None
    }

    /// The least `now` at which a step without rows may give output.
    fn wake_at(&self) -> Option<i64> {
        None
    }
}

/// Which worker gets an input's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Routing {
    /// The one that has them. Only for operators that keep nothing between steps.
    Local,
    /// The owner of the key group of these columns. With no columns, all go to one worker.
    Keys(Vec<usize>),
}

/// Where an operator runs.
#[derive(Clone)]
pub struct Placement {
    pub worker: usize,
    pub workers: usize,
    /// Shared by all workers, so `due` and `scan` also name other workers' key groups.
    /// Stateless operators have none.
    pub backing: Option<Arc<dyn Backing>>,
    /// The clocks of the last step that the backing holds, unless the query is new.
    pub restored: Option<Tick>,
    pub pacing: Arc<Pacing>,
}

impl Placement {
    /// A cache on this worker's share of the backing. Each cache of one operator has its own `space`.
    pub fn cache<S: SlotState>(&self, space: u8, state: S) -> Cache<S> {
        let (backing, worker, workers) = (self.backing.clone(), self.worker, self.workers);
        Cache::new(
            state,
            Home {
                backing,
                worker,
                workers,
                space,
                pacing: self.pacing.clone(),
            },
        )
    }
}

/// A plan node, from which each worker makes its operator.
pub trait Blueprint: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// One line for `EXPLAIN`: what it computes, its keys, and what frees its state.
    fn describe(&self) -> String;

    fn routing(&self, _input: usize) -> Routing {
        Routing::Local
    }

    /// For a stateful operator, what its stored bytes mean: kind, keys, types and aggregates.
    /// A replaced query keeps the state of operators whose signature is unchanged.
    fn state_signature(&self) -> Option<String> {
        None
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>>;
}
