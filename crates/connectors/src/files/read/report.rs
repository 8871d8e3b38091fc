//! A chunk that has no rows, and tells of a part of a file that is not read.

use arrow::array::RecordBatch;

use super::Scan;
use super::lines::BLOCK_BYTES;
use crate::files::listing::Listed;
use crate::{Chunk, Decoded, Original, PartitionId, Result};

pub enum Unread {
    /// The whole file.
    TooOld,
    /// What was added, at the offset `start`, to a line that had already become a row.
    RestOfLine { start: u64, rest: Vec<u8> },
}

pub(super) struct Report {
    pub scan: Scan,
    pub file: Listed,
    pub unread: Unread,
}

impl Chunk for Report {
    fn partition(&self) -> PartitionId {
        self.file.id
    }

    fn bytes(&self) -> usize {
        BLOCK_BYTES as usize
    }

    fn decode(&self) -> Result<Decoded> {
        let Self { scan, file, unread } = self;
        let (position, raw, cause) = match unread {
            Unread::TooOld => (
                file.name.to_string(),
                None,
                "the whole file is skipped, as it is older than the newest by more than maxFileAge. To have it read, touch it",
            ),
            Unread::RestOfLine { start, rest } => (
                format!("{}, byte {start}", file.name),
                Some(rest.clone()),
                "a line went on after its start had been read as a whole row, so that row is cut short. Write whole lines, or write the file under a name that starts with '.' and then rename it",
            ),
        };
        let original = Original {
            position,
            raw,
            row: None,
        };
        Ok(Decoded {
            batch: RecordBatch::new_empty(
                scan.table.layout.schema.project(&scan.projection)?.into(),
            ),
            diffs: None,
            malformed: vec![(original, cause.into())],
            skipped: 0,
        })
    }

    fn malformed_stops(&self) -> bool {
        !matches!(self.unread, Unread::TooOld)
    }

    fn originals(&self, _rows: &[u32]) -> Result<Vec<Original>> {
        Ok(Vec::new())
    }
}
