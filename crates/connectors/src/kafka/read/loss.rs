//! Records that were gone before they could be read, where the table accepts that.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::{Chunk, Decoded, Original, PartitionId, Result};

/// Stands among the chunks, so that it is committed with the position that passes over it.
pub struct Loss {
    pub schema: SchemaRef,
    pub partition: PartitionId,
    pub position: String,
    pub cause: String,
}

impl Chunk for Loss {
    fn partition(&self) -> PartitionId {
        self.partition
    }

    fn bytes(&self) -> usize {
        0
    }

    fn decode(&self) -> Result<Decoded> {
        let gap = Original {
            position: self.position.clone(),
            raw: None,
            row: None,
        };
        Ok(Decoded {
            batch: RecordBatch::new_empty(Arc::clone(&self.schema)),
            diffs: None,
            malformed: vec![(gap, self.cause.clone())],
            skipped: 0,
        })
    }

    fn malformed_stops(&self) -> bool {
        false
    }

    fn originals(&self, _: &[u32]) -> Result<Vec<Original>> {
        Ok(Vec::new())
    }
}
