//! The parts of librdkafka that the `rdkafka` crate does not wrap: batched reads and writes, topic
//! ids, and a flush that returns as soon as it can.

mod admin;
mod fetch;
mod produce;

use std::ptr::NonNull;

pub use admin::{Owner, Topic, describe_topics, settings};
pub use fetch::{Fetched, PartitionQueue};
pub use produce::{Batch, TopicHandle, flush};

/// A librdkafka object with the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

// SAFETY: librdkafka's objects are not tied to a thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or an object that nothing else frees and `destroy` does.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.1)(self.as_ptr()) }
    }
}

/// # Safety
/// `start` is null, or points to `length` items that last for `'a`.
unsafe fn slice<'a, T>(start: *const T, length: usize) -> Option<&'a [T]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) })
}
