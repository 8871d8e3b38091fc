//! Writes columns as the values of an Avro schema.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::defaults::{self, write_bytes};
use super::mapping::{are_members, member_name};
use super::read;
use super::schema::{Leaf, Record, RecordField, Schema, Type, TypeId};
use crate::Malformed;
use crate::binary::cells::{self, Write, cannot_write, each, each_slice};
use crate::binary::columns::{match_columns, names, position, timestamp};
use crate::binary::value::rescale;
use crate::binary::wire::{self, Fault, significant_bytes, write_zigzag};
use crate::json::EncodeOptions;

type Result<T> = std::result::Result<T, Malformed>;

/// `rows` is a struct. Its one column is the whole value of a schema that is not a record.
pub fn row_writer(schema: &Arc<Schema>, rows: &ArrayRef, options: &EncodeOptions) -> Result<Write> {
    let planner = Planner { schema, options };
    let cell = match (planner.cell(schema.root, rows), rows.as_struct().columns()) {
        (Err(fault), [only]) if schema.name().is_none() && fault.column.is_empty() => {
            planner.cell(schema.root, only)?
        }
        (cell, _) => cell?,
    };
    Ok(Box::new(move |row, out| cell.write(row, out)))
}

/// Writes the values of one column, NULL or not.
struct Cell {
    nulls: Option<NullBuffer>,
    /// The union's branch for NULL, and that for other values.
    null_branch: Option<i64>,
    branch: Option<i64>,
    write: Write,
}

impl Cell {
    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> wire::Result {
        if self.is_null(row) {
            return write_null(self.null_branch, out);
        }
        if let Some(branch) = self.branch {
            write_zigzag(branch, out);
        }
        (self.write)(row, out)
    }
}

fn write_null(branch: Option<i64>, out: &mut Vec<u8>) -> wire::Result {
    let branch =
        branch.ok_or_else(|| Fault::value("it is NULL, which the field does not allow"))?;
    write_zigzag(branch, out);
    Ok(())
}

struct Planner<'a> {
    schema: &'a Arc<Schema>,
    options: &'a EncodeOptions,
}

impl Planner<'_> {
    fn null_branch(&self, id: TypeId) -> Option<i64> {
        let Type::Union(union) = &self.schema[id] else {
            return None;
        };
        let is_null = |&id: &TypeId| matches!(self.schema[id], Type::Null);
        union.iter().position(is_null).map(|place| place as i64)
    }

    fn cell(&self, id: TypeId, array: &ArrayRef) -> Result<Cell> {
        let (branch, write) = match &self.schema[id] {
            Type::Union(union) => self.union(id, union, array)?,
            _ => (None, self.value(id, array)?),
        };
        let has_no_bytes = matches!(self.schema[id], Type::Null);
        Ok(Cell {
            nulls: array.logical_nulls().filter(|_| !has_no_bytes),
            null_branch: self.null_branch(id),
            branch,
            write,
        })
    }

    fn union(
        &self,
        id: TypeId,
        union: &[TypeId],
        array: &ArrayRef,
    ) -> Result<(Option<i64>, Write)> {
        let mut branches = self.schema.branches(union);
        if let Some(members) = array.as_struct_opt()
            && branches.len() > 1
            && are_members(members.fields())
        {
            return Ok((None, self.members(id, &branches, members)?));
        }
        // Of the branches that can hold the column, the one that loses least.
        branches.sort_by_key(|&(_, id)| match (&self.schema[id], array.data_type()) {
            (Type::Leaf(Leaf::Int), DataType::Int8 | DataType::Int16 | DataType::Int32)
            | (Type::Leaf(Leaf::Float), DataType::Float32)
            | (Type::Leaf(Leaf::String), DataType::Utf8) => 0,
            (Type::Leaf(Leaf::Float), _) => 4,
            (Type::Leaf(Leaf::Double | Leaf::String), _) => 3,
            (Type::Leaf(Leaf::Int), _) => 2,
            _ => 1,
        });
        let mut fault = cannot_write(array, &self.schema.describe(id));
        for &(place, branch) in &branches {
            match self.value(branch, array) {
                Ok(write) => return Ok((Some(place as i64), write)),
                Err(own) if branches.len() == 1 => fault = own,
                Err(_) => {}
            }
        }
        Err(fault)
    }

    fn members(
        &self,
        id: TypeId,
        branches: &[(usize, TypeId)],
        array: &StructArray,
    ) -> Result<Write> {
        let branch_names: Vec<_> = (0..branches.len()).map(member_name).collect();
        let mut members = Vec::new();
        for (name, column) in names(array.fields()).zip(array.columns()) {
            let found = position(branch_names.iter().map(String::as_str), name);
            let no_branch = || Malformed::record("the union has no such branch").within(name);
            let (place, branch) = branches[found.ok_or_else(no_branch)?];
            let cell = self
                .cell(branch, column)
                .map_err(|fault| fault.within(name))?;
            members.push(Cell {
                branch: Some(place as i64),
                ..cell
            });
        }
        let null_branch = self.null_branch(id);
        Ok(Box::new(move |row, out| {
            let mut set = members.iter().filter(|member| !member.is_null(row));
            match (set.next(), set.next()) {
                (None, _) => write_null(null_branch, out),
                (Some(member), None) => member.write(row, out),
                _ => Err(Fault::value("more than one member of the union is set")),
            }
        }))
    }

    fn value(&self, id: TypeId, array: &ArrayRef) -> Result<Write> {
        let write: Option<Write> = match (&self.schema[id], array.data_type()) {
            (Type::Null, _) => {
                let nulls = array.logical_nulls();
                Some(Box::new(move |row, _| match &nulls {
                    Some(nulls) if nulls.is_null(row) => Ok(()),
                    _ => Err(Fault::value("the field allows only NULL")),
                }))
            }
            (&Type::Leaf(leaf), _) => leaf_writer(leaf, array, self.options),
            (Type::Enum(symbols), DataType::Utf8) => cells::bytes(array).map(|texts| {
                let symbols = symbols.iter().map(|symbol| symbol.as_bytes().to_vec());
                let indexes: HashMap<_, i64> = symbols.zip(0..).collect();
                each_slice(texts, move |text, out| {
                    write_zigzag(
                        *indexes.get(text).ok_or_else(|| cells::not_a_symbol(text))?,
                        out,
                    );
                    Ok(())
                })
            }),
            (&Type::Array(items), DataType::List(_)) => {
                let list = array.as_list::<i32>();
                let items = self.cell(items, list.values())?;
                Some(block(list.offsets(), move |item, out| {
                    items.write(item, out)
                }))
            }
            (&Type::Map(values), DataType::Map(..)) => {
                let map = array.as_map();
                let values = self.cell(values, map.values())?;
                let keys = cells::keys(map.keys()).and_then(|keys| cells::bytes(&keys));
                keys.map(|keys| {
                    block(map.offsets(), move |entry, out| {
                        write_bytes(keys.value(entry), out);
                        values.write(entry, out)
                    })
                })
            }
            (Type::Record(record), DataType::Struct(_)) => {
                Some(self.record(record, array.as_struct())?)
            }
            (Type::Record(_), DataType::Binary) => cells::bytes(array).map(|values| {
                let schema = self.schema.clone();
                each_slice(values, move |bytes, out| {
                    read::check(&schema, id, bytes)
                        .map_err(|_| Fault::value("the bytes do not encode the field's record"))?;
                    out.extend_from_slice(bytes);
                    Ok(())
                })
            }),
            _ => None,
        };
        write.ok_or_else(|| cannot_write(array, &self.schema.describe(id)))
    }

    fn record(&self, record: &Record, array: &StructArray) -> Result<Write> {
        let columns = match_columns(array.fields(), &record.name, &record.field_names())?;
        let mut fields = Vec::new();
        for (field, column) in record.fields.iter().zip(columns) {
            let cell = match column {
                Some(column) => self.cell(field.type_id, array.column(column)),
                None => self.absent(field),
            };
            fields.push((
                field.name.clone(),
                cell.map_err(|fault| fault.within(&field.name))?,
            ));
        }
        Ok(Box::new(move |row, out| {
            for (name, cell) in &fields {
                cell.write(row, out).map_err(|fault| fault.within(name))?;
            }
            Ok(())
        }))
    }

    /// A field with no column takes its default, or else null.
    fn absent(&self, field: &RecordField) -> Result<Cell> {
        let bytes = defaults::encode(self.schema, field).or_else(|| {
            let mut null = Vec::new();
            write_null(self.null_branch(field.type_id), &mut null).ok()?;
            Some(null)
        });
        let cause = "the schema requires this field, and no column has its name";
        let bytes = bytes.ok_or_else(|| Malformed::record(cause))?;
        Ok(Cell {
            nulls: None,
            null_branch: None,
            branch: None,
            write: Box::new(move |_, out| {
                out.extend_from_slice(&bytes);
                Ok(())
            }),
        })
    }
}

/// An array's or a map's items, all in one block.
fn block(
    offsets: &OffsetBuffer<i32>,
    item: impl Fn(usize, &mut Vec<u8>) -> wire::Result + Send + Sync + 'static,
) -> Write {
    let offsets = offsets.clone();
    Box::new(move |row, out| {
        let mut items = cells::items(&offsets, row);
        if !items.is_empty() {
            write_zigzag(items.len() as i64, out);
        }
        items.try_for_each(|each| item(each, out))?;
        out.push(0);
        Ok(())
    })
}

fn leaf_writer(leaf: Leaf, array: &ArrayRef, options: &EncodeOptions) -> Option<Write> {
    let zigzag = |value, out: &mut Vec<u8>| write_zigzag(value as i64, out);
    let is_count = array.data_type().is_integer();
    Some(match leaf {
        Leaf::Boolean => {
            let values = array.as_boolean_opt()?.clone();
            Box::new(move |row, out| {
                out.push(values.value(row).into());
                Ok(())
            })
        }
        Leaf::Int => cells::integers(array, options, ("int", cells::INT32), zigzag)?,
        Leaf::Long => cells::integers(array, options, ("long", cells::INT64), zigzag)?,
        Leaf::Date if is_count => leaf_writer(Leaf::Int, array, options)?,
        Leaf::Timestamp { .. } if is_count => leaf_writer(Leaf::Long, array, options)?,
        Leaf::Float => each(cells::floats(array)?, |value, out| {
            out.extend_from_slice(&cells::narrow(value)?.to_le_bytes());
            Ok(())
        }),
        Leaf::Double => each(cells::floats(array)?, |value, out| {
            out.extend_from_slice(&value.to_le_bytes());
            Ok(())
        }),
        Leaf::String => each_slice(cells::texts(array, options)?, |text, out| {
            write_sized(text, None, out)
        }),
        Leaf::Bytes(size) => each_slice(cells::bytes(array)?, move |bytes, out| {
            write_sized(bytes, size, out)
        }),
        Leaf::Uuid if *array.data_type() == DataType::Utf8 => {
            each_slice(cells::bytes(array)?, write_uuid)
        }
        Leaf::Uuid => leaf_writer(Leaf::Bytes(Some(16)), array, options)?,
        Leaf::Decimal {
            size,
            precision,
            scale,
        } => {
            let (values, from) = cells::decimals(array)?;
            each(values, move |value, out| {
                rescale(value, from.into(), precision, scale)
                    .and_then(|value| write_decimal(value, size, out))
                    .ok_or_else(|| {
                        Fault::value(format!("it does not fit a decimal({precision},{scale})"))
                    })
            })
        }
        Leaf::Date => each(cells::days(array)?, |days, out| {
            write_zigzag(days.into(), out);
            Ok(())
        }),
        Leaf::Timestamp { unit, is_instant } => each(
            cells::micros(array, &timestamp(is_instant))?,
            move |micros, out| {
                let count = i64::try_from(unit.count(micros));
                write_zigzag(
                    count.map_err(|_| Fault::value("it does not fit a count of nanoseconds"))?,
                    out,
                );
                Ok(())
            },
        ),
    })
}

#[inline]
fn write_sized(bytes: &[u8], size: Option<u32>, out: &mut Vec<u8>) -> wire::Result {
    match size {
        None => write_bytes(bytes, out),
        Some(size) if bytes.len() == size as usize => out.extend_from_slice(bytes),
        Some(size) => {
            let length = bytes.len();
            return Err(Fault::value(format!(
                "it has {length} bytes, and the field has {size}"
            )));
        }
    }
    Ok(())
}

fn write_decimal(value: i128, size: Option<u32>, out: &mut Vec<u8>) -> Option<()> {
    /// Far more than any decimal needs. A schema can claim gigabytes.
    const MAX_PADDING: usize = 1024;
    let digits = &value.to_be_bytes()[16 - significant_bytes(value)..];
    match size {
        None => write_zigzag(digits.len() as i64, out),
        Some(size) => {
            let padding = (size as usize).checked_sub(digits.len());
            let padding = padding.filter(|&padding| padding <= MAX_PADDING)?;
            out.resize(out.len() + padding, (value >> 127) as u8);
        }
    }
    out.extend_from_slice(digits);
    Some(())
}

fn write_uuid(text: &[u8], out: &mut Vec<u8>) -> wire::Result {
    let mut digits = text.iter().filter(|&&byte| byte != b'-');
    let is_whole = digits.clone().count() == 32;
    let value = digits.try_fold(0u128, |value, &digit| {
        Some(value << 4 | u128::from(char::from(digit).to_digit(16)?))
    });
    let value = value.filter(|_| is_whole);
    out.extend(
        value
            .ok_or_else(|| Malformed::mismatch("a UUID", text))?
            .to_be_bytes(),
    );
    Ok(())
}
