//! Avro's binary encoding of single values.

mod defaults;
mod mapping;
mod plan;
mod read;
mod schema;
mod write;

pub use mapping::{columns, derive};
pub use read::Reader;
pub use schema::Schema;
pub use write::row_writer;
