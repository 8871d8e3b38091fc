//! How pieces of encoded rows become a file.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;
use rillway_formats::{Format, csv, ipc};
use serde::{Deserialize, Serialize};

use crate::files::text_format::Header;
use crate::files::{FileFormat, FileTable};

const ROW_GROUP_ROWS: usize = 256 << 10;
const ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    Uncompressed,
    Gzip,
    Zstd,
    Snappy,
    Lz4,
}

/// Stored with the journal, which must roll as it was written even if the table has changed since.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shape {
    pub extension: String,
    pub roll_bytes: u64,
    compression: Compression,
    /// Pieces are text, to follow this header. Without it they are Arrow IPC, to become Parquet.
    text_header: Option<Vec<u8>>,
}

/// The columns that are inside a file, and not in the names of its folders.
pub fn file_schema(table: &FileTable) -> SchemaRef {
    let layout = &table.layout;
    let fields = layout
        .value_columns()
        .map(|c| layout.schema.field(c).clone());
    let fields: Vec<_> = fields.map(|field| field.with_nullable(true)).collect();
    Arc::new(Schema::new(fields))
}

impl Shape {
    /// Fails with the reason why the table cannot be written.
    pub fn of(table: &FileTable) -> Result<Self, String> {
        let schema = file_schema(table);
        if table.folder.has_patterns() {
            return Err("its path is a pattern; name a folder".into());
        }
        if schema.fields().is_empty() {
            return Err("it has no column to put inside a file".into());
        }
        let (extension, text_header) = match &table.format {
            FileFormat::Orc => return Err("ORC is only read; write Parquet".into()),
            FileFormat::Parquet => ("parquet", None),
            FileFormat::Text(text) if text.charset.is_some() => {
                return Err("files are written as UTF-8; remove the option encoding".into());
            }
            FileFormat::Text(text) => {
                let mut header = Vec::new();
                let extension = match &text.encoding.format {
                    Format::Csv(dialect) if dialect.quote.is_none() => {
                        return Err(
                            "with no quote, a value could break its row; remove the option quote"
                                .into(),
                        );
                    }
                    Format::Csv(dialect) => {
                        if text.header != Header::Absent {
                            let names = schema.fields().iter().map(|field| field.name().as_str());
                            csv::write_header(names, dialect, &mut header);
                            header.extend_from_slice(text.line_break.as_bytes());
                        }
                        "csv"
                    }
                    Format::Text => "txt",
                    _ => "json",
                };
                (extension, Some(header))
            }
        };
        let compression = table.write.compression;
        let suffix = match compression {
            Compression::Gzip if text_header.is_some() => ".gz",
            Compression::Zstd if text_header.is_some() => ".zst",
            _ => "",
        };
        let shape = Self {
            extension: format!("{extension}{suffix}"),
            roll_bytes: table.write.roll_bytes,
            compression,
            text_header,
        };
        if shape.text_header.is_none() {
            let trial = shape.try_parquet(schema);
            trial.map_err(|error| format!("Parquet cannot hold its columns: {error}"))?;
        }
        Ok(shape)
    }

    /// The header of a file that is nothing but that and its pieces.
    pub fn plain_header(&self) -> Option<&[u8]> {
        (self.text_header.as_deref()).filter(|_| self.compression == Compression::Uncompressed)
    }

    /// A type that Parquet refuses must be found before its rows are committed.
    fn try_parquet(&self, schema: SchemaRef) -> io::Result<()> {
        let fields = schema.fields().iter();
        let nulls = fields
            .map(|field| new_null_array(field.data_type(), 1))
            .collect();
        let piece = RecordBatch::try_new(schema, nulls).and_then(|row| ipc::encode(&row));
        self.write([piece.map_err(io::Error::other)].into_iter(), io::sink())
    }

    pub fn write(
        &self,
        pieces: impl Iterator<Item = io::Result<Vec<u8>>>,
        mut out: impl Write + Send,
    ) -> io::Result<()> {
        let Some(header) = &self.text_header else {
            return self.write_parquet(pieces, out);
        };
        let copy_to = |out: &mut dyn Write| {
            out.write_all(header)?;
            pieces
                .into_iter()
                .try_for_each(|piece| out.write_all(&piece?))
        };
        match self.compression {
            Compression::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(out, flate2::Compression::new(3));
                copy_to(&mut gzip).and_then(|()| gzip.try_finish())
            }
            Compression::Zstd => {
                let mut zstd = zstd::Encoder::new(out, 0)?;
                zstd.include_checksum(true)?;
                copy_to(&mut zstd).and_then(|()| zstd.do_finish())
            }
            _ => copy_to(&mut out),
        }
    }

    fn write_parquet(
        &self,
        pieces: impl Iterator<Item = io::Result<Vec<u8>>>,
        out: impl Write + Send,
    ) -> io::Result<()> {
        let mut batches = pieces.map(|piece| ipc::decode(&piece?).map_err(io::Error::other));
        let Some(first) = batches.next().transpose()? else {
            return Ok(());
        };
        let properties = WriterProperties::builder()
            .set_compression(match self.compression {
                Compression::Uncompressed => Codec::UNCOMPRESSED,
                Compression::Gzip => Codec::GZIP(Default::default()),
                Compression::Zstd => Codec::ZSTD(Default::default()),
                Compression::Snappy => Codec::SNAPPY,
                Compression::Lz4 => Codec::LZ4_RAW,
            })
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_coerce_types(true);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(out, first.schema(), options)?;
        for batch in [Ok(first)].into_iter().chain(batches) {
            writer.write(&batch?)?;
        }
        Ok(writer.close().map(drop)?)
    }
}
