//! Writing tables: workers make lines of text, and one transaction applies an epoch's.

mod changes;
mod encoder;
mod progress;
mod send;
mod sink;
mod statements;
mod tables;
mod values;

use super::Place;
use super::dialect::Dialect;
use super::name::TableName;
use crate::{Options, Result};
pub use sink::DatabaseSink;
pub use statements::key_filter;
pub use values::LineWriter;

pub struct WriteSettings {
    is_exactly_once: bool,
    progress_table: TableName,
}

impl WriteSettings {
    pub(super) fn take(options: &mut Options, place: &Place, dialect: Dialect) -> Result<Self> {
        let is_exactly_once = options.take_exactly_once()?;
        let named = options.take_with("progressTable", "a table's name", |text| {
            TableName::parse(text, dialect).ok()
        })?;
        let progress_table = named.unwrap_or_else(|| TableName {
            schema: match place {
                Place::Table(name) => name.schema.clone(),
                _ => None,
            },
            table: "rillway_progress".to_owned(),
        });
        Ok(Self {
            is_exactly_once,
            progress_table,
        })
    }
}
