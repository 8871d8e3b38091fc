//! Sorts keys that lie scattered in memory, and reads each as seldom as it can.

/// How many keys are fetched from memory together.
pub const READ_AHEAD: usize = 32;
/// Fewer keys with one prefix than this, or keys that are alike for longer, are compared whole.
const MANY_ALIKE: usize = 4;
const DEEPEST_PREFIX: usize = 120;

pub type Prefix = (u64, u64, u64);

/// `places` in the order of their keys, and in their own order where keys are equal.
pub fn sorted_by_key<'a, P: Copy + Ord>(
    places: impl Iterator<Item = P>,
    key: impl Fn(P) -> &'a [u8] + Copy,
) -> Vec<P> {
    let mut entries = Vec::from_iter(places.map(|place| (sort_prefix(key(place)), place)));
    sort_from(&mut entries, 0, key);
    entries.into_iter().map(|(_, place)| place).collect()
}

/// The keys share their bytes before `depth`, and each prefix holds the next ones.
fn sort_from<'a, P: Copy + Ord>(
    entries: &mut [(Prefix, P)],
    depth: usize,
    key: impl Fn(P) -> &'a [u8] + Copy,
) {
    entries.sort_unstable_by_key(|(prefix, _)| *prefix);
    let deeper = depth + size_of::<Prefix>();
    for alike in entries.chunk_by_mut(|a, b| a.0 == b.0) {
        if alike.len() < MANY_ALIKE || deeper >= DEEPEST_PREFIX {
            alike.sort_unstable_by_key(|&(_, place)| (key(place), place));
            continue;
        }
        for some in alike.chunks_mut(READ_AHEAD) {
            let rest = |place| key(place).get(deeper..).unwrap_or_default();
            read_ahead(some.iter().filter_map(|&(_, place)| rest(place).first()));
            for (prefix, place) in some {
                *prefix = sort_prefix(rest(*place));
            }
        }
        sort_from(alike, deeper, key);
    }
}

/// Touching cache lines before they are used lets the processor wait for all of them at once.
#[inline]
pub fn read_ahead<'a>(bytes: impl Iterator<Item = &'a u8>) {
    std::hint::black_box(bytes.fold(0, |all, byte| all ^ byte));
}

/// Starts fetching a value from memory, on processors that can be asked to.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let address = std::ptr::from_ref(value).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, which changes nothing and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address, std::arch::x86_64::_MM_HINT_T0)
    };
    let _ = address;
}

/// The first 24 bytes of a key, which decide most comparisons without following a pointer.
#[inline]
pub fn sort_prefix(key: &[u8]) -> Prefix {
    let mut padded = [[0; 8]; 3];
    let length = key.len().min(24);
    padded.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
    padded.map(u64::from_be_bytes).into()
}
