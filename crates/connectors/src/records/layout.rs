//! Where each of a table's columns comes from.

use std::sync::Arc;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use rillway_formats::{Format, RecordDecoder};

use super::Encoding;
use crate::open::Definition;
use crate::{Options, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The record's value, in the table's format.
    Value,
    /// One of the connector's own fields, in the connector's spelling.
    Metadata(String),
}

#[derive(Clone)]
pub struct RowLayout {
    pub owner: String,
    pub schema: SchemaRef,
    pub origins: Vec<Origin>,
    /// Without one, every column is metadata, or the values come typed.
    pub encoding: Option<Encoding>,
}

impl RowLayout {
    /// `offered` are the connector's own fields, which are the whole row of a table that has no
    /// format and no columns.
    pub fn new(
        definition: &Definition,
        encoding: Option<Encoding>,
        offered: &[Field],
    ) -> Result<Arc<Self>> {
        let Definition { spec, options, .. } = definition;
        let mut columns: Vec<(FieldRef, Origin)> = Vec::new();
        let has_values = spec.columns.iter().any(|column| column.metadata.is_none());
        match encoding.as_ref().map(|encoding| &encoding.format) {
            None if spec.columns.is_empty() => {
                columns.extend(
                    offered.iter().map(|field| {
                        (field.clone().into(), Origin::Metadata(field.name().clone()))
                    }),
                );
            }
            Some(Format::Text) if !has_values => columns.push((
                Field::new("value", DataType::Utf8, true).into(),
                Origin::Value,
            )),
            Some(_) if spec.columns.is_empty() => {
                return Err(options.invalid(
                    "a table with this format needs its columns; list them after its name",
                ));
            }
            _ => {}
        }
        for column in &spec.columns {
            let origin = match (&column.metadata, &encoding) {
                (None, Some(_)) => Origin::Value,
                (key, _) => metadata(options, &column.field, key.as_deref(), offered)?,
            };
            columns.push((column.field.clone(), origin));
        }
        let (fields, origins): (Vec<_>, _) = columns.into_iter().unzip();
        let layout = Self {
            owner: options.owner().to_owned(),
            schema: Arc::new(Schema::new(fields)),
            origins,
            encoding,
        };
        let everything: Vec<_> = (0..layout.origins.len()).collect();
        layout.decoder(&everything, None).map_err(|error| {
            options.invalid(format!("the columns do not suit the format: {error}"))
        })?;
        Ok(Arc::new(layout))
    }

    /// For a store whose values come typed, and need no decoder.
    pub fn of_typed_values(definition: &Definition, offered: &[Field]) -> Result<Arc<Self>> {
        let Definition { spec, options, .. } = definition;
        let origins = spec.columns.iter().map(|column| match &column.metadata {
            None => Ok(Origin::Value),
            Some(key) => metadata(options, &column.field, Some(key), offered),
        });
        let fields = spec.columns.iter().map(|column| column.field.clone());
        Ok(Arc::new(Self {
            owner: options.owner().to_owned(),
            schema: Arc::new(Schema::new(Fields::from_iter(fields))),
            origins: origins.collect::<Result<_>>()?,
            encoding: None,
        }))
    }

    pub fn value_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.origins.len()).filter(|&column| self.origins[column] == Origin::Value)
    }

    pub fn metadata_column(&self, key: &str) -> Option<usize> {
        self.origins
            .iter()
            .position(|origin| matches!(origin, Origin::Metadata(own) if own == key))
    }

    /// Decodes the value columns among `projection`. A `header` overrides their declared order.
    pub fn decoder(
        &self,
        projection: &[usize],
        header: Option<&[String]>,
    ) -> Result<Option<RecordDecoder>, ArrowError> {
        let Some(encoding) = &self.encoding else {
            return Ok(None);
        };
        let wanted = projection
            .iter()
            .filter(|&&column| self.origins[column] == Origin::Value);
        let fields: Fields = wanted
            .map(|&column| self.schema.field(column).clone().with_nullable(true))
            .collect();
        let declared: Vec<_> = self
            .value_columns()
            .map(|column| self.schema.field(column).name().clone())
            .collect();
        RecordDecoder::new(
            &encoding.format,
            fields,
            header.unwrap_or(&declared),
            &encoding.decode,
        )
        .map(Some)
    }
}

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

fn metadata(
    options: &Options,
    column: &Field,
    key: Option<&str>,
    offered: &[Field],
) -> Result<Origin> {
    let name = column.name();
    let Some(field) = offered
        .iter()
        .find(|field| Options::same_name(field.name(), key.unwrap_or(name)))
    else {
        let names: Vec<_> = offered.iter().map(|field| field.name().as_str()).collect();
        let names = names.join(", ");
        return Err(options.invalid(match key {
            Some(key) => format!("column \"{name}\": there is no metadata '{key}'. The keys are: {names}"),
            None => format!("column \"{name}\" is not one of the connector's own ({names}), and the table has no format"),
        }));
    };
    let (from, to) = (field.data_type(), column.data_type());
    // Arrow would turn a time into a count of microseconds, where a cast gives seconds.
    let is_alike = from.is_temporal() == to.is_temporal() && from.is_nested() == to.is_nested();
    if !is_alike || !can_cast_types(from, to) {
        let key = field.name();
        return Err(options.invalid(format!(
            "column \"{name}\" cannot hold the metadata '{key}'; declare it with the type that docs/connectors.md gives"
        )));
    }
    Ok(Origin::Metadata(field.name().clone()))
}
