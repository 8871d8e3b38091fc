//! Functions of strings. Positions count characters, from 1.

pub mod basic;
mod case;
pub mod format;
pub mod java_regex;
pub mod regex;
pub mod search;
mod url;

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
        _ => {
            // Counting the bytes that start a character needs no branch on each one's width.
            let mut started = 0;
            let is_past = |byte: u8| {
                started += usize::from(byte & 0xC0 != 0x80);
                started > index
            };
            text.bytes().position(is_past).unwrap_or(text.len())
        }
    }
}

/// The position of the character at byte `offset`.
fn position(text: &str, offset: usize) -> i32 {
    text[..offset].chars().count() as i32 + 1
}
