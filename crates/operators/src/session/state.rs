//! Each key's open sessions.

use rillway_keyed::{BackingError, Slot, SlotState, read_value, write_value};
use smallvec::SmallVec;

use crate::accumulate::Accumulators;

/// An index into `sessions`, and a slot of `accumulators`.
pub(super) type SessionId = u32;

#[derive(Clone, Copy, Default)]
pub(super) struct Session {
    pub start: i64,
    /// The time of its latest row.
    pub last: i64,
    pub end: i64,
    pub key: Slot,
    /// Whether it has changed since it was last emitted.
    pub touched: bool,
}

type List = SmallVec<[SessionId; 4]>;

pub(super) struct SessionState {
    /// By key. Each list is in order of time, and its sessions do not overlap.
    pub lists: Vec<List>,
    pub sessions: Vec<Session>,
    pub accumulators: Accumulators,
    free: Vec<SessionId>,
}

impl SessionState {
    pub fn new(accumulators: Accumulators) -> Self {
        Self {
            lists: Vec::new(),
            sessions: Vec::new(),
            accumulators,
            free: Vec::new(),
        }
    }

    #[inline]
    pub fn session(&self, id: SessionId) -> &Session {
        &self.sessions[id as usize]
    }

    /// Makes a session with blank accumulators, at `position` in its key's list.
    pub fn insert(&mut self, position: usize, session: Session) -> SessionId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.sessions.push(session);
            self.accumulators.grow(self.sessions.len());
            (self.sessions.len() - 1) as SessionId
        });
        self.sessions[id as usize] = session;
        self.lists[session.key as usize].insert(position, id);
        id
    }

    /// Frees a session that is no longer in a list.
    pub fn release(&mut self, id: SessionId) {
        self.sessions[id as usize] = Session::default();
        self.accumulators.reset(id);
        self.free.push(id);
    }

    pub fn first_end(&self, key: Slot) -> Option<i64> {
        self.lists[key as usize]
            .first()
            .map(|&id| self.session(id).end)
    }
}

impl SlotState for SessionState {
    fn grow(&mut self, slots: usize) {
        self.lists
            .resize_with(slots.max(self.lists.len()), List::new);
    }

    fn reset(&mut self, key: Slot) {
        for id in std::mem::take(&mut self.lists[key as usize]) {
            self.release(id);
        }
    }

    fn store(&mut self, key: Slot, bytes: &mut Vec<u8>) {
        for &id in &self.lists[key as usize] {
            let Session {
                start, last, end, ..
            } = self.sessions[id as usize];
            write_value(
                &(start, last.wrapping_sub(start), end.wrapping_sub(last)),
                bytes,
            );
            self.accumulators.store(id, bytes);
        }
    }

    fn load(&mut self, key: Slot, mut bytes: &[u8]) -> Result<(), BackingError> {
        while !bytes.is_empty() {
            let (start, length, gap): (i64, i64, i64) = read_value(&mut bytes)?;
            let last = start.wrapping_add(length);
            let session = Session {
                start,
                last,
                end: last.wrapping_add(gap),
                key,
                touched: false,
            };
            let id = self.insert(self.lists[key as usize].len(), session);
            self.accumulators.merge_front(id, &mut bytes)?;
        }
        Ok(())
    }

    fn clear(&mut self) {
        (self.lists, self.sessions, self.free) = Default::default();
        self.accumulators.clear();
    }

    fn memory(&self) -> usize {
        self.lists.capacity() * size_of::<List>()
            + self.sessions.capacity() * (size_of::<Session>() + size_of::<SessionId>())
            + self.accumulators.memory()
    }
}
