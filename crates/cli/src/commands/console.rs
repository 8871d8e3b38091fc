//! Prints what `console` sinks write.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::Result;
use rillway_engine::{ConsoleBatch, Engine, Session};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::output::{self, Format, Printer, say};

pub struct Console {
    finish: oneshot::Sender<()>,
    failure: mpsc::Receiver<anyhow::Error>,
    printing: JoinHandle<()>,
}

impl Console {
    /// Prints on a thread of its own, since stdout can block. Times are in the zone of `session`.
    pub fn start(engine: &Engine, session: Session, format: Format) -> Self {
        let mut batches = engine.console();
        let (finish, mut finished) = oneshot::channel();
        let (failed, failure) = mpsc::channel(1);
        let printing = tokio::task::spawn_blocking(move || {
            let mut next = async || {
                tokio::select! {
                    biased;
                    batch = batches.recv() => batch,
                    _ = &mut finished => None,
                }
            };
            let mut printers = HashMap::new();
            while let Some(batch) = Handle::current().block_on(next()) {
                if let Err(error) = print(batch, &mut printers, &session, format) {
                    _ = failed.try_send(error);
                }
            }
        });
        Self {
            finish,
            failure,
            printing,
        }
    }

    /// Completes if printing fails.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.failure.recv().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    /// Prints what is still waiting.
    pub async fn finish(self) {
        drop(self.finish);
        _ = self.printing.await;
    }
}

fn print(
    ConsoleBatch {
        query,
        batch,
        rows,
        unprinted: _unprinted,
    }: ConsoleBatch,
    printers: &mut HashMap<String, Printer>,
    session: &Session,
    format: Format,
) -> Result<()> {
    let out = &mut output::stdout();
    let new_printer = || Printer::new(format, rows.schema(), session.timezone());
    let printer = match printers.entry(query.clone()) {
        Entry::Occupied(known) if known.get().schema() == rows.schema_ref() => known.into_mut(),
        entry => entry.insert_entry(new_printer()).into_mut(),
    };
    if format == Format::Table {
        say(format_args!("-- {query}, batch {batch}"));
        printer.repeat_header();
    }
    printer.push(&rows, out)?;
    Ok(printer.flush(out)?)
}
