//! Typed columns that text formats append to.

mod buffers;
mod keys;
mod options;
pub(crate) mod scalar;

pub(crate) use buffers::{Column, Members, Values};
pub use options::{DecodeOptions, ParseTime};
