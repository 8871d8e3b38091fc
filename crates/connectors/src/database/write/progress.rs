//! A query's row in the progress table, which names the last epoch that the database holds.

use arrow::datatypes::{DataType, Field};

use super::tables::Wanted;
use crate::Marker;
use crate::database::dialect::Dialect;
use crate::database::name::TableName;
use crate::database::session::{Answer, Fault, FaultKind, Session};

pub struct Progress {
    dialect: Dialect,
    name: TableName,
    writer: String,
    /// What the row holds, as far as we know.
    held: Option<Marker>,
}

impl Progress {
    pub fn new(dialect: Dialect, name: &TableName, writer: String) -> Self {
        let name = name.clone();
        Self {
            dialect,
            name,
            writer,
            held: None,
        }
    }

    /// Writing the row waits for any transaction that an earlier writer left undecided, since each
    /// starts by updating it.
    pub fn recover(&mut self, session: &mut dyn Session) -> Answer<Option<Marker>> {
        // A writer that vanishes within a transaction then frees its row. Only MariaDB reads
        // the comment, since MySQL has no such limit.
        session.execute(self.dialect.pick(
            "SET idle_in_transaction_session_timeout = '60s'",
            "SET autocommit = 1 /*M! , idle_transaction_timeout = 60 */",
        ))?;
        let fields = [
            Field::new("writer", DataType::Utf8, false).into(),
            Field::new("epoch", DataType::Int64, true).into(),
            Field::new("token", DataType::Int64, true).into(),
        ];
        let wanted = Wanted {
            dialect: self.dialect,
            fields: &fields,
            key: &[0],
            is_durable: true,
        };
        let table = wanted
            .prepare(session, &self.name)
            .map_err(|fault| match fault.kind {
                FaultKind::Outage => fault,
                _ => Fault::refused(format!(
                    "{}. It holds the query's progress; the option progressTable names another",
                    fault.message
                )),
            })?;
        let (table, writer) = (table.table, self.dialect.text_literal(&self.writer));
        let touch = self.dialect.pick(
            "ON CONFLICT (writer) DO UPDATE SET writer = EXCLUDED.writer",
            "ON DUPLICATE KEY UPDATE writer = writer",
        );
        session.execute(&format!(
            "INSERT INTO {table} (writer) VALUES ({writer}) {touch}"
        ))?;
        let row = session.rows(&format!(
            "SELECT epoch, token FROM {table} WHERE writer = {writer}"
        ))?;
        let numbers: Vec<_> = row
            .concat()
            .iter()
            .filter_map(|text| text.parse::<i64>().ok())
            .collect();
        self.held = match numbers[..] {
            [epoch, token] => Some(Marker {
                epoch: epoch as u64,
                token: token as u64,
            }),
            _ => None,
        };
        Ok(self.held)
    }

    /// The first statement of a transaction. It fails for all but one of the writers that recovered
    /// the same marker, and the next recovery tells the others what became of their progress.
    pub fn advance(&self, session: &mut dyn Session, to: Marker) -> Answer<()> {
        let expected = match self.held {
            Some(held) => format!("= {}", held.token as i64),
            None => "IS NULL".to_owned(),
        };
        let changed = session.execute(&format!(
            "UPDATE {} SET epoch = {}, token = {} WHERE writer = {} AND token {expected}",
            self.name.quoted(self.dialect),
            to.epoch as i64,
            to.token as i64,
            self.dialect.text_literal(&self.writer)
        ))?;
        match changed {
            1 => Ok(()),
            _ => Err(Fault::new(
                FaultKind::Outage,
                format!("someone else has changed the query's row in {}", self.name),
            )),
        }
    }

    pub fn committed(&mut self, marker: Marker) {
        self.held = Some(marker);
    }
}
