//! The `files` connector: a file or a folder of files, on a disk or in a bucket.

mod hive;
mod infer;
mod listing;
mod read;
pub(crate) mod store;
#[cfg(test)]
mod tests;
mod text_format;
mod write;

use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use chrono_tz::Tz;

pub use infer::{infer_columns, with_folder_columns};

use crate::open::Definition;
use crate::records::{RowLayout, timestamp_type};
use crate::{
    Borrower, Connector, ConnectorError, Options, Position, Result, Seek, Sink, SinkRequest,
    Source, SourceRequest, WriteTarget,
};
use listing::Folder;
use read::{FileBorrower, FileSource, ReadOptions};
use text_format::TextFormat;
use write::{FileSink, WriteOptions};

/// The metadata key of a column whose value is in the name of a folder, before the column's name.
const FOLDER_KEY: &str = "folder:";

pub fn open(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Files(FileTable::take(definition)?)))
}

enum FileFormat {
    Text(Box<TextFormat>),
    Parquet,
    Orc,
}

impl FileFormat {
    fn take(options: &mut Options, timezone: Tz) -> Result<Self> {
        let format = options.peek("format").unwrap_or_default();
        let columnar = match format.trim().to_lowercase().as_str() {
            "parquet" => Self::Parquet,
            "orc" => Self::Orc,
            "json" | "csv" | "text" | "" => {
                return Ok(Self::Text(TextFormat::take(options, timezone)?.into()));
            }
            _ => {
                return Err(options.invalid(format!(
                    "option format must be 'json', 'csv', 'text', 'parquet' or 'orc' for files, not '{format}'"
                )));
            }
        };
        options.take("format");
        Ok(columnar)
    }
}

struct FileTable {
    layout: Arc<RowLayout>,
    folder: Folder,
    format: FileFormat,
    timezone: Tz,
    /// All but those declared as metadata.
    written_columns: Vec<usize>,
    partition_columns: Vec<usize>,
    read: ReadOptions,
    write: WriteOptions,
}

impl FileTable {
    fn take(definition: &mut Definition) -> Result<Arc<Self>> {
        definition.refuse_primary_key()?;
        let Definition { spec, options, .. } = definition;
        let folder = Folder::take(options, &spec.paths)?;
        let format = FileFormat::take(options, spec.timezone)?;
        let read = ReadOptions::take(options, &folder, &format)?;
        let write = WriteOptions::take(options, &format)?;
        let partitions = take_partition_columns(definition)?;
        let mut metadata = vec![
            Field::new("file_path", DataType::Utf8, true),
            Field::new("file_name", DataType::Utf8, true),
            Field::new("file_size", DataType::Int64, true),
            Field::new("file_modification_time", timestamp_type(), true),
        ];
        for &place in &partitions {
            let column = &mut definition.spec.columns[place];
            let key = format!("{FOLDER_KEY}{}", column.field.name());
            metadata.push(Field::new(&key, column.field.data_type().clone(), true));
            column.metadata = Some(key);
        }
        let layout = match &format {
            FileFormat::Text(text) => {
                RowLayout::new(definition, Some(text.encoding.clone()), &metadata)?
            }
            _ => RowLayout::of_typed_values(definition, &metadata)?,
        };
        let undeclared = layout.origins.len() - definition.spec.columns.len();
        let partition_columns: Vec<_> = partitions.iter().map(|at| at + undeclared).collect();
        let mut written_columns = Vec::from_iter(layout.value_columns());
        written_columns.extend(&partition_columns);
        written_columns.sort_unstable();
        Ok(Arc::new(Self {
            layout,
            folder,
            format,
            timezone: definition.spec.timezone,
            written_columns,
            partition_columns,
            read,
            write,
        }))
    }

    /// What a person must put right is fatal. The rest may be a passing fault of the store.
    fn failure(&self, verb: &str, path: &Path, error: &io::Error) -> ConnectorError {
        use io::ErrorKind::*;
        let (owner, name) = (&self.layout.owner, self.folder.store.name(path));
        let message = format!("{owner}: cannot {verb} {name}: {error}");
        match error.kind() {
            PermissionDenied | InvalidData | UnexpectedEof | AlreadyExists | NotADirectory
            | InvalidFilename | ReadOnlyFilesystem => ConnectorError::Fatal(message),
            _ => ConnectorError::Unavailable(message),
        }
    }

    /// The files there are now, for a statement that fails if they cannot be listed.
    fn list_for_statement(&self) -> Result<Vec<listing::Listed>> {
        let listed = self.folder.list();
        listed.map_err(|(path, error)| match self.failure("read", &path, &error) {
            outage @ ConnectorError::Unavailable(_) if self.folder.store.is_remote() => outage,
            failure => ConnectorError::Invalid(failure.to_string()),
        })
    }
}

/// As places among the declared columns.
fn take_partition_columns(Definition { spec, options, .. }: &mut Definition) -> Result<Vec<usize>> {
    use DataType::*;
    let mut places = Vec::new();
    for name in options
        .take("partitionBy")
        .iter()
        .flat_map(|names| names.split(','))
    {
        let name = name.trim();
        let refuse = |cause| options.invalid(format!("PARTITIONED BY names \"{name}\"{cause}"));
        let mut columns = spec.columns.iter();
        let place = columns
            .position(|c| c.metadata.is_none() && c.field.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                refuse(", which is not a stored column. Declare it, and compute it in the query")
            })?;
        let kind = spec.columns[place].field.data_type();
        if !kind.is_numeric() && !matches!(kind, Utf8 | Boolean | Date32 | Timestamp(..)) {
            return Err(refuse(", whose type a folder's name cannot hold"));
        }
        if places.contains(&place) {
            return Err(refuse(" twice"));
        }
        places.push(place);
    }
    Ok(places)
}

struct Files(Arc<FileTable>);

impl Connector for Files {
    fn schema(&self) -> SchemaRef {
        self.0.layout.schema.clone()
    }

    fn write_target(&self) -> Result<WriteTarget> {
        write::target(&self.0)
    }

    fn is_consumed(&self) -> bool {
        self.0.read.cleaning.is_some()
    }

    fn start_position(&self, _bounded: bool) -> Result<Position> {
        self.0.list_for_statement().map(|_| Position::new())
    }

    fn seek(&self, _position: &Position, target: &Seek) -> Result<Option<Position>> {
        Ok(matches!(target, Seek::Earliest).then(Position::new))
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        Ok(Box::new(FileSource::open(self.0.clone(), request)?))
    }

    fn borrower(&self, projection: &[usize]) -> Option<Box<dyn Borrower>> {
        Some(Box::new(FileBorrower::new(self.0.clone(), projection)))
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>> {
        Ok(Box::new(FileSink::open(self.0.clone(), request)?))
    }
}
