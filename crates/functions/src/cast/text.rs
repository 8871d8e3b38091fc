//! Casts from and to strings. Text that does not parse becomes NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{ArrowNativeType, IntervalUnit};
use datafusion::common::Result;
use rillway_text::*;

use crate::bind::Args;
use crate::interval::{Interval as Span, write_calendar, write_day_time, write_year_month};

pub fn read(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    fn each<T: ArrowNativeType>(a: &Args, parse: impl Fn(&str) -> Option<T>) -> Result<ArrayRef> {
        let text = a.text(0);
        a.numbers(|row| Ok(parse(&text[row])))
    }
    let a = &Args::of(array, to);
    match *to {
        Binary => Ok(Arc::new(BinaryArray::from(
            array.as_string::<i32>().clone(),
        ))),
        Boolean => {
            let text = a.text(0);
            a.booleans(|row| Ok(parse_boolean(trim(&text[row]))))
        }
        Int8 => each::<i8>(a, |text| trim(text).parse().ok()),
        Int16 => each::<i16>(a, |text| trim(text).parse().ok()),
        Int32 => each::<i32>(a, |text| trim(text).parse().ok()),
        Int64 => each::<i64>(a, |text| trim(text).parse().ok()),
        Float32 => each::<f32>(a, parse_float),
        Float64 => each::<f64>(a, parse_float),
        Decimal128(precision, scale) => each(a, |text| parse_decimal(text, precision, scale)),
        Date32 => each(a, parse_date),
        Timestamp(_, Some(_)) => each(a, |text| parse_timestamp(text, zone)),
        Timestamp(_, None) => each(a, parse_local_timestamp),
        Duration(_) => each(a, |text| {
            let span = Span::parse(text).or_else(|| Span::parse_fields(text, "day"))?;
            (span.months == 0).then_some(span.micros)
        }),
        Interval(IntervalUnit::YearMonth) => each(a, |text| {
            let span = Span::parse(text).or_else(|| Span::parse_fields(text, "year"))?;
            (span.micros == 0).then_some(span.months)
        }),
        Interval(IntervalUnit::MonthDayNano) => {
            each(a, |text| Span::parse(text).map(Span::calendar))
        }
        _ => Ok(cast(array, to)?),
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let yes = among(["t", "true", "y", "yes", "1"]);
    (yes || among(["f", "false", "n", "no", "0"])).then_some(yes)
}

pub fn write(array: &ArrayRef, zone: Zone) -> Result<ArrayRef> {
    fn each<T: ArrowNativeType>(a: &Args, write: impl Fn(T, &mut String)) -> Result<ArrayRef> {
        let values = a.values::<T>(0);
        a.texts(|row, out| {
            write(values[row], out);
            Ok(true)
        })
    }
    let a = &Args::of(array, &Utf8);
    match *array.data_type() {
        Binary => match StringArray::try_from_binary(array.as_binary::<i32>().clone()) {
            Ok(text) => Ok(Arc::new(text)),
            Err(_) => {
                let bytes = a.bytes(0);
                a.slices(|row| Ok(Some(String::from_utf8_lossy(&bytes[row]))))
            }
        },
        Int32 => each::<i32>(a, |value, out| {
            out.push_str(itoa::Buffer::new().format(value))
        }),
        Int64 => each::<i64>(a, |value, out| {
            out.push_str(itoa::Buffer::new().format(value))
        }),
        Float32 => each(a, write_float),
        Float64 => each(a, write_double),
        Decimal128(_, scale) => each(a, |value, out| write_decimal(value, scale, out)),
        Date32 => each(a, write_date),
        Timestamp(_, Some(_)) => each(a, |value, out| write_timestamp(value, zone, out)),
        Timestamp(_, None) => each(a, |value, out| write_timestamp(value, Zone::UTC, out)),
        Duration(_) => each(a, write_day_time),
        Interval(IntervalUnit::YearMonth) => each(a, write_year_month),
        Interval(IntervalUnit::MonthDayNano) => each(a, write_calendar),
        _ => Ok(cast(array, &Utf8)?),
    }
}
