//! Avro's types as SQL's, as Spark maps them, and the other way.

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value as Json, json};

use super::schema::{Leaf, Schema, Type, TypeId};
use crate::Malformed;
use crate::binary::columns::{self, VALUE_COLUMN, Walk, check_name, map_of, sql_name};

/// The field of a union's struct that holds one of its branches, not counting null.
pub fn member_name(place: usize) -> String {
    format!("member{place}")
}

/// Whether `fields` are those of a union's struct.
pub fn are_members(fields: &Fields) -> bool {
    let is_member = |name: &str| {
        let number = name
            .to_lowercase()
            .strip_prefix("member")
            .map(str::parse::<u16>);
        number.is_some_and(|number| number.is_ok())
    };
    !fields.is_empty() && columns::names(fields).all(is_member)
}

pub fn columns(schema: &Schema) -> Result<Fields, String> {
    Ok(
        match data_type(schema, schema.root, &mut Walk::default())? {
            DataType::Struct(fields) => fields,
            plain => vec![Field::new(VALUE_COLUMN, plain, true)].into(),
        },
    )
}

fn data_type(schema: &Schema, id: TypeId, walk: &mut Walk) -> Result<DataType, String> {
    walk.count_field()?;
    let field = |name: &str, id, walk: &mut Walk| {
        Ok::<_, String>(Field::new(name, data_type(schema, id, walk)?, true))
    };
    Ok(match &schema[id] {
        Type::Null | Type::Enum(_) => DataType::Utf8,
        &Type::Leaf(leaf) => leaf_type(leaf),
        &Type::Array(items) => DataType::new_list(data_type(schema, items, walk)?, true),
        &Type::Map(values) => map_of(data_type(schema, values, walk)?),
        Type::Record(record) => walk.record(&record.name, |walk| {
            let fields = record.fields.iter();
            fields.map(|f| field(&f.name, f.type_id, walk)).collect()
        })?,
        Type::Union(union) => {
            let mut members = Vec::new();
            for (place, (_, id)) in schema.branches(union).into_iter().enumerate() {
                members.push(field(&member_name(place), id, walk)?);
            }
            use DataType::{Float32, Float64, Int32, Int64};
            match Vec::from_iter(members.iter().map(Field::data_type))[..] {
                [] => DataType::Utf8,
                [only] => only.clone(),
                [Int32, Int64] | [Int64, Int32] => Int64,
                [Float32, Float64] | [Float64, Float32] => Float64,
                _ => DataType::Struct(members.into()),
            }
        }
    })
}

fn leaf_type(leaf: Leaf) -> DataType {
    match leaf {
        Leaf::Boolean => DataType::Boolean,
        Leaf::Int => DataType::Int32,
        Leaf::Long => DataType::Int64,
        Leaf::Float => DataType::Float32,
        Leaf::Double => DataType::Float64,
        Leaf::String | Leaf::Uuid => DataType::Utf8,
        Leaf::Bytes(_) => DataType::Binary,
        // Of a wider decimal, some digits before the point matter more than the last ones after it.
        Leaf::Decimal {
            precision: 39..,
            scale,
            ..
        } => DataType::Decimal128(38, scale.min(18)),
        Leaf::Decimal {
            precision, scale, ..
        } => DataType::Decimal128(precision, scale),
        Leaf::Date => DataType::Date32,
        Leaf::Timestamp { is_instant, .. } => columns::timestamp(is_instant),
    }
}

/// The JSON of a schema for `columns`.
pub fn derive(columns: &Fields) -> Result<String, Malformed> {
    Ok(derive_record(columns, "rillway.Row")?.to_string())
}

fn derive_record(fields: &Fields, name: &str) -> Result<Json, Malformed> {
    let mut derived = Vec::new();
    for field in fields {
        check_name(field.name())?;
        let kind = optional(
            field.data_type(),
            &format!("{name}.{}_record", field.name()),
        )
        .map_err(|fault| fault.within(field.name()))?;
        derived.push(json!({"name": field.name(), "type": kind, "default": null}));
    }
    Ok(json!({"type": "record", "name": name, "fields": derived}))
}

/// `name` is for a record.
fn optional(data_type: &DataType, name: &str) -> Result<Json, Malformed> {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let kind = match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Decimal128(precision, scale) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        DataType::Date32 => logical("int", "date"),
        DataType::Timestamp(_, Some(_)) => logical("long", "timestamp-micros"),
        DataType::Timestamp(_, None) => logical("long", "local-timestamp-micros"),
        DataType::List(item) => {
            json!({"type": "array", "items": optional(item.data_type(), name)?})
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            json!({"type": "map", "values": optional(pair[1].data_type(), name)?})
        }
        DataType::Struct(fields) => derive_record(fields, name)?,
        other => {
            let cause = format!("Avro has no type for {}", sql_name(other));
            return Err(Malformed::record(cause));
        }
    };
    Ok(json!(["null", kind]))
}
