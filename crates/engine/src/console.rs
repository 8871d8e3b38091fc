//! Carries what console sinks write to whoever owns the terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

const QUEUED_BATCHES: usize = 4;

pub struct ConsoleBatch {
    pub query: String,
    pub batch: u64,
    pub rows: RecordBatch,
    /// To be dropped once the rows are printed. Until then they cannot be committed.
    pub unprinted: oneshot::Sender<()>,
}

pub(crate) struct Console {
    sender: mpsc::Sender<ConsoleBatch>,
    receiver: Mutex<Option<mpsc::Receiver<ConsoleBatch>>>,
}

impl Console {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
        Self {
            sender,
            receiver: Mutex::new(Some(receiver)),
        }
    }

    /// Only the first caller gets anything.
    pub fn take(&self) -> mpsc::Receiver<ConsoleBatch> {
        self.receiver
            .lock()
            .take()
            .unwrap_or_else(|| mpsc::channel(1).1)
    }

    /// Blocks until the rows are printed.
    pub fn writer(&self, query: &str) -> Arc<dyn Fn(RecordBatch) + Send + Sync> {
        let (sender, query, batches) = (self.sender.clone(), query.to_owned(), AtomicU64::new(1));
        Arc::new(move |rows| {
            let batch = batches.fetch_add(1, Ordering::Relaxed);
            let (unprinted, printed) = oneshot::channel();
            sender
                .blocking_send(ConsoleBatch {
                    query: query.clone(),
                    batch,
                    rows,
                    unprinted,
                })
                .ok();
            printed.blocking_recv().ok();
        })
    }
}
