//! Runs statements and backslash commands, for scripts and for the REPL.

mod backslash;
mod copy;
mod excerpt;
mod input;
mod results;

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, anyhow};
use rillway_sql::{Piece, split};

use crate::client::Client;
use crate::output::{self, Format, Screen, say};
pub use backslash::COMMANDS;
pub use input::{Script, command_line};

pub struct Shell {
    client: Client,
    format: Format,
    expanded: bool,
    timing: bool,
    /// Where `\o` sends rows.
    redirect: Option<Box<dyn Write>>,
    /// Set in the REPL.
    screen: Option<Screen>,
    /// How many scripts are being run, one inside another.
    depth: usize,
    streaming: bool,
    quit: bool,
}

impl Shell {
    pub fn new(client: Client, format: Format) -> Self {
        Self {
            client,
            format,
            expanded: false,
            timing: false,
            redirect: None,
            screen: None,
            depth: 0,
            streaming: false,
            quit: false,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the last statement to start was a stream that has not ended.
    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    pub fn has_quit(&self) -> bool {
        self.quit
    }

    /// Runs what was typed at the REPL.
    pub async fn run_typed(&mut self, text: String, screen: Screen) -> Result<()> {
        (self.screen, self.depth) = (Some(screen), 0);
        self.run(Script::from_text(text)).await
    }

    /// Stops at the first failure.
    pub async fn run(&mut self, mut script: Script) -> Result<()> {
        while !self.quit
            && let Some(chunk) = script.next().await?
        {
            if let Some(command) = command_line(&chunk.text) {
                let line = chunk.first_line + chunk.text.trim_end().matches('\n').count() as u64;
                let result = Box::pin(self.backslash(command)).await;
                result.map_err(|error| placed(error, |message| script.prefix(line) + message))?;
                continue;
            }
            for piece in split(&chunk.text) {
                let result = self.timed(piece.text).await;
                let piece = Piece {
                    line: piece.line + chunk.first_line - 1,
                    ..piece
                };
                result.map_err(|error| {
                    placed(error, |message| excerpt::point(message, &piece, &script))
                })?;
            }
        }
        Ok(())
    }

    async fn timed(&mut self, sql: &str) -> Result<()> {
        let start = Instant::now();
        self.statement(sql).await?;
        if self.timing {
            say(format_args!(
                "Time: {:.3} ms",
                start.elapsed().as_secs_f64() * 1e3
            ));
        }
        Ok(())
    }
}

fn placed(error: anyhow::Error, place: impl FnOnce(&str) -> String) -> anyhow::Error {
    match output::is_closed_pipe(&error) {
        true => error,
        false => anyhow!(place(&output::describe(&error))),
    }
}
