//! The foot of the terminal: a live table and a progress line, kept below whatever scrolls.
//!
//! Invariant: the cursor is at the start of the row under the table, where the progress line is.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

const UP: &str = "\x1b[A";
const ERASE_BELOW: &str = "\r\x1b[J";
// With wrapping off each line takes one row, however narrow the window is.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

static FOOTER: Mutex<Footer> = Mutex::new(Footer {
    table: String::new(),
    progress: String::new(),
});

struct Footer {
    /// Whole lines, for stdout.
    table: String,
    /// Part of a line, for stderr.
    progress: String,
}

impl Footer {
    fn erase_table(&self) -> String {
        UP.repeat(self.table.lines().count()) + ERASE_BELOW
    }

    fn draw_progress(&self) {
        let line = format!("{ERASE_BELOW}{WRAP_OFF}{}{WRAP_ON}\r", self.progress);
        _ = io::stderr().write_all(line.as_bytes());
    }

    /// Draws the table after `erase`, and then the progress line.
    fn draw(&self, erase: &str) -> io::Result<()> {
        if !self.table.is_empty() {
            print(&format!("{erase}{WRAP_OFF}{}{WRAP_ON}", self.table))?;
        }
        if !self.progress.is_empty() {
            self.draw_progress();
        }
        Ok(())
    }
}

fn footer() -> MutexGuard<'static, Footer> {
    FOOTER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

pub fn can_redraw() -> bool {
    std::env::var("TERM").is_ok_and(|name| name != "dumb")
}

/// Runs `write`, which prints whole lines, so that they come above the footer.
pub fn above(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let footer = footer();
    if !footer.table.is_empty() {
        print(&footer.erase_table())?;
    } else if !footer.progress.is_empty() {
        _ = io::stderr().write_all(ERASE_BELOW.as_bytes());
    }
    write().and(footer.draw(""))
}

pub fn show_table(table: String) -> io::Result<()> {
    let mut footer = footer();
    let erase = footer.erase_table();
    footer.table = table;
    footer.draw(&erase)
}

/// Leaves the table on the screen as it stands.
pub fn release_table() {
    footer().table.clear();
}

/// An empty line removes it.
pub fn show_progress(line: String) {
    let mut footer = footer();
    if footer.progress != line {
        footer.progress = line;
        footer.draw_progress();
    }
}
