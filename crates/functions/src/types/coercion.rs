//! Which types convert to which without a `CAST`.

use arrow::datatypes::DataType::{self, *};

use super::*;

/// The narrowest type that values of both types convert to.
pub fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (text, other) | (other, text) if text.is_string() => match other {
            _ if other.is_string() => STRING,
            _ if other.is_integer() => BIGINT,
            _ if other.is_numeric() => DOUBLE,
            _ if other.is_nested() || is_interval(other) => return None,
            _ => other.clone(),
        },
        _ if left.is_signed_integer() && right.is_signed_integer() => {
            if left.primitive_width() > right.primitive_width() {
                left
            } else {
                right
            }
            .clone()
        }
        _ if left.is_integer() && right.is_integer() => BIGINT,
        _ if left.is_numeric() && right.is_numeric() => match (as_decimal(left), as_decimal(right))
        {
            (Some((p1, s1)), Some((p2, s2))) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(i32::from(MAX_PRECISION) - whole);
                Decimal128((whole + scale) as u8, scale as i8)
            }
            _ => DOUBLE,
        },
        (Timestamp(_, None) | Date32, Timestamp(_, None) | Date32) => TIMESTAMP_NTZ,
        _ if is_datetime(left) && is_datetime(right) => timestamp(),
        (List(left), List(right)) => array_of(common_type(left.data_type(), right.data_type())?),
        (Map(left, _), Map(right, _)) => {
            let (left, right) = (key_and_value(left), key_and_value(right));
            map_of(common_type(left.0, right.0)?, common_type(left.1, right.1)?)
        }
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let fields = left
                .iter()
                .zip(right)
                .map(|(l, r)| Some((l.name(), common_type(l.data_type(), r.data_type())?)));
            struct_of(fields.collect::<Option<Vec<_>>>()?)
        }
        _ => return None,
    })
}

/// Whether `INSERT` takes a value of type `from` for a column of type `to`.
pub fn can_store(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) => true,
        (List(from), List(to)) => can_store(from.data_type(), to.data_type()),
        (Map(from, _), Map(to, _)) => can_store(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from
                    .iter()
                    .zip(to)
                    .all(|(from, to)| can_store(from.data_type(), to.data_type()))
        }
        (_, Utf8) => !from.is_nested(),
        _ => {
            from == to
                || (from.is_numeric() && to.is_numeric())
                || (is_datetime(from) && is_datetime(to))
        }
    }
}

/// Whether a function's parameter of type `to` takes an argument of type `from`.
pub fn converts_implicitly(from: &DataType, to: &DataType) -> bool {
    can_store(from, to) || (from.is_string() && !to.is_nested())
}

/// The precision and scale that hold every value of an exact type.
pub fn as_decimal(kind: &DataType) -> Option<(i32, i32)> {
    Some(match *kind {
        Decimal128(precision, scale) => (precision.into(), scale.into()),
        Int8 => (3, 0),
        Int16 => (5, 0),
        Int32 => (10, 0),
        _ if kind.is_integer() => (20, 0),
        _ => return None,
    })
}

/// Fits the result of arithmetic into 38 digits, giving up fractional ones down to six.
pub fn decimal_result(precision: i32, scale: i32) -> (u8, i8) {
    let excess = (precision - i32::from(MAX_PRECISION)).max(0);
    (
        (precision - excess) as u8,
        (scale - excess).max(scale.min(6)) as i8,
    )
}
