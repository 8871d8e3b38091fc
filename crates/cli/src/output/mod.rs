//! Rows for stdout, and messages for stderr.

mod footer;
mod live;
mod progress;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rillway_formats::json::{EncodeOptions, Encoder};
use rillway_functions::Tz;

pub use live::{LiveTable, Screen};
pub use progress::show_progress;
use table::Table;
pub use text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    #[default]
    Table,
    /// With a header line
    Csv,
    /// One object a line
    Json,
    /// One column a line
    Expanded,
}

/// Prints one result. Each write is whole lines, so two results can share stdout.
pub struct Printer {
    format: Format,
    schema: SchemaRef,
    timezone: Tz,
    table: Table,
    printed_header: bool,
    rows: u64,
    buffer: Vec<u8>,
}

impl Printer {
    pub fn new(format: Format, schema: SchemaRef, timezone: Tz) -> Self {
        Self {
            format,
            table: Table::new(&schema),
            schema,
            timezone,
            printed_header: false,
            rows: 0,
            buffer: Vec::new(),
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// A table holds rows back until `flush`, or until it has enough to choose its widths.
    pub fn push(&mut self, rows: &RecordBatch, out: &mut dyn Write) -> Result<()> {
        match self.format {
            Format::Table => self
                .table
                .push(text::columns(rows, self.timezone)?, &mut self.buffer),
            Format::Csv => self.csv(rows)?,
            Format::Json => self.json(rows)?,
            Format::Expanded => self.expanded(rows)?,
        }
        self.rows += rows.num_rows() as u64;
        Ok(self.write(out)?)
    }

    /// Prints values as they are, each from a new line.
    pub fn prose(&mut self, rows: &RecordBatch, out: &mut dyn Write) -> Result<()> {
        for value in text::columns(rows, self.timezone)?
            .iter()
            .flatten()
            .flatten()
        {
            writeln!(self.buffer, "{value}")?;
        }
        Ok(self.write(out)?)
    }

    pub fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.table.flush(&mut self.buffer);
        self.write(out)
    }

    /// Flushes, and prints the header even if there were no rows.
    pub fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        match self.format {
            Format::Table => self.table.finish(&mut self.buffer),
            Format::Csv => self.csv_header(),
            Format::Json | Format::Expanded => {}
        }
        self.write(out)
    }

    /// Makes the next rows a table of their own.
    pub fn repeat_header(&mut self) {
        self.table.repeat_header();
    }

    fn write(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let written = out.write_all(&self.buffer);
        self.buffer.clear();
        written.and_then(|()| out.flush())
    }

    fn csv_header(&mut self) {
        if !std::mem::replace(&mut self.printed_header, true) {
            let names = self
                .schema
                .fields()
                .iter()
                .map(|field| Some(field.name().as_str()));
            csv_line(names, &mut self.buffer);
        }
    }

    fn csv(&mut self, rows: &RecordBatch) -> Result<()> {
        self.csv_header();
        let columns = text::columns(rows, self.timezone)?;
        for row in 0..rows.num_rows() {
            csv_line(
                columns.iter().map(|column| text::value(column, row)),
                &mut self.buffer,
            );
        }
        Ok(())
    }

    fn json(&mut self, rows: &RecordBatch) -> Result<()> {
        let encoder = Encoder::for_batch(rows, &EncodeOptions::for_table(self.timezone))?;
        for row in 0..rows.num_rows() {
            encoder.write(row, &mut self.buffer);
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    fn expanded(&mut self, rows: &RecordBatch) -> Result<()> {
        let columns = text::columns(rows, self.timezone)?;
        let names: Vec<_> = self
            .schema
            .fields()
            .iter()
            .map(|field| printable(field.name()))
            .collect();
        let widest = names
            .iter()
            .map(|name| text::width(name))
            .max()
            .unwrap_or(0);
        for row in 0..rows.num_rows() {
            writeln!(self.buffer, "-[ RECORD {} ]-", self.rows + row as u64 + 1)?;
            for (name, column) in names.iter().zip(&columns) {
                let padding = widest - text::width(name);
                writeln!(
                    self.buffer,
                    "{name}{:padding$} | {}",
                    "",
                    text::cell(column, row)
                )?;
            }
        }
        Ok(())
    }
}

/// NULL is nothing at all, and the empty string is quoted.
pub fn csv_line<'a>(values: impl Iterator<Item = Option<&'a str>>, out: &mut Vec<u8>) {
    for (position, value) in values.enumerate() {
        if position > 0 {
            out.push(b',');
        }
        match value {
            None => {}
            Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
                out.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes());
            }
            Some(text) => out.extend_from_slice(text.as_bytes()),
        }
    }
    out.push(b'\n');
}

/// Stdout. On a terminal, no format passes an escape sequence on.
pub fn stdout() -> Box<dyn Write> {
    match io::stdout().is_terminal() {
        true => Box::new(Terminal),
        false => Box::new(io::stdout()),
    }
}

struct Terminal;

impl Write for Terminal {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let text = text::printable_lines(&String::from_utf8_lossy(lines));
        footer::above(|| io::stdout().write_all(text.as_bytes()))?;
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// A line for stderr. A message can quote data, so it is made printable.
pub fn say(message: impl Display) {
    let line = text::printable_lines(&format!("{message}\n"));
    _ = footer::above(|| io::stderr().write_all(line.as_bytes()));
}

pub fn report(error: &anyhow::Error) {
    say(format_args!("error: {}", describe(error)));
}

/// An error and its causes, less those that it already quotes.
pub fn describe(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .fold(error.to_string(), |message, cause| {
            match cause.to_string() {
                cause if message.contains(&cause) => message,
                cause => format!("{message}: {cause}"),
            }
        })
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
