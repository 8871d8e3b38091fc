//! What a read-only session may run.

use std::ops::ControlFlow;

use rillway_connectors::Options;
use rillway_sql::Statement;
use rillway_sql::ast::{Expr, Query, TableFactor, Visit, Visitor};

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Full,
    /// Reads what the catalog defines, and changes nothing.
    ReadOnly,
}

/// The options of `FROM t WITH (…)` that only choose among a table's own rows. Any other could
/// read something else with the table's credentials, or send them to another host.
const READING_OPTIONS: [&str; 16] = [
    "advance_when_idle",
    "endingOffsets",
    "endingOffsetsByTimestamp",
    "endingTimestamp",
    "failOnDataLoss",
    "idle_timeout",
    "latestFirst",
    "max_future",
    "maxFilesPerTrigger",
    "maxOffsetsPerTrigger",
    "mode",
    "on_error",
    "startingOffsets",
    "startingOffsetsByTimestamp",
    "startingOffsetsByTimestampStrategy",
    "startingTimestamp",
];

impl Access {
    pub(crate) fn check(self, statement: &Statement) -> Result<()> {
        if self == Self::Full {
            return Ok(());
        }
        match statement {
            Statement::Select { query, .. } | Statement::DescribeQuery(query) => {
                check_options(query)
            }
            // Explaining a `CREATE` opens its files and connections.
            Statement::Explain { statement, .. } => self.check(statement),
            Statement::Show(_)
            | Statement::Describe(_)
            | Statement::ExplainObject { .. }
            | Statement::Set { .. }
            | Statement::Await(_)
            | Statement::Why(_)
            | Statement::Subscribe { .. } => Ok(()),
            _ => Err(denied("this statement")),
        }
    }

    /// `what` names the deed, for the error.
    pub(crate) fn require_full(self, what: &str) -> Result<()> {
        match self {
            Self::Full => Ok(()),
            Self::ReadOnly => Err(denied(what)),
        }
    }
}

fn check_options(query: &Query) -> Result<()> {
    struct Overrides;

    impl Visitor for Overrides {
        type Break = Error;

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
            if let TableFactor::Table { with_hints, .. } = factor {
                with_hints.iter().try_for_each(check_option)?;
            }
            ControlFlow::Continue(())
        }
    }

    query
        .visit(&mut Overrides)
        .break_value()
        .map_or(Ok(()), Err)
}

fn check_option(option: &Expr) -> ControlFlow<Error> {
    let name = match option {
        Expr::BinaryOp { left, .. } if let Expr::Identifier(name) = &**left => name.value.as_str(),
        _ => "",
    };
    let mut allowed = READING_OPTIONS.iter();
    match allowed.any(|allowed| Options::same_name(allowed, name)) {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(denied(&format!("overriding a table's option '{name}'"))),
    }
}

fn denied(what: &str) -> Error {
    Error::new(
        ErrorKind::Denied,
        format!("the token is read-only, and {what} needs a full one. Connect with a full token."),
    )
}
