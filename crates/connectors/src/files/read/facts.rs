//! What the rows of one file share: its name, and the values in the names of its folders.

use std::io;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray, UInt32Array, new_null_array,
};
use arrow::compute::take;
use rillway_formats::csv::parse_value;
use rillway_formats::json::DecodeOptions;

use crate::ConnectorError;
use crate::files::listing::Listed;
use crate::files::store::invalid;
use crate::files::{FOLDER_KEY, FileTable, hive};
use crate::records::{Origin, RowLayout};

pub struct FileFacts {
    pub table: Arc<FileTable>,
    pub listed: Listed,
    /// The table's, where each column that a folder names has become metadata.
    pub layout: Arc<RowLayout>,
    /// By metadata key, as arrays of one value.
    folder_values: Vec<(String, ArrayRef)>,
}

impl FileFacts {
    pub fn new(table: &Arc<FileTable>, listed: &Listed) -> io::Result<Self> {
        let (mut layout, mut folder_values) = (table.layout.clone(), Vec::new());
        let named = hive::folder_values(table.folder.below(&listed.path));
        for &column in &table.written_columns {
            let field = table.layout.schema.field(column);
            let name = field.name();
            let Some((_, value)) = named
                .iter()
                .rfind(|(key, _)| key.eq_ignore_ascii_case(name))
            else {
                if table.partition_columns.contains(&column) {
                    return Err(invalid(format!(
                        "the table is PARTITIONED BY \"{name}\", but it is in no folder {name}=…. Move it into one"
                    )));
                }
                continue;
            };
            let options = DecodeOptions::for_table(table.timezone);
            let value = match value {
                Some(text) => parse_value(text, field.data_type(), &options).map_err(|fault| {
                    invalid(format!("in its folder's name, {}", fault.within(name)))
                })?,
                None => new_null_array(field.data_type(), 1),
            };
            let key = format!("{FOLDER_KEY}{name}");
            Arc::make_mut(&mut layout).origins[column] = Origin::Metadata(key.clone());
            folder_values.push((key, value));
        }
        Ok(Self {
            table: table.clone(),
            listed: listed.clone(),
            layout,
            folder_values,
        })
    }

    pub fn metadata(&self, key: &str, count: usize) -> ArrayRef {
        if let Some((_, value)) = self.folder_values.iter().find(|(own, _)| own == key) {
            return take(value, &UInt32Array::from_value(0, count), None)
                .unwrap_or_else(|_| new_null_array(value.data_type(), count));
        }
        let file = &self.listed;
        match key {
            "file_path" => Arc::new(StringArray::new_repeated(&file.name, count)),
            "file_name" => Arc::new(StringArray::new_repeated(
                file.path.file_name().unwrap_or_default().to_string_lossy(),
                count,
            )),
            "file_size" => Arc::new(Int64Array::from_value(file.size as i64, count)),
            _ => Arc::new(
                TimestampMicrosecondArray::from_value(file.modified, count).with_timezone("UTC"),
            ),
        }
    }

    pub fn failure(&self, error: &io::Error) -> ConnectorError {
        self.table.failure("read", &self.listed.path, error)
    }
}
