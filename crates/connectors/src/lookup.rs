//! Reading by key: a table that a join asks for the rows of a stream's keys.

use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};

use crate::Result;

pub trait Lookup: Send + Sync {
    /// How long an answer may be used again.
    fn cache_ttl(&self) -> Duration;

    /// The `projection` of the rows that hold one of the keys, each once, and perhaps of others.
    /// `keys` pairs columns of the table with values, none of them NULL. With no key columns, every
    /// row is given.
    fn fetch(&self, projection: &[usize], keys: &[(usize, ArrayRef)]) -> Result<RecordBatch>;
}
