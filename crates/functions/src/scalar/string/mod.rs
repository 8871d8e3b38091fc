//! Functions of strings. Positions count characters, from 1.

pub mod basic;
pub mod format;
pub mod regex;
pub mod search;

use super::prelude::*;

/// `BINARY` if every one of the first `count` arguments is, and otherwise `STRING`.
fn string_or_binary(c: &Call, count: usize) -> DataType {
    if count > 0 && c.types[..count].iter().all(|kind| *kind == BINARY) {
        BINARY
    } else {
        STRING
    }
}

/// The byte at which character `index` starts, or the end of `text`.
fn byte_offset(text: &str, index: usize) -> usize {
    match text.as_bytes().get(..index) {
        Some(head) if head.is_ascii() => index,
        _ => text
            .char_indices()
            .nth(index)
            .map_or(text.len(), |(offset, _)| offset),
    }
}

/// The position of the character at byte `offset`.
fn position(text: &str, offset: usize) -> i32 {
    text[..offset].chars().count() as i32 + 1
}
