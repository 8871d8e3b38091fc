//! The unread part of one file.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rillway_formats::{BYTE_ORDER_MARK, Format, csv, json};

use super::FileTable;
use super::ledger::Progress;
use super::listing::{Age, Listed};
use super::range::{
    Content, FileFacts, LineRange, fingerprint, fingerprint_is_whole, last_line_start,
    next_line_start, read,
};
use crate::records::CHUNK_BYTES;

/// Ranges up to this size are read by the poll that cuts them.
pub const SMALL_RANGE: u64 = 64 << 10;

/// How files that are not UTF-8 text begin.
const SIGNATURES: [(&[u8], &str); 5] = [
    (b"\xFF\xFE", "UTF-16"),
    (b"\xFE\xFF", "UTF-16"),
    (b"\x1F\x8B", "compressed with gzip"),
    (b"\x28\xB5\x2F\xFD", "compressed with zstd"),
    (b"PK\x03\x04", "a zip archive"),
];

pub struct Cursor {
    pub listed: Listed,
    /// `None` for a file that nothing has been read from.
    pub progress: Option<Progress>,
    /// All of the file must be read, even a last line that its writer may not have finished.
    is_marked: bool,
    /// Known once the file has been opened.
    facts: Option<Arc<FileFacts>>,
}

impl Cursor {
    /// `None` if the file has nothing new.
    pub fn new(listed: Listed, progress: Option<Progress>, is_marked: bool) -> Option<Self> {
        let is_new = match progress {
            // A write sets the time before the size, so a new time alone has to last.
            Some(known) if known.offset == listed.size => {
                known.modified != listed.modified && (listed.age > Age::Fresh || is_marked)
            }
            Some(_) => true,
            None => listed.size > 0,
        };
        is_new.then(|| Self {
            is_marked,
            listed,
            progress,
            facts: None,
        })
    }

    pub fn offset(&self) -> u64 {
        self.progress.map_or(0, |progress| progress.offset)
    }

    pub fn is_finished(&self) -> bool {
        self.facts
            .as_ref()
            .is_some_and(|facts| self.offset() >= facts.body.end)
    }

    /// Cuts off about `bytes` as ranges of whole lines.
    pub fn advance(&mut self, table: &Arc<FileTable>, bytes: u64) -> io::Result<Vec<LineRange>> {
        let file = Arc::new(table.folder.open(&self.listed.path)?);
        self.check_unchanged(&file)?;
        let facts = match &self.facts {
            Some(facts) => facts.clone(),
            None => self
                .facts
                .insert(Arc::new(self.inspect(table, &file)?))
                .clone(),
        };
        let (mut offset, end) = (self.offset().max(facts.body.start), facts.body.end);
        let goal = end.min(offset.saturating_add(bytes));
        let mut ranges = Vec::new();
        while offset < goal {
            let range =
                offset..next_line_start(&file, goal.min(offset + CHUNK_BYTES as u64) - 1..end)?;
            offset = range.end;
            let content = if range.end - range.start <= SMALL_RANGE {
                Content::Read(read(&file, range.clone())?)
            } else {
                Content::Open(file.clone())
            };
            ranges.push(LineRange {
                facts: facts.clone(),
                range,
                content,
            });
        }
        self.progress = Some(Progress {
            offset,
            modified: self.listed.modified,
            fingerprint: fingerprint(&file, offset)?,
        });
        Ok(ranges)
    }

    /// A file may grow. Any other change would lose or repeat rows.
    fn check_unchanged(&self, file: &File) -> io::Result<()> {
        let Some(known) = self.progress else {
            return Ok(());
        };
        let size = file.metadata()?.len();
        let may_hide_an_edit = size == known.offset && !fingerprint_is_whole(known.offset);
        if size >= known.offset
            && !may_hide_an_edit
            && fingerprint(file, known.offset)? == known.fingerprint
        {
            return Ok(());
        }
        Err(invalid(format!(
            "it changed after {} bytes of it were read. Give it a new name to have all of it read, or move it away; then resume the query",
            known.offset
        )))
    }

    /// Leaves out a last line with no line break, if it is probably still being written.
    fn readable_end(&self, table: &FileTable, file: &File) -> io::Result<u64> {
        let Listed { size, age, .. } = self.listed;
        if self.is_marked || age == Age::OverAMinute {
            return Ok(size);
        }
        let open_line = last_line_start(file, self.offset().min(size)..size)?;
        let is_whole = match table.format {
            Format::Json => json::is_complete(&read(file, open_line..size)?),
            _ => age > Age::Fresh,
        };
        Ok(if is_whole { size } else { open_line })
    }

    fn inspect(&self, table: &Arc<FileTable>, file: &File) -> io::Result<FileFacts> {
        let head = read(file, 0..self.listed.size.min(4))?;
        if let Some((_, kind)) = SIGNATURES
            .iter()
            .find(|(signature, _)| head.starts_with(signature))
        {
            return Err(invalid(format!(
                "it is {kind}; convert it to plain UTF-8 text"
            )));
        }
        let end = self.readable_end(table, file)?;
        let header = match &table.format {
            Format::Csv(dialect) if table.has_header => read_header(table, dialect, file, end)?,
            _ => None,
        };
        let (header, start) = header.unzip();
        Ok(FileFacts {
            table: table.clone(),
            listed: self.listed.clone(),
            header,
            body: start.unwrap_or(0)..end,
            lines_before: Default::default(),
        })
    }
}

/// The names in the first line that is not blank, and the offset after it.
fn read_header(
    table: &FileTable,
    dialect: &csv::Dialect,
    file: &File,
    end: u64,
) -> io::Result<Option<(Vec<String>, u64)>> {
    let mut offset = 0;
    while offset < end {
        let start = offset;
        offset = next_line_start(file, start..end)?;
        let line = read(file, start..offset)?;
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
        if !line.trim_ascii().is_empty() {
            return Ok(Some((parse_header(table, dialect, line)?, offset)));
        }
    }
    Ok(None)
}

fn parse_header(table: &FileTable, dialect: &csv::Dialect, line: &[u8]) -> io::Result<Vec<String>> {
    let names =
        csv::header(line, dialect).map_err(|cause| invalid(format!("in its header, {cause}")))?;
    let layout = &table.layout;
    let mut columns = layout
        .value_columns()
        .map(|column| layout.schema.field(column).name().to_lowercase());
    if !columns.any(|column| names.iter().any(|name| name.to_lowercase() == column)) {
        let shown: String = String::from_utf8_lossy(line.trim_ascii())
            .chars()
            .take(80)
            .collect();
        return Err(invalid(format!(
            "its header '{shown}' names none of the table's columns; check the options header and sep"
        )));
    }
    Ok(names)
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
