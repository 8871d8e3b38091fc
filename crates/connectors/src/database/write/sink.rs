//! Applies an epoch, or a whole bounded insert, in one transaction.

use std::collections::HashMap;
use std::sync::Arc;

use super::changes::{self, Changes};
use super::encoder::{LineEncoder, Part};
use super::progress::Progress;
use super::send::{Action, LEAST_BULK_ROWS, Rejections, Sender, Stop};
use super::statements::Statements;
use super::tables::Wanted;
use crate::database::dialect::Dialect;
use crate::database::name::TableName;
use crate::database::session::{Answer, FaultKind, Session};
use crate::database::{DatabaseTable, Place};
use crate::{ConnectorError, Encoder, Marker, Payload, Result, Sink, SinkRequest};

/// An expression that names more tables in one commit is taken for a mistake.
const MAX_TABLES: usize = 2000;

type Tables<'a> = [(Arc<Statements>, Changes<'a>)];

pub struct DatabaseSink {
    encoder: Arc<LineEncoder>,
    request: SinkRequest,
    session: Box<dyn Session>,
    progress: Option<Progress>,
    prepared: HashMap<TableName, Arc<Statements>>,
    /// A bounded insert has written ahead of its commit.
    is_in_transaction: bool,
    can_bulk_load: bool,
    /// No key has come twice so far, as in a backfill, so a bulk load is likely to succeed.
    expects_new_keys: bool,
}

impl DatabaseSink {
    pub(in crate::database) fn open(
        table: Arc<DatabaseTable>,
        request: SinkRequest,
    ) -> Result<Self> {
        let schema = match table.schema.fields().is_empty() {
            true => request.schema.clone(),
            false => table.schema.clone(),
        };
        for field in schema.fields() {
            let kind = table.dialect.column_type(field.data_type());
            kind.map_err(|cause| table.invalid(format!("column \"{}\": {cause}", field.name())))?;
        }
        let is_named = |name: &String| {
            schema
                .fields()
                .iter()
                .position(|f| f.name().eq_ignore_ascii_case(name))
        };
        let key = table.primary_key.iter().filter_map(is_named).collect();
        let writer = request
            .writer
            .clone()
            .filter(|_| table.write.is_exactly_once);
        let mut sink = Self {
            session: table.connect()?,
            progress: writer
                .map(|writer| Progress::new(table.dialect, &table.write.progress_table, writer)),
            encoder: Arc::new(LineEncoder {
                table: table.clone(),
                schema,
                key,
            }),
            request,
            prepared: HashMap::new(),
            is_in_transaction: false,
            can_bulk_load: true,
            expects_new_keys: true,
        };
        if let Place::Table(name) = &table.place {
            sink.prepare(name)?;
        }
        Ok(sink)
    }

    fn prepare(&mut self, name: &TableName) -> Result<Arc<Statements>> {
        if let Some(statements) = self.prepared.get(name) {
            return Ok(statements.clone());
        }
        let table = &self.encoder.table;
        let wanted = Wanted {
            dialect: table.dialect,
            fields: self.encoder.schema.fields(),
            key: &self.encoder.key,
            is_durable: self.progress.is_some(),
        };
        let prepared = match self.is_in_transaction {
            true => wanted.prepare(&mut *table.connect()?, name),
            false => wanted.prepare(&mut *self.session, name),
        };
        let statements = Arc::new(prepared.map_err(|fault| table.error(fault))?);
        if self.prepared.len() >= MAX_TABLES {
            self.prepared.clear();
        }
        self.prepared.insert(name.clone(), statements.clone());
        Ok(statements)
    }

    /// Without a marker the transaction stays open.
    fn write(&mut self, payloads: Vec<Payload>, marker: Option<Marker>) -> Result<()> {
        let table = self.encoder.table.clone();
        let parts = payloads
            .into_iter()
            .filter_map(|payload| payload.data.downcast::<Vec<Part>>().ok());
        let parts: Vec<_> = parts.flat_map(|parts| *parts).collect();
        let mut tables = changes::by_table(&parts, !self.encoder.key.is_empty());
        if let Place::Table(name) = &table.place {
            // An overwrite with no rows still empties it.
            tables.entry(name).or_default();
        }
        if tables.len() > MAX_TABLES {
            return Err(table.invalid(format!(
                "dbtable_expr names {} tables in one commit, and the limit is {MAX_TABLES}. Make \
                 it coarser, as by month",
                tables.len()
            )));
        }
        let tables = tables
            .into_iter()
            .map(|(name, changes)| Ok((self.prepare(name)?, changes)));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        self.apply(&tables, marker).map_err(|stop| match stop {
            // The next attempt creates the table, or finds that the progress went with it.
            Stop::Fault(fault) if fault.kind == FaultKind::NoTable => {
                ConnectorError::Unavailable(table.explain(&fault))
            }
            Stop::Fault(fault) => table.error(fault),
            Stop::Error(error) => error,
        })?;
        self.is_in_transaction = marker.is_none();
        Ok(())
    }

    /// Tries the quick way, and then the careful one.
    fn apply(&mut self, tables: &Tables, marker: Option<Marker>) -> Result<(), Stop> {
        let fault = match self.attempt(tables, marker, None) {
            Err(Stop::Fault(fault))
                if matches!(fault.kind, FaultKind::Value | FaultKind::NoBulkLoad) =>
            {
                fault
            }
            done => return done,
        };
        self.session.execute(match self.is_in_transaction {
            true => "ROLLBACK TO SAVEPOINT piece",
            false => "ROLLBACK",
        })?;
        self.can_bulk_load &= fault.kind != FaultKind::NoBulkLoad;
        self.expects_new_keys = false;
        self.attempt(tables, marker, Some(&mut Rejections::default()))
    }

    fn attempt(
        &mut self,
        tables: &Tables,
        marker: Option<Marker>,
        mut rejections: Option<&mut Rejections>,
    ) -> Result<(), Stop> {
        self.begin(marker, rejections.is_some())?;
        for (statements, changes) in tables {
            if self.request.overwrite {
                self.session
                    .execute(&format!("DELETE FROM {}", statements.table))?;
            }
            let write = self.action(changes);
            let mut sender = Sender {
                session: &mut *self.session,
                statements,
                owner: &self.encoder.table.owner,
                on_rejected: &self.request.on_rejected,
            };
            sender.apply(changes, write, rejections.as_deref_mut())?;
        }
        if let Some(rejections) = rejections {
            rejections.report(&self.request.on_rejected)?;
        }
        if marker.is_some() {
            self.session.execute("COMMIT")?;
        }
        Ok(())
    }

    fn begin(&mut self, marker: Option<Marker>, is_careful: bool) -> Answer<()> {
        self.session.execute(match self.is_in_transaction {
            true => "SAVEPOINT piece",
            false => "BEGIN",
        })?;
        if let Some((progress, marker)) = self.progress.as_ref().zip(marker) {
            progress.advance(&mut *self.session, marker)?;
        }
        // A constraint that failed only at the commit would name no row, and end the transaction.
        if (is_careful || marker.is_none()) && self.encoder.table.dialect == Dialect::Postgres {
            self.session.execute("SET CONSTRAINTS ALL IMMEDIATE")?;
        }
        Ok(())
    }

    fn action(&self, changes: &Changes) -> Action {
        let seem_new = self.expects_new_keys && changes.writes.len() >= LEAST_BULK_ROWS;
        let may_exist = !self.encoder.key.is_empty() && !self.request.overwrite && !seem_new;
        match (may_exist, self.can_bulk_load) {
            (true, _) => Action::Upsert,
            (false, true) => Action::Load,
            (false, false) => Action::Insert,
        }
    }
}

impl Sink for DatabaseSink {
    fn encoder(&self) -> Arc<dyn Encoder> {
        self.encoder.clone()
    }

    fn is_transactional(&self) -> bool {
        self.progress.is_some()
    }

    fn recover(&mut self) -> Result<Option<Marker>> {
        let Some(progress) = &mut self.progress else {
            return Ok(None);
        };
        let held = progress.recover(&mut *self.session);
        held.map_err(|fault| self.encoder.table.error(fault))
    }

    fn write_ahead(&mut self, payloads: Vec<Payload>) -> Result<bool> {
        self.write(payloads, None).map(|()| true)
    }

    fn commit(&mut self, payloads: Vec<Payload>, marker: Marker) -> Result<()> {
        self.write(payloads, Some(marker))?;
        if let Some(progress) = &mut self.progress {
            progress.committed(marker);
        }
        Ok(())
    }
}
