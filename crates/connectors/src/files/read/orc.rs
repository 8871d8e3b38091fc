//! ORC files. The library builds an older Arrow's arrays, which cross over as IPC.

use std::error::Error;
use std::io::{self, BufReader};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::ipc::reader::StreamDecoder;
use bytes::Bytes;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::statistics::TypeStatistics;
use orc_rust::{ArrowReaderBuilder, RowSelector, TimestampPrecision};

use super::columnar::{Batches, Columnar};
use super::lent::{Lent, LentReader};
use crate::files::store::Blob;
use crate::records::timestamp_type;

/// The library reads the footer again for each slice. Few footers are longer than this.
const TAIL_BYTES: u64 = 64 << 10;

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Stripe {
    range: Range<u64>,
    rows: u64,
}

pub struct Orc {
    fields: Fields,
    stripes: Vec<Stripe>,
    /// For each column, roughly how many bytes a decoded row takes.
    widths: Vec<u64>,
    size: u64,
}

impl Orc {
    pub fn open(blob: &Blob) -> io::Result<Self> {
        let lent = Lent::new(blob);
        Self::load(&lent).map_err(|error| lent.blame("ORC", error))
    }

    fn load(file: &Lent) -> Outcome<Self> {
        if file.read(0, 3)? != "ORC" {
            return Err("it does not start with ORC".into());
        }
        let builder = builder(file)?;
        let footer = builder.file_metadata();
        let stripes = footer.stripe_metadatas().iter().map(|stripe| Stripe {
            range: stripe.offset()..stripe.footer_offset() + stripe.footer_length(),
            rows: stripe.number_of_rows(),
        });
        let leaf_bytes = |leaf: usize| match footer.column_file_statistics().get(leaf) {
            Some(statistics) => match statistics.type_statistics() {
                Some(TypeStatistics::String { sum, .. } | TypeStatistics::Binary { sum }) => {
                    *sum as u64
                }
                _ => 0,
            }
            .saturating_add(statistics.number_of_values().saturating_mul(8)),
            None => footer.number_of_rows().saturating_mul(8),
        };
        let widths = footer.root_data_type().children().iter().map(|column| {
            let leaves = column.data_type().all_indices().into_iter().map(leaf_bytes);
            leaves
                .fold(0, u64::saturating_add)
                .div_ceil(footer.number_of_rows().max(1))
        });
        let no_rows = orc_arrow::array::RecordBatch::new_empty(builder.schema());
        Ok(Self {
            fields: cross_over(&no_rows)?
                .schema()
                .fields()
                .iter()
                .map(with_instants)
                .collect(),
            stripes: stripes.collect(),
            widths: widths.collect(),
            size: file.blob.size(),
        })
    }

    fn read_rows(
        file: &Lent,
        stripe: &Stripe,
        rows: Range<u64>,
        columns: &[usize],
    ) -> Outcome<RecordBatch> {
        let builder = builder(file)?;
        let root = builder.file_metadata().root_data_type();
        let wanted = columns
            .iter()
            .filter_map(|&column| root.children().get(column));
        let mask =
            ProjectionMask::roots(root, wanted.map(|column| column.data_type().column_index()));
        let (start, count) = (
            stripe.range.start as usize,
            (rows.end - rows.start) as usize,
        );
        let mut builder = builder
            .with_projection(mask)
            .with_file_byte_range(start..start + 1)
            .with_batch_size(count);
        if rows.start > 0 {
            let selection = vec![
                RowSelector::skip(rows.start as usize),
                RowSelector::select(count),
            ];
            builder = builder.with_row_selection(selection.into());
        }
        let (mut reader, mut batches, mut read) = (builder.build(), Vec::new(), 0);
        while read < count {
            let batch = reader.next().ok_or("rows are missing")??;
            read += batch.num_rows();
            batches.push(cross_over(&batch)?);
        }
        Ok(concat_batches(batches[0].schema_ref(), &batches)?)
    }
}

fn builder(file: &Lent) -> Outcome<ArrowReaderBuilder<Lent>> {
    let builder = ArrowReaderBuilder::try_new(file.clone())?;
    Ok(builder.with_timestamp_precision(TimestampPrecision::Microsecond))
}

fn cross_over(batch: &orc_arrow::array::RecordBatch) -> Outcome<RecordBatch> {
    let bytes = Vec::with_capacity(batch.get_array_memory_size() + 4096);
    let mut writer = orc_arrow::ipc::writer::StreamWriter::try_new(bytes, batch.schema_ref())?;
    writer.write(batch)?;
    let mut bytes = Buffer::from_vec(writer.into_inner()?);
    Ok(StreamDecoder::new().decode(&mut bytes)?.ok_or("no rows")?)
}

/// Spark and Hive store an instant as ORC's plain timestamp.
fn with_instants(field: &FieldRef) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Timestamp(..) => timestamp_type(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_instants).collect()),
        DataType::List(item) => DataType::List(with_instants(item)),
        DataType::Map(entries, sorted) => DataType::Map(with_instants(entries), *sorted),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

impl Columnar for Orc {
    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn groups(&self) -> Vec<u64> {
        self.stripes.iter().map(|stripe| stripe.rows).collect()
    }

    /// Skipping into a stripe costs nearly as much as reading, so slices are few.
    fn slice_limits(&self, _step_bytes: u64) -> (u64, u64) {
        (4 << 20, 96 << 20)
    }

    fn decoded_bytes(&self, group: usize, columns: &[usize]) -> u64 {
        let widths = columns.iter().map(|&column| self.widths[column]);
        widths
            .fold(0, u64::saturating_add)
            .saturating_mul(self.stripes[group].rows)
    }

    fn stored_ranges(&self, group: usize, columns: &[usize]) -> Vec<Range<u64>> {
        let tail = self.size.saturating_sub(TAIL_BYTES)..self.size;
        match columns {
            [] => Vec::new(),
            _ => vec![self.stripes[group].range.clone(), tail],
        }
    }

    fn read(
        &self,
        blob: &Blob,
        group: usize,
        rows: Range<u64>,
        columns: &[usize],
        _batch_rows: usize,
    ) -> io::Result<Batches> {
        let lent = Lent::new(blob);
        let batch = Self::read_rows(&lent, &self.stripes[group], rows, columns);
        let batch = batch.map_err(|error| lent.blame("ORC", error));
        Ok(Box::new(std::iter::once(batch)))
    }
}

impl ChunkReader for Lent {
    type T = BufReader<LentReader>;

    fn len(&self) -> u64 {
        self.blob.size()
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        Ok(self.reader(start))
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.read(start, length)
    }
}
