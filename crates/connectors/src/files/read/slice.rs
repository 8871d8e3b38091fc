//! Consecutive rows of a Parquet or ORC file, decoded into a table's columns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::Schema;
use arrow::util::display::array_value_to_string;
use rillway_formats::Malformed;
use rillway_formats::json::{EncodeOptions, Encoder};

use super::columnar::{ColumnarFile, guarded};
use super::conform::conform;
use super::loan::{Extent, Loan};
use crate::files::store::{Blob, invalid};
use crate::records::Origin;
use crate::{Chunk, Decoded, Original, PartitionId, Result};

/// The size of the operators' and of DataFusion's own batches.
const PART_ROWS: usize = 8192;

/// Every row, with NULL where a value does not suit its column, and the causes of those.
type Conformed = (RecordBatch, BTreeMap<usize, Malformed>);

/// Never empty.
#[derive(Clone)]
pub struct Slice {
    pub file: Arc<ColumnarFile>,
    pub projection: Arc<[usize]>,
    pub blob: Blob,
    pub group: usize,
    pub group_start: u64,
    /// Counted from the start of the file.
    pub rows: Range<u64>,
    pub bytes: usize,
}

impl Slice {
    fn len(&self) -> usize {
        (self.rows.end - self.rows.start) as usize
    }

    /// The file's own `columns` for consecutive parts of the slice, each with its rows.
    fn stored_parts(
        &self,
        columns: Vec<usize>,
        part_rows: usize,
    ) -> impl Iterator<Item = Result<(Self, Vec<ArrayRef>)>> {
        let (mut unread, mut batches) = (self.rows.clone(), None);
        let mut read = move |unread: &Range<u64>| {
            if columns.is_empty() {
                return Ok((unread.end - unread.start, Vec::new()));
            }
            let batches = match &mut batches {
                Some(batches) => batches,
                None => {
                    let rows = unread.start - self.group_start..unread.end - self.group_start;
                    let (stored, blob) = (&self.file.stored, &self.blob);
                    batches.insert(stored.read(blob, self.group, rows, &columns, part_rows)?)
                }
            };
            let all = unread.end - unread.start;
            let is_sound = |batch: &RecordBatch| {
                let sizes = [all, all.min(part_rows as u64)];
                batch.num_columns() == columns.len() && sizes.contains(&(batch.num_rows() as u64))
            };
            let batch = batches
                .next()
                .transpose()?
                .filter(is_sound)
                .ok_or_else(|| {
                    invalid("it is damaged: its rows are not those that its footer lists")
                })?;
            Ok((batch.num_rows() as u64, batch.into_parts().1))
        };
        std::iter::from_fn(move || {
            let (start, end) = (unread.start, unread.end);
            let outcome = (start < end).then(|| guarded(|| read(&unread)))?;
            unread.start = outcome.as_ref().map_or(end, |(rows, _)| start + rows);
            let part = Self {
                rows: start..unread.start,
                ..self.clone()
            };
            let outcome = outcome.map_err(|error| self.file.facts.failure(&error));
            Some(outcome.map(|(_, stored)| (part, stored)))
        })
    }

    fn read(&self, projection: &[usize]) -> Result<Conformed> {
        let mut parts = self.stored_parts(self.file.stored_columns(projection), self.len());
        let (_, stored) = parts.next().expect("a slice has rows")?;
        self.conform(projection, &stored)
    }

    fn conform(&self, projection: &[usize], stored: &[ArrayRef]) -> Result<Conformed> {
        let ColumnarFile { facts, places, .. } = &*self.file;
        let wanted = self.file.stored_columns(projection);
        let (mut fields, mut columns, mut faults) = (Vec::new(), Vec::new(), BTreeMap::new());
        for &column in projection {
            let field = facts.layout.schema.field(column);
            let (name, kind) = (field.name(), field.data_type());
            let values =
                places[column].map(|place| &stored[wanted.partition_point(|&p| p < place)]);
            let array = match (&facts.layout.origins[column], values) {
                (Origin::Metadata(key), _) => cast(&facts.metadata(key, self.len()), kind)?,
                (_, Some(values)) => conform(values, kind)
                    .map_err(|fault| facts.failure(&invalid(fault.within(name))))?,
                (_, None) => new_null_array(kind, self.len()),
            };
            let lost = values.filter(|values| values.logical_null_count() < array.null_count());
            if lost.is_some() || !field.is_nullable() {
                for row in (0..array.len()).filter(|&row| array.is_null(row)) {
                    let cause = match lost.filter(|values| values.is_valid(row)) {
                        Some(values) => format!(
                            "its type cannot hold {}",
                            array_value_to_string(values, row)?
                        ),
                        None if field.is_nullable() => continue,
                        None => "the value is missing, but the column is NOT NULL".into(),
                    };
                    faults
                        .entry(row)
                        .or_insert(Malformed::record(cause).within(name));
                }
            }
            fields.push(field.clone().with_nullable(true));
            columns.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(self.len()));
        let batch =
            RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?;
        Ok((batch, faults))
    }

    fn without_faults(&self, (mut batch, faults): Conformed) -> Result<Decoded> {
        let originals = self.describe(faults.keys().copied().collect(), &batch)?;
        if !faults.is_empty() {
            let keep = (0..self.len()).map(|row| Some(!faults.contains_key(&row)));
            batch = filter_record_batch(&batch, &BooleanArray::from_iter(keep))?;
        }
        let schema = self.file.facts.layout.schema.project(&self.projection)?;
        let (_, columns, rows) = batch.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Decoded {
            batch: RecordBatch::try_new_with_options(schema.into(), columns, &options)?,
            diffs: None,
            malformed: originals
                .into_iter()
                .zip(faults.values().map(Malformed::to_string))
                .collect(),
            skipped: 0,
        })
    }

    /// With every column, unless one that the query does not use cannot be read.
    fn describe(&self, rows: Vec<usize>, projected: &RecordBatch) -> Result<Vec<Original>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let whole = self.read(&Vec::from_iter(0..self.file.places.len()));
        let batch = whole.as_ref().map_or(projected, |(batch, _)| batch);
        let json = Encoder::for_batch(batch, &EncodeOptions::for_table(chrono_tz::UTC)).ok();
        let name = &self.file.facts.listed.name;
        let original = |row: usize| Original {
            position: format!("{name}, row {}", self.rows.start + row as u64 + 1),
            raw: None,
            row: json.as_ref().map(|json| json.text(row)),
        };
        Ok(rows.into_iter().map(original).collect())
    }
}

impl Chunk for Slice {
    fn partition(&self) -> PartitionId {
        self.file.facts.listed.id
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn decode(&self) -> Result<Decoded> {
        self.without_faults(self.read(&self.projection)?)
    }

    fn parts(&self) -> Box<dyn Iterator<Item = Result<Decoded>> + '_> {
        let parts = self.stored_parts(self.file.stored_columns(&self.projection), PART_ROWS);
        Box::new(parts.map(|part| {
            let (part, stored) = part?;
            part.without_faults(part.conform(&part.projection, &stored)?)
        }))
    }

    fn loan(&self) -> Option<Vec<u8>> {
        let extent = Extent::Rows {
            group: self.group,
            group_start: self.group_start,
            rows: self.rows.clone(),
            bytes: self.bytes,
        };
        let footer = (&self.blob, self.blob.size());
        Loan::write(&self.file.facts.listed, Some(footer), extent)
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        let (batch, faults) = self.read(&self.projection)?;
        let kept: Vec<_> = (0..self.len())
            .filter(|row| !faults.contains_key(row))
            .collect();
        let rows = rows
            .iter()
            .filter_map(|&row| kept.get(row as usize).copied());
        self.describe(rows.collect(), &batch)
    }
}
