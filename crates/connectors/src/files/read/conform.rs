//! From the types that a file stores to a table's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use rillway_formats::Malformed;

/// The type of a column that is inferred from a stored one.
pub fn column_type(stored: &DataType) -> Option<DataType> {
    let field =
        |name: &str, stored: &Field| Some(Field::new(name, column_type(stored.data_type())?, true));
    Some(match stored {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary | Date32 => {
            stored.clone()
        }
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision @ ..=38, scale) => Decimal128(*precision, *scale),
        Null | Time32(_) | Time64(_) => Utf8,
        FixedSizeBinary(_) => Binary,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        List(item) => DataType::new_list(column_type(item.data_type())?, true),
        Struct(fields) => Struct(
            fields
                .iter()
                .map(|f| field(f.name(), f))
                .collect::<Option<_>>()?,
        ),
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            let key = field("key", pair.first()?)?.with_nullable(false);
            let pair = vec![key, field("value", pair.get(1)?)?];
            Map(Field::new_struct("entries", pair, false).into(), false)
        }
        _ => return None,
    })
}

/// `array` as the type `to`, with NULL where that cannot hold a value. The fields of structs are
/// matched by name. Fails if the types are of different kinds.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Malformed> {
    let failed = |error: ArrowError| Malformed::record(error.to_string());
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (Null, _) => new_null_array(to, array.len()),
        (Struct(stored), Struct(fields)) => {
            let member = |field: &Arc<Field>| {
                let name = field.name();
                match stored
                    .iter()
                    .position(|own| own.name().eq_ignore_ascii_case(name))
                {
                    Some(place) => conform_all(array.as_struct().column(place), field.data_type())
                        .map_err(|fault| fault.within(name)),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                }
            };
            let members = fields.iter().map(member).collect::<Result<_, _>>()?;
            let structs =
                StructArray::try_new_with_length(fields.clone(), members, nulls, array.len());
            Arc::new(structs.map_err(failed)?)
        }
        (List(_), List(item)) => {
            let lists = array.as_list::<i32>();
            let items = conform_all(lists.values(), item.data_type())?;
            Arc::new(
                ListArray::try_new(item.clone(), lists.offsets().clone(), items, nulls)
                    .map_err(failed)?,
            )
        }
        (Map(..), Map(entries, sorted)) if let Struct(pair) = entries.data_type() => {
            let maps = array.as_map();
            let halves = maps.entries().columns().iter().zip(pair);
            let halves = halves.map(|(half, field)| conform_all(half, field.data_type()));
            let pairs = StructArray::try_new(pair.clone(), halves.collect::<Result<_, _>>()?, None);
            let offsets = maps.offsets().clone();
            let maps = pairs.and_then(|pairs| {
                MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)
            });
            Arc::new(maps.map_err(failed)?)
        }
        // As in Spark, the stored count stands, whichever of them has a zone.
        (Timestamp(_, stored), Timestamp(TimeUnit::Microsecond, zone)) => {
            let micros =
                cast(array, &Timestamp(TimeUnit::Microsecond, stored.clone())).map_err(failed)?;
            let micros = micros.as_primitive::<TimestampMicrosecondType>().clone();
            Arc::new(micros.with_timezone_opt(zone.clone()))
        }
        (from, to) if is_same_kind(from, to) => cast(array, to).map_err(failed)?,
        (from, _) => {
            return Err(Malformed::record(format!(
                "the file stores {}; declare it so, and cast it in the query",
                kind_name(from)
            )));
        }
    })
}

/// Inside a struct, an array or a map, a value that does not fit is the file's fault.
fn conform_all(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Malformed> {
    let conformed = conform(array, to)?;
    if conformed.null_count() > array.logical_null_count() {
        let stored = kind_name(array.data_type());
        return Err(Malformed::record(format!(
            "its type cannot hold a value; the file stores {stored}"
        )));
    }
    Ok(conformed)
}

/// Whether a cast keeps each value that it does not refuse.
fn is_same_kind(from: &DataType, to: &DataType) -> bool {
    match (column_type(from).as_ref().unwrap_or(from), to) {
        (Decimal128(_, stored), Decimal128(_, scale)) => scale >= stored,
        (Decimal128(_, 0), to) => to.is_numeric(),
        (Utf8 | Binary, Utf8 | Binary) => true,
        (from, to) => from.is_integer() && to.is_numeric() || from.is_numeric() && to.is_floating(),
    }
}

fn kind_name(stored: &DataType) -> String {
    match column_type(stored) {
        Some(Int8) => "a TINYINT",
        Some(Int16) => "a SMALLINT",
        Some(Int32) => "an INT",
        Some(Int64) => "a BIGINT",
        Some(Float32) => "a FLOAT",
        Some(Float64) => "a DOUBLE",
        Some(Decimal128(precision, scale)) => return format!("a DECIMAL({precision},{scale})"),
        Some(Boolean) => "a BOOLEAN",
        Some(Utf8) => "a STRING",
        Some(Binary) => "a BINARY",
        Some(Date32) => "a DATE",
        Some(Timestamp(..)) => "a TIMESTAMP",
        Some(List(_)) => "an ARRAY",
        Some(Struct(_)) => "a STRUCT",
        Some(Map(..)) => "a MAP",
        _ => return stored.to_string(),
    }
    .to_owned()
}
