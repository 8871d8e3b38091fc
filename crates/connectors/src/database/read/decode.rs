//! A result's text to Arrow.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryBuilder, BooleanArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions, StringArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::*;
use arrow::error::ArrowError;
use rillway_formats::json::{self, DecodeOptions};
use rillway_text::{Zone, parse_date, parse_decimal, parse_local_timestamp, parse_timestamp};

use crate::database::DatabaseTable;
use crate::database::dialect::Dialect;
use crate::database::session::Cells;

const SHOWN_CHARACTERS: usize = 60;

/// The rows that fit `schema`, and why each other row does not.
pub fn decode(
    table: &DatabaseTable,
    schema: &SchemaRef,
    cells: &Cells,
) -> Result<(RecordBatch, BTreeMap<usize, String>), ArrowError> {
    let (mut columns, mut faults) = (Vec::new(), BTreeMap::new());
    for (index, field) in schema.fields().iter().enumerate() {
        let mut column = Column {
            cells,
            index,
            unfit: Vec::new(),
        };
        columns.push(column.decode(field.data_type(), table.dialect, table.address.zone)?);
        for row in column.unfit {
            let text = String::from_utf8_lossy(cells.get(row, index).unwrap_or_default());
            let shown: String = text.chars().take(SHOWN_CHARACTERS).collect();
            let name = field.name();
            faults.entry(row).or_insert(format!(
                "column \"{name}\": '{shown}' does not fit its declared type"
            ));
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(cells.rows()));
    let mut batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
    if !faults.is_empty() {
        let fits = (0..cells.rows()).map(|row| !faults.contains_key(&row));
        batch = filter_record_batch(&batch, &fits.collect())?;
    }
    Ok((batch, faults))
}

struct Column<'a> {
    cells: &'a Cells,
    index: usize,
    unfit: Vec<usize>,
}

impl<'a> Column<'a> {
    fn decode(
        &mut self,
        kind: &DataType,
        dialect: Dialect,
        zone: Zone,
    ) -> Result<ArrayRef, ArrowError> {
        // Our parsers would pass over PostgreSQL's era.
        let common_era = |text: &str| (!text.ends_with("BC")).then_some(());
        Ok(match kind {
            DataType::Boolean => Arc::new(self.parse(boolean).collect::<BooleanArray>()),
            DataType::Int8 => self.primitive::<Int8Type>(kind, integer),
            DataType::Int16 => self.primitive::<Int16Type>(kind, integer),
            DataType::Int32 => self.primitive::<Int32Type>(kind, integer),
            DataType::Int64 => self.primitive::<Int64Type>(kind, integer),
            DataType::Float32 => self.primitive::<Float32Type>(kind, |text| text.parse().ok()),
            DataType::Float64 => self.primitive::<Float64Type>(kind, |text| text.parse().ok()),
            &DataType::Decimal128(precision, scale) => {
                self.primitive::<Decimal128Type>(kind, |text| parse_decimal(text, precision, scale))
            }
            DataType::Date32 => {
                self.primitive::<Date32Type>(kind, |text| common_era(text).and(parse_date(text)))
            }
            DataType::Timestamp(_, instant) => {
                self.primitive::<TimestampMicrosecondType>(kind, |text| {
                    common_era(text).and(match instant {
                        Some(_) => parse_timestamp(text, zone),
                        None => parse_local_timestamp(text),
                    })
                })
            }
            DataType::Utf8 => Arc::new(self.parse(Some).collect::<StringArray>()),
            DataType::Binary => self.binary(dialect),
            _ => self.json(kind, zone)?,
        })
    }

    fn cells(&self) -> impl Iterator<Item = (usize, Option<&'a [u8]>)> + use<'a> {
        let Self { cells, index, .. } = *self;
        (0..cells.rows()).map(move |row| (row, cells.get(row, index)))
    }

    fn parse<T>(
        &mut self,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> impl Iterator<Item = Option<T>> {
        self.cells().map(move |(row, cell)| {
            let value = std::str::from_utf8(cell?).ok().and_then(&parse);
            self.unfit.extend(value.is_none().then_some(row));
            value
        })
    }

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        kind: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> ArrayRef {
        let values: PrimitiveArray<T> = self.parse(parse).collect();
        Arc::new(values.with_data_type(kind.clone()))
    }

    fn binary(&self, dialect: Dialect) -> ArrayRef {
        let digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or_default() as u8;
        let (mut values, mut bytes) = (BinaryBuilder::new(), Vec::new());
        for (_, cell) in self.cells() {
            match cell {
                Some([b'\\', b'x', hex @ ..]) if dialect == Dialect::Postgres => {
                    bytes.clear();
                    bytes.extend(
                        hex.chunks_exact(2)
                            .map(|pair| digit(pair[0]) << 4 | digit(pair[1])),
                    );
                    values.append_value(&bytes);
                }
                _ => values.append_option(cell),
            }
        }
        Arc::new(values.finish())
    }

    fn json(&mut self, kind: &DataType, zone: Zone) -> Result<ArrayRef, ArrowError> {
        let options = DecodeOptions {
            timestamp_format: Some(Arc::new(move |text| parse_timestamp(text, zone))),
            ..DecodeOptions::for_table(chrono_tz::UTC)
        };
        let mut decoder = json::Decoder::new(kind, &options)?;
        for (row, cell) in self.cells() {
            match cell
                .filter(|text| text != b"null")
                .map(|text| decoder.push(text))
            {
                Some(Ok(())) => continue,
                Some(Err(_)) => self.unfit.push(row),
                None => {}
            }
            decoder.push_null();
        }
        decoder.finish()
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "t" | "true" => Some(true),
        "f" | "false" => Some(false),
        number => number.parse::<i64>().ok().map(|number| number != 0),
    }
}

/// A decimal with no fraction counts.
fn integer<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| {
        let (whole, fraction) = text.split_once('.')?;
        fraction
            .bytes()
            .all(|digit| digit == b'0')
            .then(|| whole.parse().ok())?
    })
}
