//! The `files` source: a file or a folder of files, one record per line.
//!
//! A poll only cuts files into ranges of whole lines. The workers read those ranges.

mod cursor;
mod ledger;
mod listing;
mod range;
mod source;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use rillway_formats::Format;

use crate::open::Definition;
use crate::records::{Encoding, RowLayout, timestamp_type};
use crate::{
    Connector, ConnectorError, Position, Result, Seek, Sink, SinkRequest, Source, SourceRequest,
    WriteTarget,
};
use listing::Folder;
use source::FileSource;

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    definition.refuse_primary_key()?;
    let Definition { spec, options, .. } = definition;
    let folder = Folder::take(options, spec.paths.clone())?;
    let encoding =
        Encoding::take(options, spec.timezone, None)?.ok_or_else(|| options.missing("format"))?;
    let format = encoding.format.clone();
    let has_header =
        matches!(format, Format::Csv(_)) && options.take_bool("header")?.unwrap_or(false);
    let max_files_per_trigger = options.take_positive("maxFilesPerTrigger")?;
    let latest_first = options.take_bool("latestFirst")?.unwrap_or(false);
    let metadata = [
        Field::new("file_path", DataType::Utf8, true),
        Field::new("file_name", DataType::Utf8, true),
        Field::new("file_modification_time", timestamp_type(), true),
    ];
    let layout = RowLayout::new(definition, Some(encoding), &metadata)?;
    Ok(Arc::new(Files(Arc::new(FileTable {
        layout,
        folder,
        format,
        has_header,
        max_files_per_trigger,
        latest_first,
    }))))
}

struct FileTable {
    layout: Arc<RowLayout>,
    folder: Folder,
    format: Format,
    has_header: bool,
    max_files_per_trigger: Option<usize>,
    latest_first: bool,
}

impl FileTable {
    fn cannot_read(&self, path: &Path, error: &io::Error) -> String {
        format!(
            "{}: cannot read {}: {error}",
            self.layout.owner,
            path.display()
        )
    }

    /// What a person must put right is fatal. The rest may be a passing fault of the disk.
    fn read_failure(&self, path: &Path, error: &io::Error) -> ConnectorError {
        use io::ErrorKind::*;
        match error.kind() {
            PermissionDenied | InvalidData | UnexpectedEof => {
                ConnectorError::Fatal(self.cannot_read(path, error))
            }
            _ => ConnectorError::Unavailable(self.cannot_read(path, error)),
        }
    }
}

struct Files(Arc<FileTable>);

impl Connector for Files {
    fn schema(&self) -> SchemaRef {
        self.0.layout.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        Err(ConnectorError::not_writable(&self.0.layout.owner, "files"))
    }

    fn start_position(&self, _bounded: bool) -> Result<Position> {
        match self.0.folder.list() {
            Ok(_) => Ok(Position::new()),
            Err((path, error)) => Err(ConnectorError::Invalid(self.0.cannot_read(&path, &error))),
        }
    }

    fn seek(&self, _position: &Position, target: &Seek) -> Result<Option<Position>> {
        Ok(matches!(target, Seek::Earliest).then(Position::new))
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        Ok(Box::new(FileSource::open(self.0.clone(), request)?))
    }

    fn sink(&self, _request: SinkRequest) -> Result<Box<dyn Sink>> {
        Err(ConnectorError::not_writable(&self.0.layout.owner, "files"))
    }
}
