//! A whole table, as one statement's snapshot. A thread fetches text, and workers decode it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use arrow::datatypes::SchemaRef;

use super::decode::decode;
use super::{Readable, projected};
use crate::database::DatabaseTable;
use crate::database::session::Cells;
use crate::{
    Chunk, ConnectorError, Decoded, Limit, Original, Partition, PartitionId, PartitionState,
    Position, Result, Source, SourceRequest,
};

const PORTIONS_AHEAD: usize = 4;

pub struct Scan {
    table: Arc<DatabaseTable>,
    schema: SchemaRef,
    /// `None` follows the last portion.
    portions: Receiver<Result<Option<Cells>>>,
    rows_read: usize,
    has_ended: bool,
}

impl Scan {
    pub(in crate::database) fn start(
        table: Arc<DatabaseTable>,
        request: SourceRequest,
    ) -> Result<Self> {
        let mut session = table.connect()?;
        let readable = Readable::find(&table, &mut *session).map_err(|fault| table.error(fault))?;
        let select = readable.select(&table, &request.projection);
        let (sender, portions) = sync_channel(PORTIONS_AHEAD);
        let scan = Self {
            table: table.clone(),
            schema: projected(&table, &request.projection),
            portions,
            rows_read: 0,
            has_ended: false,
        };
        let fetch = move || {
            let send = |portion| sender.send(portion).map(|()| (request.wake)()).is_ok();
            let ending = session.query(&select, &mut |cells| send(Ok(Some(cells))));
            send(ending.map(|()| None).map_err(|fault| table.error(fault)));
        };
        let thread = std::thread::Builder::new()
            .name("database-scan".into())
            .spawn(fetch);
        thread.map_err(|error| {
            ConnectorError::Unavailable(format!("cannot start a thread: {error}"))
        })?;
        Ok(scan)
    }
}

impl Source for Scan {
    fn poll(&mut self, limit: &Limit) -> Result<Vec<Arc<dyn Chunk>>> {
        let (mut chunks, mut bytes) = (Vec::<Arc<dyn Chunk>>::new(), 0);
        while bytes < limit.bytes && !self.has_ended {
            let portion = match self.portions.try_recv() {
                Ok(portion) => portion?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    return Err(self.table.invalid("its reader has stopped"));
                }
            };
            self.has_ended = portion.is_none();
            if let Some(cells) = portion.filter(|cells| cells.rows() > 0) {
                let rows_before = self.rows_read;
                (self.rows_read, bytes) = (rows_before + cells.rows(), bytes + cells.size());
                let (table, schema) = (self.table.clone(), self.schema.clone());
                chunks.push(Arc::new(Portion {
                    table,
                    schema,
                    cells,
                    rows_before,
                }));
            }
        }
        Ok(chunks)
    }

    fn partitions(&self) -> Vec<Partition> {
        let whole = Partition {
            id: 0,
            name: self.table.address.to_string().into(),
            state: PartitionState::Finite,
        };
        Vec::from_iter((!self.has_ended).then_some(whole))
    }

    fn mark(&mut self) -> Result<()> {
        Ok(())
    }

    fn reached_mark(&self) -> bool {
        self.has_ended
    }

    fn position(&self) -> Position {
        Position::new()
    }

    fn is_resumable(&self) -> bool {
        false
    }

    fn lag(&self) -> Option<u64> {
        None
    }
}

struct Portion {
    table: Arc<DatabaseTable>,
    schema: SchemaRef,
    cells: Cells,
    rows_before: usize,
}

impl Portion {
    fn original(&self, row: usize) -> Original {
        Original {
            position: format!("{}, row {}", self.table.owner, self.rows_before + row + 1),
            raw: None,
            row: None,
        }
    }
}

impl Chunk for Portion {
    fn partition(&self) -> PartitionId {
        0
    }

    fn bytes(&self) -> usize {
        self.cells.size()
    }

    fn decode(&self) -> Result<Decoded> {
        let (batch, faults) = decode(&self.table, &self.schema, &self.cells)?;
        let malformed = faults
            .into_iter()
            .map(|(row, cause)| (self.original(row), cause));
        Ok(Decoded {
            batch,
            diffs: None,
            malformed: malformed.collect(),
            skipped: 0,
        })
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        let (_, faults) = decode(&self.table, &self.schema, &self.cells)?;
        let decoded: Vec<_> = (0..self.cells.rows())
            .filter(|row| !faults.contains_key(row))
            .collect();
        Ok(rows
            .iter()
            .map(|&row| self.original(decoded[row as usize]))
            .collect())
    }
}
