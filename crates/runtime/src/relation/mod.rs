//! Inner tables, materialized views and sinkless queries: a log of numbered batches and, where
//! rows can be retracted, a snapshot of the present ones.

mod cursor;
mod fold;
mod layout;
pub(crate) mod part;
mod present;
mod source;
mod write;

use std::sync::{Arc, Weak};

use arrow::datatypes::{FieldRef, SchemaRef};
pub use cursor::{Cursor, Part, Portion};
use layout::Layout;
use parking_lot::Mutex;
pub use present::Lookup;
use rillway_connectors::{Position, Waker};
use rillway_operators::NO_WATERMARK;
use rillway_state::{Log, Store, Table, TableSnapshot, Transaction};
use serde::{Deserialize, Serialize};
pub use write::{Staged, Write};

use crate::checkpoint::read;
use crate::{Failure, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The log is the content.
    Log,
    /// A log whose batches wait to be acknowledged, and hold their writer back.
    Outbox,
    /// One row for each value of these columns.
    Keyed(Vec<usize>),
    /// Rows come and go by their diffs. They are stored in the order of the `leading` columns.
    Multiset { leading: Vec<usize> },
}

impl Shape {
    /// For a view, with its key if one is known. People look up an id more often than a time.
    pub fn of_view(schema: &SchemaRef, key: Option<Vec<usize>>) -> Self {
        let mut leading = key.unwrap_or_else(|| (0..schema.fields().len()).collect());
        leading.sort_by_key(|&column| {
            let data_type = schema.field(column).data_type();
            let is_inexact = data_type.is_nested() || data_type.is_floating();
            (is_inexact, data_type.is_temporal(), column)
        });
        leading.dedup();
        Self::Multiset { leading }
    }
}

/// Invariant: the log holds exactly the batches in `(trimmed, last]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Head {
    /// The number of the empty relation, above any that its name has had before.
    pub first: u64,
    pub trimmed: u64,
    pub last: u64,
    pub watermark: i64,
}

#[derive(Clone)]
pub struct Relation {
    store: Store,
    id: u64,
    name: String,
    schema: SchemaRef,
    shape: Shape,
    layout: Layout,
    log: Log,
    /// Held from staging a write until it is published. The first write opens the snapshot's table.
    writer: Arc<Mutex<Option<Table>>>,
    published: Arc<Mutex<Published>>,
}

struct Published {
    head: Head,
    /// The rows as of `head`, while the store may already have those of the next batch.
    before_write: Option<TableSnapshot>,
    /// Why it can no longer be read or written.
    closed: Option<String>,
    wakers: Vec<Weak<dyn Fn() + Send + Sync>>,
}

impl Published {
    fn open_head(&self) -> Result<Head> {
        (self.closed.clone()).map_or(Ok(self.head), |closed| Err(Failure::Fatal(closed)))
    }
}

impl Relation {
    /// An empty relation, to be registered before it is used.
    pub fn create(store: &Store, name: &str, schema: SchemaRef, shape: Shape) -> Result<Self> {
        let head = Head {
            first: 0,
            trimmed: 0,
            last: 0,
            watermark: NO_WATERMARK,
        };
        Self::new(store, store.next_id()?, name, schema, shape, head)
    }

    pub fn open(
        store: &Store,
        id: u64,
        name: &str,
        schema: SchemaRef,
        mut shape: Shape,
    ) -> Result<Self> {
        if let Shape::Multiset { leading } = &mut shape {
            *leading = read(store, &leading_key(id))?.unwrap_or_default();
        }
        Self::new(store, id, name, schema, shape, load_head(store, id)?)
    }

    fn new(
        store: &Store,
        id: u64,
        name: &str,
        schema: SchemaRef,
        shape: Shape,
        head: Head,
    ) -> Result<Self> {
        Ok(Self {
            store: store.clone(),
            id,
            name: name.to_owned(),
            layout: Layout::new(&schema, &shape),
            schema,
            shape,
            log: store.log(id)?,
            writer: Arc::default(),
            published: Arc::new(Mutex::new(Published {
                head,
                before_write: None,
                closed: None,
                wakers: Vec::new(),
            })),
        })
    }

    /// Stores a new relation, whose batch numbers start above `floor`.
    pub fn register(&self, transaction: &mut Transaction, floor: u64) -> Result<()> {
        let head = &mut self.published.lock().head;
        let first = floor + 1;
        *head = Head {
            first,
            trimmed: first,
            last: first,
            ..*head
        };
        transaction.put(head_key(self.id), postcard::to_stdvec(head)?);
        if let Shape::Multiset { leading } = &self.shape {
            transaction.put(leading_key(self.id), postcard::to_stdvec(leading)?);
        }
        Ok(())
    }

    /// Removes a relation, and returns its last batch number.
    pub fn discard(store: &Store, transaction: &mut Transaction, id: u64) -> Result<u64> {
        transaction.delete(head_key(id));
        transaction.delete(leading_key(id));
        transaction.drop_log(id);
        transaction.drop_table(id);
        Ok(load_head(store, id)?.last)
    }

    /// The same rows under a new definition, if they can be read that way.
    pub fn redefined(&self, schema: &SchemaRef, shape: &Shape) -> Option<Self> {
        let old = self.schema.fields();
        let fits = |new: &FieldRef| match old
            .iter()
            .find(|old| old.name().eq_ignore_ascii_case(new.name()))
        {
            Some(old) => {
                old.data_type() == new.data_type() && (new.is_nullable() || !old.is_nullable())
            }
            None => new.is_nullable(),
        };
        let readable = if self.is_changing() {
            *schema == self.schema
        } else {
            schema.fields().iter().all(fits)
        };
        let same_shape = match (shape, &self.shape) {
            (Shape::Multiset { .. }, Shape::Multiset { .. }) => true,
            (new, old) => new == old,
        };
        (readable && same_shape).then(|| Self {
            schema: schema.clone(),
            layout: Layout::new(schema, &self.shape),
            ..self.clone()
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.shape, Shape::Keyed(_) | Shape::Multiset { .. })
    }

    pub fn head(&self) -> Head {
        self.published.lock().head
    }

    /// Waits for a write in progress. Later reads and writes fail, saying that it `happened`.
    pub fn close(&self, happened: &str) {
        let _writer = self.writer.lock();
        self.update(|published| published.closed = Some(format!("\"{}\" {happened}", self.name)));
    }

    /// Undoes `close`.
    pub fn reopen(&self) {
        self.update(|published| published.closed = None);
    }

    /// Calls `waker` after each change, for as long as the caller holds it.
    pub fn watch(&self, waker: &Waker) {
        let wakers = &mut self.published.lock().wakers;
        wakers.retain(|waker| waker.strong_count() > 0);
        wakers.push(Arc::downgrade(waker));
    }

    /// The last batch written before `time`.
    pub fn last_written_before(&self, time: i64) -> Option<u64> {
        self.log.last_written_before(time)
    }

    /// The position of a reader that has had every batch up to this one, or nothing yet.
    pub fn position_after(batch: Option<u64>) -> Position {
        batch.map_or_else(Vec::new, |batch| batch.to_be_bytes().to_vec())
    }

    /// A reader at this position needs only the batches after the one returned.
    pub fn batch_at(position: &[u8]) -> Option<u64> {
        position.first_chunk().copied().map(u64::from_be_bytes)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.shape == Shape::Outbox && self.log.bytes() >= MAX_UNACKNOWLEDGED_BYTES
    }

    fn open_head(&self) -> Result<Head> {
        self.published.lock().open_head()
    }

    /// Waits for no write.
    fn snapshot(&self) -> Result<(TableSnapshot, Head)> {
        let published = self.published.lock();
        let held = published.before_write.clone();
        let snapshot = held.unwrap_or_else(|| self.store.snapshot(self.id));
        Ok((snapshot, published.open_head()?))
    }

    fn update(&self, change: impl FnOnce(&mut Published)) {
        let mut published = self.published.lock();
        change(&mut published);
        let wakers: Vec<_> = published.wakers.iter().filter_map(Weak::upgrade).collect();
        drop(published);
        wakers.iter().for_each(|wake| wake());
    }
}

const MAX_UNACKNOWLEDGED_BYTES: u64 = 256 << 20;

fn leading_key(id: u64) -> String {
    format!("leading/{id}")
}

fn head_key(id: u64) -> String {
    format!("head/{id}")
}

fn load_head(store: &Store, id: u64) -> Result<Head> {
    read(store, &head_key(id))?
        .ok_or_else(|| Failure::Fatal("its rows are missing from the store".into()))
}
