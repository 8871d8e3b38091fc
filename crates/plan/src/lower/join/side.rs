//! One input of a join that is being planned.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use rillway_operators::{Deadline, Deadlines, JoinSide};

use crate::Result;
use crate::lower::{Clock, Lowering, Stream, TimeColumn};

pub(super) struct Side<'p> {
    /// The logical columns, then computed keys and times.
    pub stream: Stream,
    pub schema: &'p DFSchema,
    /// Whether its columns are in the result.
    pub shown: bool,
    pub spec: JoinSide,
}

impl<'p> Side<'p> {
    pub fn new(
        cx: &mut Lowering,
        stream: Stream,
        schema: &'p DFSchema,
        keys: &[Expr],
        conditions: &[&Expr],
        shown: bool,
        kept: bool,
    ) -> Result<Self> {
        let (stream, keys) = cx.columns(stream, keys, schema)?;
        let read = conditions
            .iter()
            .flat_map(|condition| condition.column_refs());
        let read: Vec<_> = read
            .filter_map(|column| schema.maybe_index_of_column(column))
            .collect();
        let spec = JoinSide {
            input: Arc::clone(&stream.schema),
            retracts: stream.retracts,
            keys,
            columns: (0..schema.fields().len())
                .filter(|column| shown || read.contains(column))
                .collect(),
            kept,
            late: Deadlines::default(),
            expires: Deadlines::default(),
            waits: false,
        };
        Ok(Self {
            stream,
            schema,
            shown,
            spec,
        })
    }

    pub fn spec(&self) -> JoinSide {
        JoinSide {
            input: Arc::clone(&self.stream.schema),
            ..self.spec.clone()
        }
    }

    pub fn width(&self) -> usize {
        self.schema.fields().len()
    }

    pub fn deadline(&mut self, cx: &mut Lowering, time: &Expr, delay: i64) -> Result<Deadline> {
        let (stream, columns) =
            cx.columns(self.stream.clone(), std::slice::from_ref(time), self.schema)?;
        self.stream = stream;
        Ok(Deadline {
            column: columns[0],
            delay,
        })
    }

    /// The logical schema of the stored columns.
    pub fn stored_schema(&self) -> Result<DFSchema> {
        let field = |&column: &usize| {
            let (qualifier, field) = self.schema.qualified_field(column);
            (qualifier.cloned(), Arc::clone(field))
        };
        Ok(DFSchema::new_with_metadata(
            self.spec.columns.iter().map(field).collect(),
            self.schema.metadata().clone(),
        )?)
    }

    pub fn fields(&self) -> impl Iterator<Item = Field> {
        (0..self.width()).map(|column| self.stream.schema.field(column).clone())
    }

    /// A kept row can be in the result for as long as it is kept, so a column still follows the
    /// clock only if it has a deadline.
    pub fn output_times(&self, clock: Clock) -> impl Iterator<Item = Option<TimeColumn>> {
        (0..self.width()).map(move |column| {
            if !self.spec.kept {
                return self.stream.times[column];
            }
            let time = self
                .stream
                .time(column)
                .filter(|time| time.clock == clock)?;
            let deadlines = self
                .spec
                .expires
                .0
                .iter()
                .filter(|deadline| deadline.column == column);
            let kept_for = deadlines.map(|deadline| deadline.delay).min()?;
            Some(TimeColumn {
                lag: time.lag.max(kept_for.saturating_sub(1)),
                declared: false,
                ..time
            })
        })
    }

    pub fn key(&self) -> Option<Vec<usize>> {
        self.stream
            .key
            .clone()
            .filter(|key| key.iter().all(|&column| column < self.width()))
    }

    /// Whether no two rows share their join keys.
    pub fn is_unique(&self) -> bool {
        self.stream
            .key
            .as_ref()
            .is_some_and(|key| key.iter().all(|column| self.spec.keys.contains(column)))
    }
}
