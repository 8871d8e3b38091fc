//! Consecutive rows of a Parquet or ORC file, decoded into a table's columns.

use std::collections::BTreeMap;
use std::io;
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
use crate::files::store::{Blob, invalid};
use crate::records::Origin;
use crate::{Chunk, Decoded, Original, PartitionId, Result};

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

    fn read_stored(&self, columns: &[usize]) -> io::Result<Vec<ArrayRef>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.rows.start - self.group_start..self.rows.end - self.group_start;
        let batch = guarded(|| self.file.stored.read(&self.blob, self.group, rows, columns))?;
        if (batch.num_rows(), batch.num_columns()) != (self.len(), columns.len()) {
            return Err(invalid(
                "it is damaged: its rows are not those that its footer lists",
            ));
        }
        Ok(batch.into_parts().1)
    }

    /// Every row, with NULL where a value does not suit its column, and the causes of those.
    fn read(&self, projection: &[usize]) -> Result<(RecordBatch, BTreeMap<usize, Malformed>)> {
        let ColumnarFile { facts, places, .. } = &*self.file;
        let wanted = self.file.stored_columns(projection);
        let stored = self
            .read_stored(&wanted)
            .map_err(|error| facts.failure(&error))?;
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
        let (mut batch, faults) = self.read(&self.projection)?;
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
