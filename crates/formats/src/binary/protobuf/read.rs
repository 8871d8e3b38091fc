//! Reads a message's fields into columns.
//!
//! Fields come in any order and any number of times: the last scalar wins, a repeated field grows,
//! and a nested message is merged. So a row stays open until its outermost message ends.

use prost::encoding::WireType;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::Schema;
use super::field::{Raw, numbered, push_scalar, wrong_wire_type};
use super::known::Known;
use super::mapping::{describe, describe_field, entry_fields};
use crate::binary::columns::match_fields;
use crate::binary::value::{Value, unfit};
use crate::binary::wire::{Fault, Input, Result, from_zigzag};
use crate::columns::{Bytes, Column, Members, Values};

/// Field numbers up to this one are looked up in a table, and others by a search.
const TABLED_NUMBERS: u32 = 256;

/// Reads the records of one message type.
pub struct Reader {
    /// By number: the fields that have a column, and those in a `oneof` with one that has.
    slots: Vec<Slot>,
    /// One more than the place in `slots` of each small number, or zero.
    table: Vec<u16>,
    /// The columns that no field fills.
    absent: Vec<usize>,
}

struct Slot {
    number: u32,
    /// The slots of the other fields of its `oneof`.
    rivals: Vec<usize>,
    target: Option<Target>,
}

struct Target {
    column: usize,
    wire: WireType,
    shape: Shape,
    item: Item,
    state: State,
}

/// What the open row has had of a field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unseen,
    Seen,
    /// A value of the wrong type, which a permissive reader makes NULL.
    Spoiled,
}

enum Shape {
    /// `is_implicit` if an absent field stands for its type's default.
    Single {
        is_implicit: bool,
    },
    List,
    Map(Kind),
}

enum Item {
    Scalar(Kind),
    /// An enum's names, by number.
    Symbol(Vec<(i32, String)>),
    Known(Known),
    Message(Reader),
    /// The column cannot hold such a value, which is a fault only once a record has one.
    Unfit(String),
}

#[derive(Clone, Copy)]
struct Planner<'a> {
    versions: &'a [&'a Schema],
    default_values: bool,
}

impl Planner<'_> {
    fn message(
        self,
        message: &MessageDescriptor,
        row: &Members,
        declared: Option<&[String]>,
    ) -> Reader {
        let mut fields: Vec<_> = message.fields().collect();
        fields.sort_by_key(FieldDescriptor::number);
        let other_names = |field: usize| {
            let versions = self.versions.iter().filter_map(|v| v.counterpart(message));
            let same = versions.filter_map(|version| version.get_field(fields[field].number()));
            same.map(|same| same.name().to_owned()).collect()
        };
        let names: Vec<_> = fields.iter().map(FieldDescriptor::name).collect();
        let columns = match_fields(row, declared, &names, other_names);
        let absent = (0..row.columns.len()).filter(|&column| !columns.contains(&Some(column)));
        let absent = absent.collect();
        let oneofs = fields
            .iter()
            .zip(&columns)
            .filter(|(_, column)| column.is_some());
        let oneofs: Vec<_> = oneofs
            .filter_map(|(field, _)| field.containing_oneof())
            .collect();
        let is_rival = |field: &FieldDescriptor| {
            field
                .containing_oneof()
                .is_some_and(|oneof| oneofs.contains(&oneof))
        };
        let kept = fields
            .iter()
            .zip(columns)
            .filter(|(field, column)| column.is_some() || is_rival(field));
        let kept: Vec<_> = kept.collect();
        let mut reader = Reader {
            slots: Vec::new(),
            table: Vec::new(),
            absent,
        };
        for (place, &(field, column)) in kept.iter().enumerate() {
            let (number, oneof) = (field.number(), field.containing_oneof());
            let others = (0..kept.len()).filter(|&other| oneof.is_some() && other != place);
            reader.slots.push(Slot {
                number,
                rivals: others
                    .filter(|&other| kept[other].0.containing_oneof() == oneof)
                    .collect(),
                target: column.map(|column| self.target(field, column, &row.columns[column])),
            });
            if number <= TABLED_NUMBERS {
                reader.table.resize(number as usize, 0);
                reader.table.push(place as u16 + 1);
            }
        }
        reader
    }

    fn target(self, field: &FieldDescriptor, place: usize, column: &Column) -> Target {
        let mut kind = field.kind();
        let (shape, item) = match (entry_fields(field), &column.values) {
            (Some((key, value)), Values::Map { items, .. }) => {
                kind = value.kind();
                (Shape::Map(key.kind()), self.item(&kind, items))
            }
            (None, Values::List { items, .. }) if field.is_list() => {
                (Shape::List, self.item(&kind, items))
            }
            _ if field.is_list() || field.is_map() => (
                Shape::Single { is_implicit: false },
                Item::Unfit(unfit(&column.data_type, &describe_field(field))),
            ),
            _ => {
                let is_implicit = self.default_values && !field.supports_presence();
                (Shape::Single { is_implicit }, self.item(&kind, column))
            }
        };
        Target {
            column: place,
            wire: if field.is_group() {
                WireType::StartGroup
            } else {
                kind.wire_type()
            },
            shape,
            item,
            state: State::Unseen,
        }
    }

    /// The column's type bounds the recursion.
    fn item(self, kind: &Kind, column: &Column) -> Item {
        match (kind, &column.values) {
            (Kind::Message(message), Values::Struct(row)) => {
                Item::Message(self.message(message, row, None))
            }
            (Kind::Message(message), _) if let Some(known) = Known::of(message) => {
                Item::Known(known)
            }
            (Kind::Message(_), Values::Binary(_)) => Item::Scalar(Kind::Bytes),
            (Kind::Message(_), _) => Item::Unfit(unfit(&column.data_type, &describe(kind))),
            (Kind::Enum(symbols), Values::Text { .. }) => {
                let symbols = symbols
                    .values()
                    .map(|value| (value.number(), value.name().to_owned()));
                let mut symbols: Vec<_> = symbols.collect();
                symbols.sort_by_key(|symbol| symbol.0);
                symbols.dedup_by_key(|symbol| symbol.0);
                Item::Symbol(symbols)
            }
            _ => Item::Scalar(kind.clone()),
        }
    }
}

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
