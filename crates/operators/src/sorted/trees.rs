//! A sorted multiset of byte strings for each key.
//!
//! Each is a B-tree whose pages are entries of the keyed cache. Most keys fit in their root page.
//! For the others, a change reads and saves one path, however many rows the key has.

use rillway_keyed::order::prefetch;
use rillway_keyed::{BackingError, Cache, NEVER, Slot, SlotState, Values};

use super::page::{FIRST, Page, Tally};
use crate::{Placement, Result};

#[derive(Clone, Copy)]
enum Node {
    Root(Slot),
    Inner(Slot),
}

/// Trees are named by the slots of their roots.
pub struct Trees {
    roots: Cache<Pages>,
    /// Keyed by the root's key and a page number.
    inner: Cache<Pages>,
    /// Under a `state_ttl`, each key is due here when it has been left alone for that long.
    idle: Cache<Values<()>>,
    state_ttl: Option<i64>,
    page_key: Vec<u8>,
}

impl Trees {
    pub fn new(placement: &Placement, state_ttl: Option<i64>) -> Self {
        Self {
            roots: placement.cache(0, Pages::default()),
            inner: placement.cache(1, Pages::default()),
            idle: placement.cache(2, Values::default()),
            state_ttl,
            page_key: Vec::new(),
        }
    }

    /// The tree of each key, made if need be. Give each to [`Self::release`] after changing it.
    pub fn open<'a>(
        &mut self,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
        now: i64,
    ) -> Result<Vec<Slot>> {
        if let Some(ttl) = self.state_ttl {
            for slot in self.idle.open(keys.clone())? {
                self.idle.set_due(slot, now.saturating_add(ttl));
            }
        }
        Ok(self.roots.open(keys)?)
    }

    pub fn find<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<Slot>>> {
        Ok(self.roots.find(keys)?)
    }

    pub fn key(&self, root: Slot) -> &[u8] {
        self.roots.key(root)
    }

    /// Removes the tree if it is empty, after which its slot may name another.
    pub fn release(&mut self, root: Slot) {
        if self.page(Node::Root(root)).is_empty() {
            self.roots.remove(root);
        }
    }

    /// Makes the tree due no later than `time`.
    pub fn due_by(&mut self, root: Slot, time: i64) {
        if time < self.roots.due(root) {
            self.roots.set_due(root, time);
        }
    }

    /// The trees that are due, which are then not due again until [`Self::due_by`] says so.
    pub fn take_due(&mut self, until: i64) -> Result<Vec<Slot>> {
        Ok(self.roots.take_due(until)?)
    }

    /// Whether the last [`Self::take_due`] left due trees for the next.
    pub fn is_behind(&self) -> bool {
        self.roots.is_behind()
    }

    pub fn next_due(&self) -> Option<i64> {
        self.roots.next_due()
    }

    /// Removes the trees that have outlived the `state_ttl`, except those with work still due.
    pub fn forget_idle(&mut self, now: i64) -> Result<()> {
        let Some(ttl) = self.state_ttl else {
            return Ok(());
        };
        for slot in self.idle.take_due(now)? {
            match self.roots.find_one(self.idle.key(slot))? {
                Some(root) if self.roots.due(root) != NEVER => {
                    self.idle.set_due(slot, now.saturating_add(ttl));
                    continue;
                }
                Some(root) => self.remove(root)?,
                None => {}
            }
            self.idle.remove(slot);
        }
        Ok(())
    }

    /// Removes the tree and all that it holds.
    pub fn remove(&mut self, root: Slot) -> Result<()> {
        self.remove_children(root, Node::Root(root))?;
        self.roots.remove(root);
        Ok(())
    }

    /// Spares a tree of one page from growing for each of the entries that are about to come.
    pub fn reserve(&mut self, root: Slot, lengths: impl Iterator<Item = usize>) {
        if self.page(Node::Root(root)).height() == 0 {
            self.edit(Node::Root(root), |page| page.reserve(lengths));
        }
    }

    pub fn delete(&mut self, root: Slot, bytes: &[u8]) -> Result<()> {
        self.update(root, bytes, |tally| tally.count = 0).map(drop)
    }

    /// Changes an entry, which is blank if absent, and returns what it was before.
    pub fn update(
        &mut self,
        root: Slot,
        bytes: &[u8],
        change: impl FnOnce(&mut Tally),
    ) -> Result<Tally> {
        let node = Node::Root(root);
        let before = self.update_below(root, node, bytes, change)?;
        if self.page(node).overflows() {
            self.deepen(root)?;
        }
        while self.page(node).height() > 0 && self.page(node).len() == 1 {
            let child = self.child(root, node, FIRST)?;
            let only = self.edit(Node::Inner(child), std::mem::take);
            self.inner.remove(child);
            self.edit(node, |page| page.replace_root(only));
        }
        Ok(before)
    }

    /// Visits the entries at or after `from` in order, while `visit` returns true.
    pub fn scan(
        &mut self,
        root: Slot,
        from: &[u8],
        mut visit: impl FnMut(&[u8], Tally) -> bool,
    ) -> Result<()> {
        self.scan_below(root, Node::Root(root), from, &mut visit)
            .map(drop)
    }

    /// The entries of a tree of one page, and none of a larger tree.
    pub fn few_entries(&self, root: Slot) -> impl Iterator<Item = (&[u8], Tally)> {
        let page = self.page(Node::Root(root));
        let start = if page.height() == 0 {
            FIRST
        } else {
            page.end()
        };
        page.offsets_from(start)
            .map(move |at| (page.bytes(at), page.tally(at)))
    }

    /// Drops those of [`Self::few_entries`] that come after the first `count`.
    pub fn keep_first(&mut self, root: Slot, count: usize) {
        if self.page(Node::Root(root)).height() == 0 {
            self.edit(Node::Root(root), |page| page.truncate(count));
        }
    }

    pub fn save(&mut self, epoch: u64) -> Result<()> {
        self.roots.save(epoch)?;
        self.inner.save(epoch)?;
        Ok(self.idle.save(epoch)?)
    }

    /// After a save: see [`Cache::shed`].
    pub fn shed(&mut self) {
        self.roots.shed();
        self.inner.shed();
    }

    pub fn evict(&mut self) {
        self.roots.evict();
        self.inner.evict();
        self.idle.evict();
    }

    pub fn memory(&self) -> usize {
        self.roots.memory() + self.inner.memory() + self.idle.memory()
    }

    fn update_below(
        &mut self,
        root: Slot,
        node: Node,
        bytes: &[u8],
        change: impl FnOnce(&mut Tally),
    ) -> Result<Tally> {
        if self.page(node).height() == 0 {
            return Ok(self.update_leaf(node, bytes, change));
        }
        let at = self.page(node).child_for(bytes);
        let slot = self.child(root, node, at)?;
        let child = Node::Inner(slot);
        let before = self.update_below(root, child, bytes, change)?;
        if self.page(child).is_empty() {
            self.inner.remove(slot);
            self.edit(node, |page| page.remove(at));
        } else if self.page(child).overflows() {
            let (bound, later) = self.edit(child, Page::split);
            let link = self.add_page(root, later)?;
            self.edit(node, |page| page.insert(page.next(at), &bound, link));
        }
        Ok(before)
    }

    fn update_leaf(&mut self, leaf: Node, bytes: &[u8], change: impl FnOnce(&mut Tally)) -> Tally {
        let place = self.page(leaf).search(bytes);
        let before = place.map_or(Tally::default(), |at| self.page(leaf).tally(at));
        let mut after = before;
        change(&mut after);
        match place {
            Ok(at) if after.count == 0 => self.edit(leaf, |page| page.remove(at)),
            Ok(at) if after != before => self.edit(leaf, |page| page.set_tally(at, after)),
            Err(at) if after.count != 0 => self.edit(leaf, |page| page.insert(at, bytes, after)),
            _ => {}
        }
        before
    }

    /// Moves the root's entries into two new children.
    fn deepen(&mut self, root: Slot) -> Result<()> {
        let node = Node::Root(root);
        let mut earlier = self.edit(node, |page| {
            page.replace_root(Page::with_height(page.height() + 1))
        });
        let (bound, later) = earlier.split();
        for (bound, child) in [(Vec::new(), earlier), (bound, later)] {
            let link = self.add_page(root, child)?;
            self.edit(node, |page| page.insert(page.end(), &bound, link));
        }
        Ok(())
    }

    fn scan_below(
        &mut self,
        root: Slot,
        node: Node,
        from: &[u8],
        visit: &mut impl FnMut(&[u8], Tally) -> bool,
    ) -> Result<bool> {
        let page = self.page(node);
        if page.height() == 0 {
            let (Ok(start) | Err(start)) = page.search(from);
            return Ok(page
                .offsets_from(start)
                .all(|at| visit(page.bytes(at), page.tally(at))));
        }
        let mut at = page.child_for(from);
        while at < self.page(node).end() {
            let child = Node::Inner(self.child(root, node, at)?);
            if !self.scan_below(root, child, from, visit)? {
                return Ok(false);
            }
            at = self.page(node).next(at);
        }
        Ok(true)
    }

    fn remove_children(&mut self, root: Slot, node: Node) -> Result<()> {
        let mut at = FIRST;
        while self.page(node).height() > 0 && at < self.page(node).end() {
            let child = self.child(root, node, at)?;
            self.remove_children(root, Node::Inner(child))?;
            self.inner.remove(child);
            at = self.page(node).next(at);
        }
        Ok(())
    }

    /// Stores a new page, and returns the tally that links to it.
    fn add_page(&mut self, root: Slot, page: Page) -> Result<Tally> {
        let number = self.edit(Node::Root(root), Page::issue_number);
        self.set_page_key(root, number);
        let slot = self.inner.open_one(&self.page_key)?;
        self.edit(Node::Inner(slot), |blank| *blank = page);
        Ok(Tally {
            count: 1,
            note: number,
        })
    }

    fn child(&mut self, root: Slot, parent: Node, at: usize) -> Result<Slot> {
        self.set_page_key(root, self.page(parent).tally(at).note);
        let missing =
            || BackingError::Lasting("stored operator state is damaged: a page is missing".into());
        Ok(self.inner.find_one(&self.page_key)?.ok_or_else(missing)?)
    }

    fn set_page_key(&mut self, root: Slot, number: u32) {
        self.page_key.clear();
        self.page_key.extend_from_slice(self.roots.key(root));
        self.page_key.extend_from_slice(&number.to_be_bytes());
    }

    fn page(&self, node: Node) -> &Page {
        match node {
            Node::Root(slot) => &self.roots.state().pages[slot as usize],
            Node::Inner(slot) => &self.inner.state().pages[slot as usize],
        }
    }

    fn edit<R>(&mut self, node: Node, edit: impl FnOnce(&mut Page) -> R) -> R {
        let (cache, slot) = match node {
            Node::Root(slot) => (&mut self.roots, slot),
            Node::Inner(slot) => (&mut self.inner, slot),
        };
        cache.touch(slot);
        cache.state_mut().edit(slot, edit)
    }
}

#[derive(Default)]
struct Pages {
    pages: Vec<Page>,
    heap_bytes: usize,
}

impl Pages {
    fn edit<R>(&mut self, slot: Slot, edit: impl FnOnce(&mut Page) -> R) -> R {
        let page = &mut self.pages[slot as usize];
        self.heap_bytes -= page.capacity();
        let result = edit(page);
        self.heap_bytes += page.capacity();
        result
    }
}

impl SlotState for Pages {
    fn grow(&mut self, slots: usize) {
        self.pages
            .resize_with(slots.max(self.pages.len()), Page::default);
    }

    fn reset(&mut self, slot: Slot) {
        self.edit(slot, std::mem::take);
    }

    fn expect(&self, slots: &[Slot]) {
        for &slot in slots {
            // The processor follows a longer page by itself.
            let lines = self.pages[slot as usize].as_bytes().iter().step_by(64);
            lines.take(6).for_each(prefetch);
        }
    }

    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.pages[slot as usize].as_bytes());
    }

    fn load(&mut self, slot: Slot, bytes: &[u8]) -> Result<(), BackingError> {
        self.edit(slot, |page| *page = Page::from_bytes(bytes));
        Ok(())
    }

    fn clear(&mut self) {
        *self = Self::default();
    }

    fn memory(&self) -> usize {
        self.pages.capacity() * size_of::<Page>() + self.heap_bytes
    }
}
