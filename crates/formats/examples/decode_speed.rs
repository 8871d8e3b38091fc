//! Times the JSON decoder on one core: `decode_speed FILE name:bigint name:string name:timestamp …`

use std::time::Instant;

use arrow::datatypes::{DataType, Field, TimeUnit};
use rillway_formats::json::{DecodeOptions, Decoder};

const RECORDS_PER_BATCH: usize = 4096;
const ROUNDS: usize = 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let text = std::fs::read(arguments.next().ok_or("name a file of JSON Lines")?)?;
    let row_type = DataType::Struct(
        arguments
            .map(|column| field(&column))
            .collect::<Result<_, _>>()?,
    );
    let options = DecodeOptions::for_table(chrono_tz::UTC);
    let mut best = f64::MAX;
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let mut lines = rillway_formats::lines(&text).peekable();
        while lines.peek().is_some() {
            let mut decoder = Decoder::new(&row_type, &options)?;
            for (_, line) in lines.by_ref().take(RECORDS_PER_BATCH) {
                decoder.push(line)?;
            }
            std::hint::black_box(decoder.finish()?);
        }
        best = best.min(started.elapsed().as_secs_f64());
    }
    println!("{:.2} GB/s", text.len() as f64 / best / 1e9);
    Ok(())
}

fn field(column: &str) -> Result<Field, String> {
    let (name, data_type) = match column.split_once(':') {
        Some((name, "bigint")) => (name, DataType::Int64),
        Some((name, "string")) => (name, DataType::Utf8),
        Some((name, "timestamp")) => (
            name,
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ),
        _ => {
            return Err(format!(
                "{column} is not NAME:bigint, NAME:string or NAME:timestamp"
            ));
        }
    };
    Ok(Field::new(name, data_type, true))
}
