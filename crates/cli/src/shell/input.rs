//! A script, read as far as its next whole statement, so that a pipe can drive it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor};
use std::path::Path;

use anyhow::{Context, Result};
use rillway_sql::{is_complete, lex};

type Lines = Box<dyn BufRead + Send>;

pub struct Script {
    /// `None` for text from the command line or the REPL.
    name: Option<String>,
    /// `None` only while a chunk is being read.
    lines: Option<Lines>,
    next_line: u64,
}

/// Whole lines: either statements, or comments and then one backslash command.
pub struct Chunk {
    pub text: String,
    pub first_line: u64,
}

impl Script {
    fn new(name: Option<String>, lines: impl BufRead + Send + 'static) -> Self {
        Self {
            name,
            lines: Some(Box::new(lines)),
            next_line: 1,
        }
    }

    pub fn from_text(text: String) -> Self {
        Self::new(None, Cursor::new(text))
    }

    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::new(Some("stdin".into()), BufReader::new(io::stdin())));
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        Ok(Self::new(Some(name), BufReader::new(file)))
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What goes before a message about this line.
    pub fn prefix(&self, line: u64) -> String {
        self.name()
            .map_or(String::new(), |name| format!("{name}: line {line}: "))
    }

    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(mut lines) = self.lines.take() else {
            return Ok(None);
        };
        // Reading can block, and signals must still be heard.
        let (text, lines) = tokio::task::spawn_blocking(|| (read_chunk(&mut lines), lines)).await?;
        self.lines = Some(lines);
        let text =
            text.with_context(|| format!("cannot read {}", self.name().unwrap_or("the SQL")))?;
        let first_line = self.next_line;
        self.next_line += text.matches('\n').count() as u64;
        Ok((!text.is_empty()).then_some(Chunk { text, first_line }))
    }
}

fn read_chunk(lines: &mut Lines) -> io::Result<String> {
    let mut text = String::new();
    loop {
        let start = text.len();
        if lines.read_line(&mut text)? == 0 {
            return Ok(text);
        }
        let line = &text[start..];
        if line.contains('\\') && command_line(&text).is_some()
            || may_end(line) && is_complete(&text)
        {
            return Ok(text);
        }
    }
}

/// Spares lexing a long statement again for each of its lines that has a semicolon in a string.
fn may_end(line: &str) -> bool {
    line.split(';')
        .skip(1)
        .any(|after| lex(after).all(|lexeme| lexeme.is_blank()))
}

/// The backslash command that `text` is, without its backslash.
pub fn command_line(text: &str) -> Option<&str> {
    let first = lex(text).find(|lexeme| !lexeme.is_blank())?;
    text[first.offset..].strip_prefix('\\').map(str::trim_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn chunks_end_at_statements_and_commands() {
        let mut script =
            Script::from_text("SELECT ';\n\\x';  -- a\n-- b\n\\timing\nSELECT\n2".into());
        let mut chunks = Vec::new();
        while let Some(chunk) = script.next().await.unwrap() {
            chunks.push((
                chunk.first_line,
                command_line(&chunk.text).map(str::to_owned),
            ));
        }
        assert_eq!(chunks, [(1, None), (3, Some("timing".into())), (5, None)]);
    }
}
