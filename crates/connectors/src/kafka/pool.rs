//! What tables with the same client options have in common, for as long as one of them uses it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Result;

/// The options of a client.
pub type Identity = Vec<(String, String)>;

pub struct Pool<T>(Mutex<Vec<(Identity, Weak<T>)>>);

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get_or_make(&self, of: Identity, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut held = self.0.lock();
        held.retain(|(_, shared)| shared.strong_count() > 0);
        let mut same = held.iter().filter(|(identity, _)| *identity == of);
        if let Some(shared) = same.find_map(|(_, shared)| shared.upgrade()) {
            return Ok(shared);
        }
        let made = Arc::new(make()?);
        held.push((of, Arc::downgrade(&made)));
        Ok(made)
    }
}
