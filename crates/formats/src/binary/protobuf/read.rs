//! Reads a message's fields into columns.
//!
//! Fields come in any order and any number of times: the last scalar wins, a repeated field grows,
//! and a nested message is merged. So a row stays open until its outermost message ends.

use prost::encoding::WireType;
use prost_reflect::{Kind, MessageDescriptor};

use super::Schema;
use super::field::{Raw, numbered, push_scalar, wrong_wire_type};
use super::plan::{Item, Planner, Reader, Shape, State, TABLED_NUMBERS, Target};
use crate::binary::value::Value;
use crate::binary::wire::{Fault, Input, Result, from_zigzag};
use crate::columns::{Bytes, Column, Members, Values};

impl Reader {
    /// `versions` tell what else the field with some number has been called.
    pub fn new(
        message: &MessageDescriptor,
        versions: &[&Schema],
        default_values: bool,
        row: &Members,
        declared: &[String],
    ) -> Self {
        let planner = Planner {
            versions,
            default_values,
        };
        planner.message(message, row, Some(declared))
    }

    /// After a fault `row` may hold part of the record.
    #[inline]
    pub fn read(&mut self, message: &[u8], row: &mut Members, permissive: bool) -> Result {
        self.merge(message, row, permissive)
            .inspect_err(|_| self.forget())?;
        self.close(row);
        Ok(())
    }

    fn merge(&mut self, message: &[u8], row: &mut Members, permissive: bool) -> Result {
        let mut input = Input(message);
        while !input.0.is_empty() {
            let (number, wire, raw) = input.field()?;
            let Some(place) = self.place(number) else {
                continue;
            };
            for rival in 0..self.slots[place].rivals.len() {
                let rival = self.slots[place].rivals[rival];
                if let Some(rival) = &mut self.slots[rival].target {
                    rival.clear(row, State::Unseen);
                }
            }
            if let Some(target) = &mut self.slots[place].target
                && let Err(fault) = target.merge(wire, raw, row, permissive)
            {
                if fault.is_syntax() || !permissive {
                    return Err(fault.within(row.fields[target.column].name()));
                }
                target.clear(row, State::Spoiled);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn place(&self, number: u32) -> Option<usize> {
        if number <= TABLED_NUMBERS {
            return usize::from(*self.table.get(number as usize)?).checked_sub(1);
        }
        self.slots
            .binary_search_by_key(&number, |slot| slot.number)
            .ok()
    }

    fn targets(&mut self) -> impl Iterator<Item = &mut Target> {
        self.slots
            .iter_mut()
            .filter_map(|slot| slot.target.as_mut())
    }

    /// Ends the open row.
    fn close(&mut self, row: &mut Members) {
        for target in self.targets() {
            target.close(&mut row.columns[target.column]);
        }
        for &column in &self.absent {
            row.columns[column].push_null();
        }
        row.rows += 1;
    }

    fn forget(&mut self) {
        self.targets()
            .for_each(|target| target.forget(State::Unseen));
    }
}

impl Target {
    fn forget(&mut self, state: State) {
        self.state = state;
        if let Item::Message(reader) = &mut self.item {
            reader.forget();
        }
    }

    /// Takes back what the open row has had of the field.
    fn clear(&mut self, row: &mut Members, state: State) {
        if self.state == State::Seen {
            row.columns[self.column].truncate(row.rows);
        }
        self.forget(state);
    }

    #[inline(always)]
    fn merge(&mut self, wire: WireType, raw: Raw, row: &mut Members, permissive: bool) -> Result {
        let before = self.state;
        if before == State::Spoiled {
            return Ok(());
        }
        self.state = State::Seen;
        let column = &mut row.columns[self.column];
        match (&self.shape, &self.item) {
            (Shape::Single { .. }, Item::Scalar(kind))
                if wire == self.wire && before == State::Unseen =>
            {
                push_scalar(kind, raw, column)
            }
            _ => self.merge_any(
                wire,
                raw,
                (before == State::Seen).then_some(row.rows),
                column,
                permissive,
            ),
        }
    }

    /// `repeated_in` is the open row, if the field has been seen in it.
    fn merge_any(
        &mut self,
        wire: WireType,
        raw: Raw,
        repeated_in: Option<usize>,
        column: &mut Column,
        permissive: bool,
    ) -> Result {
        let is_delimited = wire == WireType::LengthDelimited;
        match (&self.shape, &mut self.item, &mut column.values) {
            (Shape::Single { .. }, Item::Unfit(cause), _) => Err(Fault::value(&*cause)),
            (Shape::Map(kind), item, Values::Map { keys, items, .. }) if is_delimited => {
                let [key, value] = numbered(raw.bytes, [kind.wire_type(), self.wire])?;
                push_key(kind, key, keys)?;
                item.push(value, items, permissive)
            }
            (Shape::List, item, Values::List { items, .. }) if wire == self.wire => {
                item.push(raw, items, permissive)
            }
            (Shape::List, item, Values::List { items, .. }) if is_delimited => {
                let mut packed = Input(raw.bytes);
                while !packed.0.is_empty() {
                    item.push(packed.raw(self.wire)?, items, permissive)?;
                }
                Ok(())
            }
            (Shape::Single { .. }, Item::Message(reader), Values::Struct(row))
                if wire == self.wire =>
            {
                reader.merge(raw.bytes, row, permissive)
            }
            (Shape::Single { .. }, item, _) if wire == self.wire => {
                if let Some(row) = repeated_in {
                    column.truncate(row);
                }
                item.push(raw, column, permissive)
            }
            _ => Err(wrong_wire_type()),
        }
    }

    #[inline(always)]
    fn close(&mut self, column: &mut Column) {
        let state = std::mem::replace(&mut self.state, State::Unseen);
        match (state, &self.shape, &mut column.values) {
            (State::Seen, Shape::Single { .. }, Values::Struct(row)) => {
                if let Item::Message(reader) = &mut self.item {
                    reader.close(row);
                }
            }
            (State::Seen, Shape::Single { .. }, _) => {}
            (State::Unseen, Shape::Single { is_implicit: true }, _) => {
                // An empty string is no date, for one.
                if self.item.push(Raw::default(), column, false).is_err() {
                    column.push_null();
                }
            }
            (
                State::Seen | State::Unseen,
                Shape::List | Shape::Map(_),
                Values::List { offsets, items } | Values::Map { offsets, items, .. },
            ) => offsets.push(items.len()),
            _ => column.push_null(),
        }
    }
}

impl Item {
    /// Appends one whole value.
    fn push(&mut self, raw: Raw, column: &mut Column, permissive: bool) -> Result {
        match (self, &mut column.values) {
            (Self::Scalar(kind), _) => push_scalar(kind, raw, column),
            (Self::Symbol(symbols), _) => {
                let (number, mut digits) = (raw.bits as i32, itoa::Buffer::new());
                let name = match symbols.binary_search_by_key(&number, |symbol| symbol.0) {
                    Ok(place) => &symbols[place].1,
                    Err(_) => digits.format(number),
                };
                Value::Text(name.as_bytes()).push(column)
            }
            (Self::Known(known), _) => known.push(raw.bytes, column),
            (Self::Message(reader), Values::Struct(row)) => reader.read(raw.bytes, row, permissive),
            (Self::Message(_), _) => unreachable!("a reader is made for its columns"),
            (Self::Unfit(cause), _) => Err(Fault::value(&*cause)),
        }
    }
}

/// A map's keys are text in SQL, whatever they are in the schema.
fn push_key(kind: &Kind, Raw { bits, bytes }: Raw, keys: &mut Bytes) -> Result {
    let mut digits = itoa::Buffer::new();
    let text = match kind {
        Kind::String => {
            std::str::from_utf8(bytes).map_err(|_| Fault::value("a key is not UTF-8"))?
        }
        Kind::Bool if bits == 0 => "false",
        Kind::Bool => "true",
        Kind::Int32 | Kind::Sfixed32 => digits.format(bits as i32),
        Kind::Int64 | Kind::Sfixed64 => digits.format(bits as i64),
        Kind::Sint32 | Kind::Sint64 => digits.format(from_zigzag(bits)),
        _ => digits.format(bits),
    };
    keys.push(text.as_bytes());
    Ok(())
}
