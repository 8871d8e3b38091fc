//! Runs one statement and prints what comes of it.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use rillway_engine::Event;
use rillway_sql::{Emit, EmitMode, Show, Statement, parse, quote_name};

use super::Shell;
use super::live::LiveTable;
use crate::client::{Client, Reply};
use crate::output::{self, Format, Printer, say};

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
        let (client, heard) = (self.client.clone(), Cell::new(false));
        tokio::select! {
            result = self.execute(sql, parsed.as_ref(), &heard) => result,
            never = explain_silence(&client, awaited, &heard) => match never {},
        }
    }

    async fn execute(
        &mut self,
        sql: &str,
        parsed: Option<&Statement>,
        heard: &Cell<bool>,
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
        let mut stdout = output::stdout();
        let mut live = match (layout, self.screen, &self.redirect) {
            (Layout::TablePerBatch, Some(screen), None) => LiveTable::on(screen),
            _ => None,
        };
        let out: &mut dyn Write = match (&mut live, &mut self.redirect) {
            (Some(live), _) => live,
            (None, Some(file)) => file,
            (None, None) => &mut stdout,
        };
        let rows = tokio::select! {
            rows = print(&mut reply, format, layout, out, heard) => rows?,
            failure = self.client.query_failure(), if self.streaming => return Err(failure),
        };
        self.streaming = false;
        match reply.tag {
            Some(tag) => say(tag),
            None if self.screen.is_some() && layout == Layout::Rows => {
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
    heard: &Cell<bool>,
) -> Result<u64> {
    let mut printer = Printer::new(format, reply.schema.clone(), reply.timezone);
    loop {
        let event = match reply.events.try_next().await {
            Ok(Some(event)) => event,
            Ok(None) => break,
            Err(error) => return printer.flush(out).map_err(Into::into).and(Err(error)),
        };
        match event {
            Event::Rows(rows) if layout == Layout::Prose => printer.prose(&rows, out)?,
            Event::Rows(rows) => {
                heard.set(heard.get() || rows.num_rows() > 0);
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
        // A result that is always ready would keep Ctrl-C from being seen.
        tokio::task::yield_now().await;
    }
    if layout == Layout::Rows && !reply.schema.fields().is_empty() {
        printer.finish(out)?;
    }
    Ok(printer.rows())
}

/// Prints `WHY name` once, if no row has come in the first few seconds.
async fn explain_silence(client: &Client, name: Option<&str>, heard: &Cell<bool>) -> Infallible {
    if let Some(name) = name {
        tokio::time::sleep(SILENCE).await;
        if !heard.get() {
            let sentences = client.strings(&format!("WHY {}", quote_name(name))).await;
            sentences
                .iter()
                .flatten()
                .for_each(|sentence| say(format_args!("notice: {sentence}")));
        }
    }
    std::future::pending().await
}
