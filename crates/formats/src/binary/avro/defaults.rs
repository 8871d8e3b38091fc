//! A field's default, from its JSON to the binary encoding.

use serde_json::Value as Json;

use super::schema::{Leaf, RecordField, Schema, Type, TypeId};
use crate::binary::MAX_DEPTH;
use crate::binary::wire::write_zigzag;

/// Defaults can nest in each other, and a union's branches are tried in turn.
const MAX_STEPS: usize = 100_000;

/// `None` if the field has no default that suits its type.
pub fn encode(schema: &Schema, field: &RecordField) -> Option<Vec<u8>> {
    let mut encoder = Encoder {
        schema,
        out: Vec::new(),
        steps: MAX_STEPS,
    };
    encoder.value(field.default.as_ref()?, field.type_id, 0)?;
    Some(encoder.out)
}

pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_zigzag(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

struct Encoder<'a> {
    schema: &'a Schema,
    out: Vec<u8>,
    steps: usize,
}

impl Encoder<'_> {
    fn value(&mut self, json: &Json, id: TypeId, depth: usize) -> Option<()> {
        self.steps = self.steps.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        match &self.schema[id] {
            Type::Null => json.as_null()?,
            &Type::Leaf(leaf) => write_leaf(json, leaf, &mut self.out)?,
            Type::Enum(symbols) => {
                let index = symbols.iter().position(|symbol| json == symbol)?;
                write_zigzag(index as i64, &mut self.out);
            }
            &Type::Array(items) => {
                for item in json.as_array()? {
                    write_zigzag(1, &mut self.out);
                    self.value(item, items, depth + 1)?;
                }
                self.out.push(0);
            }
            &Type::Map(values) => {
                for (key, value) in json.as_object()? {
                    write_zigzag(1, &mut self.out);
                    write_bytes(key.as_bytes(), &mut self.out);
                    self.value(value, values, depth + 1)?;
                }
                self.out.push(0);
            }
            Type::Union(branches) => {
                let start = self.out.len();
                (0..).zip(branches).find_map(|(index, &branch)| {
                    self.out.truncate(start);
                    write_zigzag(index, &mut self.out);
                    self.value(json, branch, depth + 1)
                })?;
            }
            Type::Record(record) => {
                let given = json.as_object()?;
                for field in &record.fields {
                    let value = given.get(&field.name).or(field.default.as_ref())?;
                    self.value(value, field.type_id, depth + 1)?;
                }
            }
        }
        Some(())
    }
}

fn write_leaf(json: &Json, leaf: Leaf, out: &mut Vec<u8>) -> Option<()> {
    // Each character stands for one byte.
    let bytes = || -> Option<Vec<u8>> {
        let characters = json.as_str()?.chars();
        characters.map(|each| each.try_into().ok()).collect()
    };
    let fixed = |size: u32| bytes().filter(|bytes| bytes.len() == size as usize);
    match leaf {
        Leaf::Boolean => out.push(json.as_bool()?.into()),
        Leaf::Int | Leaf::Long | Leaf::Date | Leaf::Timestamp { .. } => {
            write_zigzag(json.as_i64()?, out)
        }
        Leaf::Float => out.extend((json.as_f64()? as f32).to_le_bytes()),
        Leaf::Double => out.extend(json.as_f64()?.to_le_bytes()),
        Leaf::String => write_bytes(json.as_str()?.as_bytes(), out),
        Leaf::Uuid => out.extend(fixed(16)?),
        Leaf::Bytes(size) | Leaf::Decimal { size, .. } => match size {
            Some(size) => out.extend(fixed(size)?),
            None => write_bytes(&bytes()?, out),
        },
    }
    Some(())
}
