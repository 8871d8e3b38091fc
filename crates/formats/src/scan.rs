//! Finds the end of the commonest tokens: plain strings and small whole numbers.

/// How many leading bytes are printable ASCII that a JSON string holds unescaped.
#[inline(always)]
pub fn plain_len(text: &[u8]) -> usize {
    printable_len(text, [b'"', b'\\'])
}

/// How many leading bytes are printable ASCII, and neither of `stops`.
#[inline(always)]
pub fn printable_len(text: &[u8], stops: [u8; 2]) -> usize {
    let (blocks, tail) = text.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let special = special_bytes(block, stops);
        if special != 0 {
            return index * 16 + special.trailing_zeros() as usize;
        }
    }
    match text.last_chunk::<16>() {
        Some(last) => {
            let special = (special_bytes(last, stops) | 1 << 16) >> (16 - tail.len());
            blocks.len() * 16 + special.trailing_zeros() as usize
        }
        None => tail
            .iter()
            .take_while(|&&byte| !is_special(byte, stops))
            .count(),
    }
}

fn is_special(byte: u8, stops: [u8; 2]) -> bool {
    matches!(byte, ..b' ' | 0x80..) || stops.contains(&byte)
}

/// One bit for each byte that [`is_special`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn special_bytes(block: &[u8; 16], stops: [u8; 2]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 has SSE2, and the unaligned load reads the sixteen bytes of `block`.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let first = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(stops[0] as i8));
        let second = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(stops[1] as i8));
        // The comparison is signed, so it also finds the bytes from 0x80 up.
        let unprintable = _mm_cmplt_epi8(bytes, _mm_set1_epi8(b' ' as i8));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(first, second), unprintable)) as u32
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn special_bytes(block: &[u8; 16], stops: [u8; 2]) -> u32 {
    if !block
        .iter()
        .fold(false, |any, &byte| any | is_special(byte, stops))
    {
        return 0;
    }
    block.iter().rev().fold(0, |bits, &byte| {
        bits << 1 | u32::from(is_special(byte, stops))
    })
}

/// Splits a quoted string of plain bytes off the front: its contents, and what follows.
#[inline(always)]
pub fn plain_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let (contents, rest) = text.split_at(plain_len(text));
    Some((contents, rest.strip_prefix(b"\"")?))
}

/// Splits a whole number of at most 18 digits and no sign off the front.
#[inline(always)]
pub fn plain_integer(text: &[u8]) -> Option<(i64, &[u8])> {
    let (mut value, mut digits) = text.first_chunk().map_or((0, 0), leading_digits);
    while let Some(digit @ b'0'..=b'9') = text.get(digits) {
        value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
        digits += 1;
    }
    let rest = &text[digits..];
    let is_whole = !matches!(rest, [b'.' | b'e' | b'E', ..]);
    let is_canonical = digits == 1 || (2..=18).contains(&digits) && text[0] != b'0';
    (is_whole && is_canonical).then_some((value as i64, rest))
}

/// The value and count of the digits that `word` starts with, without a branch on their count.
#[inline(always)]
fn leading_digits(word: &[u8; 8]) -> (u64, usize) {
    const EACH: u64 = u64::MAX / 255;
    let values = u64::from_le_bytes(*word) ^ (EACH * 0x30);
    let above_nine = (values | values.wrapping_add(EACH * 0x76)) & (EACH * 0x80);
    let count = above_nine.trailing_zeros() / 8;
    let digits = values.unbounded_shl(64 - 8 * count);
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let quads = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    let value = (quads.wrapping_mul(10_000) + (quads >> 32)) & 0xFFFF_FFFF;
    (value, count as usize)
}
