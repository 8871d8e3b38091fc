//! Adding a batch to a relation, within someone's transaction.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::MutexGuard;
use rillway_connectors::{ConnectorError, Encoded, Encoder, Payload};
use rillway_keyed::Backing;
use rillway_operators::{NO_WATERMARK, Rows};
use rillway_state::{Table, Transaction};

use super::part::Entry;
use super::{Head, Relation, Shape, fold, head_key};
use crate::Result;

pub struct Write {
    pub rows: Vec<Rows>,
    /// These are all the rows from now on.
    pub replaces: bool,
    pub watermark: i64,
}

impl Write {
    pub fn rows(rows: Vec<Rows>) -> Self {
        Self {
            rows,
            replaces: false,
            watermark: NO_WATERMARK,
        }
    }

    /// Takes what a relation's encoder gave.
    pub fn payloads(payloads: Vec<Payload>) -> Self {
        Self::rows(
            payloads
                .into_iter()
                .filter_map(|p| Some(*p.data.downcast().ok()?))
                .collect(),
        )
    }
}

/// A write that is in a transaction. Other writers wait until it is published or dropped.
pub struct Staged<'a> {
    relation: &'a Relation,
    table: MutexGuard<'a, Option<Table>>,
    head: Option<Head>,
}

impl Staged<'_> {
    /// Shows the write to readers, once its transaction has committed.
    pub fn publish(mut self) {
        if let Some(head) = self.head.take() {
            self.relation.update(|published| published.head = head);
        }
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        // Opening the snapshot's table again discards a write that did not commit.
        if self.head.is_some() {
            *self.table = None;
        }
    }
}

impl Relation {
    pub fn stage(&self, transaction: &mut Transaction, write: Write) -> Result<Staged<'_>> {
        let table = self.writer.lock();
        let before = self.open_head()?;
        let mut head = Head {
            watermark: before.watermark.max(write.watermark),
            ..before
        };
        let mut staged = Staged {
            relation: self,
            table,
            head: Some(before),
        };
        let number = head.last + 1;

        if self.is_changing() && staged.table.is_none() {
            *staged.table = Some(self.store.table(self.id, head.last)?);
        }
        let mut rows = write.rows;
        if let Some(table) = &*staged.table {
            let (changes, delta) = fold::apply(self, table, &rows, write.replaces)?;
            rows = changes;
            if !rows.is_empty() {
                table.write(number, delta)?;
                transaction.seal(table, number);
                transaction.settle(table, number);
            }
        }
        let replaces = write.replaces && self.shape == Shape::Log;
        let is_empty_result = write.replaces && self.shape == Shape::Outbox;
        if replaces || is_empty_result || rows.iter().any(|rows| !rows.is_empty()) {
            if replaces {
                transaction.trim(&self.log, head.last);
                head.trimmed = head.last;
            }
            transaction.append(
                &self.log,
                number,
                Entry::encode(&rows, head.watermark, replaces)?,
            );
            head.last = number;
        }
        transaction.put(head_key(self.id), postcard::to_stdvec(&head)?);
        staged.head = Some(head);
        Ok(staged)
    }

    /// Commits one batch by itself.
    pub fn write(&self, write: Write) -> Result<()> {
        let mut transaction = Transaction::default();
        let staged = self.stage(&mut transaction, write)?;
        self.store.commit(transaction)?;
        staged.publish();
        Ok(())
    }

    /// Frees the batches up to this one.
    pub fn trim(&self, through: u64) -> Result<()> {
        let _writer = self.writer.lock();
        let head = self.open_head()?;
        if through <= head.trimmed {
            return Ok(());
        }
        let head = Head {
            trimmed: through.min(head.last),
            ..head
        };
        let mut transaction = Transaction::default();
        transaction.trim(&self.log, head.trimmed);
        transaction.put(head_key(self.id), postcard::to_stdvec(&head)?);
        self.store.commit(transaction)?;
        self.update(|published| published.head = head);
        Ok(())
    }

    pub fn encoder(&self) -> Arc<dyn Encoder> {
        Arc::new(NullCheck {
            table: self.name.clone(),
            schema: self.schema(),
        })
    }
}

/// Passes rows on as they are, less those with a NULL where the table has none.
struct NullCheck {
    table: String,
    schema: SchemaRef,
}

impl Encoder for NullCheck {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded, ConnectorError> {
        let fatal = |error: arrow::error::ArrowError| ConnectorError::Fatal(error.to_string());
        let diffs = diffs.map(|diffs| diffs.to_vec().into());
        let mut rows = Rows {
            batch: batch.clone(),
            diffs,
            origins: None,
        };
        let columns = self.schema.fields().iter().zip(batch.columns());
        let broken: Vec<_> = columns
            .filter(|(field, column)| !field.is_nullable() && column.null_count() > 0)
            .collect();
        let mut refused = Vec::new();
        if !broken.is_empty() {
            let keep = (0..rows.len()).map(|row| {
                let null = broken.iter().find(|(_, column)| column.is_null(row));
                refused.extend(null.map(|(field, _)| {
                    let (column, table) = (field.name(), &self.table);
                    let reason = format!(
                        "column \"{column}\" of table \"{table}\" cannot be NULL. \
                         Give it a value, or filter such rows out."
                    );
                    (row as u32, reason)
                }));
                Some(null.is_none())
            });
            rows = rows.filter(&BooleanArray::from_iter(keep)).map_err(fatal)?;
        }
        rows.batch = crate::relabel(&rows.batch, &self.schema).map_err(fatal)?;
        let bytes = crate::batch_bytes(&rows.batch);
        Ok(Encoded {
            payload: Payload {
                data: Box::new(rows),
                bytes,
            },
            refused,
        })
    }
}
