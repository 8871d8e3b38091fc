//! A query, and the `EMIT` and `TRIGGER` that may follow it.

use std::ops::ControlFlow;
use std::time::Duration;

use sqlparser::ast::{Query, SetExpr, TableFactor, TableVersion, Visit, Visitor};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::lower;
use crate::error::{ParseError, Result};
use crate::{EmitMode, Trigger};

impl Cursor {
    pub(super) fn query(&mut self) -> Result<Box<Query>> {
        let place = self.place();
        let start = self.parser.index();
        let mut tokens = std::mem::replace(self, Self::new(Vec::new()))
            .parser
            .into_tokens();
        tokens.drain(..start);
        *self = Self::new(lower::lower(tokens)?);
        let query = self.parser.parse_query()?;
        match query.visit(&mut Unsupported) {
            ControlFlow::Continue(()) => Ok(query),
            ControlFlow::Break(message) => Err(ParseError::at(place, message)),
        }
    }

    pub(super) fn emit_mode(&mut self) -> Result<Option<EmitMode>> {
        let modes = [
            ("APPEND", EmitMode::Append),
            ("UPDATE", EmitMode::Update),
            ("COMPLETE", EmitMode::Complete),
            ("CHANGES", EmitMode::Changes),
        ];
        self.eat("EMIT").then(|| self.choose(&modes)).transpose()
    }

    pub(super) fn trigger(&mut self) -> Result<Option<Trigger>> {
        if !self.eat("TRIGGER") {
            return Ok(None);
        }
        let trigger = self.choose(&[
            ("EVERY", Trigger::Every(Duration::ZERO)),
            ("AVAILABLE NOW", Trigger::AvailableNow),
            ("ONCE", Trigger::Once),
            ("CONTINUOUS", Trigger::Continuous),
        ])?;
        Ok(Some(match trigger {
            // As in Spark, a period of zero means as soon as possible.
            Trigger::Every(_) => match self.duration()? {
                0 => Trigger::Continuous,
                micros => Trigger::Every(Duration::from_micros(micros.unsigned_abs())),
            },
            // Spark's checkpoint interval. The contract makes it another spelling of no trigger.
            Trigger::Continuous if matches!(self.peek(0), Token::SingleQuotedString(_)) => {
                self.duration()?;
                trigger
            }
            _ => trigger,
        }))
    }
}

/// Finds what sqlparser reads and a planner would pass over in silence.
struct Unsupported;

impl Visitor for Unsupported {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Self::Break> {
        ControlFlow::Break(match query.body.as_ref() {
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                "a query cannot change a table; start the statement with INSERT, UPDATE or DELETE"
            }
            SetExpr::Select(select) if select.into.is_some() => {
                "SELECT … INTO is not supported; use INSERT INTO … SELECT"
            }
            _ if !query.locks.is_empty() || query.for_clause.is_some() => {
                "a query takes no FOR clause; remove it"
            }
            _ if query.fetch.is_some() => "FETCH is not supported; use LIMIT",
            _ => return ControlFlow::Continue(()),
        })
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Self::Break> {
        ControlFlow::Break(match table {
            TableFactor::Table {
                sample: Some(_), ..
            }
            | TableFactor::Derived {
                sample: Some(_), ..
            } => "TABLESAMPLE is not supported; use WHERE rand() < 0.1",
            TableFactor::Table {
                version: Some(version),
                ..
            } if !matches!(version, TableVersion::ForSystemTimeAsOf(_)) => {
                "a table has no versions to read; a temporal join is written FOR SYSTEM_TIME AS OF"
            }
            TableFactor::Table {
                with_ordinality: true,
                ..
            } => "WITH ORDINALITY is not supported; use posexplode",
            _ => return ControlFlow::Continue(()),
        })
    }
}
