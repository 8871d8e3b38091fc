//! A key's bytes. Short ones are copied and compared in place, without a call to the C library.

/// Holds a group, two BIGINTs and a window.
const INLINE_BYTES: usize = 30;

pub(super) enum Key {
    Inline(u8, [u8; INLINE_BYTES]),
    Boxed(Box<[u8]>),
}

impl Default for Key {
    fn default() -> Self {
        Self::Inline(0, [0; INLINE_BYTES])
    }
}

impl Key {
    #[inline]
    pub fn set(&mut self, key: &[u8]) {
        match self {
            Self::Inline(length, bytes) if key.len() <= INLINE_BYTES => {
                *length = key.len() as u8;
                match key.len() {
                    16.. => copy_ends::<16>(key, bytes),
                    8.. => copy_ends::<8>(key, bytes),
                    short => bytes[..short].copy_from_slice(key),
                }
            }
            _ => *self = Self::Boxed(key.into()),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Self::Boxed(bytes) => bytes,
        }
    }

    #[inline]
    pub fn is(&self, key: &[u8]) -> bool {
        let own = self.bytes();
        own.len() == key.len()
            && match key.len() {
                16..=32 => ends::<16>(own) == ends(key),
                8..16 => ends::<8>(own) == ends(key),
                ..8 => own.iter().zip(key).all(|(a, b)| a == b),
                _ => own == key,
            }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Boxed(bytes) => bytes.len().next_multiple_of(16),
        }
    }
}

/// The first and last `N` bytes, which between them cover up to twice that.
#[inline]
fn ends<const N: usize>(bytes: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
    bytes.first_chunk().zip(bytes.last_chunk())
}

#[inline]
fn copy_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..][..N]);
}

#[test]
fn keys_of_every_length_keep_and_compare_every_byte() {
    for length in 0..40 {
        let bytes: Vec<u8> = (1..=length).collect();
        let mut key = Key::default();
        key.set(&bytes);
        assert!(key.bytes() == bytes && key.is(&bytes));
        for at in 0..bytes.len() {
            let mut other = bytes.clone();
            other[at] = 0;
            assert!(!key.is(&other) && !key.is(&bytes[..at]));
        }
    }
}
