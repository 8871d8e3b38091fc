//! The key of each slot. Short ones are copied and compared in place, without a call to the C library.

use super::Slot;

/// With its length, this fills the widest cell.
const LONGEST_INLINE: usize = 47;
/// In place of a length, it says that the key has an allocation of its own.
const LONG: u8 = u8::MAX;

/// A cell for each slot: a length and the key. All are as wide as the longest short key needs.
#[derive(Default)]
pub(super) struct KeyCells {
    cells: Vec<u8>,
    width: usize,
    /// By slot, up to the last that has had a long key.
    long: Vec<Box<[u8]>>,
    long_bytes: usize,
}

impl KeyCells {
    /// `slot` is blank, or else the first that has never been set.
    #[inline]
    pub fn set(&mut self, slot: Slot, key: &[u8]) {
        let inline = if key.len() <= LONGEST_INLINE {
            key
        } else {
            &[]
        };
        if inline.len() >= self.width {
            self.widen((inline.len() + 1).next_multiple_of(8));
        }
        let start = slot as usize * self.width;
        if start == self.cells.len() {
            self.cells.extend_from_slice(&[0; LONGEST_INLINE + 1]);
            self.cells.truncate(start + self.width);
        }
        let cell = &mut self.cells[start + 1..start + self.width];
        match inline.len() {
            16..=32 => copy_ends::<16>(inline, cell),
            8..16 => copy_ends::<8>(inline, cell),
            length => cell[..length].copy_from_slice(inline),
        }
        self.cells[start] = inline.len() as u8;
        if key.len() > LONGEST_INLINE {
            self.cells[start] = LONG;
            let slots = self.long.len().max(slot as usize + 1);
            self.long.resize_with(slots, Box::default);
            self.long[slot as usize] = key.into();
            self.long_bytes += key.len().next_multiple_of(16);
        }
    }

    #[cold]
    fn widen(&mut self, width: usize) {
        let mut wider = Vec::with_capacity(self.cells.capacity() / self.width.max(1) * width);
        for cell in self.cells.chunks(self.width.max(1)) {
            wider.extend_from_slice(cell);
            wider.resize(wider.len() + width - cell.len(), 0);
        }
        (self.cells, self.width) = (wider, width);
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &[u8] {
        let start = slot as usize * self.width;
        match self.cells[start] {
            LONG => &self.long[slot as usize],
            length => &self.cells[start + 1..][..length.into()],
        }
    }

    #[inline]
    pub fn is(&self, slot: Slot, key: &[u8]) -> bool {
        let own = self.get(slot);
        own.len() == key.len()
            && match key.len() {
                16..=32 => ends::<16>(own) == ends(key),
                8..16 => ends::<8>(own) == ends(key),
                ..8 => own.iter().zip(key).all(|(a, b)| a == b),
                _ => own == key,
            }
    }

    #[inline]
    pub fn blank(&mut self, slot: Slot) {
        if std::mem::take(&mut self.cells[slot as usize * self.width]) == LONG {
            let key = std::mem::take(&mut self.long[slot as usize]);
            self.long_bytes -= key.len().next_multiple_of(16);
        }
    }

    /// Keeps the room.
    pub fn clear(&mut self) {
        self.cells.clear();
        self.long.clear();
        self.long_bytes = 0;
    }

    pub fn memory(&self) -> usize {
        self.cells.capacity() + self.long.capacity() * size_of::<Box<[u8]>>() + self.long_bytes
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
fn keys_of_every_length_keep_and_compare_every_byte_as_the_cells_widen() {
    let key = |length: u8| Vec::from_iter(1..=length);
    let mut cells = KeyCells::default();
    (0..70).for_each(|length| cells.set(length.into(), &key(length)));
    for length in 0..70 {
        let (slot, bytes) = (length.into(), key(length));
        assert!(cells.get(slot) == bytes && cells.is(slot, &bytes));
        for at in 0..bytes.len() {
            let mut other = bytes.clone();
            other[at] = 0;
            assert!(!cells.is(slot, &other) && !cells.is(slot, &bytes[..at]));
        }
        cells.blank(slot);
        cells.set(slot, &key(69 - length));
    }
    assert!((0..70).all(|length: u8| cells.get(length.into()) == key(69 - length)));
}
