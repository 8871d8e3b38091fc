//! What a stream's schema says of its batches, in its metadata.

use std::collections::HashMap;

use arrow::datatypes::{Schema, SchemaRef};
use rillway_sql::EmitMode;

const MODE: &str = "rillway.mode";
const KEY: &str = "rillway.key";
const ACKNOWLEDGED: &str = "rillway.acknowledged";

pub struct StreamInfo {
    pub mode: EmitMode,
    /// Under `UPDATE`, the columns by which a row replaces an earlier one, where they are known.
    pub key: Option<Vec<usize>>,
    /// Each batch is kept until it gets an `ACK`.
    pub acknowledged: bool,
}

impl StreamInfo {
    /// `None` for a result that does not come in numbered batches.
    pub fn of(schema: &Schema) -> Option<Self> {
        use EmitMode::*;
        let metadata = schema.metadata();
        let name = metadata.get(MODE)?;
        let mut modes = [Append, Update, Complete, Changes].into_iter();
        Some(Self {
            mode: modes.find(|mode| mode.to_string() == *name)?,
            key: metadata
                .get(KEY)
                .and_then(|key| serde_json::from_str(key).ok()),
            acknowledged: metadata.contains_key(ACKNOWLEDGED),
        })
    }

    pub(crate) fn attach(self, schema: &Schema) -> SchemaRef {
        let entries = [
            Some((MODE, self.mode.to_string())),
            self.key.map(|key| (KEY, format!("{key:?}"))),
            self.acknowledged.then(|| (ACKNOWLEDGED, "true".to_owned())),
        ];
        let entries = entries.into_iter().flatten();
        let metadata: HashMap<_, _> = entries
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        Schema::new_with_metadata(schema.fields().clone(), metadata).into()
    }
}
