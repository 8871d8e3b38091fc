//! Protobuf messages. protox compiles their schemas, and the bytes are read and written here.

mod built_in;
mod field;
mod json;
mod known;
mod mapping;
mod plan;
mod read;
mod schema;
mod write;

pub use mapping::{columns, derive};
pub use plan::Reader;
pub use schema::{Schema, compile, compile_set, write_indexes};
pub use write::row_writer;
