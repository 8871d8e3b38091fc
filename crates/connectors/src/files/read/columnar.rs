//! Parquet and ORC. A chunk is a row group or a stripe, or a slice of a large one.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use arrow::datatypes::Fields;

use super::Scan;
use super::conform::conform;
use super::cursor::Reader;
use super::facts::FileFacts;
use super::lines::SMALL_RANGE;
use super::orc::Orc;
use super::parquet::Parquet;
use super::slice::Slice;
use crate::Chunk;
use crate::files::FileFormat;
use crate::files::listing::Age;
use crate::files::store::{Blob, invalid};
use crate::records::CHUNK_BYTES;

/// An opened file. `columns` are places in `fields`, in ascending order.
pub trait Columnar: Send + Sync {
    fn fields(&self) -> &Fields;

    /// The number of rows in each group.
    fn groups(&self) -> Vec<u64>;

    /// The most rows and decoded bytes in a slice, for steps of `step_bytes`. It costs a skip to
    /// its start, so it is larger than other chunks.
    fn slice_limits(&self, step_bytes: u64) -> (u64, u64);

    /// Roughly how much memory a group's columns take once they are decoded.
    fn decoded_bytes(&self, group: usize, columns: &[usize]) -> u64;

    fn stored_ranges(&self, group: usize, columns: &[usize]) -> Vec<Range<u64>>;

    /// Gives all of `rows` in one batch, or else batches of `batch_rows`.
    fn read(
        &self,
        blob: &Blob,
        group: usize,
        rows: Range<u64>,
        columns: &[usize],
        batch_rows: usize,
    ) -> io::Result<Batches>;
}

pub type Batches = Box<dyn Iterator<Item = io::Result<RecordBatch>>>;

/// How many times its budget a step takes in decoded bytes, since a group is best decoded whole.
const STEP_EXCESS: u64 = 8;
/// A narrow row counts as this much. A step of millions would keep windows open and commits apart.
const LEAST_ROW_BYTES: u64 = 64;

pub fn open_columnar(format: &FileFormat, blob: &Blob) -> io::Result<Box<dyn Columnar>> {
    guarded(|| match format {
        FileFormat::Orc => Ok(Box::new(Orc::open(blob)?) as _),
        _ => Ok(Box::new(Parquet::open(blob)?) as _),
    })
}

/// The libraries panic on some damaged files.
pub fn guarded<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(invalid("it is damaged")))
}

pub struct ColumnarFile {
    pub facts: FileFacts,
    pub stored: Box<dyn Columnar>,
    /// For each of the table's columns, its place in the file.
    pub places: Vec<Option<usize>>,
}

impl ColumnarFile {
    pub fn stored_columns(&self, projection: &[usize]) -> Vec<usize> {
        let mut columns: Vec<_> = projection.iter().filter_map(|&c| self.places[c]).collect();
        columns.sort_unstable();
        columns
    }
}

pub struct ColumnarReader {
    pub file: Arc<ColumnarFile>,
    /// The row after each group.
    ends: Vec<u64>,
    row: u64,
    /// The group that is being read, with its bytes if they come from a bucket.
    fetched: Option<(usize, Blob)>,
}

impl ColumnarReader {
    /// `None` if the file is probably still being written.
    pub fn open(
        scan: &Scan,
        facts: FileFacts,
        blob: &Blob,
        row: u64,
        is_marked: bool,
    ) -> io::Result<Option<Self>> {
        let stored = match open_columnar(&scan.table.format, blob) {
            Err(_) if !is_marked && facts.listed.age < Age::OverAMinute => return Ok(None),
            // Its end was written after the listing, which would take that for a change.
            Ok(_) if blob.size() != facts.listed.size && !is_marked => return Ok(None),
            Ok(_) if blob.size() != facts.listed.size => {
                return Err(io::Error::other("it changed while it was being opened"));
            }
            stored => stored?,
        };
        let (layout, fields) = (&facts.layout, stored.fields());
        let mut places = vec![None; layout.origins.len()];
        for column in layout.value_columns() {
            let name = layout.schema.field(column).name();
            let named =
                |is_same: &dyn Fn(&str) -> bool| fields.iter().position(|f| is_same(f.name()));
            places[column] = named(&|own| own == name)
                .or_else(|| named(&|own| own.to_lowercase() == name.to_lowercase()));
        }
        if layout.value_columns().next().is_some() && places.iter().all(Option::is_none) {
            let names: Vec<_> = fields.iter().take(20).map(|f| f.name().as_str()).collect();
            return Err(invalid(format!(
                "it has none of the table's columns. Its own are: {}",
                names.join(", ")
            )));
        }
        for (column, place) in scan
            .projection
            .iter()
            .filter_map(|&c| Some((c, places[c]?)))
        {
            let declared = layout.schema.field(column);
            conform(
                &new_empty_array(fields[place].data_type()),
                declared.data_type(),
            )
            .map_err(|fault| invalid(fault.within(declared.name())))?;
        }
        let ends = stored.groups().into_iter().scan(0u64, |end, rows| {
            *end = end.saturating_add(rows);
            Some(*end)
        });
        Ok(Some(Self {
            ends: ends.collect(),
            file: Arc::new(ColumnarFile {
                facts,
                stored,
                places,
            }),
            row,
            fetched: None,
        }))
    }

    fn rows(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }
}

impl Reader for ColumnarReader {
    fn is_plain(&self) -> bool {
        false
    }

    fn offset(&self) -> u64 {
        self.row
    }

    fn is_finished(&self) -> bool {
        self.row >= self.rows()
    }

    fn advance(&mut self, scan: &Scan, blob: &Blob, bytes: u64) -> io::Result<Vec<Arc<dyn Chunk>>> {
        let (stored, columns) = (
            &self.file.stored,
            self.file.stored_columns(&scan.projection),
        );
        let (mut chunks, mut taken) = (Vec::new(), 0);
        while taken < bytes && !self.is_finished() {
            let group = self.ends.partition_point(|&end| end <= self.row);
            let (first, end) = (
                group.checked_sub(1).map_or(0, |g| self.ends[g]),
                self.ends[group],
            );
            let fetched = match self.fetched.take() {
                Some((held, fetched)) if held == group => fetched,
                _ => blob.prefetched(&guarded(|| Ok(stored.stored_ranges(group, &columns)))?)?,
            };
            let decoded = stored.decoded_bytes(group, &columns);
            let (most_rows, most_bytes) = stored.slice_limits(bytes);
            let slices = decoded
                .div_ceil(most_bytes)
                .max((end - first).div_ceil(most_rows));
            let rows = self.row..end.min(self.row + (end - first).div_ceil(slices));
            self.row = rows.end;
            self.fetched = (self.row < end).then(|| (group, fetched.clone()));
            // A step then holds few files open, and has a few chunks for each worker.
            let least = blob.size().min(4 * SMALL_RANGE);
            let size = (decoded / slices / STEP_EXCESS)
                .max((rows.end - rows.start).saturating_mul(LEAST_ROW_BYTES))
                .clamp(least, 4 * CHUNK_BYTES as u64);
            taken += size;
            chunks.push(Arc::new(Slice {
                file: self.file.clone(),
                projection: scan.projection.clone(),
                blob: fetched,
                group,
                group_start: first,
                rows,
                bytes: size as usize,
            }) as _);
        }
        Ok(chunks)
    }

    fn records(&self) -> Option<(u64, u64)> {
        Some((self.rows(), self.rows().saturating_sub(self.row)))
    }
}
