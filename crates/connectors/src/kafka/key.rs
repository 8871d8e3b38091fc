//! The columns that make a record's key.

use rillway_formats::Format;

use crate::Result;
use crate::open::Definition;
use crate::records::RowLayout;
use crate::registry::{BINARY_FORMATS, FormatName, TableSchemas};

pub struct RecordKey {
    /// Among the table's value columns.
    pub columns: Vec<usize>,
    pub format: Format,
    /// A record replaces the one before it with the same key.
    pub is_primary: bool,
}

impl RecordKey {
    pub fn take(
        Definition { spec, options, .. }: &mut Definition,
        layout: &RowLayout,
        schemas: &mut TableSchemas,
    ) -> Result<Option<Self>> {
        let is_primary = !spec.primary_key.is_empty();
        let names = match options.take("keyColumns") {
            Some(_) if is_primary => {
                return Err(options
                    .invalid("the PRIMARY KEY is the record's key; remove the option keyColumns"));
            }
            Some(names) => names
                .split(',')
                .map(|name| name.trim().to_owned())
                .collect(),
            None => spec.primary_key.clone(),
        };
        let mut columns = Vec::new();
        for name in &names {
            let is_named = |&column: &usize| {
                layout.schema.field(column).name().to_lowercase() == name.to_lowercase()
            };
            columns.push(layout.value_columns().find(is_named).ok_or_else(|| {
                options.invalid(format!("the key column \"{name}\" is not among the columns that the table's format holds"))
            })?);
        }
        let formats = [("json", Format::Json), ("text", Format::Text)]
            .map(|(name, format)| (name, FormatName::Plain(format)));
        let formats = [formats, BINARY_FORMATS].concat();
        match (options.take_choice("keyFormat", &formats)?, columns.len()) {
            (None, 0) => Ok(None),
            (Some(_), 0) => {
                Err(options
                    .invalid("option keyFormat needs a PRIMARY KEY or the option keyColumns"))
            }
            (Some(FormatName::Plain(Format::Text)), 2..) => {
                Err(options.invalid("keyFormat = 'text' takes one key column"))
            }
            (format, _) => Ok(Some(Self {
                columns,
                format: schemas.take_key_format(options, format)?,
                is_primary,
            })),
        }
    }
}
