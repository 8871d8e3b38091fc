//! On the workers: sorts rows into their folders, and encodes them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Date32Type, SchemaRef, TimestampMicrosecondType};
use arrow::row::{RowConverter, SortField};
use rillway_formats::{RecordEncoder, ipc};
use rillway_text::{Zone, write_date, write_timestamp};
use serde::{Deserialize, Serialize};

use super::shape::file_schema;
use crate::files::store::invalid;
use crate::files::{FileFormat, FileTable, hive};
use crate::{Encoded, Encoder, Payload, Result, wire};

/// The longest name that common file systems take.
const MAX_NAME_BYTES: usize = 255;
/// A key in a bucket has at most 1,024 bytes, some of which go to the table's path and the file.
const MAX_FOLDER_BYTES: usize = 768;

/// Rows that belong in one folder, as text or as Arrow IPC.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// Below the table's path.
    pub folder: String,
    #[serde(with = "wire::bytes")]
    pub bytes: Vec<u8>,
}

/// A whole file that a worker has written under a hidden name. Both are below the table's path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    pub hidden: String,
    pub folder: String,
    /// Tells it from the other files of its roll.
    pub label: String,
}

/// What a payload holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    pub pieces: Vec<Piece>,
    pub drafts: Vec<Draft>,
}

impl Output {
    pub fn of(payloads: Vec<Payload>) -> io::Result<Self> {
        let mut all = Self::default();
        for payload in payloads {
            let own = wire::open::<Self>(payload).map_err(invalid)?;
            all.pieces.extend(own.pieces);
            all.drafts.extend(own.drafts);
        }
        Ok(all)
    }

    pub fn into_payload(self) -> Payload {
        let size = |piece: &Piece| piece.folder.len() + piece.bytes.len();
        Payload {
            bytes: self.pieces.iter().map(size).sum(),
            data: Box::new(self),
        }
    }
}

pub struct FileEncoder {
    table: Arc<FileTable>,
    file_schema: SchemaRef,
    /// Places in a written batch.
    file_columns: Vec<usize>,
    folder_columns: Vec<usize>,
}

impl FileEncoder {
    pub fn new(table: Arc<FileTable>) -> Self {
        let place = |column| table.written_columns.iter().position(|&c| c == column);
        let folder_columns = table.partition_columns.iter().copied();
        Self {
            file_schema: file_schema(&table),
            file_columns: table.layout.value_columns().filter_map(place).collect(),
            folder_columns: folder_columns.filter_map(place).collect(),
            table,
        }
    }

    fn field(&self, place: usize) -> &arrow::datatypes::Field {
        self.table
            .layout
            .schema
            .field(self.table.written_columns[place])
    }

    fn missing_values(&self, batch: &RecordBatch) -> BTreeMap<u32, String> {
        let mut refused = BTreeMap::new();
        for (place, column) in batch.columns().iter().enumerate() {
            let field = self.field(place);
            if !field.is_nullable() && column.null_count() > 0 {
                let cause = format!(
                    "column \"{}\" is NOT NULL, but the row has NULL",
                    field.name()
                );
                let nulls = (0..column.len()).filter(|&row| column.is_null(row));
                refused.extend(nulls.map(|row| (row as u32, cause.clone())));
            }
        }
        refused
    }

    /// The rows that share the values of the folder columns.
    fn groups(&self, batch: &RecordBatch) -> Result<Vec<Vec<u32>>> {
        if self.folder_columns.is_empty() {
            return Ok(vec![(0..batch.num_rows() as u32).collect()]);
        }
        let keys = batch.project(&self.folder_columns)?;
        let types = keys.columns().iter().map(|key| key.data_type().clone());
        let keys = RowConverter::new(types.map(SortField::new).collect())?
            .convert_columns(keys.columns())?;
        let (mut groups, mut places) = (Vec::<Vec<u32>>::new(), HashMap::new());
        let mut last = None;
        for (key, row) in keys.iter().zip(0..) {
            let place = match last {
                Some((same, place)) if same == key => place,
                _ => *places.entry(key).or_insert(groups.len()),
            };
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(row);
            last = Some((key, place));
        }
        Ok(groups)
    }

    fn folder_names(&self, batch: &RecordBatch, row: usize) -> Result<Vec<String>> {
        let name = |&place: &usize| {
            let value = spell(
                &batch.column(place).slice(row, 1),
                self.table.timezone.into(),
            )?;
            Ok(hive::folder_name(
                self.field(place).name(),
                value.as_deref(),
            ))
        };
        self.folder_columns.iter().map(name).collect()
    }
}

impl Encoder for FileEncoder {
    fn encode(&self, batch: &RecordBatch, _diffs: Option<&[i8]>) -> Result<Encoded> {
        let mut refused = self.missing_values(batch);
        let (_, columns, _) = batch.project(&self.file_columns)?.into_parts();
        let inside = RecordBatch::try_new(self.file_schema.clone(), columns)?;
        let lines = match &self.table.format {
            FileFormat::Text(text) => {
                let (format, options) = (&text.encoding.format, &text.encoding.encode);
                Some((
                    RecordEncoder::new(format, &inside, options)?,
                    text.line_break,
                ))
            }
            _ => None,
        };
        let mut pieces = Vec::new();
        for mut rows in self.groups(batch)? {
            rows.retain(|row| !refused.contains_key(row));
            let Some(&first) = rows.first() else { continue };
            let names = self.folder_names(batch, first as usize)?;
            let folder = names.join("/");
            if folder.len() > MAX_FOLDER_BYTES || names.iter().any(|n| n.len() > MAX_NAME_BYTES) {
                let cause = format!(
                    "its PARTITIONED BY values make a folder name of over {MAX_NAME_BYTES} bytes, or a path of over {MAX_FOLDER_BYTES}"
                );
                refused.extend(rows.into_iter().map(|row| (row, cause.clone())));
                continue;
            }
            let bytes = match &lines {
                Some((encoder, line_break)) => write_lines(encoder, &rows, line_break)?,
                None if rows.len() == inside.num_rows() => ipc::encode(&inside)?,
                None => ipc::encode(&take_record_batch(&inside, &UInt32Array::from(rows))?)?,
            };
            pieces.push(Piece { folder, bytes });
        }
        let drafts = Vec::new();
        Ok(Encoded {
            payload: Output { pieces, drafts }.into_payload(),
            refused: refused.into_iter().collect(),
        })
    }

    fn pack(&self, payload: Payload) -> Result<Vec<u8>> {
        wire::pack::<Output>(payload)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload> {
        wire::unpack::<Output>(packed)
    }
}

fn write_lines(encoder: &RecordEncoder, rows: &[u32], line_break: &str) -> Result<Vec<u8>> {
    const SAMPLE_ROWS: usize = 32;
    let mut text = Vec::new();
    for (written, &row) in rows.iter().enumerate() {
        if written == SAMPLE_ROWS {
            text.reserve((text.len() / SAMPLE_ROWS * rows.len()).min(16 << 20));
        }
        encoder
            .write(row as usize, &mut text)
            .map_err(|fault| crate::ConnectorError::Fatal(fault.to_string()))?;
        text.extend_from_slice(line_break.as_bytes());
    }
    Ok(text)
}

/// The one value in `array`, as a cast to `STRING` gives it.
fn spell(array: &ArrayRef, zone: Zone) -> Result<Option<String>> {
    if array.is_null(0) {
        return Ok(None);
    }
    let mut text = String::new();
    match array.data_type() {
        DataType::Date32 => write_date(array.as_primitive::<Date32Type>().value(0), &mut text),
        DataType::Timestamp(_, instant) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(0);
            write_timestamp(
                micros,
                instant.as_ref().map_or(Zone::UTC, |_| zone),
                &mut text,
            )
        }
        _ => text += cast(array, &DataType::Utf8)?.as_string::<i32>().value(0),
    }
    Ok(Some(text))
}
