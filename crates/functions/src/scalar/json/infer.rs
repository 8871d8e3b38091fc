//! The type of a JSON sample.

use std::collections::BTreeMap;

use jiter::JsonValue;

use crate::scalar::prelude::*;

pub fn type_of(sample: &str) -> Result<DataType> {
    match JsonValue::parse(sample.as_bytes(), false) {
        Ok(value) => Ok(common(vec![&value])),
        Err(cause) => refuse!("schema_of_json cannot read '{}': {cause}", excerpt(sample)),
    }
}

/// The type that holds all of `values`. Fields are sorted by name, and STRING holds anything.
fn common(mut values: Vec<&JsonValue>) -> DataType {
    values.retain(|value| !matches!(value, JsonValue::Null));
    let all =
        |test: fn(&JsonValue) -> bool| !values.is_empty() && values.iter().all(|value| test(value));
    let (mut elements, mut members) = (Vec::new(), BTreeMap::<String, Vec<_>>::new());
    for value in &values {
        match value {
            JsonValue::Array(items) => elements.extend(items.iter()),
            JsonValue::Object(pairs) => {
                for (key, member) in pairs.iter() {
                    members.entry(key.to_string()).or_default().push(member);
                }
            }
            _ => {}
        }
    }
    if all(|value| matches!(value, JsonValue::Bool(_))) {
        BOOLEAN
    } else if all(|value| matches!(value, JsonValue::Int(_))) {
        BIGINT
    } else if all(|value| matches!(value, JsonValue::Int(_) | JsonValue::Float(_))) {
        DOUBLE
    } else if all(|value| matches!(value, JsonValue::Array(_))) {
        array_of(common(elements))
    } else if all(|value| matches!(value, JsonValue::Object(_))) && !members.is_empty() {
        struct_of(
            members
                .into_iter()
                .map(|(name, values)| (name, common(values))),
        )
    } else {
        STRING
    }
}
