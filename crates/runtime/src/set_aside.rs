//! Rows that a query left out, and the two tables that keep them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rillway_connectors::Original;
use rillway_operators::Rows;
use rillway_state::{Store, Transaction};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::checkpoint::read;
use crate::relation::{Relation, Shape, Staged, Write};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAsideRow {
    pub late: bool,
    pub position: String,
    pub reason: String,
    pub row: Option<String>,
    pub raw: Option<Vec<u8>>,
}

impl SetAsideRow {
    pub fn new(late: bool, original: Original, reason: String) -> Self {
        let Original { position, raw, row } = original;
        Self {
            late,
            position,
            reason,
            row,
            raw,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let optional =
            self.row.as_ref().map_or(0, String::len) + self.raw.as_ref().map_or(0, Vec::len);
        size_of::<Self>() + self.position.len() + self.reason.len() + optional
    }
}

/// `rillway.late_rows` and `rillway.rejected_rows`.
#[derive(Clone)]
pub struct SetAsideTables {
    pub late: Arc<Relation>,
    pub rejected: Arc<Relation>,
}

impl SetAsideTables {
    pub(crate) fn open(store: &Store) -> Result<Self> {
        Ok(Self {
            late: open_table(store, "rillway.late_rows")?,
            rejected: open_table(store, "rillway.rejected_rows")?,
        })
    }

    pub(crate) fn stage(
        &self,
        transaction: &mut Transaction,
        query: &str,
        rows: &[SetAsideRow],
    ) -> Result<Vec<Staged<'_>>> {
        let mut staged = Vec::new();
        for (table, late) in [(&self.late, true), (&self.rejected, false)] {
            let rows: Vec<_> = rows.iter().filter(|row| row.late == late).collect();
            if !rows.is_empty() {
                let write = Write::rows(vec![Rows::inserts(to_batch(query, &rows)?)]);
                staged.push(table.stage(transaction, write)?);
            }
        }
        Ok(staged)
    }
}

fn open_table(store: &Store, name: &str) -> Result<Arc<Relation>> {
    let key = format!("system/{name}");
    if let Some(id) = read(store, &key)? {
        return Relation::open(store, id, name, schema(), Shape::Log).map(Arc::new);
    }
    let table = Relation::create(store, name, schema(), Shape::Log)?;
    let mut transaction = Transaction::default();
    table.register(&mut transaction, 0)?;
    transaction.put(key, postcard::to_stdvec(&table.id())?);
    store.commit(transaction)?;
    Ok(Arc::new(table))
}

fn schema() -> SchemaRef {
    let text =
        ["query", "position", "reason", "row"].map(|name| Field::new(name, DataType::Utf8, true));
    let raw = Field::new("raw", DataType::Binary, true);
    Arc::new(Schema::new(
        text.into_iter().chain([raw]).collect::<Vec<_>>(),
    ))
}

fn to_batch(query: &str, rows: &[&SetAsideRow]) -> Result<RecordBatch> {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(rows.iter().map(|_| query))),
        Arc::new(StringArray::from_iter_values(
            rows.iter().map(|row| &row.position),
        )),
        Arc::new(StringArray::from_iter_values(
            rows.iter().map(|row| &row.reason),
        )),
        Arc::new(StringArray::from_iter(
            rows.iter().map(|row| row.row.as_ref()),
        )),
        Arc::new(BinaryArray::from_iter(
            rows.iter().map(|row| row.raw.as_ref()),
        )),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}
