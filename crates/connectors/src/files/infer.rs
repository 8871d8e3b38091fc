//! Columns for a table that declares none, from its files.

use std::io;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use rillway_formats::Format;
use rillway_formats::csv::{Dialect, TypeGuess};
use rillway_formats::json::DecodeOptions;

use super::listing::Listed;
use super::read::{Opening, column_type, open_columnar, position_name};
use super::store::invalid;
use super::text_format::TextFormat;
use super::{FileFormat, FileTable, hive};
use crate::open::Definition;
use crate::records::CHUNK_BYTES;
use crate::{ColumnSpec, ConnectorError, Options, Result, TableSpec};

/// The oldest and the newest files are sampled, this many of each.
const SAMPLE_FILES: usize = 4;

/// The columns of a CSV, Parquet or ORC table that declares none.
pub fn infer_columns(spec: &TableSpec) -> Result<Option<Vec<FieldRef>>> {
    let Some(table) = undeclared(spec, &["csv", "parquet", "orc"])? else {
        return Ok(None);
    };
    let mut files = table.list_for_statement()?;
    files.retain(|file| file.size > 0);
    files.sort_unstable_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)));
    let newest = files.len().saturating_sub(SAMPLE_FILES);
    let sampled = files
        .iter()
        .enumerate()
        .filter(|(place, _)| table.read.merges_schemas || !(SAMPLE_FILES..newest).contains(place));
    let (mut fields, mut guesses) = (Vec::new(), Guesses::default());
    for (_, file) in sampled {
        match &table.format {
            FileFormat::Text(text) => sample_csv(&table, text, file, &mut guesses),
            _ => merge_stored_fields(&table, file, &mut fields),
        }
        .map_err(|error| match table.failure("read", &file.path, &error) {
            ConnectorError::Fatal(cause) => ConnectorError::Invalid(cause),
            outage => outage,
        })?;
    }
    fields.extend(guesses.fields());
    if fields.is_empty() {
        return Err(ConnectorError::Invalid(format!(
            "{}: its columns cannot be inferred: no file there holds any yet. Check the path, or list them after the table's name",
            table.layout.owner
        )));
    }
    Ok(Some(add_folder_columns(&table, &files, fields)))
}

/// The columns found in a JSON table's records, and then those in the names of its folders.
pub fn with_folder_columns(spec: &TableSpec, fields: Vec<FieldRef>) -> Result<Vec<FieldRef>> {
    match undeclared(spec, &["json"])? {
        Some(table) => Ok(add_folder_columns(
            &table,
            &table.list_for_statement()?,
            fields,
        )),
        None => Ok(fields),
    }
}

/// The table with a stand-in column, if it is files in one of `formats` and declares none.
fn undeclared(spec: &TableSpec, formats: &[&str]) -> Result<Option<Arc<FileTable>>> {
    let mut definition = Definition::new("table", spec.clone());
    let is = |option, value| {
        let given = definition.options.peek(option);
        given.is_some_and(|given| Options::same_name(given.trim(), value))
    };
    let has_format = formats.iter().any(|format| is("format", format));
    if !spec.columns.is_empty() || !is("connector", "files") || !has_format {
        return Ok(None);
    }
    definition.options.take("partitionBy");
    definition.spec.columns.push(ColumnSpec {
        field: Field::new("any", DataType::Utf8, true).into(),
        metadata: None,
    });
    FileTable::take(&mut definition).map(Some)
}

#[derive(Default)]
struct Guesses(Vec<(String, TypeGuess)>);

impl Guesses {
    fn place(&mut self, name: &str, dialect: &Dialect, options: &DecodeOptions) -> usize {
        let place = self.0.iter().position(|(own, _)| is_same(own, name));
        place.unwrap_or_else(|| {
            self.0
                .push((name.to_owned(), TypeGuess::new(dialect, options)));
            self.0.len() - 1
        })
    }

    fn fields(&self) -> impl Iterator<Item = FieldRef> {
        let columns = self.0.iter();
        columns.map(|(name, guess)| Field::new(name, guess.data_type(), true).into())
    }
}

fn is_same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase()
}

fn sample_csv(
    table: &FileTable,
    text: &TextFormat,
    file: &Listed,
    guesses: &mut Guesses,
) -> io::Result<()> {
    let blob = table.folder.open(file)?;
    let Some(mut opening) = Opening::read(text, &blob, file.size, true, None)? else {
        return Ok(());
    };
    let Format::Csv(dialect) = &opening.format else {
        return Ok(());
    };
    let piece = opening.stream.next(&opening.framing, CHUNK_BYTES, true)?;
    let records = piece
        .iter()
        .flat_map(|piece| opening.framing.records(&piece.text));
    let mut rows = records
        .filter(|(_, record)| text.is_record(&opening.format, record))
        .filter_map(|(_, record)| dialect.cells(record).ok())
        .peekable();
    let names = opening.header.unwrap_or_else(|| {
        let width = rows.peek().map_or(0, Vec::len);
        (0..width).map(position_name).collect()
    });
    let place = |name: &String| guesses.place(name, dialect, &text.encoding.decode);
    let places: Vec<_> = names.iter().map(place).collect();
    for cells in rows.filter(|cells| text.infers_types && cells.len() >= places.len()) {
        for (cell, &place) in cells.iter().zip(&places) {
            guesses.0[place].1.add(cell);
        }
    }
    Ok(())
}

/// A column that files store differently gets the widest of their whole or fractional types.
fn merge_stored_fields(
    table: &FileTable,
    file: &Listed,
    fields: &mut Vec<FieldRef>,
) -> io::Result<()> {
    for stored in open_columnar(&table.format, &table.folder.open(file)?)?.fields() {
        let (name, stored) = (stored.name(), stored.data_type());
        let kind = column_type(stored).ok_or_else(|| {
            invalid(format!(
                "its column \"{name}\" has the type {stored}, which no table can hold. List the other columns after the table's name"
            ))
        })?;
        let is_wider = |known: &DataType| {
            (known.is_integer() && kind.is_integer() || known.is_floating() && kind.is_floating())
                && kind.primitive_width() > known.primitive_width()
        };
        match fields.iter_mut().find(|field| is_same(field.name(), name)) {
            Some(field) if is_wider(field.data_type()) => {
                *field = Field::new(field.name(), kind, true).into()
            }
            Some(_) => {}
            None => fields.push(Field::new(name, kind, true).into()),
        }
    }
    Ok(())
}

fn add_folder_columns(
    table: &FileTable,
    files: &[Listed],
    mut fields: Vec<FieldRef>,
) -> Vec<FieldRef> {
    let (dialect, options) = (Dialect::default(), DecodeOptions::for_table(table.timezone));
    let mut guesses = Guesses::default();
    for file in files {
        for (key, value) in hive::folder_values(table.folder.below(&file.path)) {
            let place = guesses.place(&key, &dialect, &options);
            guesses.0[place].1.add(&value.unwrap_or_default());
        }
    }
    for field in guesses.fields() {
        if !fields.iter().any(|own| is_same(own.name(), field.name())) {
            fields.push(field);
        }
    }
    fields
}
