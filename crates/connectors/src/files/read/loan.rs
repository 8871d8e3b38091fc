//! A chunk that one process has cut, for another to read and decode.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rillway_formats::{Format, Framing, csv::Dialect};
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::Scan;
use super::columnar::{ColumnarFile, ColumnarReader, guarded};
use super::facts::FileFacts;
use super::lines::{BLOCK_BYTES, TextFile, TextRange};
use super::slice::Slice;
use crate::files::listing::Listed;
use crate::files::store::Blob;
use crate::files::{FileFormat, FileTable};
use crate::records::RecordChunk;
use crate::{Borrower, Chunk};

/// Their footers and line counts are kept for the next loan.
const OPEN_FILES: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Loan<'a> {
    file: Listed,
    /// An offset, and a hash of the block before it. Two machines may have two files at one path.
    sample: Option<(u64, u64)>,
    #[serde(borrow)]
    extent: Extent<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Extent<'a> {
    Text(#[serde(borrow)] TextLoan<'a>),
    Rows {
        group: usize,
        group_start: u64,
        rows: Range<u64>,
        bytes: usize,
    },
}

#[derive(Serialize, Deserialize)]
pub struct TextLoan<'a> {
    pub dialect: Option<Dialect>,
    pub framing: Framing,
    pub header: Option<Vec<String>>,
    pub offset: u64,
    pub length: usize,
    /// Where the lender had to read it, to find its end.
    #[serde(borrow, serialize_with = "at_once")]
    pub text: Option<&'a [u8]>,
    pub lines_before: Option<usize>,
    pub is_lines: bool,
}

fn at_once<S: Serializer>(text: &Option<&[u8]>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Text<'a>(#[serde(with = "crate::wire::bytes")] &'a [u8]);
    text.map(Text).serialize(serializer)
}

impl<'a> Loan<'a> {
    /// `sample` is where the bytes that the borrower will read end.
    pub fn write(
        file: &Listed,
        sample: Option<(&Blob, u64)>,
        extent: Extent<'a>,
    ) -> Option<Vec<u8>> {
        // An object's version says as much.
        let sample = match sample.filter(|_| file.version.is_none()) {
            Some((blob, end)) => Some((end, hash_before(blob, end)?)),
            None => None,
        };
        let loan = Self {
            file: file.clone(),
            sample,
            extent,
        };
        postcard::to_io(&loan, Vec::new()).ok()
    }
}

fn hash_before(blob: &Blob, end: u64) -> Option<u64> {
    let block = blob.read(end.saturating_sub(BLOCK_BYTES)..end);
    Some(xxh3_64(&block.ok()?))
}

#[derive(Clone)]
enum Opened {
    Text(Arc<TextFile>),
    Columnar(Arc<ColumnarFile>),
}

pub struct FileBorrower {
    scan: Scan,
    /// The latest last.
    opened: VecDeque<(Listed, Opened)>,
}

impl FileBorrower {
    pub fn new(table: Arc<FileTable>, projection: &[usize]) -> Self {
        let projection = projection.into();
        Self {
            scan: Scan { table, projection },
            opened: VecDeque::new(),
        }
    }

    fn open(&mut self, loan: &Loan, blob: &Blob) -> Option<Opened> {
        if let Some((_, opened)) = self.opened.iter().find(|(file, _)| *file == loan.file) {
            return Some(opened.clone());
        }
        let table = &self.scan.table;
        let facts = FileFacts::new(table, &loan.file).ok()?;
        let opened = match (&loan.extent, &table.format) {
            (Extent::Text(lent), FileFormat::Text(text)) => {
                let dialect = lent.dialect.clone();
                let format = dialect.map_or_else(|| text.encoding.format.clone(), Format::Csv);
                let (framing, header) = (lent.framing.clone(), lent.header.clone());
                Opened::Text(TextFile::new(facts, format, framing, header))
            }
            _ => {
                let reader = ColumnarReader::open(&self.scan, facts, blob, 0, true);
                Opened::Columnar(reader.ok()??.file)
            }
        };
        if self.opened.len() == OPEN_FILES {
            self.opened.pop_front();
        }
        self.opened.push_back((loan.file.clone(), opened.clone()));
        Some(opened)
    }
}

impl Borrower for FileBorrower {
    fn borrow(&mut self, loan: &[u8]) -> Option<Arc<dyn Chunk>> {
        let loan: Loan = postcard::from_bytes(loan).ok()?;
        let blob = self.scan.table.folder.open(&loan.file).ok()?;
        if (loan.sample).is_some_and(|(end, hash)| hash_before(&blob, end) != Some(hash)) {
            return None;
        }
        let opened = self.open(&loan, &blob)?;
        let projection = &self.scan.projection;
        match (opened, loan.extent) {
            (Opened::Text(file), Extent::Text(lent)) => {
                let (layout, range) = (&file.facts.layout, TextRange::borrowed(&file, blob, &lent));
                Some(RecordChunk::shared(layout, projection, loan.file.id, range))
            }
            (
                Opened::Columnar(file),
                Extent::Rows {
                    group,
                    group_start,
                    rows,
                    bytes,
                },
            ) => {
                let columns = file.stored_columns(projection);
                let ranges = guarded(|| Ok(file.stored.stored_ranges(group, &columns))).ok()?;
                Some(Arc::new(Slice {
                    blob: blob.prefetched(&ranges).ok()?,
                    projection: projection.clone(),
                    file,
                    group,
                    group_start,
                    rows,
                    bytes,
                }))
            }
            _ => None,
        }
    }
}
