//! Decodes the rows and keys that a changing topic's records hold.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, DynComparator, make_comparator};
use arrow::datatypes::{DataType, Field, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use rillway_formats::json::{DecodeOptions, is_complete, write_string};
use rillway_formats::{Format, Malformed, RecordDecoder};

use crate::Result;
use crate::kafka::debezium;
use crate::kafka::key::RecordKey;
use crate::records::RowLayout;

/// The row that an image became.
pub type Image = Result<usize, Malformed>;

/// Some of a table's columns, decoded from one image after another.
pub struct ImageDecoder {
    decoder: RecordDecoder,
    columns: Vec<usize>,
    permissive: bool,
    rows: usize,
}

pub fn fields_of(layout: &RowLayout, columns: &[usize]) -> Fields {
    let field = |&column: &usize| layout.schema.field(column).clone().with_nullable(true);
    columns.iter().map(field).collect()
}

impl ImageDecoder {
    /// `columns` are value columns of a table that has a format.
    pub fn for_values(layout: &RowLayout, columns: &[usize]) -> Result<Self> {
        let decoder = layout.decoder(columns, None)?;
        Ok(Self {
            decoder: decoder.expect("a table without a format has no key columns"),
            columns: columns.to_vec(),
            permissive: layout.encoding.as_ref().is_some_and(|e| e.permissive),
            rows: 0,
        })
    }

    pub fn push(&mut self, image: &[u8]) -> Image {
        self.decoder.push(image, self.permissive)?;
        self.rows += 1;
        Ok(self.rows - 1)
    }

    pub fn finish(self) -> Result<Images> {
        Ok(Images {
            columns: self.columns,
            arrays: self.decoder.finish()?.into_parts().1,
        })
    }
}

/// Decodes records' keys into the key columns.
pub struct KeyDecoder<'a> {
    images: ImageDecoder,
    format: &'a Format,
    fields: Fields,
    /// Kafka Connect wraps and spells keys as it does rows.
    connect: debezium::Reader,
    object: Vec<u8>,
}

impl<'a> KeyDecoder<'a> {
    pub fn new(
        layout: &RowLayout,
        key: &'a RecordKey,
        settings: debezium::Settings,
    ) -> Result<Self> {
        let fields = fields_of(layout, &key.columns);
        let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
        let options = layout
            .encoding
            .as_ref()
            .map(|encoding| encoding.decode.clone());
        let options = options.unwrap_or_else(|| DecodeOptions::for_table(chrono_tz::UTC));
        let format = match &key.format {
            Format::Text => &Format::Json,
            other => other,
        };
        Ok(Self {
            images: ImageDecoder {
                decoder: RecordDecoder::new(format, fields.clone(), &names, &options)?,
                columns: key.columns.clone(),
                permissive: false,
                rows: 0,
            },
            format: &key.format,
            connect: debezium::Reader::new(fields.clone(), settings),
            fields,
            object: Vec::new(),
        })
    }

    pub fn push(&mut self, mut key: &[u8]) -> Image {
        let is_object = |key: &[u8]| key.trim_ascii_start().starts_with(b"{");
        let is_json = matches!(self.format, Format::Json);
        if is_json && is_object(key) {
            key = self.connect.payload(key)?;
        }
        match (self.format, &self.fields[..]) {
            (Format::Json, _) if is_object(key) => self.images.push(self.connect.row(key)?),
            (Format::Json | Format::Text, [only]) => {
                write_object(only, key, is_json, &mut self.object)?;
                self.images.push(&self.object)
            }
            _ => self.images.push(key),
        }
    }

    pub fn finish(self) -> Result<Images> {
        self.images.finish()
    }
}

/// A key that is one bare value, as an object of one field.
fn write_object(
    field: &Field,
    key: &[u8],
    is_json: bool,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let data_type = field.data_type();
    // A binary key, such as Avro's, would pass for text that matches no row.
    let text = std::str::from_utf8(key)
        .ok()
        .filter(|text| !is_json || !text.contains(char::is_control))
        .ok_or_else(|| Malformed::record("it is not text"))?;
    let is_literal = match data_type.is_numeric() || *data_type == DataType::Boolean {
        true => text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)),
        false => is_json && text.starts_with('"') && text.ends_with('"') && is_complete(key),
    };
    out.clear();
    out.push(b'{');
    write_string(field.name(), out);
    out.push(b':');
    match data_type {
        _ if is_literal => out.extend_from_slice(key),
        DataType::Binary => write_string(&BASE64_STANDARD.encode(key), out),
        _ => write_string(text, out),
    }
    out.push(b'}');
    Ok(())
}

#[derive(Default)]
pub struct Images {
    columns: Vec<usize>,
    arrays: Vec<ArrayRef>,
}

impl Images {
    pub fn column(&self, column: usize) -> Option<&ArrayRef> {
        let place = self.columns.iter().position(|&own| own == column)?;
        Some(&self.arrays[place])
    }

    /// The first of `columns` that is NULL in `row`.
    pub fn first_null(&self, columns: &[usize], row: usize) -> Option<usize> {
        let is_null = |&column: &usize| self.column(column).is_none_or(|array| array.is_null(row));
        columns.iter().copied().find(is_null)
    }

    /// Tells whether a row of these and a row of `other` are equal in `columns`.
    pub fn matcher(
        &self,
        other: &Self,
        columns: &[usize],
    ) -> Result<impl Fn(usize, usize) -> bool + use<>> {
        let pairs = columns
            .iter()
            .filter_map(|&column| self.column(column).zip(other.column(column)));
        let comparators: Vec<DynComparator> = pairs
            .map(|(own, other)| make_comparator(own, other, Default::default()))
            .collect::<Result<_, _>>()?;
        Ok(move |own, other| {
            comparators
                .iter()
                .all(|compare| compare(own, other) == Ordering::Equal)
        })
    }
}
