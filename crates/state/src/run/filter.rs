//! A blocked Bloom filter: a key's bits share a cache line, and about 1% of absent keys pass.

const LINE: usize = 64;
const BITS_PER_KEY: usize = 10;
const PROBES: usize = 6;

/// The hash that filters store, so it is part of the format.
#[inline]
pub(crate) fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

pub(super) fn build(hashes: &[u64], out: &mut Vec<u8>) {
    let start = out.len();
    let length = (hashes.len() * BITS_PER_KEY).div_ceil(8 * LINE).max(1) * LINE;
    out.resize(start + length, 0);
    for hash in hashes {
        for (byte, bit) in probes(*hash, length) {
            out[start + byte] |= bit;
        }
    }
}

#[inline]
pub(super) fn may_contain(filter: &[u8], hash: u64) -> bool {
    probes(hash, filter.len()).all(|(byte, bit)| filter[byte] & bit != 0)
}

#[inline]
fn probes(hash: u64, length: usize) -> impl Iterator<Item = (usize, u8)> {
    let line = (((hash >> 32) * (length / LINE) as u64) >> 32) as usize;
    let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (0..PROBES).map(move |probe| {
        let bit = (mixed >> (55 - 9 * probe)) as usize % (8 * LINE);
        (line * LINE + bit / 8, 1 << (bit % 8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_every_member_and_few_others() {
        let hashes: Vec<_> = (0..20_000_u32).map(|n| hash(&n.to_be_bytes())).collect();
        let (members, others) = hashes.split_at(10_000);
        let mut filter = Vec::new();
        build(members, &mut filter);
        assert!(members.iter().all(|hash| may_contain(&filter, *hash)));
        assert!(
            others
                .iter()
                .filter(|hash| may_contain(&filter, **hash))
                .count()
                < 150
        );
    }
}
