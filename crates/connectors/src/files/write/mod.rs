//! The sink. Each commit is appended to a journal in the data directory. A roll turns the journal
//! into whole files, which then appear in the table's folder.

mod bulk;
mod deputy;
mod encoder;
mod journal;
mod place;
mod roll;
mod shape;
mod sink;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;

pub use sink::FileSink;

use super::{FileFormat, FileTable};
use crate::{ConnectorError, Options, Result, WriteTarget};
use shape::{Compression, Shape};

const DEFAULT_ROLL_BYTES: u64 = 128 << 20;
const DEFAULT_ROLL_INTERVAL: Duration = Duration::from_secs(60);

pub struct WriteOptions {
    compression: Compression,
    roll_bytes: u64,
    roll_interval: Duration,
}

impl WriteOptions {
    pub fn take(options: &mut Options, format: &FileFormat) -> Result<Self> {
        use Compression::{Gzip, Lz4, Snappy, Uncompressed, Zstd};
        let codecs = [
            ("none", Uncompressed),
            ("uncompressed", Uncompressed),
            ("gzip", Gzip),
            ("zstd", Zstd),
            ("snappy", Snappy),
            ("lz4_raw", Lz4),
        ];
        let compression = match format {
            FileFormat::Text(_) => options.take_choice("compression", &codecs[..4])?,
            FileFormat::Parquet => options
                .take_choice("compression", &codecs)?
                .or(Some(Snappy)),
            FileFormat::Orc => None,
        };
        let roll_bytes = options.take_with("rollSize", "a size, such as '128MiB'", |text| {
            let size = text.parse::<bytesize::ByteSize>().ok()?;
            Some(size.as_u64()).filter(|&bytes| bytes > 0)
        })?;
        Ok(Self {
            compression: compression.unwrap_or(Uncompressed),
            roll_bytes: roll_bytes.unwrap_or(DEFAULT_ROLL_BYTES),
            roll_interval: options
                .take_duration("rollInterval")?
                .unwrap_or(DEFAULT_ROLL_INTERVAL),
        })
    }
}

pub fn target(table: &FileTable) -> Result<WriteTarget> {
    Shape::of(table).map_err(|cause| cannot_be_written(table, &cause))?;
    let columns = table.written_columns.iter();
    let fields = columns.map(|&column| table.layout.schema.field(column).clone());
    Ok(WriteTarget {
        schema: Some(Arc::new(Schema::new(Vec::from_iter(fields)))),
        by_name: false,
        takes_retractions: false,
        takes_overwrites: false,
    })
}

fn cannot_be_written(table: &FileTable, cause: &str) -> ConnectorError {
    ConnectorError::Invalid(format!("{} cannot be written: {cause}", table.layout.owner))
}
