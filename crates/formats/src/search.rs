//! Finds a byte 64 places at a time. Where it is frequent, that beats a call of `memchr` for each.

pub(crate) const BLOCK_BYTES: usize = 64;

/// The offsets of `byte` in the first `length` bytes of `onward`. What follows them is never
/// reported, but lets a short text be read as one block.
#[inline]
pub fn byte_offsets(onward: &[u8], length: usize, byte: u8) -> impl Iterator<Item = usize> {
    let (mut next_block, mut bits) = (0usize, 0u64);
    std::iter::from_fn(move || {
        while bits == 0 {
            if next_block >= length {
                return None;
            }
            let beyond = (next_block + BLOCK_BYTES).saturating_sub(length);
            bits = equal_bytes(&onward[next_block..], byte) & (u64::MAX >> beyond);
            next_block += BLOCK_BYTES;
        }
        let offset = next_block - BLOCK_BYTES + bits.trailing_zeros() as usize;
        bits &= bits - 1;
        Some(offset)
    })
}

/// One bit for each of the first 64 bytes of `text` that is `byte`.
#[inline(always)]
pub(crate) fn equal_bytes(text: &[u8], byte: u8) -> u64 {
    match text.first_chunk::<BLOCK_BYTES>() {
        Some(block) => equal_in_block(block, byte),
        None => {
            let mut block = [!byte; BLOCK_BYTES];
            block[..text.len()].copy_from_slice(text);
            equal_in_block(&block, byte)
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn equal_in_block(block: &[u8; BLOCK_BYTES], byte: u8) -> u64 {
    use std::arch::x86_64::*;
    let mut bits = 0;
    for (index, part) in block.as_chunks::<16>().0.iter().enumerate() {
        // SAFETY: every x86-64 has SSE2, and the unaligned load reads the sixteen bytes of `part`.
        let equal = unsafe {
            let bytes = _mm_loadu_si128(part.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8)))
        };
        bits |= u64::from(equal as u16) << (16 * index);
    }
    bits
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn equal_in_block(block: &[u8; BLOCK_BYTES], byte: u8) -> u64 {
    memchr::memchr_iter(byte, block).fold(0, |bits, offset| bits | 1 << offset)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn finds_each_byte_and_none_beyond(text in "[ab/]{0,200}", length in 0..200usize) {
            let (text, length) = (text.as_bytes(), length.min(text.len()));
            prop_assert!(byte_offsets(text, length, b'/').eq(memchr::memchr_iter(b'/', &text[..length])));
        }
    }
}
