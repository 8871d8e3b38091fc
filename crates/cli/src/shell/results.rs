//! Runs one statement and prints what comes of it.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::TryStreamExt;
use rillway_engine::Event;
use rillway_sql::{Emit, EmitMode, Show, Statement, parse, quote_name};

use super::Shell;
use crate::client::{Client, Reply};
use crate::output::{self, Format, LiveTable, Printer, say, show_progress};

/// How long the REPL waits in silence before it asks why.
const SILENCE: Duration = Duration::from_secs(4);
/// Only a short statement is parsed here as well as by the engine.
const PARSED_BYTES: usize = 64 << 10;

impl Shell {
    pub(super) async fn statement(&mut self, sql: &str) -> Result<()> {
        let parsed = (sql.len() < PARSED_BYTES)
            .then(|| parse(sql).ok())
            .flatten();
        let awaited = match &parsed {
            Some(
                Statement::Subscribe { name, .. }
                | Statement::Await(name)
                | Statement::Flush(Some(name)),
            ) => self.screen.map(|_| name.as_str()),
            _ => None,
        };
        let (client, heard) = (self.client.clone(), Cell::new(Instant::now()));
        tokio::select! {
            result = self.execute(sql, parsed.as_ref(), &heard) => result,
            never = explain_silence(&client, awaited, &heard) => match never {},
            never = show_progress(async || client.progress().await) => match never {},
        }
    }

    async fn execute(
        &mut self,
        sql: &str,
        parsed: Option<&Statement>,
        heard: &Cell<Instant>,
    ) -> Result<()> {
        self.streaming = false;
        let mut reply = self.client.execute(sql).await?;
        self.streaming = reply.streaming;
        let format = if self.expanded {
            Format::Expanded
        } else {
            self.format
        };
        let layout = match format {
            Format::Table => Layout::of(parsed),
            _ => Layout::Rows,
        };
        let live = match (format, self.screen, &self.redirect) {
            (Format::Table, Some(screen), None) => {
                LiveTable::on(screen, &reply.schema, reply.timezone)
            }
            _ => None,
        };
        let is_counted = self.screen.is_some() && layout == Layout::Rows && live.is_none();
        let mut stdout = output::stdout();
        let out = self.redirect.as_mut().unwrap_or(&mut stdout);
        let shown = async {
            match live {
                Some(live) => redraw(&mut reply, live).await.map(|()| 0),
                None => print(&mut reply, format, layout, out, heard).await,
            }
        };
        let rows = tokio::select! {
            rows = shown => rows?,
            failure = self.client.query_failure(), if self.streaming => return Err(failure),
        };
        self.streaming = false;
        match reply.tag {
            Some(tag) => say(tag),
            None if is_counted => {
                say(format_args!(
                    "({rows} row{})",
                    if rows == 1 { "" } else { "s" }
                ));
            }
            None => {}
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Rows,
    /// Each batch is the whole result.
    TablePerBatch,
    /// Text to be read, such as a plan.
    Prose,
}

impl Layout {
    fn of(statement: Option<&Statement>) -> Self {
        match statement {
            Some(Statement::Select {
                emit:
                    Some(Emit {
                        mode: EmitMode::Complete,
                        ..
                    }),
                ..
            }) => Self::TablePerBatch,
            Some(
                Statement::Explain { .. }
                | Statement::ExplainObject { .. }
                | Statement::Why(_)
                | Statement::Show(Show::Create(_)),
            ) => Self::Prose,
            _ => Self::Rows,
        }
    }
}

/// Prints a result as it comes, and gives the number of its rows.
async fn print(
    reply: &mut Reply,
    format: Format,
    layout: Layout,
    out: &mut dyn Write,
    heard: &Cell<Instant>,
) -> Result<u64> {
    let mut printer = Printer::new(format, reply.schema.clone(), reply.timezone);
    loop {
        let event = match next_event(reply).await {
            Ok(Some(event)) => event,
            Ok(None) => break,
            Err(error) => return printer.flush(out).map_err(Into::into).and(Err(error)),
        };
        match event {
            Event::Rows(rows) if layout == Layout::Prose => printer.prose(&rows, out)?,
            Event::Rows(rows) => {
                heard.set(Instant::now());
                printer.push(&rows, out)?;
            }
            Event::EndOfBatch(_) if layout == Layout::TablePerBatch => {
                printer.finish(out)?;
                printer.repeat_header();
                out.write_all(b"\n").and_then(|()| out.flush())?;
            }
            Event::EndOfBatch(_) => printer.flush(out)?,
            Event::Notice(notice) => say(format_args!("notice: {notice}")),
        }
    }
    if layout == Layout::Rows && !reply.schema.fields().is_empty() {
        printer.finish(out)?;
    }
    Ok(printer.rows())
}

async fn redraw(reply: &mut Reply, mut table: LiveTable) -> Result<()> {
    while let Some(event) = next_event(reply).await? {
        match event {
            Event::Rows(rows) => table.push(&rows)?,
            Event::EndOfBatch(_) => table.end_batch()?,
            Event::Notice(notice) => say(format_args!("notice: {notice}")),
        }
    }
    Ok(())
}

async fn next_event(reply: &mut Reply) -> Result<Option<Event>> {
    // A result that is always ready would keep Ctrl-C from being seen.
    tokio::task::yield_now().await;
    reply.events.try_next().await
}

/// Prints `WHY name` once, the first time that no row has come for a few seconds.
async fn explain_silence(client: &Client, name: Option<&str>, heard: &Cell<Instant>) -> Infallible {
    if let Some(name) = name {
        while let Some(rest) = SILENCE.checked_sub(heard.get().elapsed()) {
            tokio::time::sleep(rest).await;
        }
        let sentences = client.strings(&format!("WHY {}", quote_name(name))).await;
        for sentence in sentences.iter().flatten() {
            say(format_args!("notice: {sentence}"));
        }
    }
    std::future::pending().await
}
