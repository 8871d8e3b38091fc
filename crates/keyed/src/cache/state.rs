//! What a cache holds for each slot.

use std::ops::{Deref, DerefMut};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::order::prefetch;
use crate::{BackingError, Slot};

/// State addressed by slot. A slot is blank until it is loaded or changed.
pub trait SlotState {
    /// Adds blank slots until there are `slots`.
    fn grow(&mut self, slots: usize);

    /// Makes a slot blank.
    fn reset(&mut self, slot: Slot);

    /// Is told which slots are about to be stored, so that it can fetch them together.
    fn expect(&self, _slots: &[Slot]) {}

    /// Appends the slot's stored form.
    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>);

    /// Fills a blank slot from its stored form.
    fn load(&mut self, slot: Slot, bytes: &[u8]) -> Result<(), BackingError>;

    /// Drops every slot and frees the memory.
    fn clear(&mut self);

    fn memory(&self) -> usize;
}

/// The state of one key. Its default is the blank.
pub trait Value: Default + Serialize + DeserializeOwned {
    /// Roughly the memory that it points to. Asked at every change, so it must not loop.
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Value for () {}
impl Value for i64 {}
impl Value for u64 {}

impl<T: Copy + Serialize + DeserializeOwned> Value for Vec<T> {
    fn heap_bytes(&self) -> usize {
        self.capacity() * size_of::<T>()
    }
}

/// Appends a value's stored form.
#[inline]
pub fn write_value<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    postcard::to_io(value, bytes).expect("state has a known length, and a Vec takes every write");
}

/// Reads what [`write_value`] wrote from the front of `bytes`.
#[inline]
pub fn read_value<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, BackingError> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|error| {
        BackingError::Lasting(format!("stored operator state is damaged: {error}"))
    })?;
    *bytes = rest;
    Ok(value)
}

/// One [`Value`] per slot.
#[derive(Default)]
pub struct Values<T> {
    values: Vec<T>,
    heap_bytes: usize,
}

impl<T: Value> Values<T> {
    #[inline]
    pub fn get(&self, slot: Slot) -> &T {
        &self.values[slot as usize]
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> ValueMut<'_, T> {
        let value = &mut self.values[slot as usize];
        self.heap_bytes = self.heap_bytes.saturating_sub(value.heap_bytes());
        ValueMut {
            value,
            heap_bytes: &mut self.heap_bytes,
        }
    }
}

impl<T: Value> SlotState for Values<T> {
    fn grow(&mut self, slots: usize) {
        self.values
            .resize_with(slots.max(self.values.len()), T::default);
    }

    fn reset(&mut self, slot: Slot) {
        *self.get_mut(slot) = T::default();
    }

    fn expect(&self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| prefetch(self.get(slot)));
    }

    fn store(&mut self, slot: Slot, bytes: &mut Vec<u8>) {
        write_value(self.get(slot), bytes);
    }

    fn load(&mut self, slot: Slot, mut bytes: &[u8]) -> Result<(), BackingError> {
        *self.get_mut(slot) = read_value(&mut bytes)?;
        Ok(())
    }

    fn clear(&mut self) {
        *self = Self::default();
    }

    fn memory(&self) -> usize {
        self.values.capacity() * size_of::<T>() + self.heap_bytes
    }
}

/// A value being changed. Its memory is counted again when this is dropped.
pub struct ValueMut<'a, T: Value> {
    value: &'a mut T,
    heap_bytes: &'a mut usize,
}

impl<T: Value> Deref for ValueMut<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<T: Value> DerefMut for ValueMut<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}

impl<T: Value> Drop for ValueMut<'_, T> {
    #[inline]
    fn drop(&mut self) {
        *self.heap_bytes += self.value.heap_bytes();
    }
}
