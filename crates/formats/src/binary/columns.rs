//! SQL's side of a schema: the types that are inferred from it, and the names that match.

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use crate::columns::Members;

/// A few lines of schema can describe an exponential number of nested fields.
const MAX_FIELDS: usize = 20_000;
const MAX_LEVELS: usize = 32;

/// The column that holds a record which is one plain value.
pub const VALUE_COLUMN: &str = "value";

/// Bounds a walk over a schema, and notices a type that contains itself.
#[derive(Default)]
pub struct Walk {
    open: Vec<String>,
    fields: usize,
}

impl Walk {
    pub fn count_field(&mut self) -> Result<(), String> {
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            return Err(format!(
                "the schema expands to more than the limit of {MAX_FIELDS} fields"
            ));
        }
        Ok(())
    }

    /// The type of the record `name`. One inside itself, or with no field, keeps its encoding.
    pub fn record(
        &mut self,
        name: &str,
        fields: impl FnOnce(&mut Self) -> Result<Vec<Field>, String>,
    ) -> Result<DataType, String> {
        if self.open.iter().any(|open| open == name) {
            return Ok(DataType::Binary);
        }
        if self.open.len() == MAX_LEVELS {
            return Err(format!(
                "the schema nests deeper than the limit of {MAX_LEVELS} levels"
            ));
        }
        self.open.push(name.to_owned());
        let fields = fields(self)?;
        self.open.pop();
        let mut names = std::collections::HashSet::new();
        if let Some(twin) = fields
            .iter()
            .find(|f| !names.insert(f.name().to_lowercase()))
        {
            let twin = twin.name();
            return Err(format!("{name} has two fields named {twin}, but for case"));
        }
        Ok(match fields.is_empty() {
            true => DataType::Binary,
            false => DataType::Struct(fields.into()),
        })
    }
}

pub fn timestamp(is_instant: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_instant.then(|| "UTC".into()))
}

pub fn map_of(value: DataType) -> DataType {
    let key = Field::new("key", DataType::Utf8, false);
    let value = Field::new("value", value, true);
    let map = Field::new_map("", "entries", key, value, false, true);
    map.data_type().clone()
}

/// The place of `name` among `names`. An exact match wins over one that ignores case.
pub fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    let exact = names.clone().position(|own| own == name);
    exact.or_else(|| names.clone().position(|own| own.eq_ignore_ascii_case(name)))
}

pub fn names(fields: &Fields) -> impl Iterator<Item = &str> + Clone {
    fields.iter().map(|field| field.name().as_str())
}

/// The column of `members` that each of a record's `fields` fills, by its name or else by one of
/// its `other_names`. `declared` are all of a table's columns, so that the answer does not depend
/// on which of them a query reads.
pub fn match_fields(
    members: &Members,
    declared: Option<&[String]>,
    fields: &[&str],
    other_names: impl Fn(usize) -> Vec<String>,
) -> Vec<Option<usize>> {
    let columns: Vec<_> = match declared {
        Some(declared) => declared.iter().map(String::as_str).collect(),
        None => names(&members.fields).collect(),
    };
    let mut matches = vec![None; fields.len()];
    let mut unmatched = Vec::new();
    for &column in &columns {
        match position(fields.iter().copied(), column) {
            Some(field) => matches[field] = Some(column),
            None => unmatched.push(column),
        }
    }
    for (field, matched) in matches.iter_mut().enumerate() {
        if matched.is_none() && !unmatched.is_empty() {
            let place = |name: &String| position(unmatched.iter().copied(), name);
            let found = other_names(field).iter().find_map(place);
            *matched = found.map(|place| unmatched.remove(place));
        }
    }
    let place = |name: Option<&str>| names(&members.fields).position(|own| Some(own) == name);
    matches.into_iter().map(place).collect()
}

/// The column that each of a record's `fields` is written from. Every column needs a field.
pub fn match_columns(
    columns: &Fields,
    record: &str,
    fields: &[&str],
) -> Result<Vec<Option<usize>>, crate::Malformed> {
    let mut matches = vec![None; fields.len()];
    for (column, name) in names(columns).enumerate() {
        let field = position(fields.iter().copied(), name).ok_or_else(|| {
            crate::Malformed::record(format!("{record} has no such field")).within(name)
        })?;
        matches[field] = Some(column);
    }
    Ok(matches)
}

/// Whether both formats allow `name` for a field.
pub fn check_name(name: &str) -> Result<(), crate::Malformed> {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    if is_plain && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    let cause = "a field's name has only ASCII letters, digits and _, and starts with no digit";
    Err(crate::Malformed::record(cause).within(name))
}

pub fn sql_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "a BOOLEAN",
        DataType::Int8 => "a TINYINT",
        DataType::Int16 => "a SMALLINT",
        DataType::Int32 => "an INT",
        DataType::Int64 => "a BIGINT",
        DataType::Float32 => "a FLOAT",
        DataType::Float64 => "a DOUBLE",
        DataType::Decimal128(precision, scale) => return format!("a DECIMAL({precision},{scale})"),
        DataType::Utf8 => "a STRING",
        DataType::Binary => "a BINARY",
        DataType::Date32 => "a DATE",
        DataType::Timestamp(_, Some(_)) => "a TIMESTAMP",
        DataType::Timestamp(_, None) => "a TIMESTAMP_NTZ",
        DataType::Duration(_) | DataType::Interval(_) => "an INTERVAL",
        DataType::List(_) => "an ARRAY",
        DataType::Map(..) => "a MAP",
        DataType::Struct(_) => "a STRUCT",
        other => return other.to_string(),
    }
    .to_owned()
}
