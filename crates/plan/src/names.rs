//! Names ignore case, and a result may use one twice.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchema;

/// DataFusion wants distinct names, so a repeated one carries this mark and a number inside a plan.
const REPEAT_MARK: char = '\u{1f}';

pub(crate) fn same(a: &str, b: &str) -> bool {
    a.chars()
        .flat_map(char::to_lowercase)
        .eq(b.chars().flat_map(char::to_lowercase))
}

/// The item with this name, preferring the exact spelling.
pub(crate) fn find<T>(
    items: impl Iterator<Item = T>,
    name: &str,
    name_of: impl Fn(&T) -> &str,
) -> Option<T> {
    items
        .filter(|item| same(name_of(item), name))
        .min_by_key(|item| name_of(item) != name)
}

pub(crate) fn repeated(name: &str, number: usize) -> String {
    format!("{name}{REPEAT_MARK}{number}")
}

pub(crate) fn shown(name: &str) -> &str {
    name.split_once(REPEAT_MARK).map_or(name, |(name, _)| name)
}

/// The schema that users see. Its fields are nullable whatever the optimizer later proves.
pub(crate) fn result_schema(schema: &DFSchema) -> SchemaRef {
    let fields = schema.fields().iter();
    let fields =
        fields.map(|field| Field::new(shown(field.name()), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn field_names(schema: &Schema) -> Vec<String> {
    schema
        .fields()
        .iter()
        .map(|field| shown(field.name()).to_owned())
        .collect()
}

pub(crate) fn position(schema: &Schema, name: &str) -> Option<usize> {
    let fields = schema.fields().iter().enumerate();
    find(fields, name, |(_, field)| field.name()).map(|(index, _)| index)
}

/// The first name that comes twice.
pub(crate) fn duplicate(names: &[String]) -> Option<&str> {
    let mut seen = std::collections::HashSet::new();
    names
        .iter()
        .find(|name| !seen.insert(name.to_lowercase()))
        .map(String::as_str)
}
