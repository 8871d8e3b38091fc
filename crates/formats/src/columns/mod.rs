//! Typed columns that decoders append to.

mod buffers;
mod keys;
mod options;
pub(crate) mod scalar;

pub(crate) use buffers::{Bytes, Column, Members, Values};
pub use options::{DecodeOptions, ParseTime};
