//! Decodes records into a table's rows, and finds the record behind a row again.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::{CastOptions, cast_with_options, filter};
use arrow::datatypes::DataType;
use rillway_formats::json::{EncodeOptions, Encoder};
use rillway_formats::{MAX_RECORD_BYTES, Malformed, RecordDecoder};

use super::{Origin, RowLayout};
use crate::{Chunk, Decoded, Original, PartitionId, Result};

/// After this many records, their size predicts how large the columns will be.
const SAMPLE_RECORDS: usize = 32;

/// Consecutive records of one partition, numbered from zero.
pub trait Records: Send + Sync + 'static {
    fn bytes(&self) -> usize;

    /// Visits each record's value. `None` gives no row in a table with a format.
    fn each(&self, visit: impl FnMut(Option<&[u8]>)) -> Result<()>;

    /// As `each`, and may offer lines of JSON together.
    fn visit(&self, visitor: &mut impl Visitor) -> Result<()> {
        self.each(|value| visitor.record(value))
    }

    /// One of the connector's own fields, for all `count` records.
    fn metadata(&self, key: &str, count: usize) -> ArrayRef;

    /// Names a record for people.
    fn position(&self, record: usize) -> String;

    /// The names of a record's cells, if a header gives them.
    fn header(&self) -> Option<&[String]> {
        None
    }

    /// How many records to count as skipped, if `absent` of these had no value.
    fn skipped(&self, absent: u64) -> u64 {
        absent
    }

    /// See `Chunk::loan`.
    fn loan(&self) -> Option<Vec<u8>> {
        None
    }
}

pub trait Visitor {
    fn record(&mut self, value: Option<&[u8]>);

    /// Takes any number of whole lines off the front of `text`, each a record. Returns how many.
    fn json_lines(&mut self, text: &mut &[u8]) -> usize;
}

struct Decoding<'a> {
    decoder: RecordDecoder,
    permissive: bool,
    dropped: &'a mut BTreeMap<usize, Option<Malformed>>,
    count: usize,
    all_bytes: usize,
    sampled_bytes: usize,
}

impl Visitor for Decoding<'_> {
    #[inline]
    fn record(&mut self, value: Option<&[u8]>) {
        match value.map(|value| self.decoder.push(value, self.permissive)) {
            Some(Ok(())) => {}
            outcome => drop((self.dropped).insert(self.count, outcome.and_then(Result::err))),
        }
        self.count += 1;
        self.sampled_bytes += value.map_or(0, <[u8]>::len) + 1;
        if self.count == SAMPLE_RECORDS {
            let expected = self.all_bytes * self.count / self.sampled_bytes;
            self.decoder.reserve((expected + expected / 8).min(1 << 16));
        }
    }

    fn json_lines(&mut self, text: &mut &[u8]) -> usize {
        let taken = match &mut self.decoder {
            RecordDecoder::Json(json) if self.count >= SAMPLE_RECORDS => {
                json.push_alike_lines(text)
            }
            _ => 0,
        };
        self.count += taken;
        taken
    }
}

pub struct RecordChunk<R> {
    layout: Arc<RowLayout>,
    projection: Arc<[usize]>,
    partition: PartitionId,
    records: R,
}

struct Rows {
    batch: RecordBatch,
    /// The records that gave no row, with the cause unless they had no value.
    dropped: BTreeMap<usize, Option<Malformed>>,
}

impl Rows {
    fn record_of_each_row(&self) -> Vec<usize> {
        kept(&self.dropped).take(self.batch.num_rows()).collect()
    }
}

fn kept(dropped: &BTreeMap<usize, Option<Malformed>>) -> impl Iterator<Item = usize> {
    (0..).filter(|record| !dropped.contains_key(record))
}

impl<R: Records> RecordChunk<R> {
    pub fn shared(
        layout: &Arc<RowLayout>,
        projection: &Arc<[usize]>,
        partition: PartitionId,
        records: R,
    ) -> Arc<dyn Chunk> {
        Arc::new(Self {
            layout: layout.clone(),
            projection: projection.clone(),
            partition,
            records,
        })
    }

    fn rows(&self, projection: &[usize]) -> Result<Rows> {
        let mut dropped = BTreeMap::new();
        let (values, count) = self.decode_values(projection, &mut dropped)?;
        let mut values = values.into_iter();
        let mut columns = Vec::with_capacity(projection.len());
        for &column in projection {
            columns.extend(match &self.layout.origins[column] {
                Origin::Value => values.next(),
                Origin::Metadata(key) => {
                    let all = convert(
                        self.records.metadata(key, count),
                        self.layout.schema.field(column).data_type(),
                    )?;
                    Some(without(all, 0..count, &dropped)?)
                }
            });
        }
        let schema = Arc::new(self.layout.schema.project(projection)?);
        for (place, field) in schema.fields().iter().enumerate() {
            if field.is_nullable() || columns[place].null_count() == 0 {
                continue;
            }
            let records: Vec<_> = kept(&dropped).take(columns[place].len()).collect();
            let cause = missing_value(field.name());
            let nulls = records
                .iter()
                .enumerate()
                .filter(|&(row, _)| columns[place].is_null(row));
            dropped.extend(nulls.map(|(_, &record)| (record, Some(cause.clone()))));
            let remaining = columns
                .into_iter()
                .map(|column| without(column, records.iter().copied(), &dropped));
            columns = remaining.collect::<Result<_>>()?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count - dropped.len()));
        Ok(Rows {
            batch: RecordBatch::try_new_with_options(schema, columns, &options)?,
            dropped,
        })
    }

    /// The value columns among `projection`, and the number of records.
    fn decode_values(
        &self,
        projection: &[usize],
        dropped: &mut BTreeMap<usize, Option<Malformed>>,
    ) -> Result<(Vec<ArrayRef>, usize)> {
        let Some(decoder) = self.layout.decoder(projection, self.records.header())? else {
            let mut count = 0;
            self.records.each(|_| count += 1)?;
            return Ok((Vec::new(), count));
        };
        let permissive = self
            .layout
            .encoding
            .as_ref()
            .is_some_and(|encoding| encoding.permissive);
        let mut decoding = Decoding {
            decoder,
            permissive,
            dropped,
            count: 0,
            all_bytes: self.records.bytes(),
            sampled_bytes: 0,
        };
        self.records.visit(&mut decoding)?;
        Ok((decoding.decoder.finish()?.into_parts().1, decoding.count))
    }
}

impl<R: Records> Chunk for RecordChunk<R> {
    fn partition(&self) -> PartitionId {
        self.partition
    }

    fn bytes(&self) -> usize {
        self.records.bytes()
    }

    fn loan(&self) -> Option<Vec<u8>> {
        self.records.loan()
    }

    fn decode(&self) -> Result<Decoded> {
        let Rows { batch, dropped } = self.rows(&self.projection)?;
        let (records, causes): (Vec<_>, Vec<_>) = dropped
            .iter()
            .filter_map(|(record, cause)| Some((*record, cause.as_ref()?.to_string())))
            .unzip();
        Ok(Decoded {
            batch,
            diffs: None,
            skipped: self.records.skipped((dropped.len() - records.len()) as u64),
            malformed: describe(&self.records, &records)?
                .into_iter()
                .zip(causes)
                .collect(),
        })
    }

    fn originals(&self, rows: &[u32]) -> Result<Vec<Original>> {
        let record_of = self.rows(&self.projection)?.record_of_each_row();
        let records: Vec<_> = rows
            .iter()
            .filter_map(|&row| record_of.get(row as usize).copied())
            .collect();
        let whole = self.rows(&Vec::from_iter(0..self.layout.origins.len()))?;
        let whole_records = whole.record_of_each_row();
        let encoder = json_encoder(&whole.batch)?;
        let mut originals = describe(&self.records, &records)?;
        for (original, record) in originals.iter_mut().zip(&records) {
            original.row = whole_records
                .binary_search(record)
                .ok()
                .map(|row| encoder.text(row));
        }
        Ok(originals)
    }
}

/// `column`, whose rows belong to `records`, without those that were dropped.
fn without(
    column: ArrayRef,
    records: impl Iterator<Item = usize>,
    dropped: &BTreeMap<usize, Option<Malformed>>,
) -> Result<ArrayRef> {
    if dropped.is_empty() {
        return Ok(column);
    }
    let keep: BooleanArray = records
        .map(|record| Some(!dropped.contains_key(&record)))
        .collect();
    Ok(filter(&column, &keep)?)
}

/// Gives a metadata column its declared type.
pub fn convert(column: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match cast_with_options(
        &column,
        to,
        &CastOptions {
            safe: false,
            ..Default::default()
        },
    ) {
        Err(_) if (column.data_type(), to) == (&DataType::Binary, &DataType::Utf8) => {
            let texts = column
                .as_binary::<i32>()
                .iter()
                .map(|bytes| bytes.map(String::from_utf8_lossy));
            Ok(Arc::new(texts.collect::<StringArray>()))
        }
        outcome => Ok(outcome?),
    }
}

/// Some of `all`, without their rows. `records` ascend.
pub fn describe(all: &impl Records, records: &[usize]) -> Result<Vec<Original>> {
    let mut originals = Vec::with_capacity(records.len());
    if records.is_empty() {
        return Ok(originals);
    }
    let mut record = 0;
    all.each(|value| {
        while records.get(originals.len()) == Some(&record) {
            let raw = value
                .filter(|value| value.len() <= MAX_RECORD_BYTES)
                .map(<[u8]>::to_vec);
            originals.push(Original {
                position: all.position(record),
                raw,
                row: None,
            });
        }
        record += 1;
    })?;
    Ok(originals)
}

/// Writes rows as they are reported.
pub fn json_encoder(batch: &RecordBatch) -> Result<Encoder> {
    Ok(Encoder::for_batch(
        batch,
        &EncodeOptions::for_table(chrono_tz::UTC),
    )?)
}

pub fn missing_value(column: &str) -> Malformed {
    Malformed::record("the value is missing, but the column is NOT NULL").within(column)
}
