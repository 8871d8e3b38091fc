//! A table that is redrawn in place.

use std::io::{self, IsTerminal, Write};

#[derive(Clone, Copy)]
pub struct Screen {
    pub rows: usize,
}

/// Takes tables that each end in an empty line, and shows only the latest.
pub struct LiveTable {
    screen: Screen,
    next: Vec<u8>,
    drawn_lines: usize,
}

impl LiveTable {
    pub fn on(screen: Screen) -> Option<Self> {
        let can_redraw =
            io::stdout().is_terminal() && std::env::var("TERM").is_ok_and(|name| name != "dumb");
        can_redraw.then(|| Self {
            screen,
            next: Vec::new(),
            drawn_lines: 0,
        })
    }

    fn frame(&mut self) -> String {
        let table = String::from_utf8_lossy(&self.next).into_owned();
        self.next.clear();
        let mut lines: Vec<&str> = table.lines().filter(|line| !line.is_empty()).collect();
        // The cursor cannot go back to a line that has scrolled away.
        let room = self.screen.rows.saturating_sub(2).max(3);
        let rest = format!("… and {} more rows", lines.len().saturating_sub(room));
        if lines.len() > room {
            lines.truncate(room);
            lines.push(&rest);
        }
        let erase = "\x1b[A".repeat(std::mem::replace(&mut self.drawn_lines, lines.len()));
        // Wrapping is off meanwhile, so that each line takes one row.
        format!("{erase}\r\x1b[J\x1b[?7l{}\n\x1b[?7h", lines.join("\n"))
    }
}

impl Write for LiveTable {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.next.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.next.ends_with(b"\n\n") {
            io::stdout().write_all(self.frame().as_bytes())?;
        }
        io::stdout().flush()
    }
}
