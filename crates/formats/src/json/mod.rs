//! JSON, one value per record.

mod decode;
mod encode;
#[cfg(test)]
mod tests;

pub use crate::columns::{DecodeOptions, ParseTime};
pub use decode::{Decoder, MAX_DEPTH, is_complete};
pub(crate) use encode::write_double;
pub use encode::{EncodeOptions, Encoder, FormatTime, write_string};
