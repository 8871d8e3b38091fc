//! One line of CSV, to and from a struct.

use std::sync::Arc;

use arrow::array::StringBuilder;
use arrow::compute::cast;
use rillway_text::trim;

use super::options::Options;
use crate::cast::{cast_array, try_cast_array};
use crate::scalar::lists::structure;
use crate::scalar::prelude::*;

const OPTIONS: [&str; 4] = ["sep", "delimiter", "nullValue", "mode"];

fn separator_and_null(options: &Options) -> Result<(String, String)> {
    match options
        .get("sep")
        .or(options.get("delimiter"))
        .unwrap_or(",")
    {
        "" => refuse!("the CSV separator cannot be empty"),
        separator => Ok((
            separator.to_owned(),
            options.get("nullValue").unwrap_or_default().to_owned(),
        )),
    }
}

pub fn from_csv(c: Call) -> Result<Expr> {
    let returns = parse_schema(&c.literal_text(1)?)?;
    let fields = match &returns {
        DataType::Struct(fields) if fields.iter().all(|field| !field.data_type().is_nested()) => {
            fields.clone()
        }
        _ => refuse!("from_csv needs a list of plain fields, such as 'a INT, b STRING'"),
    };
    let options = Options::new(&c, 2, &OPTIONS)?;
    let ((separator, null_text), fail_fast, timezone) = (
        separator_and_null(&options)?,
        options.fail_fast()?,
        options.timezone,
    );
    let parsers = fields
        .iter()
        .map(|field| options.parser(field.data_type()))
        .collect::<Result<Vec<_>>>()?;
    c.coerce(0, &STRING)?.returning(returns, move |a| {
        a.null_with(1);
        let (lines, mut value) = (a.text(0), String::new());
        let mut cells: Vec<_> = fields.iter().map(|_| StringBuilder::new()).collect();
        for row in 0..a.rows {
            let mut rest = lines.get(row);
            for column in &mut cells {
                let present = rest.is_some();
                rest = rest.and_then(|line| read_cell(line, &separator, &mut value));
                column.append_option(Some(&value).filter(|value| present && **value != null_text));
            }
        }
        let columns =
            cells
                .iter_mut()
                .zip(&fields)
                .zip(&parsers)
                .map(|((cells, field), parser)| {
                    let cells: ArrayRef = Arc::new(cells.finish());
                    let Some(parse) = parser else {
                        return if fail_fast {
                            cast_array
                        } else {
                            try_cast_array
                        }(&cells, field.data_type(), timezone);
                    };
                    let text = Args::of(&cells, &BIGINT);
                    let values = text.text(0);
                    let counts = text.numbers(|row| match parse(&values[row]) {
                        None if fail_fast => Err(failure!(
                            "'{}' is not a time in the given format",
                            excerpt(&values[row])
                        )),
                        count => Ok(count),
                    })?;
                    Ok(cast(&counts, field.data_type())?)
                });
        structure(&a.returns, columns.collect::<Result<_>>()?, a.nulls())
    })
}

/// Reads the first cell into `value`, and returns the line after its separator.
fn read_cell<'a>(line: &'a str, separator: &str, value: &mut String) -> Option<&'a str> {
    value.clear();
    let mut rest = line;
    if let Some(quoted) = line.strip_prefix('"') {
        let mut chars = quoted.chars();
        while let Some(character) = chars.next() {
            match character {
                '"' | '\\' if chars.as_str().starts_with('"') => value.extend(chars.next()),
                '"' => break,
                plain => value.push(plain),
            }
        }
        rest = chars.as_str();
    }
    let split = rest.split_once(separator);
    value.push_str(split.map_or(rest, |(cell, _)| cell));
    split.map(|(_, after)| after)
}

pub fn to_csv(c: Call) -> Result<Expr> {
    let DataType::Struct(fields) = &c.types[0] else {
        return c.mismatch(0, "a STRUCT");
    };
    let options = Options::new(&c, 1, &OPTIONS[..3])?
        .or("timestampFormat", "yyyy-MM-dd'T'HH:mm:ss.SSSXXX")
        .or("timestampNTZFormat", "yyyy-MM-dd'T'HH:mm:ss.SSS");
    let ((separator, null_text), timezone) = (separator_and_null(&options)?, options.timezone);
    let formatters = fields
        .iter()
        .map(|field| options.formatter(field.data_type()))
        .collect::<Result<Vec<_>>>()?;
    c.returning(STRING, move |a| {
        a.null_with(1);
        let values = a.array(0)?;
        let columns =
            values
                .as_struct()
                .columns()
                .iter()
                .zip(&formatters)
                .map(|(column, formatter)| {
                    let Some(format) = formatter else {
                        return cast_array(column, &STRING, timezone);
                    };
                    let times = Args::of(&cast(column, &BIGINT)?, &STRING);
                    let counts = times.values::<i64>(0);
                    times.slices(|row| Ok(Some(format(counts[row]))))
                });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        a.texts(|row, out| {
            for (at, column) in columns.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { &separator });
                match trim(column.as_string::<i32>().value(row)) {
                    _ if column.is_null(row) => out.push_str(&null_text),
                    cell if cell.is_empty()
                        || cell.contains(&separator)
                        || cell.contains(['"', '\n', '\r']) =>
                    {
                        out.extend(["\"", &cell.replace('"', "\\\""), "\""]);
                    }
                    cell => out.push_str(cell),
                }
            }
            Ok(true)
        })
    })
}
