//! Parquet files.

use std::io::{self, BufReader};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::columnar::{Batches, Columnar};
use super::lent::{Lent, LentReader};
use crate::files::store::Blob;
use crate::records::timestamp_type;

pub struct Parquet(ArrowReaderMetadata);

impl Parquet {
    pub fn open(blob: &Blob) -> io::Result<Self> {
        let lent = Lent::new(blob);
        Self::load(&lent).map_err(|error| lent.blame("Parquet", error))
    }

    fn load(file: &Lent) -> Result<Self, ParquetError> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = ArrowReaderMetadata::load(file, options.clone())?;
        let leaves = footer.parquet_schema().columns().iter();
        let mut are_int96 = leaves.map(|leaf| leaf.physical_type() == Type::INT96);
        let stored = footer.schema().fields();
        let fields: Fields = stored
            .iter()
            .map(|f| with_instants(f, &mut are_int96))
            .collect();
        if fields == *stored {
            return Ok(Self(footer));
        }
        let options = options.with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(footer.metadata().clone(), options).map(Self)
    }

    fn leaves(
        &self,
        group: usize,
        columns: &[usize],
    ) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let schema = self.0.parquet_schema();
        let leaves = self
            .0
            .metadata()
            .row_group(group)
            .columns()
            .iter()
            .enumerate();
        leaves
            .filter(|(leaf, _)| {
                columns
                    .binary_search(&schema.get_column_root_idx(*leaf))
                    .is_ok()
            })
            .map(|(_, leaf)| leaf)
    }
}

/// Spark stores an instant as `INT96`, which would be read as a wall clock in nanoseconds, and
/// would then overflow after the year 2262.
fn with_instants(field: &FieldRef, are_int96: &mut impl Iterator<Item = bool>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|f| with_instants(f, are_int96)).collect())
        }
        DataType::List(item) => DataType::List(with_instants(item, are_int96)),
        DataType::Map(entries, sorted) => DataType::Map(with_instants(entries, are_int96), *sorted),
        _ if are_int96.next() == Some(true) => timestamp_type(),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

impl Columnar for Parquet {
    fn fields(&self) -> &Fields {
        self.0.schema().fields()
    }

    fn groups(&self) -> Vec<u64> {
        let groups = self.0.metadata().row_groups().iter();
        groups.map(|group| group.num_rows().max(0) as u64).collect()
    }

    fn slice_limits(&self, step_bytes: u64) -> (u64, u64) {
        (256 << 10, (4 * step_bytes).clamp(16 << 20, 48 << 20))
    }

    fn decoded_bytes(&self, group: usize, columns: &[usize]) -> u64 {
        let bytes = |leaf: &ColumnChunkMetaData| {
            let text = leaf.unencoded_byte_array_data_bytes().unwrap_or(0);
            let values = leaf.num_values().saturating_mul(8).saturating_add(text);
            values.max(leaf.uncompressed_size()).max(0) as u64
        };
        self.leaves(group, columns)
            .map(bytes)
            .fold(0, u64::saturating_add)
    }

    fn stored_ranges(&self, group: usize, columns: &[usize]) -> Vec<Range<u64>> {
        let ranges = self
            .leaves(group, columns)
            .map(ColumnChunkMetaData::byte_range);
        ranges
            .map(|(start, length)| start..start + length)
            .collect()
    }

    fn read(
        &self,
        blob: &Blob,
        group: usize,
        rows: Range<u64>,
        columns: &[usize],
        batch_rows: usize,
    ) -> io::Result<Batches> {
        let (lent, count) = (Lent::new(blob), (rows.end - rows.start) as usize);
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(lent.clone(), self.0.clone())
                .with_projection(ProjectionMask::roots(
                    self.0.parquet_schema(),
                    columns.iter().copied(),
                ))
                .with_row_groups(vec![group])
                .with_batch_size(batch_rows.min(count));
        if count as i64 != self.0.metadata().row_group(group).num_rows() {
            builder = builder.with_offset(rows.start as usize).with_limit(count);
        }
        let batches = builder.build();
        let batches = batches.map_err(|error| lent.blame("Parquet", error))?;
        Ok(Box::new(batches.map(move |batch| {
            batch.map_err(|error| lent.blame("Parquet", error))
        })))
    }
}

impl Length for Lent {
    fn len(&self) -> u64 {
        self.blob.size()
    }
}

impl ChunkReader for Lent {
    type T = BufReader<LentReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.reader(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.read(start, length as u64)?)
    }
}
