//! Follows a plan through the bytes of a record.

use std::sync::Arc;

use super::plan::{Fallback, Planner, RootStep, RowStep, Step};
use super::schema::{Leaf, Schema, Type, TypeId};
use crate::binary::MAX_DEPTH;
use crate::binary::columns::Walk;
use crate::binary::value::Value;
use crate::binary::wire::{Fault, Input, Result};
use crate::columns::{Column, Members, Values};

/// An item can take no bytes, as a null does, so a few bytes could claim any number of them.
const MAX_EMPTY_ITEMS: u64 = 1000;

/// Reads the records of one schema.
pub struct Reader {
    writer: Arc<Schema>,
    /// The schema of the plan's defaults.
    reader: Option<Arc<Schema>>,
    root: RootStep,
}

impl Reader {
    pub fn new(
        writer: &Arc<Schema>,
        reader: Option<&Arc<Schema>>,
        versions: &[&Schema],
        row: &Members,
        declared: &[String],
    ) -> Result<Self> {
        let mut planner = Planner {
            writer,
            reader: reader.map(Arc::as_ref),
            versions,
            walk: Walk::default(),
        };
        Ok(Self {
            root: planner.root(row, declared).map_err(Fault::value)?,
            writer: writer.clone(),
            reader: reader.cloned(),
        })
    }

    /// After a fault `row` may hold part of the record.
    #[inline]
    pub fn read(&self, record: &[u8], row: &mut Members, permissive: bool) -> Result {
        let mut cursor = Cursor::new(&self.writer, record);
        cursor.reader = self.reader.as_deref().unwrap_or(&self.writer);
        cursor.permissive = permissive;
        let step = match &self.root {
            RootStep::Row(step) => step,
            RootStep::Union(branches) => cursor.choose(branches)?,
        };
        cursor.row(step, row)?;
        cursor.finish()
    }
}

/// Fails unless `bytes` are exactly one value of a type.
pub fn check(schema: &Schema, id: TypeId, bytes: &[u8]) -> Result {
    let mut cursor = Cursor::new(schema, bytes);
    cursor.skip(id, 0)?;
    cursor.finish()
}

struct Cursor<'a> {
    writer: &'a Schema,
    reader: &'a Schema,
    input: Input<'a>,
    /// How many more items the record's arrays and maps may have.
    items: u64,
    permissive: bool,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn new(writer: &'a Schema, bytes: &'a [u8]) -> Self {
        Self {
            writer,
            reader: writer,
            input: Input(bytes),
            items: bytes.len() as u64 + MAX_EMPTY_ITEMS,
            permissive: false,
        }
    }

    #[inline(always)]
    fn finish(&self) -> Result {
        match self.input.0.len() {
            0 => Ok(()),
            left => Err(Fault::syntax(format!("{left} bytes follow its last value"))),
        }
    }

    fn row(&mut self, step: &RowStep, row: &mut Members) -> Result {
        for field in &step.fields {
            let Some((place, step)) = &field.target else {
                self.skip(field.type_id, 0)?;
                continue;
            };
            let before = (self.input, self.items);
            let column = &mut row.columns[*place];
            if let Err(fault) = self.value(step, column) {
                if fault.is_syntax() || !self.permissive {
                    return Err(fault.within(row.fields[*place].name()));
                }
                column.truncate(row.rows);
                column.push_null();
                (self.input, self.items) = before;
                self.skip(field.type_id, 0)?;
            }
        }
        for (place, fallback) in &step.absent {
            let column = &mut row.columns[*place];
            let Some(Fallback { bytes, step }) = fallback else {
                column.push_null();
                continue;
            };
            if let Err(fault) = Cursor::new(self.reader, bytes).item(step, column) {
                return Err(fault.within(row.fields[*place].name()));
            }
        }
        row.rows += 1;
        Ok(())
    }

    #[inline(never)]
    fn item(&mut self, step: &Step, column: &mut Column) -> Result {
        self.value(step, column)
    }

    /// The common steps are inlined into the loop over a record's fields.
    #[inline(always)]
    fn value(&mut self, mut step: &Step, column: &mut Column) -> Result {
        if let Step::Union(branches) = step {
            step = self.choose(branches)?;
        }
        match step {
            &Step::Leaf(leaf) => self.leaf(leaf, column),
            _ => self.composite(step, column),
        }
    }

    fn composite(&mut self, step: &Step, column: &mut Column) -> Result {
        match (step, &mut column.values) {
            (Step::Null, _) => column.push_null(),
            (Step::Enum(symbols), _) => {
                Value::Text(self.choose(symbols)?.as_bytes()).push(column)?
            }
            (Step::Struct(step), Values::Struct(row)) => self.row(step, row)?,
            (Step::Array(step), Values::List { offsets, items }) => {
                self.blocks(|cursor| cursor.item(step, items))?;
                offsets.push(items.len());
            }
            (
                Step::Map(step),
                Values::Map {
                    offsets,
                    keys,
                    items,
                },
            ) => {
                self.blocks(|cursor| {
                    let key = cursor.bytes(None)?;
                    std::str::from_utf8(key).map_err(|_| Fault::value("a key is not UTF-8"))?;
                    keys.push(key);
                    cursor.item(step, items)
                })?;
                offsets.push(items.len());
            }
            (&Step::Encoded(id), Values::Binary(bytes)) => {
                let before = self.input;
                self.skip(id, 0)?;
                bytes.push(self.input.since(before));
            }
            (Step::Unfit(cause), _) => return Err(Fault::value(cause)),
            _ => unreachable!("a plan is made for its columns"),
        }
        Ok(())
    }

    #[inline(always)]
    fn leaf(&mut self, leaf: Leaf, column: &mut Column) -> Result {
        match leaf {
            Leaf::Boolean => match self.input.array()? {
                [byte @ (0 | 1)] => Value::Boolean(byte == 1).push(column),
                _ => Err(Fault::syntax("a boolean is neither 0 nor 1")),
            },
            Leaf::Int | Leaf::Long => Value::Integer(self.input.zigzag()?).push(column),
            Leaf::Float => {
                Value::Float(f32::from_le_bytes(self.input.array()?).into()).push(column)
            }
            Leaf::Double => Value::Float(f64::from_le_bytes(self.input.array()?)).push(column),
            Leaf::String => Value::Text(self.bytes(None)?).push(column),
            Leaf::Bytes(size) => Value::Bytes(self.bytes(size)?).push(column),
            Leaf::Decimal { size, scale, .. } => {
                push_decimal(self.bytes(size)?, scale.into(), column)
            }
            Leaf::Uuid => push_uuid(self.input.array()?, column),
            Leaf::Date => Value::Date(self.input.zigzag()?).push(column),
            Leaf::Timestamp { unit, is_instant } => {
                let micros = unit.micros(self.input.zigzag()?).unwrap_or(i64::MAX);
                match is_instant {
                    true => Value::Timestamp(micros).push(column),
                    false => Value::LocalTimestamp(micros).push(column),
                }
            }
        }
    }

    #[inline(always)]
    fn bytes(&mut self, size: Option<u32>) -> Result<&'a [u8]> {
        let length = match size {
            Some(size) => size.into(),
            None => self.input.zigzag()? as u64,
        };
        self.input.take(length)
    }

    /// Reads the index of a union's branch or an enum's symbol.
    #[inline(always)]
    fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        let index = usize::try_from(self.input.zigzag()?).unwrap_or(usize::MAX);
        let choice = choices.get(index);
        choice.ok_or_else(|| Fault::syntax("a union or an enum has no such choice"))
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result) -> Result {
        loop {
            let count = self.input.zigzag()?;
            match count {
                0 => return Ok(()),
                // A negative count is followed by the block's size.
                ..0 => drop(self.input.varint()?),
                _ => {}
            }
            let count = count.unsigned_abs();
            let left = self.items.checked_sub(count);
            self.items =
                left.ok_or_else(|| Fault::syntax("it claims more items than it has bytes"))?;
            (0..count).try_for_each(|_| item(self))?;
        }
    }

    #[inline(always)]
    fn skip(&mut self, id: TypeId, depth: usize) -> Result {
        let writer = self.writer;
        let mut kind = &writer[id];
        if let Type::Union(branches) = kind {
            kind = &writer[*self.choose(branches)?];
        }
        match kind {
            Type::Null => Ok(()),
            Type::Leaf(Leaf::Int | Leaf::Long | Leaf::Date | Leaf::Timestamp { .. })
            | Type::Enum(_) => self.input.varint().map(drop),
            Type::Leaf(leaf) => {
                let size = match *leaf {
                    Leaf::Boolean => Some(1),
                    Leaf::Float => Some(4),
                    Leaf::Double => Some(8),
                    Leaf::Uuid => Some(16),
                    Leaf::Bytes(size) | Leaf::Decimal { size, .. } => size,
                    _ => None,
                };
                self.bytes(size).map(drop)
            }
            _ => self.skip_composite(kind, depth + 1),
        }
    }

    fn skip_composite(&mut self, kind: &Type, depth: usize) -> Result {
        match kind {
            _ if depth > MAX_DEPTH => Err(Fault::too_deep()),
            &Type::Array(items) => self.blocks(|cursor| cursor.skip(items, depth)),
            &Type::Map(values) => self.blocks(|cursor| {
                cursor.bytes(None)?;
                cursor.skip(values, depth)
            }),
            Type::Record(record) if !record.is_empty => {
                let mut fields = record.fields.iter();
                fields.try_for_each(|field| self.skip(field.type_id, depth))
            }
            _ => Ok(()),
        }
    }
}

fn push_decimal(bytes: &[u8], scale: i32, column: &mut Column) -> Result {
    Value::decimal(bytes, scale)?.push(column)
}

fn push_uuid(bytes: [u8; 16], column: &mut Column) -> Result {
    let mut text = *b"00000000-0000-0000-0000-000000000000";
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    for (place, digit) in text.iter_mut().filter(|place| **place != b'-').zip(digits) {
        *place = b"0123456789abcdef"[usize::from(digit)];
    }
    Value::Text(&text).push(column)
}
