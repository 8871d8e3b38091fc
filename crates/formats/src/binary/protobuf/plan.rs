//! Matches a message's fields to the columns that it is read into.

use prost::encoding::WireType;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::Schema;
use super::known::Known;
use super::mapping::{describe, describe_field, entry_fields};
use crate::binary::columns::match_fields;
use crate::binary::value::unfit;
use crate::columns::{Column, Members, Values};

/// Field numbers up to this one are looked up in a table, and others by a search.
pub const TABLED_NUMBERS: u32 = 256;

/// Reads the records of one message type.
pub struct Reader {
    /// By number: the fields that have a column, and those in a `oneof` with one that has.
    pub slots: Vec<Slot>,
    /// One more than the place in `slots` of each small number, or zero.
    pub table: Vec<u16>,
    /// The columns that no field fills.
    pub absent: Vec<usize>,
}

pub struct Slot {
    pub number: u32,
    /// The slots of the other fields of its `oneof`.
    pub rivals: Vec<usize>,
    pub target: Option<Target>,
}

pub struct Target {
    pub column: usize,
    pub wire: WireType,
    pub shape: Shape,
    pub item: Item,
    pub state: State,
}

/// What the open row has had of a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Unseen,
    Seen,
    /// A value of the wrong type, which a permissive reader makes NULL.
    Spoiled,
}

pub enum Shape {
    /// `is_implicit` if an absent field stands for its type's default.
    Single {
        is_implicit: bool,
    },
    List,
    Map(Kind),
}

pub enum Item {
    Scalar(Kind),
    /// An enum's names, by number.
    Symbol(Vec<(i32, String)>),
    Known(Known),
    Message(Reader),
    /// The column cannot hold such a value, which is a fault only once a record has one.
    Unfit(String),
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub versions: &'a [&'a Schema],
    pub default_values: bool,
}

impl Planner<'_> {
    pub fn message(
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
