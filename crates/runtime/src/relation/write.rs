//! Adding a batch to a relation, within someone's transaction.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::MutexGuard;
use rillway_connectors::{ConnectorError, Encoded, Encoder, Payload, wire};
use rillway_keyed::Backing;
use rillway_operators::{NO_WATERMARK, Rows, make_batch};
use rillway_state::{Overflow, Table, Transaction};

use super::part::{self, Entry};
use super::{Head, Published, Relation, Shape, fold, head_key};
use crate::Result;

/// The size of the sections in which a large batch is written, folded and read.
const SECTION_BYTES: usize = 1 << 20;
const TRIM_PATIENCE: Duration = Duration::from_millis(200);

pub struct Write {
    /// Rows that come before `rows`, as encoded entries.
    pub(crate) earlier: Option<Overflow>,
    pub rows: Vec<Rows>,
    /// These are all the rows from now on.
    pub replaces: bool,
    pub watermark: i64,
}

impl Write {
    pub fn rows(rows: Vec<Rows>) -> Self {
        Self {
            earlier: None,
            rows,
            replaces: false,
            watermark: NO_WATERMARK,
        }
    }

    fn has_rows(&self) -> bool {
        self.earlier.is_some() || self.rows.iter().any(|rows| !rows.is_empty())
    }

    /// Takes what a relation's encoder gave, after what [`Relation::move_to_disk`] gave.
    pub fn payloads(payloads: Vec<Payload>) -> Self {
        let mut write = Self::rows(Vec::new());
        for payload in payloads {
            match payload.data.downcast() {
                Ok(rows) => write.rows.push(*rows),
                Err(other) => write.earlier = other.downcast().ok().map(|overflow| *overflow),
            }
        }
        write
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
            let update =
                |published: &mut Published| (published.head, published.before_write) = (head, None);
            self.relation.update(update);
        }
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        // Opening the snapshot's table again discards a write that did not commit.
        if self.head.is_some() {
            *self.table = None;
            self.relation.published.lock().before_write = None;
        }
    }
}

impl Relation {
    pub fn stage(&self, transaction: &mut Transaction, mut write: Write) -> Result<Staged<'_>> {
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
        if let Some(table) = &*staged.table {
            self.published.lock().before_write = Some(table.snapshot());
            write = self.fold(table, number, write)?;
            if write.has_rows() {
                transaction.seal(table, number);
                transaction.settle(table, number);
            }
        }
        let replaces = write.replaces && self.shape == Shape::Log;
        let is_empty_result = write.replaces && self.shape == Shape::Outbox;
        if replaces || is_empty_result || write.has_rows() {
            if replaces {
                transaction.trim(&self.log, head.last);
                head.trimmed = head.last;
            }
            let last = Entry::encode(&write.rows, head.watermark, replaces)?;
            transaction.append_sections(&self.log, number, write.earlier, last);
            head.last = number;
        }
        transaction.put(head_key(self.id), postcard::to_stdvec(&head)?);
        staged.head = Some(head);
        Ok(staged)
    }

    /// Applies `write` to the snapshot, a section at a time, and returns what it changed.
    fn fold(&self, table: &Table, number: u64, mut write: Write) -> Result<Write> {
        let apply = |rows: &[Rows]| -> Result<_> {
            let (changes, delta) = fold::apply(self, table, rows, write.replaces)?;
            table.write(number, delta)?;
            Ok(changes)
        };
        let earlier = write.earlier.take();
        for section in earlier.iter().flat_map(Overflow::iter) {
            let parts = Entry::decode(&section?.into())?.parts;
            let rows = parts
                .iter()
                .map(|bytes| part::decode_as(bytes, &self.schema));
            let changes = apply(&rows.collect::<Result<Vec<_>>>()?)?;
            self.add_section(&mut write.earlier, &changes)?;
        }
        write.rows = apply(&write.rows)?;
        Ok(write)
    }

    fn add_section(&self, overflow: &mut Option<Overflow>, rows: &[Rows]) -> Result<()> {
        if rows.iter().all(Rows::is_empty) {
            return Ok(());
        }
        let overflow = match overflow {
            Some(overflow) => overflow,
            none => none.insert(self.store.overflow()?),
        };
        Ok(overflow.push(&Entry::encode(rows, NO_WATERMARK, false)?)?)
    }

    /// Frees the memory of `payloads`, which cannot be committed yet. The result stands for them,
    /// and more can be added to it. A retraction must come with the row that replaces it.
    pub fn move_to_disk(&self, payloads: Vec<Payload>) -> Result<Vec<Payload>> {
        let Write {
            mut earlier, rows, ..
        } = Write::payloads(payloads);
        let divisible = rows.iter().all(|rows| rows.diffs.is_none());
        let (mut start, mut bytes) = (0, 0);
        for (end, batch) in (1..).zip(&rows) {
            bytes += crate::batch_bytes(&batch.batch);
            if divisible && bytes >= SECTION_BYTES {
                self.add_section(&mut earlier, &rows[start..end])?;
                (start, bytes) = (end, 0);
            }
        }
        self.add_section(&mut earlier, &rows[start..])?;
        let payload = |overflow| Payload {
            data: Box::new(overflow),
            bytes: 0,
        };
        Ok(earlier.map(payload).into_iter().collect())
    }

    /// Commits one batch by itself.
    pub fn write(&self, write: Write) -> Result<()> {
        let mut transaction = Transaction::default();
        let staged = self.stage(&mut transaction, write)?;
        self.store.commit(transaction)?;
        staged.publish();
        Ok(())
    }

    /// Frees the batches up to this one. Only an outbox waits for a long write to end.
    pub fn trim(&self, through: u64) -> Result<()> {
        let writer = match self.shape {
            Shape::Outbox => Some(self.writer.lock()),
            _ => self.writer.try_lock_for(TRIM_PATIENCE),
        };
        let head = self.open_head()?;
        if writer.is_none() || through <= head.trimmed {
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
        rows.batch =
            make_batch(&self.schema, rows.batch.columns().to_vec(), rows.len()).map_err(fatal)?;
        let bytes = crate::batch_bytes(&rows.batch);
        Ok(Encoded {
            payload: Payload {
                data: Box::new(rows),
                bytes,
            },
            refused,
        })
    }

    fn pack(&self, payload: Payload) -> Result<Vec<u8>, ConnectorError> {
        part::encode(&wire::open(payload)?).map_err(wire::garbled)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload, ConnectorError> {
        Ok(Payload {
            data: Box::new(part::decode(packed).map_err(wire::garbled)?),
            bytes: packed.len(),
        })
    }
}
