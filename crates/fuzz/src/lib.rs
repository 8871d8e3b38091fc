//! Seeded fuzzing of the parsers that rillway has of its own. It holds only tests.
//!
//! `RILLWAY_FUZZ_SEED` picks other inputs, and `RILLWAY_FUZZ_TIMES` multiplies their number.

#![cfg(test)]

mod mutate;
mod records;
mod sql;
mod stored;
mod text;
