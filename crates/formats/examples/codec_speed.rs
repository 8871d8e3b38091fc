//! Times JSON, Avro and Protobuf both ways on one core, on rows shaped like Nexmark's bids.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::Fields;
use rillway_formats::binary::{Fixed, Language, Schema};
use rillway_formats::json::{DecodeOptions, EncodeOptions};
use rillway_formats::{Format, RecordDecoder, RecordEncoder};

const ROWS: usize = 8192;
const ROUNDS: usize = 300;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let bids = bids()?;
    let columns = bids.schema_ref().fields();
    let binary = |language| -> Result<Format> {
        let schema = Schema::derive(language, columns, None)?;
        Ok(Format::Binary(Arc::new(Fixed(Arc::new(schema)))))
    };
    println!("format    bytes/row   million rows/s: encode, decode, decode two columns");
    for (name, format) in [
        ("json", Format::Json),
        ("avro", binary(Language::Avro)?),
        ("protobuf", binary(Language::Protobuf)?),
    ] {
        let (mut data, mut ends) = (Vec::new(), Vec::new());
        let encode = rate(|| {
            let encoder =
                RecordEncoder::new(&format, &bids, &EncodeOptions::for_table(chrono_tz::UTC))?;
            data.clear();
            ends.clear();
            for row in 0..ROWS {
                encoder.write(row, &mut data)?;
                ends.push(data.len());
            }
            Ok(())
        })?;
        let names: Vec<_> = columns.iter().map(|column| column.name().clone()).collect();
        let decode = |fields: Fields| {
            rate(|| {
                let options = DecodeOptions::for_table(chrono_tz::UTC);
                let mut decoder = RecordDecoder::new(&format, fields.clone(), &names, &options)?;
                let mut start = 0;
                for (row, &end) in ends.iter().enumerate() {
                    decoder.push(&data[std::mem::replace(&mut start, end)..end], false)?;
                    if row == 32 {
                        decoder.reserve(ROWS + ROWS / 8);
                    }
                }
                std::hint::black_box(decoder.finish()?);
                Ok(())
            })
        };
        let (all, two) = (decode(columns.clone())?, decode(columns[..2].into())?);
        println!(
            "{name:9} {:9} {encode:24.1} {all:7.1} {two:7.1}",
            data.len() / ROWS
        );
    }
    Ok(())
}

/// Millions of rows a second, in the best round.
fn rate(mut round: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut best = f64::MAX;
    for _ in 0..ROUNDS {
        let started = Instant::now();
        round()?;
        best = best.min(started.elapsed().as_secs_f64());
    }
    Ok(ROWS as f64 / best / 1e6)
}

fn bids() -> Result<RecordBatch> {
    let random = |seed: u32| {
        (0..ROWS)
            .map(move |row| BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, row)) as u32)
    };
    let numbers = |limit: u32| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(
            random(limit).map(|n| (n % limit).into()),
        ))
    };
    let texts = |least: u32| -> ArrayRef {
        let lengths = random(least).map(|n| (least + n % least) as usize);
        Arc::new(StringArray::from_iter_values(
            lengths.map(|length| "x".repeat(length)),
        ))
    };
    let times = (0..ROWS as i64).map(|row| 1_700_000_000_000_000 + row * 1000);
    let times = TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC");
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("auction", numbers(1_000_000), true),
        ("price", numbers(100_000_000), true),
        ("bidder", numbers(300_000), true),
        ("channel", texts(6), true),
        ("url", texts(40), true),
        ("date_time", Arc::new(times), true),
        ("extra", texts(45), true),
    ])?)
}
