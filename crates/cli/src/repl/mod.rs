//! The interactive shell.

mod helper;

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use rillway_sql::redact;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::output::{self, Screen, say};
use crate::shell::Shell;
use helper::SqlHelper;

const PROMPT: &str = "rillway> ";
const HISTORY_ENTRIES: usize = 2000;
const DEFAULT_SCREEN_ROWS: usize = 24;

pub async fn run(mut shell: Shell, address: &str) -> Result<()> {
    let config = Config::builder()
        .max_history_size(HISTORY_ENTRIES)?
        .completion_type(CompletionType::List)
        .build();
    let mut editor: Editor<SqlHelper, FileHistory> = Editor::with_config(config)?;
    editor.set_helper(Some(SqlHelper::new(shell.client().clone())));
    // The REPL works without a history file, so one that is missing or read-only is passed over.
    let history = history_path();
    if let Some(path) = &history {
        _ = editor.load_history(path);
    }
    say(format_args!(
        "rillway {} at {address}. Type \\? for help.",
        env!("CARGO_PKG_VERSION")
    ));
    while !shell.has_quit() {
        let text = match tokio::task::block_in_place(|| editor.readline(PROMPT)) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        if editor.add_history_entry(redact(text.trim()))?
            && let Some(path) = &history
        {
            _ = editor.append_history(path);
        }
        let rows = editor
            .dimensions()
            .map_or(DEFAULT_SCREEN_ROWS, |(_, rows)| rows.into());
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => say("\nStopped."),
            result = shell.run_typed(text, Screen { rows }) => match result {
                Err(error) if output::is_closed_pipe(&error) => return Err(error),
                Err(error) => output::report(&error),
                Ok(()) => {}
            },
        }
    }
    Ok(())
}

fn history_path() -> Option<PathBuf> {
    let in_home = || Some(env::home_dir()?.join(".rillway_history"));
    env::var_os("RILLWAY_HISTORY")
        .map(PathBuf::from)
        .or_else(in_home)
}
