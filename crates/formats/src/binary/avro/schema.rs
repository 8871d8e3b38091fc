//! Avro schemas, parsed from their JSON.

use std::collections::HashMap;

use serde_json::{Map, Value as Json};

use crate::binary::Document;
use crate::{BYTE_ORDER_MARK, EpochUnit};

/// A type's place in its schema. Named types can refer to themselves.
pub type TypeId = usize;

pub struct Schema {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    pub root: TypeId,
}

pub enum Type {
    Null,
    Leaf(Leaf),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Record),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaf {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// A `fixed` has a size.
    Bytes(Option<u32>),
    Decimal {
        size: Option<u32>,
        precision: u8,
        scale: i8,
    },
    /// In a `fixed` of 16 bytes.
    Uuid,
    Date,
    Timestamp {
        unit: EpochUnit,
        is_instant: bool,
    },
}

pub struct Record {
    /// With its namespace.
    pub name: String,
    pub fields: Vec<RecordField>,
    /// Its encoding has no bytes at all.
    pub is_empty: bool,
}

pub struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub type_id: TypeId,
    pub default: Option<Json>,
}

impl Record {
    pub fn field_names(&self) -> Vec<&str> {
        self.fields.iter().map(|f| f.name.as_str()).collect()
    }
}

impl std::ops::Index<TypeId> for Schema {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id]
    }
}

impl Schema {
    /// The last document is the schema, and may use the names that the others define.
    pub fn parse(documents: &[Document]) -> Result<Self, String> {
        let mut schema = Self {
            types: Vec::new(),
            named: HashMap::new(),
            root: 0,
        };
        for Document { text, .. } in documents {
            let text = text.as_bytes();
            let json = serde_json::from_slice(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text))
                .map_err(|error| format!("not an Avro schema, which is JSON: {error}"))?;
            schema.root = schema.add(&json, "")?;
        }
        if schema.types.is_empty() {
            return Err("there is no schema".into());
        }
        Ok(schema)
    }

    pub fn name(&self) -> Option<&str> {
        match &self[self.root] {
            Type::Record(record) => Some(&record.name),
            _ => None,
        }
    }

    /// This schema's version of another's record. Avro ignores their namespaces.
    pub fn counterpart(&self, other: &Record, is_root: bool) -> Option<&Record> {
        let short = |name: &'_ str| name.rsplit('.').next().map(str::to_owned);
        let records = || self.types.iter().filter_map(Type::as_record);
        let root = self[self.root].as_record().filter(|_| is_root);
        root.or_else(|| records().find(|own| own.name == other.name))
            .or_else(|| records().find(|own| short(&own.name) == short(&other.name)))
    }

    /// A union's branches other than null, with their places in it.
    pub fn branches(&self, union: &[TypeId]) -> Vec<(usize, TypeId)> {
        let branches = union.iter().copied().enumerate();
        branches
            .filter(|&(_, id)| !matches!(self[id], Type::Null))
            .collect()
    }

    pub fn describe(&self, id: TypeId) -> String {
        match &self[id] {
            Type::Null => "null",
            Type::Leaf(Leaf::Boolean) => "a boolean",
            Type::Leaf(Leaf::Int) => "an int",
            Type::Leaf(Leaf::Long) => "a long",
            Type::Leaf(Leaf::Float) => "a float",
            Type::Leaf(Leaf::Double) => "a double",
            Type::Leaf(Leaf::String) => "a string",
            Type::Leaf(Leaf::Bytes(_)) => "bytes",
            Type::Leaf(Leaf::Decimal { .. }) => "a decimal",
            Type::Leaf(Leaf::Uuid) => "a uuid",
            Type::Leaf(Leaf::Date) => "a date",
            Type::Leaf(Leaf::Timestamp { is_instant, .. }) if *is_instant => "a timestamp",
            Type::Leaf(Leaf::Timestamp { .. }) => "a local timestamp",
            Type::Enum(_) => "an enum",
            Type::Array(_) => "an array",
            Type::Map(_) => "a map",
            Type::Union(_) => "any branch of the union",
            Type::Record(record) => return format!("the record {}", record.name),
        }
        .to_owned()
    }

    fn push(&mut self, kind: Type) -> TypeId {
        self.types.push(kind);
        self.types.len() - 1
    }

    /// serde_json's limit on nesting bounds the recursion.
    fn add(&mut self, json: &Json, namespace: &str) -> Result<TypeId, String> {
        match json {
            Json::String(name) => self.add_name(name, namespace),
            Json::Array(branches) => {
                let branches = branches.iter().map(|branch| self.add(branch, namespace));
                let branches = branches.collect::<Result<Vec<_>, _>>()?;
                if branches
                    .iter()
                    .any(|&id| matches!(self[id], Type::Union(_)))
                {
                    return Err("a union holds another union".into());
                }
                Ok(self.push(Type::Union(branches)))
            }
            Json::Object(object) => self.add_object(object, namespace),
            other => Err(format!("{other} is not an Avro type")),
        }
    }

    fn add_name(&mut self, name: &str, namespace: &str) -> Result<TypeId, String> {
        if name == "null" {
            return Ok(self.push(Type::Null));
        }
        if let Some(leaf) = primitive(name) {
            return Ok(self.push(Type::Leaf(leaf)));
        }
        let id = self.named.get(&qualified(name, namespace));
        id.or_else(|| self.named.get(name))
            .copied()
            .ok_or_else(|| format!("the type {name} is not defined"))
    }

    fn add_object(&mut self, object: &Object, namespace: &str) -> Result<TypeId, String> {
        let kind = attribute(object, "type", Some)?;
        let simple = match kind.as_str() {
            Some("record" | "error") => return self.add_record(object, namespace),
            Some("enum") => {
                let symbols = attribute(object, "symbols", strings)?;
                return Ok(self.define(object, namespace, Type::Enum(symbols))?.0);
            }
            Some("fixed") => {
                let size = attribute(object, "size", |size| size.as_u64()?.try_into().ok())?;
                let fixed = Type::Leaf(logical(Leaf::Bytes(Some(size)), object));
                return Ok(self.define(object, namespace, fixed)?.0);
            }
            Some("array") => Type::Array(self.add(attribute(object, "items", Some)?, namespace)?),
            Some("map") => Type::Map(self.add(attribute(object, "values", Some)?, namespace)?),
            Some(name) if let Some(leaf) = primitive(name) => Type::Leaf(logical(leaf, object)),
            _ => return self.add(kind, namespace),
        };
        Ok(self.push(simple))
    }

    /// Adds a named type, and returns its id and its full name.
    fn define(
        &mut self,
        object: &Object,
        namespace: &str,
        kind: Type,
    ) -> Result<(TypeId, String), String> {
        let namespace = object
            .get("namespace")
            .and_then(Json::as_str)
            .unwrap_or(namespace);
        let name = qualified(attribute(object, "name", Json::as_str)?, namespace);
        let id = self.push(kind);
        self.named.insert(name.clone(), id);
        Ok((id, name))
    }

    fn add_record(&mut self, object: &Object, namespace: &str) -> Result<TypeId, String> {
        // Until it is whole, it stands as a type that takes up bytes.
        let (id, name) = self.define(object, namespace, Type::Leaf(Leaf::Long))?;
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let mut fields = Vec::new();
        for field in attribute(object, "fields", Json::as_array)? {
            let field = field.as_object().ok_or("a field is not an object")?;
            let field_name = attribute(field, "name", Json::as_str)?;
            let type_id = attribute(field, "type", Some).and_then(|kind| self.add(kind, namespace));
            fields.push(RecordField {
                name: field_name.to_owned(),
                aliases: field.get("aliases").and_then(strings).unwrap_or_default(),
                type_id: type_id.map_err(|cause| format!("field {field_name}: {cause}"))?,
                default: field.get("default").cloned(),
            });
        }
        let is_empty = fields.iter().all(|field| match &self[field.type_id] {
            Type::Record(record) => record.is_empty,
            Type::Leaf(Leaf::Bytes(size) | Leaf::Decimal { size, .. }) => *size == Some(0),
            other => matches!(other, Type::Null),
        });
        self.types[id] = Type::Record(Record {
            name,
            fields,
            is_empty,
        });
        Ok(id)
    }
}

impl Type {
    pub fn as_record(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            _ => None,
        }
    }
}

type Object = Map<String, Json>;

fn attribute<'a, T>(
    object: &'a Object,
    name: &str,
    read: impl FnOnce(&'a Json) -> Option<T>,
) -> Result<T, String> {
    let value = object.get(name).and_then(read);
    value.ok_or_else(|| format!("the attribute \"{name}\" is missing or has the wrong form"))
}

fn strings(json: &Json) -> Option<Vec<String>> {
    let items = json.as_array()?.iter();
    items.map(|item| item.as_str().map(str::to_owned)).collect()
}

fn qualified(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        return name.to_owned();
    }
    format!("{namespace}.{name}")
}

fn primitive(name: &str) -> Option<Leaf> {
    Some(match name {
        "boolean" => Leaf::Boolean,
        "int" => Leaf::Int,
        "long" => Leaf::Long,
        "float" => Leaf::Float,
        "double" => Leaf::Double,
        "string" => Leaf::String,
        "bytes" => Leaf::Bytes(None),
        _ => return None,
    })
}

/// As the specification asks, a logical type that is unknown or invalid is its underlying type.
fn logical(leaf: Leaf, object: &Object) -> Leaf {
    let Some(name) = object.get("logicalType").and_then(Json::as_str) else {
        return leaf;
    };
    let refined = match (leaf, name) {
        (Leaf::Int, "date") => Some(Leaf::Date),
        (Leaf::Bytes(Some(16)), "uuid") => Some(Leaf::Uuid),
        (Leaf::Bytes(size), "decimal") => decimal(size, object),
        (Leaf::Long, _) => timestamp(name),
        _ => None,
    };
    refined.unwrap_or(leaf)
}

fn decimal(size: Option<u32>, object: &Object) -> Option<Leaf> {
    let precision = object.get("precision")?.as_u64()?;
    let scale = object.get("scale").map_or(Some(0), Json::as_u64)?;
    (precision > 0 && scale <= precision).then_some(Leaf::Decimal {
        size,
        precision: precision.try_into().unwrap_or(u8::MAX),
        scale: scale.try_into().ok()?,
    })
}

fn timestamp(name: &str) -> Option<Leaf> {
    let local = name.strip_prefix("local-");
    let unit = match local.unwrap_or(name) {
        "timestamp-millis" => EpochUnit::Milliseconds,
        "timestamp-micros" => EpochUnit::Microseconds,
        "timestamp-nanos" => EpochUnit::Nanoseconds,
        _ => return None,
    };
    Some(Leaf::Timestamp {
        unit,
        is_instant: local.is_none(),
    })
}
