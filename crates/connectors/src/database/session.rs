//! One connection to a database, as blocking calls.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use arrow::datatypes::FieldRef;
use bytes::Bytes;

use super::tls;
use crate::io::block_on;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent connection is probed after this long.
pub const KEEPALIVE: Duration = Duration::from_secs(15);
/// A longer wait for a lock is an outage, so that it shows and the query can be stopped.
pub const LOCK_TIMEOUT_SECONDS: u32 = 10;

const PORTION_BYTES: usize = 1 << 20;
const MESSAGE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A later try may succeed. The session is of no more use.
    Outage,
    /// A value in the statement is to blame.
    Value,
    NoTable,
    /// The server or the table takes `INSERT`, but no bulk load.
    NoBulkLoad,
    Refused,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

pub type Answer<T> = Result<T, Fault>;

impl Fault {
    pub fn new(kind: FaultKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(FaultKind::Refused, message)
    }

    pub fn of_tls(cause: impl Display) -> Self {
        Self::refused(format!("TLS failed: {cause}. {}", tls::REMEDY))
    }

    pub fn of_io(error: &io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(cause @ rustls::Error::InvalidCertificate(_)) => Self::of_tls(cause),
            Some(cause @ rustls::Error::AlertReceived(_)) => {
                Self::refused(cause).within("TLS failed")
            }
            _ => Self::new(FaultKind::Outage, error),
        }
    }

    pub fn within(self, context: impl Display) -> Self {
        Self::new(self.kind, format!("{context}: {}", self.message))
    }
}

pub trait Session: Send {
    /// Returns how many rows the last statement changed.
    fn execute(&mut self, sql: &str) -> Answer<u64>;

    /// Runs a bulk-load statement on tab-separated lines.
    fn load(&mut self, sql: &str, lines: Bytes) -> Answer<()>;

    /// The columns of a table or subquery, each with the type that holds it best.
    fn describe(&mut self, relation: &str) -> Answer<Vec<FieldRef>>;

    /// Hands over the result a portion at a time, for as long as `take` returns true.
    /// A session whose result was cut short is of no more use.
    fn query(&mut self, sql: &str, take: &mut dyn FnMut(Cells) -> bool) -> Answer<()>;

    /// A small result, with NULL as empty text.
    fn rows(&mut self, sql: &str) -> Answer<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.query(sql, &mut |cells| {
            let text = |row, column| String::from_utf8_lossy(cells.get(row, column).unwrap_or(b""));
            let row = |row| {
                (0..cells.width())
                    .map(|column| text(row, column).into())
                    .collect()
            };
            rows.extend((0..cells.rows()).map(row));
            true
        })?;
        Ok(rows)
    }
}

/// Rows of a result, as the text that the server sent.
#[derive(Default)]
pub struct Cells {
    bytes: Vec<u8>,
    /// Row by row: where each cell ends, and whether it has a value.
    ends: Vec<(usize, bool)>,
    rows: usize,
    width: usize,
}

impl Cells {
    /// Returns the rows so far once they make a portion.
    pub fn push<'a>(
        &mut self,
        row: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
    ) -> Option<Self> {
        (self.rows, self.width) = (self.rows + 1, row.len());
        for cell in row {
            self.bytes.extend_from_slice(cell.unwrap_or_default());
            self.ends.push((self.bytes.len(), cell.is_some()));
        }
        (self.size() >= PORTION_BYTES).then(|| std::mem::take(self))
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }

    pub fn get(&self, row: usize, column: usize) -> Option<&[u8]> {
        let index = row * self.width + column;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0);
        let (end, has_value) = self.ends[index];
        has_value.then(|| &self.bytes[start..end])
    }
}

/// `lines` in pieces that any server's packet limit allows.
pub fn messages(lines: Bytes) -> impl Iterator<Item = Bytes> + Send + Sync {
    let starts = (0..lines.len()).step_by(MESSAGE_BYTES);
    starts.map(move |start| lines.slice(start..lines.len().min(start + MESSAGE_BYTES)))
}

/// Gives up on a call that has no answer within `limit`.
pub async fn within<T, E: Into<Fault>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Answer<T> {
    match tokio::time::timeout(limit, call).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(Fault::new(
            FaultKind::Outage,
            format!("no answer within {} s", limit.as_secs()),
        )),
    }
}

pub fn wait<T, E: Into<Fault>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Answer<T> {
    block_on(within(limit, call))
}
