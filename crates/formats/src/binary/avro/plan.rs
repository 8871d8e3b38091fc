//! Matches the schema that wrote a record to the columns that it is read into.

use super::defaults;
use super::mapping::{are_members, member_name};
use super::schema::{Leaf, Record, Schema, Type, TypeId};
use crate::binary::columns::{VALUE_COLUMN, Walk, match_fields, names, position};
use crate::binary::value::unfit;
use crate::columns::scalar::Integer;
use crate::columns::{Column, Members, Values};

/// Reads one value into one column.
pub enum Step {
    Null,
    Leaf(Leaf),
    Enum(Vec<String>),
    Array(Box<Step>),
    Map(Box<Step>),
    Union(Vec<Step>),
    Struct(RowStep),
    /// The value's own encoding, for a `BINARY` column.
    Encoded(TypeId),
    /// The column cannot hold such a value, which is a fault only once a record has one.
    Unfit(String),
}

/// Reads consecutive values into the columns of a struct or of the table.
pub struct RowStep {
    pub fields: Vec<FieldStep>,
    /// The columns that no field fills, with the default that each takes.
    pub absent: Vec<(usize, Option<Fallback>)>,
}

pub struct FieldStep {
    pub type_id: TypeId,
    /// `None` skips the value.
    pub target: Option<(usize, Step)>,
}

/// A default in its binary encoding, and how to read that.
pub struct Fallback {
    pub bytes: Vec<u8>,
    pub step: Step,
}

/// Reads a whole record.
pub enum RootStep {
    Row(RowStep),
    Union(Vec<RowStep>),
}

pub struct Planner<'a> {
    pub writer: &'a Schema,
    /// The reader's schema, which gives defaults.
    pub reader: Option<&'a Schema>,
    /// These give aliases.
    pub versions: &'a [&'a Schema],
    pub walk: Walk,
}

type Result<T> = std::result::Result<T, String>;

impl Planner<'_> {
    pub fn root(&mut self, row: &Members, declared: &[String]) -> Result<RootStep> {
        let writer = self.writer;
        let Type::Union(union) = &writer[writer.root] else {
            return Ok(RootStep::Row(self.whole(writer.root, row, declared)?));
        };
        let is_by_member = declared.iter().all(|name| name.starts_with("member"))
            && writer.branches(union).len() > 1;
        let mut places = 0..;
        let branches = union.iter().map(|&id| match writer[id] {
            Type::Null => self.single(id, row, None),
            _ if is_by_member => self.single(id, row, places.next().map(member_name).as_deref()),
            _ => self.whole(id, row, declared),
        });
        Ok(RootStep::Union(branches.collect::<Result<_>>()?))
    }

    fn whole(&mut self, id: TypeId, row: &Members, declared: &[String]) -> Result<RowStep> {
        let is_value = |name: &&String| name.eq_ignore_ascii_case(VALUE_COLUMN);
        match (&self.writer[id], declared) {
            (Type::Record(record), _) => self.record(record, row, Some(declared)),
            (_, [only]) => self.single(id, row, Some(only)),
            _ if let Some(name) = declared.iter().find(is_value) => {
                self.single(id, row, Some(name))
            }
            _ => Err(format!(
                "its schema is {} and not a record, which needs one column, or one named {VALUE_COLUMN}",
                self.writer.describe(id)
            )),
        }
    }

    /// Reads one value into the column `name`, and leaves the others NULL.
    fn single(&mut self, id: TypeId, row: &Members, name: Option<&str>) -> Result<RowStep> {
        let column = name.and_then(|name| position(names(&row.fields), name));
        let others = (0..row.columns.len()).filter(|&other| Some(other) != column);
        Ok(RowStep {
            fields: vec![self.field(id, row, column)?],
            absent: others.map(|other| (other, None)).collect(),
        })
    }

    fn field(&mut self, id: TypeId, row: &Members, column: Option<usize>) -> Result<FieldStep> {
        self.walk.count_field()?;
        let target =
            column.map(|column| Ok::<_, String>((column, self.step(id, &row.columns[column])?)));
        Ok(FieldStep {
            type_id: id,
            target: target.transpose()?,
        })
    }

    fn record(
        &mut self,
        record: &Record,
        row: &Members,
        declared: Option<&[String]>,
    ) -> Result<RowStep> {
        let is_root = declared.is_some();
        let other_names = |field| self.other_names(record, field, is_root);
        let columns = match_fields(row, declared, &record.field_names(), other_names);
        let mut step = RowStep {
            fields: Vec::new(),
            absent: Vec::new(),
        };
        for (field, &column) in record.fields.iter().zip(&columns) {
            step.fields.push(self.field(field.type_id, row, column)?);
        }
        for column in (0..row.columns.len()).filter(|&column| !columns.contains(&Some(column))) {
            step.absent
                .push((column, self.fallback(record, is_root, row, column)?));
        }
        Ok(step)
    }

    /// A field's aliases, and the names of the fields of other versions that have it as theirs.
    fn other_names(&self, record: &Record, field: usize, is_root: bool) -> Vec<String> {
        let field = &record.fields[field];
        let versions = self.versions.iter();
        let renamed = versions
            .filter_map(|version| version.counterpart(record, is_root))
            .flat_map(|record| &record.fields)
            .filter(|other| other.aliases.contains(&field.name));
        let names = renamed.map(|other| &other.name);
        field.aliases.iter().chain(names).cloned().collect()
    }

    fn fallback(
        &self,
        record: &Record,
        is_root: bool,
        row: &Members,
        column: usize,
    ) -> Result<Option<Fallback>> {
        let found = self.reader.and_then(|reader| {
            let own = reader.counterpart(record, is_root)?;
            let field =
                &own.fields[position(own.field_names().into_iter(), row.fields[column].name())?];
            Some((reader, field.type_id, defaults::encode(reader, field)?))
        });
        let Some((reader, type_id, bytes)) = found else {
            return Ok(None);
        };
        let mut planner = Planner {
            writer: reader,
            reader: None,
            versions: &[],
            walk: Walk::default(),
        };
        let step = planner.step(type_id, &row.columns[column])?;
        Ok(Some(Fallback { bytes, step }))
    }

    /// The column's type bounds the recursion.
    fn step(&mut self, id: TypeId, column: &Column) -> Result<Step> {
        let writer = self.writer;
        Ok(match (&writer[id], &column.values) {
            (Type::Null, _) => Step::Null,
            (Type::Union(union), values) => {
                let members = match values {
                    Values::Struct(row) if writer.branches(union).len() > 1 => Some(row),
                    _ => None,
                };
                let members = members.filter(|row| are_members(&row.fields));
                let mut names = (0..).map(member_name);
                let branches = union.iter().map(|&id| match (&writer[id], members) {
                    (Type::Null, _) | (_, None) => self.step(id, column),
                    (_, Some(row)) => self
                        .single(id, row, names.next().as_deref())
                        .map(Step::Struct),
                });
                Step::Union(branches.collect::<Result<_>>()?)
            }
            (Type::Record(record), Values::Struct(row)) => {
                Step::Struct(self.record(record, row, None)?)
            }
            // A plain type that has since become the first branch of a union.
            (_, Values::Struct(row)) if are_members(&row.fields) => {
                Step::Struct(self.single(id, row, Some(&member_name(0)))?)
            }
            (
                Type::Leaf(Leaf::Date | Leaf::Timestamp { .. }),
                Values::Integer {
                    kind: Integer::Within(_),
                    ..
                },
            ) => Step::Leaf(Leaf::Long),
            (&Type::Leaf(Leaf::Decimal { size, .. }), Values::Binary(_)) => {
                Step::Leaf(Leaf::Bytes(size))
            }
            (Type::Leaf(Leaf::Uuid), Values::Binary(_)) => Step::Leaf(Leaf::Bytes(Some(16))),
            (&Type::Leaf(leaf), _) => Step::Leaf(leaf),
            (Type::Enum(symbols), _) => Step::Enum(symbols.clone()),
            (&Type::Array(id), Values::List { items, .. }) => {
                Step::Array(Box::new(self.step(id, items)?))
            }
            (&Type::Map(id), Values::Map { items, .. }) => {
                Step::Map(Box::new(self.step(id, items)?))
            }
            (Type::Record(_), Values::Binary(_)) => Step::Encoded(id),
            _ => Step::Unfit(unfit(&column.data_type, &writer.describe(id))),
        })
    }
}
