//! Splits text into lines.

use crate::search::{BLOCK_BYTES, equal_bytes};

/// Small enough to be still in the nearest cache when its lines are read.
const WINDOW_BYTES: usize = 16 << 10;

/// Each line with its offset, without its `\n` or `\r\n`. The last may lack either.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let unterminated = text.last().is_some_and(|&last| last != b'\n');
    let mut next = 0;
    text.chunks(WINDOW_BYTES)
        .enumerate()
        .flat_map(|(index, window)| line_breaks(window, index * WINDOW_BYTES))
        .chain(unterminated.then_some(text.len()))
        .map(move |end| {
            let start = std::mem::replace(&mut next, end + 1);
            let line = &text[start..end];
            (start, line.strip_suffix(b"\r").unwrap_or(line))
        })
}

/// A block's first line break is written whether or not there is one, and counted only if there
/// is. So lines of varying length cost no mispredicted branch.
fn line_breaks(window: &[u8], window_offset: usize) -> Vec<usize> {
    let blocks = window.len().div_ceil(BLOCK_BYTES);
    // It always has room for one from each block that is left.
    let (mut breaks, mut count) = (vec![0; blocks], 0);
    for block in 0..blocks {
        let start = block * BLOCK_BYTES;
        let offset = |bits: u64| window_offset + start + bits.trailing_zeros() as usize;
        let mut bits = equal_bytes(&window[start..], b'\n');
        breaks[count] = offset(bits);
        count += usize::from(bits != 0);
        bits &= bits.wrapping_sub(1);
        while bits != 0 {
            breaks.push(0);
            breaks[count] = offset(bits);
            count += 1;
            bits &= bits - 1;
        }
    }
    breaks.truncate(count);
    breaks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_any_length_are_found_across_blocks_and_windows() {
        let written: Vec<String> = (0..900)
            .map(|n| "x".repeat(n * n % 150 / (n % 9 + 1)))
            .collect();
        let text = written.join("\n") + "\r\nlast";
        assert!(text.len() > WINDOW_BYTES);
        let found = lines(text.as_bytes()).map(|(_, line)| line);
        assert!(found.eq(text.lines().map(str::as_bytes)));
    }
}
