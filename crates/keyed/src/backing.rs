//! What lies behind the cache: the changes that go down to it and the reads that come back.

/// The due time of an entry that no clock frees.
pub const NEVER: i64 = i64::MAX;

/// A read or write of stored state failed.
#[derive(Debug, thiserror::Error)]
pub enum BackingError {
    #[error("{0}")]
    Lasting(String),
    /// Such as a full disk.
    #[error("{0}")]
    Passing(String),
}

/// Durable keyed state, shared by all workers of one operator. Each key has one writer.
pub trait Backing: Send + Sync {
    /// Whether nothing has ever been written.
    fn is_empty(&self) -> bool;

    /// Records changes under `epoch`. Reads see them at once, and later writes win.
    fn write(&self, epoch: u64, delta: Delta) -> Result<(), BackingError>;

    /// As `write`, for many changes to distinct keys. It is quicker if they come in key order.
    fn write_sorted(
        &self,
        epoch: u64,
        mut deltas: &mut dyn Iterator<Item = Delta>,
    ) -> Result<(), BackingError> {
        (&mut deltas).try_for_each(|delta| self.write(epoch, delta))
    }

    /// Calls `found` with the index and value of each key that exists.
    fn get(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<(), BackingError>;

    /// Calls `found` with each key that is due in `(after, until]`. It may also name keys twice,
    /// and keys that have since changed or gone. It may leave out those before `from`, and those
    /// after one for which `found` returned false.
    fn due(
        &self,
        after: i64,
        until: i64,
        from: &[u8],
        found: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<(), BackingError>;

    /// Calls `found` with every key and value.
    fn scan(&self, found: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), BackingError>;
}

/// One changed key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub key: &'a [u8],
    /// `None` deletes the key.
    pub value: Option<&'a [u8]>,
    pub due: i64,
}

/// Changes in the order they were made; the last one to a key wins.
#[derive(Default)]
pub struct Delta {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    fresh_bytes: usize,
}

struct Entry {
    start: usize,
    key_end: usize,
    value_end: Option<usize>,
    due: i64,
}

impl Delta {
    /// An empty delta that takes a little more than `other` holds before it must grow.
    pub(crate) fn with_room_of(other: &Self) -> Self {
        Self {
            bytes: Vec::with_capacity(other.bytes.len() / 8 * 9),
            entries: Vec::with_capacity(other.entries.len() / 8 * 9),
            fresh_bytes: 0,
        }
    }

    /// Sets `key` to the bytes that `write_value` appends.
    pub fn put(&mut self, key: &[u8], due: i64, write_value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        write_value(&mut self.bytes);
        self.entries.push(Entry {
            start,
            key_end: start + key.len(),
            value_end: Some(self.bytes.len()),
            due,
        });
    }

    /// Notes that the backing has no value for the key that was last put.
    pub fn mark_fresh(&mut self) {
        self.fresh_bytes += self
            .entries
            .last()
            .map_or(0, |last| self.bytes.len() - last.start);
    }

    /// The size of the keys and values that are known to replace nothing.
    pub fn fresh_bytes(&self) -> usize {
        self.fresh_bytes
    }

    pub fn delete(&mut self, key: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        self.entries.push(Entry {
            start,
            key_end: self.bytes.len(),
            value_end: None,
            due: NEVER,
        });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that these changes hold.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Change<'_> {
        let entry = &self.entries[index];
        Change {
            key: &self.bytes[entry.start..entry.key_end],
            value: entry.value_end.map(|end| &self.bytes[entry.key_end..end]),
            due: entry.due,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}
