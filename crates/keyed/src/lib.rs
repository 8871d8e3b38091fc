//! The keyed store that every operator uses.

mod backing;
mod cache;
mod codec;
mod groups;
mod keys;
mod memory;
pub mod order;

pub use backing::{Backing, BackingError, Change, Delta, NEVER};
pub use cache::{
    Cache, Home, KeyIndex, Pacing, Slot, SlotState, Value, ValueMut, Values, read_value,
    write_value,
};
pub use codec::{EncodedRows, RowCodec};
pub use groups::{Groups, KEY_GROUPS, groups_of, key_groups, owner};
pub use keys::{KeyCodec, Keys};
pub use memory::MemoryBacking;
