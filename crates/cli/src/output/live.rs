//! A result that is redrawn in place, and holds no more rows than the screen shows.

use std::io::{self, IsTerminal};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rillway_engine::StreamInfo;
use rillway_functions::Tz;
use rillway_sql::EmitMode;

use super::{Format, Printer, footer, text};

/// The header, its rule, the line about hidden rows, and the cursor's line.
const OTHER_LINES: usize = 4;

#[derive(Clone, Copy)]
pub struct Screen {
    pub rows: usize,
}

pub struct LiveTable {
    schema: SchemaRef,
    timezone: Tz,
    /// The cursor cannot go back to a line that has scrolled away.
    room: usize,
    content: Content,
}

enum Content {
    /// The first rows of the batch that is coming, and how many it has.
    Complete {
        first: Vec<RecordBatch>,
        rows: usize,
    },
    Updates(Latest),
}

impl LiveTable {
    /// `None` if the result is one that scrolls, or the terminal cannot redraw.
    pub fn on(screen: Screen, schema: &SchemaRef, timezone: Tz) -> Option<Self> {
        let content = match StreamInfo::of(schema)? {
            StreamInfo {
                mode: EmitMode::Complete,
                acknowledged: false,
                ..
            } => Content::Complete {
                first: Vec::new(),
                rows: 0,
            },
            StreamInfo {
                mode: EmitMode::Update,
                key: Some(key),
                ..
            } => Content::Updates(Latest::new(key)),
            _ => return None,
        };
        (io::stdout().is_terminal() && footer::can_redraw()).then(|| Self {
            schema: schema.clone(),
            timezone,
            room: screen.rows.saturating_sub(OTHER_LINES).max(1),
            content,
        })
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.content {
            Content::Complete { first, rows } => {
                let shown = self.room.saturating_sub(*rows).min(batch.num_rows());
                first.extend((shown > 0).then(|| batch.slice(0, shown)));
                *rows += batch.num_rows();
                Ok(())
            }
            Content::Updates(latest) => latest.push(batch, self.room),
        }
    }

    pub fn end_batch(&mut self) -> Result<()> {
        let (rows, hidden) = match &mut self.content {
            Content::Complete { first, rows } => {
                let more = std::mem::take(rows).saturating_sub(self.room);
                let hidden = (more > 0).then(|| format!("… and {more} more rows\n"));
                (std::mem::take(first), hidden)
            }
            Content::Updates(latest) => {
                let rows = latest.rows.iter().map(|row| row.values.clone());
                let hidden = || "… and rows that changed earlier\n".to_owned();
                (rows.collect(), latest.has_dropped.then(hidden))
            }
        };
        let mut printer = Printer::new(Format::Table, self.schema.clone(), self.timezone);
        let mut table = Vec::new();
        for rows in &rows {
            printer.push(rows, &mut table)?;
        }
        printer.finish(&mut table)?;
        let table = String::from_utf8(table)? + &hidden.unwrap_or_default();
        Ok(footer::show_table(table)?)
    }
}

impl Drop for LiveTable {
    fn drop(&mut self) {
        footer::release_table();
    }
}

/// The rows that changed last, one for each key, in the order that they first came.
struct Latest {
    key: Vec<usize>,
    rows: Vec<KeyedRow>,
    changes: u64,
    has_dropped: bool,
}

struct KeyedRow {
    key: Vec<Option<String>>,
    values: RecordBatch,
    changed_at: u64,
}

impl Latest {
    fn new(key: Vec<usize>) -> Self {
        Self {
            key,
            rows: Vec::new(),
            changes: 0,
            has_dropped: false,
        }
    }

    fn push(&mut self, batch: &RecordBatch, room: usize) -> Result<()> {
        // In UTC, since a local hour can come twice.
        let keys = text::columns(&batch.project(&self.key)?, Tz::UTC)?;
        for index in 0..batch.num_rows() {
            self.changes += 1;
            let key = keys.iter().map(|column| text::value(column, index));
            let row = KeyedRow {
                key: key.map(|value| value.map(str::to_owned)).collect(),
                values: batch.slice(index, 1),
                changed_at: self.changes,
            };
            match self.rows.iter_mut().find(|known| known.key == row.key) {
                Some(known) => *known = row,
                None => self.rows.push(row),
            }
            if self.rows.len() > room {
                let oldest = self.rows.iter().map(|row| row.changed_at).min();
                self.rows.retain(|row| Some(row.changed_at) != oldest);
                self.has_dropped = true;
            }
        }
        Ok(())
    }
}
