//! One node of a tree, laid out in memory as it is stored.

use std::cmp::Ordering;
use std::num::NonZeroUsize;

/// A page splits past either limit, so that searching it in order and rewriting it stay cheap.
const MAX_ENTRIES: usize = 48;
const MAX_BYTES: usize = 8 << 10;

// The header: height (1 byte), entries (1), and in a root the last page number issued (4).
const HEIGHT: usize = 0;
const ENTRIES: usize = 1;
const LAST_NUMBER: usize = 2;
/// The offset of a page's first entry.
pub const FIRST: usize = 6;

// An entry: the length of its bytes (4), its tally (8 and 4), then its bytes.
const COUNT: usize = 4;
const NOTE: usize = 12;
const BYTES: usize = 16;

/// The numbers kept beside an entry. An entry whose count is zero is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: i64,
    /// Free for the operator's use. In a branch it is the child's page number.
    pub note: u32,
}

/// Entries in the order of their bytes, addressed by offset.
///
/// A leaf has height zero. In a branch, an entry's bytes are a lower bound on its child's
/// entries, except that the first child also takes everything lower.
#[derive(Clone, Debug, Default)]
pub struct Page {
    stored: Vec<u8>,
    /// The offset of the entry that was inserted last, while it is there. Entries tend to come in
    /// order, so most searches can start here.
    newest: Option<NonZeroUsize>,
}

impl Page {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self {
            stored: bytes.to_vec(),
            newest: None,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.stored
    }

    pub fn capacity(&self) -> usize {
        self.stored.capacity()
    }

    pub fn height(&self) -> u8 {
        self.stored.get(HEIGHT).copied().unwrap_or(0)
    }

    pub fn len(&self) -> usize {
        self.stored
            .get(ENTRIES)
            .map_or(0, |&entries| entries.into())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The offset after the last entry.
    pub fn end(&self) -> usize {
        self.stored.len().max(FIRST)
    }

    pub fn next(&self, at: usize) -> usize {
        at + BYTES + u32::from_le_bytes(self.read(at)) as usize
    }

    pub fn bytes(&self, at: usize) -> &[u8] {
        &self.stored[at + BYTES..self.next(at)]
    }

    pub fn tally(&self, at: usize) -> Tally {
        Tally {
            count: i64::from_le_bytes(self.read(at + COUNT)),
            note: u32::from_le_bytes(self.read(at + NOTE)),
        }
    }

    pub fn set_tally(&mut self, at: usize, tally: Tally) {
        self.stored[at + COUNT..at + NOTE].copy_from_slice(&tally.count.to_le_bytes());
        self.stored[at + NOTE..at + BYTES].copy_from_slice(&tally.note.to_le_bytes());
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        self.offsets_from(FIRST)
    }

    pub fn offsets_from(&self, start: usize) -> impl Iterator<Item = usize> {
        let within = |at: usize| (at < self.end()).then_some(at);
        std::iter::successors(within(start), move |&at| within(self.next(at)))
    }

    /// An offset before which every entry is less than `bytes`.
    #[inline]
    fn start_for(&self, bytes: &[u8]) -> usize {
        let newest = self.newest.map(NonZeroUsize::get);
        newest
            .filter(|&at| at > FIRST && compare(self.bytes(at), bytes).is_le())
            .unwrap_or(FIRST)
    }

    /// The offset of `bytes`, or else of the first greater entry.
    pub fn search(&self, bytes: &[u8]) -> Result<usize, usize> {
        for at in self.offsets_from(self.start_for(bytes)) {
            match compare(self.bytes(at), bytes) {
                Ordering::Less => {}
                Ordering::Equal => return Ok(at),
                Ordering::Greater => return Err(at),
            }
        }
        Err(self.end())
    }

    /// The offset of the child whose range holds `bytes`.
    pub fn child_for(&self, bytes: &[u8]) -> usize {
        let start = self.start_for(bytes);
        let later = self.offsets_from(start).skip(1);
        later
            .take_while(|&at| compare(self.bytes(at), bytes).is_le())
            .last()
            .unwrap_or(start)
    }

    /// Makes room at once for entries of these lengths, unless they would split the page.
    pub fn reserve(&mut self, lengths: impl Iterator<Item = usize>) {
        let fitting = lengths.take(MAX_ENTRIES.saturating_sub(self.len()));
        let size: usize = fitting.map(|length| BYTES + length).sum();
        if size > 0 && self.end() + size <= MAX_BYTES {
            self.make_room(size);
        }
    }

    #[inline]
    fn make_room(&mut self, size: usize) {
        let end = self.end();
        if end + size > self.stored.capacity() {
            // Pages are most of a join's memory, so they grow by less than a vector's doubling.
            self.stored
                .reserve_exact(end + size + end / 3 - self.stored.len());
        }
    }

    pub fn insert(&mut self, at: usize, bytes: &[u8], tally: Tally) {
        let (end, size) = (self.end(), BYTES + bytes.len());
        self.make_room(size);
        self.stored.resize(end + BYTES, 0);
        self.stored.extend_from_slice(bytes);
        if at < end {
            self.stored.copy_within(at..end, at + size);
            self.stored[at + BYTES..at + size].copy_from_slice(bytes);
        }
        self.stored[at..at + COUNT].copy_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.set_tally(at, tally);
        self.stored[ENTRIES] += 1;
        self.newest = NonZeroUsize::new(at);
    }

    pub fn remove(&mut self, at: usize) {
        let next = self.next(at);
        self.stored.drain(at..next);
        self.newest = match self.newest.map(NonZeroUsize::get) {
            Some(newest) if newest == at => None,
            Some(newest) if newest > at => NonZeroUsize::new(newest - (next - at)),
            _ => self.newest,
        };
        self.stored[ENTRIES] -= 1;
        // A key that keeps only its latest row would otherwise hold room for two.
        if self.len() == 1 && self.stored.capacity() > 2 * self.stored.len() {
            self.stored = self.stored.clone();
        }
    }

    /// Drops the entries after the first `count`, and keeps their room.
    pub fn truncate(&mut self, count: usize) {
        let cut = self.offsets().nth(count);
        if let Some(cut) = cut {
            self.stored.truncate(cut);
            self.stored[ENTRIES] = count as u8;
            self.newest = self.newest.filter(|newest| newest.get() < cut);
        }
    }

    /// Whether the page must split. A few entries of any size fit, so that trees stay shallow.
    pub fn overflows(&self) -> bool {
        self.len() > MAX_ENTRIES || (self.len() > 4 && self.stored.len() > MAX_BYTES)
    }

    /// Moves the later half out, and returns it with the shortest bound that parts the halves.
    pub fn split(&mut self) -> (Vec<u8>, Self) {
        let kept = self.len() / 2;
        let last_kept = self.offsets().take(kept).last().unwrap_or(FIRST);
        let cut = self.next(last_kept);
        let (below, above) = (self.bytes(last_kept), self.bytes(cut));
        let bound = if self.height() == 0 {
            let shared = below.iter().zip(above).take_while(|(a, b)| a == b).count();
            above[..=shared].to_vec()
        } else {
            above.to_vec()
        };
        let mut later = Self::with_height(self.height());
        later.stored[ENTRIES] = (self.len() - kept) as u8;
        later.stored.extend_from_slice(&self.stored[cut..]);
        if let Some(moved) = self.newest.take_if(|newest| newest.get() >= cut) {
            later.newest = NonZeroUsize::new(moved.get() - cut + FIRST);
        }
        self.stored.truncate(cut);
        self.stored.shrink_to_fit();
        self.stored[ENTRIES] = kept as u8;
        (bound, later)
    }

    pub fn with_height(height: u8) -> Self {
        let mut header = vec![0; FIRST];
        header[HEIGHT] = height;
        Self {
            stored: header,
            newest: None,
        }
    }

    /// A number that no other page under this root has.
    pub fn issue_number(&mut self) -> u32 {
        let number = u32::from_le_bytes(self.read(LAST_NUMBER)).wrapping_add(1);
        self.stored[LAST_NUMBER..FIRST].copy_from_slice(&number.to_le_bytes());
        number
    }

    /// Puts `other` in the place of this root, which keeps its numbering, and returns what was there.
    pub fn replace_root(&mut self, mut other: Self) -> Self {
        other.stored[LAST_NUMBER..FIRST].copy_from_slice(&self.stored[LAST_NUMBER..FIRST]);
        std::mem::replace(self, other)
    }

    fn read<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.stored[at..at + N]);
        bytes
    }
}

/// Byte order. Most entries differ within their first words, which spares a call to `memcmp`.
#[inline]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    if a.first() != b.first() {
        return a.first().cmp(&b.first());
    }
    let words = a.as_chunks().0.iter().zip(b.as_chunks().0);
    match words.take(4).find(|(x, y)| x != y) {
        Some((x, y)) => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
        None => a.cmp(b),
    }
}
