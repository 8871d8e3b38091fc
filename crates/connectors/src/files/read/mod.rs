//! The source. A poll cuts files into chunks of whole records, and the workers decode those.

mod clean;
mod columnar;
mod conform;
mod cursor;
mod decoded;
mod facts;
mod header;
mod ledger;
mod lent;
mod lines;
mod loan;
mod opening;
mod orc;
mod parquet;
mod report;
mod slice;
mod source;
mod stream;
mod text;

use std::sync::Arc;
use std::time::Duration;

pub use columnar::open_columnar;
pub use conform::column_type;
pub use header::position_name;
pub use loan::FileBorrower;
pub use opening::Opening;
pub use source::FileSource;

use super::listing::Folder;
use super::{FileFormat, FileTable};
use crate::{Options, Result};
use clean::Cleaning;

const DEFAULT_MAX_FILE_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct ReadOptions {
    max_files_per_trigger: Option<usize>,
    latest_first: bool,
    max_file_age: Duration,
    pub cleaning: Option<Cleaning>,
    /// Columns are inferred from every file, and not from a few.
    pub merges_schemas: bool,
}

impl ReadOptions {
    pub fn take(options: &mut Options, folder: &Folder, format: &FileFormat) -> Result<Self> {
        let is_columnar = !matches!(format, FileFormat::Text(_));
        Ok(Self {
            max_files_per_trigger: options.take_positive("maxFilesPerTrigger")?,
            latest_first: options.take_bool("latestFirst")?.unwrap_or(false),
            max_file_age: options
                .take_duration("maxFileAge")?
                .unwrap_or(DEFAULT_MAX_FILE_AGE),
            cleaning: Cleaning::take(options, folder)?,
            merges_schemas: is_columnar && options.take_bool("mergeSchema")?.unwrap_or(false),
        })
    }
}

/// A table, and the columns that one source decodes.
#[derive(Clone)]
struct Scan {
    table: Arc<FileTable>,
    projection: Arc<[usize]>,
}
