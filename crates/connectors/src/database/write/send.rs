//! Sends one table's changes within a transaction.
//!
//! The quick way stops at any value that the database objects to. The careful way sends rows under
//! savepoints, and halves each group that fails until the rows to blame are alone.

use rillway_formats::json::{self, EncodeOptions};

use super::changes::{Changes, Row};
use super::statements::{GUARD_MESSAGE, Statements};
use crate::database::session::{Answer, Fault, FaultKind, Session};
use crate::{ConnectorError, OnRejected, Rejected, Result};

/// Fewer rows are not worth the round trips of a bulk load.
pub const LEAST_BULK_ROWS: usize = 500;
/// The most rows and bytes in one statement. MariaDB plans a list of 1,000 keys as a join.
const BULK_LIMITS: (usize, usize) = (usize::MAX, 8 << 20);
const STATEMENT_LIMITS: (usize, usize) = (900, 256 << 10);
const MAX_UNREPORTED: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// An insert, in bulk where that is worth it.
    Load,
    Insert,
    Upsert,
    Delete,
}

pub struct Sender<'a> {
    pub session: &'a mut dyn Session,
    pub statements: &'a Statements,
    pub owner: &'a str,
    pub on_rejected: &'a OnRejected,
}

impl Sender<'_> {
    /// With `rejections`, this is the careful way.
    pub fn apply(
        &mut self,
        changes: &Changes,
        write: Action,
        mut rejections: Option<&mut Rejections>,
    ) -> Result<(), Stop> {
        for (action, rows) in [(Action::Delete, &changes.deletes), (write, &changes.writes)] {
            let in_bulk =
                action == Action::Load && rejections.is_none() && rows.len() >= LEAST_BULK_ROWS;
            let limits = if in_bulk {
                BULK_LIMITS
            } else {
                STATEMENT_LIMITS
            };
            for group in groups(rows, limits) {
                match rejections.as_deref_mut() {
                    Some(rejections) => self.sift(action, group, rejections)?,
                    None if in_bulk => self.load(group)?,
                    None => self.send(action, group)?,
                }
            }
        }
        Ok(())
    }

    fn load(&mut self, rows: &[Row]) -> Answer<()> {
        let mut lines = String::with_capacity(rows.iter().map(|row| row.text().len()).sum());
        lines.extend(rows.iter().map(|row| row.text()));
        self.session.load(&self.statements.load(), lines.into())
    }

    fn send(&mut self, action: Action, rows: &[Row]) -> Answer<()> {
        let lines = rows.iter().map(|row| row.text());
        let sql = match action {
            Action::Load | Action::Insert => self.statements.insert(lines),
            Action::Upsert => self.statements.upsert(lines),
            Action::Delete => self.statements.delete(lines),
        };
        self.session.execute(&sql).map(drop)
    }

    /// Applies all the rows that the database takes, and notes the others.
    fn sift(
        &mut self,
        action: Action,
        rows: &[Row],
        rejections: &mut Rejections,
    ) -> Result<(), Stop> {
        self.session.execute("SAVEPOINT attempt")?;
        let fault = match self.send(action, rows) {
            Err(fault) if fault.kind == FaultKind::Value => fault,
            sent => {
                sent?;
                self.session.execute("RELEASE SAVEPOINT attempt")?;
                return Ok(());
            }
        };
        self.session
            .execute("ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt")?;
        if let [row] = rows {
            return Ok(rejections.add(self.rejected(*row, fault)?, self.on_rejected)?);
        }
        rows.chunks(rows.len().div_ceil(2))
            .try_for_each(|half| self.sift(action, half, rejections))
    }

    fn rejected(&self, row: Row, fault: Fault) -> Result<Rejected> {
        let cause = match fault.message.as_str() {
            GUARD_MESSAGE => "another key's row has the same value in a unique index",
            message => message,
        };
        let (owner, dialect, table) = (self.owner, self.statements.dialect, &row.part.table);
        let batch = row.part.batch.slice(row.line.row as usize, 1);
        let encoder = json::Encoder::for_batch(&batch, &EncodeOptions::for_table(chrono_tz::UTC))?;
        Ok(Rejected {
            row: encoder.text(0),
            raw: None,
            reason: format!("{owner}: {dialect} rejected the row for {table}: {cause}"),
        })
    }
}

/// Why a transaction ended early. Dropping the sink rolls it back.
pub enum Stop {
    Fault(Fault),
    Error(ConnectorError),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<ConnectorError> for Stop {
    fn from(error: ConnectorError) -> Self {
        Self::Error(error)
    }
}

/// Reports rows in groups that double, so a query that stops at the first stops soon.
#[derive(Default)]
pub struct Rejections {
    unreported: Vec<Rejected>,
    reported: usize,
}

impl Rejections {
    fn add(&mut self, row: Rejected, on_rejected: &OnRejected) -> Result<()> {
        self.unreported.push(row);
        match self.unreported.len() > self.reported.min(MAX_UNREPORTED) {
            true => self.report(on_rejected),
            false => Ok(()),
        }
    }

    pub fn report(&mut self, on_rejected: &OnRejected) -> Result<()> {
        if self.unreported.is_empty() {
            return Ok(());
        }
        self.reported += self.unreported.len();
        on_rejected(std::mem::take(&mut self.unreported))
    }
}

/// `rows` in runs that stay within the limits, but for a single row that is larger.
fn groups<'a, 'r>(
    mut rows: &'a [Row<'r>],
    (max_rows, max_bytes): (usize, usize),
) -> impl Iterator<Item = &'a [Row<'r>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = rows.iter().take(max_rows).take_while(|row| {
            bytes += row.text().len();
            bytes <= max_bytes
        });
        rows.split_off(..fitting.count().max(1))
    })
}
