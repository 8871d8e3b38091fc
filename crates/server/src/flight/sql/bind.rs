//! Parameters. Each becomes one typed literal in place of one lexeme, so no value is read as SQL.

use std::ops::Range;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;
use bytes::Bytes;
use futures::TryStreamExt;
use rillway_sql::{LexemeKind, lex, quote_string};
use tonic::Status;

use super::ingest::sql_type;
use crate::flight::{Messages, text};
use crate::status;

const MAX_PARAMETERS: usize = u16::MAX as usize;

/// In a handle it separates the statement as prepared, which can be bound again, from the
/// statement as last bound. It is no part of any UTF-8 text.
const BOUND: u8 = 0xFF;

pub fn unbound_text(handle: &[u8]) -> Result<String, Status> {
    text(
        handle
            .split(|byte| *byte == BOUND)
            .next()
            .unwrap_or_default(),
    )
}

pub fn bound_text(handle: &[u8]) -> Result<String, Status> {
    text(
        handle
            .rsplit(|byte| *byte == BOUND)
            .next()
            .unwrap_or_default(),
    )
}

/// The handle of the statement with these values.
pub async fn bind(handle: &[u8], mut batches: Messages<RecordBatch>) -> Result<Bytes, Status> {
    let sql = unbound_text(handle)?;
    let template = Template::new(&sql)?;
    let mut bound = None;
    while let Some(values) = batches.try_next().await? {
        for statement in template.statements(&values)? {
            if bound.replace(statement).is_some() {
                return Err(status::invalid(
                    "a query takes one row of parameters; run it once for each",
                ));
            }
        }
    }
    let bound = bound.as_ref().unwrap_or(&sql);
    Ok([sql.as_bytes(), bound.as_bytes()].join(&BOUND).into())
}

/// A statement with `?` or `$1` in it.
pub struct Template<'a> {
    sql: &'a str,
    /// Where each parameter stands, and which value it takes.
    slots: Vec<(Range<usize>, usize)>,
    parameters: usize,
}

impl<'a> Template<'a> {
    pub fn new(sql: &'a str) -> Result<Self, Status> {
        let lexemes = lex(sql).filter(|lexeme| lexeme.kind == LexemeKind::Parameter);
        let slots = lexemes.enumerate().map(|(position, lexeme)| {
            let number = match lexeme.text {
                "?" => Some(position + 1),
                numbered => numbered[1..].parse().ok(),
            };
            match number {
                Some(number @ 1..=MAX_PARAMETERS) => Ok((lexeme.range(), number - 1)),
                _ => Err(status::invalid(format!(
                    "parameters are numbered from 1 to {MAX_PARAMETERS}"
                ))),
            }
        });
        let slots: Vec<_> = slots.collect::<Result<_, _>>()?;
        let parameters = slots.iter().map(|(_, value)| value + 1).max().unwrap_or(0);
        Ok(Self {
            sql,
            slots,
            parameters,
        })
    }

    pub fn has_parameters(&self) -> bool {
        self.parameters > 0
    }

    /// Flight SQL gives the null type to a parameter that takes any.
    pub fn parameter_schema(&self) -> Schema {
        let field = |number| Field::new(format!("${number}"), DataType::Null, true);
        Schema::new((1..=self.parameters).map(field).collect::<Vec<_>>())
    }

    pub fn with_nulls(&self) -> String {
        self.fill(&vec!["NULL".to_owned(); self.parameters])
    }

    /// One statement for each row of `values`.
    pub fn statements(&self, values: &RecordBatch) -> Result<Vec<String>, Status> {
        if values.num_rows() > 0 && values.num_columns() != self.parameters {
            return Err(status::invalid(format!(
                "the statement has {} parameters, and {} values were bound",
                self.parameters,
                values.num_columns()
            )));
        }
        let statement = |row| {
            let literals = values.columns().iter().map(|column| literal(column, row));
            Ok(self.fill(&literals.collect::<Result<Vec<_>, Status>>()?))
        };
        (0..values.num_rows()).map(statement).collect()
    }

    fn fill(&self, literals: &[String]) -> String {
        let (mut filled, mut copied) = (String::new(), 0);
        for (slot, value) in &self.slots {
            // The spaces keep a literal from joining its neighbours, as in `-` and `-1`.
            filled.extend([&self.sql[copied..slot.start], " ", &literals[*value], " "]);
            copied = slot.end;
        }
        filled + &self.sql[copied..]
    }
}

fn literal(column: &dyn Array, row: usize) -> Result<String, Status> {
    let data_type = column.data_type();
    if data_type.is_nested() {
        return Err(status::invalid(
            "a parameter cannot be an array, a map or a struct; bind JSON text and use from_json",
        ));
    }
    if data_type.is_null() {
        return Ok("NULL".into());
    }
    let sql_type = sql_type(data_type)?;
    if column.is_null(row) {
        return Ok(format!("CAST(NULL AS {sql_type})"));
    }
    let text = array_value_to_string(column, row).map_err(status::invalid)?;
    Ok(match sql_type.as_str() {
        "STRING" => quote_string(&text),
        "BINARY" => format!("X'{text}'"),
        // Left bare, a whole number fits any column that can hold it, and a LIMIT.
        _ if data_type.is_integer() => text,
        _ => format!("CAST({} AS {sql_type})", quote_string(&text)),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    #[test]
    fn values_stay_values() {
        let number: ArrayRef = Arc::new(Int64Array::from(vec![Some(-1), None]));
        let text: ArrayRef = Arc::new(StringArray::from(vec![r"it's; \", "?"]));
        let values = RecordBatch::try_from_iter([("a", number), ("b", text)]).unwrap();
        let statements = Template::new("SELECT '?',1-?,$2")
            .unwrap()
            .statements(&values)
            .unwrap();
        assert_eq!(
            statements,
            [
                r"SELECT '?',1- -1 , 'it''s; \\' ",
                "SELECT '?',1- CAST(NULL AS BIGINT) , '?' "
            ]
        );
        assert!(
            Template::new("SELECT ?")
                .unwrap()
                .statements(&values)
                .is_err()
        );
    }
}
