//! Entries copied out of trees, and the difference between two such lists.

use std::cmp::Ordering;
use std::ops::Range;

use rillway_keyed::{Keys, Slot};

/// Entries in one allocation. Each is a head, by which it is ordered, and then an encoded row.
#[derive(Default)]
pub struct Listing {
    entries: Keys,
    heads: Vec<u32>,
}

impl Listing {
    pub fn push(&mut self, entry: &[u8], head: u32) {
        self.entries.push(&[entry]);
        self.heads.push(head);
    }

    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.heads.clear();
    }

    pub fn entry(&self, index: usize) -> &[u8] {
        self.entries.get(index)
    }

    pub fn head(&self, index: usize) -> &[u8] {
        &self.entry(index)[..self.heads[index] as usize]
    }

    pub fn row(&self, index: usize) -> &[u8] {
        &self.entry(index)[self.heads[index] as usize..]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.row(index))
    }
}

/// Appends `(index, diff)` for what turns the sorted run `old` into the sorted run `new`, with
/// the retractions first.
pub fn difference(
    mut old: Range<usize>,
    mut new: Range<usize>,
    compare: impl Fn(usize, usize) -> Ordering,
    changes: &mut Vec<(usize, i8)>,
) {
    let first = changes.len();
    while !old.is_empty() && !new.is_empty() {
        let ordering = compare(old.start, new.start);
        match ordering {
            Ordering::Less => changes.push((old.start, -1)),
            Ordering::Greater => changes.push((new.start, 1)),
            Ordering::Equal => {}
        }
        old.start += usize::from(ordering.is_le());
        new.start += usize::from(ordering.is_ge());
    }
    changes.extend(
        old.map(|index| (index, -1))
            .chain(new.map(|index| (index, 1))),
    );
    changes[first..].sort_unstable_by_key(|&(index, diff)| (diff, index));
}

/// The trees that a step has touched, each with the range of a listing that shows it as it was.
#[derive(Default)]
pub struct Touched {
    trees: Vec<(Slot, Range<usize>)>,
    seen: Vec<bool>,
}

impl Touched {
    pub fn contains(&self, root: Slot) -> bool {
        self.seen.get(root as usize) == Some(&true)
    }

    pub fn insert(&mut self, root: Slot, before: Range<usize>) {
        self.seen
            .resize(self.seen.len().max(root as usize + 1), false);
        self.seen[root as usize] = true;
        self.trees.push((root, before));
    }

    pub fn take(&mut self) -> Vec<(Slot, Range<usize>)> {
        for (root, _) in &self.trees {
            self.seen[*root as usize] = false;
        }
        std::mem::take(&mut self.trees)
    }
}
