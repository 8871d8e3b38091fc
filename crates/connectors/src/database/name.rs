//! The names of tables and columns in a database.

use std::fmt;

use arrow::datatypes::FieldRef;

use super::dialect::Dialect;
use super::session::{Answer, Fault};

#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    /// Reads `table` or `schema.table`. A part with a dot in it is in double quotes or backticks.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, String> {
        let (first, rest) = split_part(text.trim());
        let (schema, (table, rest)) = match rest.strip_prefix('.') {
            Some(rest) => (Some(first), split_part(rest)),
            None => (None, (first, rest)),
        };
        if !rest.is_empty() {
            return Err(format!("'{text}' is neither table nor schema.table"));
        }
        schema
            .iter()
            .chain([&table])
            .try_for_each(|part| dialect.check_name(part))?;
        Ok(Self { schema, table })
    }

    pub fn quoted(&self, dialect: Dialect) -> String {
        let parts = self.schema.iter().chain([&self.table]);
        Vec::from_iter(parts.map(|part| dialect.quote(part))).join(".")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.quoted(Dialect::Postgres))
    }
}

/// The first part of a dotted name, and what follows it.
fn split_part(text: &str) -> (String, &str) {
    if let Some(quote @ ('"' | '`')) = text.chars().next() {
        let (mut part, mut rest) = (String::new(), &text[1..]);
        while let Some((piece, after)) = rest.split_once(quote) {
            part.push_str(piece);
            let Some(after) = after.strip_prefix(quote) else {
                return (part, after);
            };
            part.push(quote);
            rest = after;
        }
    }
    let (part, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
    (part.to_owned(), rest)
}

/// Where each field is among a table's columns. Case matters only between columns that differ in it.
pub fn match_columns(fields: &[FieldRef], columns: &[String]) -> Answer<Vec<usize>> {
    let position = |field: &FieldRef| {
        let name = field.name();
        let exact = columns.iter().position(|column| column == name);
        let loose = || {
            columns
                .iter()
                .position(|c| c.to_lowercase() == name.to_lowercase())
        };
        exact.or_else(loose).ok_or_else(|| {
            Fault::refused(format!(
                "there is no column \"{name}\". Add it in the database, or use those that are there: {}",
                columns.join(", ")
            ))
        })
    };
    fields.iter().map(position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_quoted_whatever_it_holds() {
        let quoted =
            |text| TableName::parse(text, Dialect::MySql).map(|name| name.quoted(Dialect::MySql));
        assert_eq!(quoted("shop.Orders").unwrap(), "`shop`.`Orders`");
        assert_eq!(quoted(r#""a.b"."c""d""#).unwrap(), "`a.b`.`c\"d`");
        assert_eq!(quoted("it`s; here").unwrap(), "`it``s; here`");
        assert_eq!(quoted("\"open").unwrap(), "`\"open`");
        for malformed in ["", "a.", "a.b.c", "\"a\"b"] {
            assert!(quoted(malformed).is_err(), "{malformed}");
        }
    }
}
