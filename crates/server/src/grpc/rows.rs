//! Arrow batches as protobuf rows.

use std::error::Error;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use prost::Message;
use rillway_formats::json::{EncodeOptions, Encoder};
use rillway_functions::Tz;
use tonic::Status;

use super::proto::value::Kind;
use super::proto::{Row, Rows, Value};
use crate::status;

const MESSAGE_BYTES: usize = 1 << 20;

pub fn messages(batch: &RecordBatch, timezone: Tz) -> Result<Vec<Rows>, Status> {
    let mut rows = vec![Row::default(); batch.num_rows()];
    for column in batch.columns() {
        let values = values(column, timezone).map_err(status::internal)?;
        for (row, kind) in rows.iter_mut().zip(values) {
            row.values.push(Value { kind });
        }
    }
    let mut messages: Vec<Rows> = Vec::new();
    let mut bytes = 0;
    for row in rows {
        let length = row.encoded_len();
        match messages.last_mut() {
            Some(message) if bytes + length <= MESSAGE_BYTES => {
                bytes += length;
                message.rows.push(row);
            }
            _ => {
                bytes = length;
                messages.push(Rows { rows: vec![row] });
            }
        }
    }
    Ok(messages)
}

fn values(column: &ArrayRef, timezone: Tz) -> Result<Vec<Option<Kind>>, Box<dyn Error>> {
    fn each<T>(
        values: impl IntoIterator<Item = Option<T>>,
        kind: impl Fn(T) -> Kind,
    ) -> Vec<Option<Kind>> {
        values.into_iter().map(|value| value.map(&kind)).collect()
    }
    Ok(match column.data_type() {
        DataType::Boolean => each(column.as_boolean(), Kind::Boolean),
        DataType::Utf8 => each(column.as_string::<i32>(), |text| Kind::Text(text.into())),
        DataType::Binary => each(column.as_binary::<i32>(), |bytes| {
            Kind::Binary(bytes.into())
        }),
        integer if integer.is_signed_integer() => each(
            cast(column, &DataType::Int64)?.as_primitive::<Int64Type>(),
            Kind::Integer,
        ),
        real if real.is_floating() => each(
            cast(column, &DataType::Float64)?.as_primitive::<Float64Type>(),
            Kind::Real,
        ),
        other => {
            let encoder = Encoder::new(column, &EncodeOptions::for_table(timezone))?;
            let nulls = column.logical_nulls();
            let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            let texts = (0..column.len()).map(|row| is_valid(row).then(|| encoder.text(row)));
            each(texts, |json| match other.is_nested() {
                true => Kind::Json(json),
                false => Kind::Text(json.trim_matches('"').to_owned()),
            })
        }
    })
}
