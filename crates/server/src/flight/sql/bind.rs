//! Parameters. Each becomes one typed literal in place of one lexeme, so no value is read as SQL.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use futures::TryStreamExt;
use rillway_sql::{Lexeme, LexemeKind, MAX_STATEMENT_BYTES, lex};
use tonic::Status;

use super::literal::literal;
use crate::flight::{Messages, text};
use crate::status;

const MAX_PARAMETERS: usize = u16::MAX as usize;
/// Rows of parameters are joined into an `INSERT` of up to about this size.
const INSERT_BYTES: usize = 4 << 20;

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
        for row in 0..values.num_rows() {
            if bound.replace(template.statement(&values, row)?).is_some() {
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
                _ if position >= MAX_PARAMETERS => Err(status::invalid(format!(
                    "the statement has parameters in more than {MAX_PARAMETERS} places, which is the limit; split it"
                ))),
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

    /// JDBC converts each value by its parameter's type, and can give none to one that has no type.
    /// So a parameter of unknown type is said to be a string. Any type may be bound to any.
    pub fn parameter_schema(&self, types: &HashMap<String, DataType>) -> Schema {
        let field = |name: String| {
            let data_type = match types.get(&name).cloned() {
                None | Some(DataType::Null) => DataType::Utf8,
                // JDBC sends a count of milliseconds, whatever unit it is told.
                Some(DataType::Timestamp(_, zone)) => {
                    DataType::Timestamp(TimeUnit::Millisecond, zone)
                }
                Some(known) => known,
            };
            Field::new(name, data_type, true)
        };
        Schema::new(self.names().map(field).collect::<Vec<_>>())
    }

    fn names(&self) -> impl Iterator<Item = String> {
        (1..=self.parameters).map(|number| format!("${number}"))
    }

    /// With each `?` as `$1`, `$2` and so on.
    pub fn numbered(&self) -> String {
        self.fill(&self.names().collect::<Vec<_>>())
    }

    pub fn with_nulls(&self) -> String {
        self.fill(&vec!["NULL".to_owned(); self.parameters])
    }

    /// The statement with one row of `values`.
    fn statement(&self, values: &RecordBatch, row: usize) -> Result<String, Status> {
        if values.num_columns() != self.parameters {
            return Err(status::invalid(format!(
                "the statement has {} parameters, and {} values were bound",
                self.parameters,
                values.num_columns()
            )));
        }
        let literals = values.columns().iter().map(|column| literal(column, row));
        let literals = literals.collect::<Result<Vec<_>, Status>>()?;
        // A value is copied to each place that takes it.
        let lengths = self.slots.iter().map(|(_, value)| literals[*value].len());
        let bytes: usize = lengths.sum();
        if bytes > MAX_STATEMENT_BYTES {
            return Err(status::invalid(format!(
                "the parameters fill {bytes} bytes of the statement, and the limit is {} MiB; \
                 send large values with DoPut",
                MAX_STATEMENT_BYTES >> 20
            )));
        }
        Ok(self.fill(&literals))
    }

    /// The statement for the next of `rows`. A plain `INSERT` takes many, so they share a commit.
    pub fn next_update(
        &self,
        values: &RecordBatch,
        rows: &mut Range<usize>,
    ) -> Result<Option<String>, Status> {
        let Some(first) = rows.next() else {
            return Ok(None);
        };
        let Some(place) = values_row(self.sql).filter(|place| {
            self.slots
                .iter()
                .all(|(slot, _)| place.contains(&slot.start))
        }) else {
            return self.statement(values, first).map(Some);
        };
        let row = Template::new(&self.sql[place.clone()])?;
        let mut insert = self.sql[..place.start].to_owned() + &row.statement(values, first)?;
        while rows.start < rows.end {
            let filled = row.statement(values, rows.start)?;
            if insert.len() + filled.len() >= INSERT_BYTES {
                break;
            }
            insert.extend([",\n", filled.as_str()]);
            rows.start += 1;
        }
        Ok(Some(insert))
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

/// Where the one row of `INSERT … VALUES (…)` stands, if `sql` is that and nothing more.
fn values_row(sql: &str) -> Option<Range<usize>> {
    let mut lexemes = lex(sql).filter(|lexeme| !lexeme.is_blank());
    lexemes.next().filter(|first| first.is_word("INSERT"))?;
    let ends_target = |lexeme: &Lexeme| {
        lexeme.text == ";" || lexeme.is_word("SELECT") || lexeme.is_word("VALUES")
    };
    lexemes
        .find(ends_target)
        .filter(|end| end.is_word("VALUES"))?;
    let open = lexemes.next().filter(|open| open.text == "(")?;
    let mut depth = 1;
    let close = lexemes.find(|lexeme| {
        depth += i32::from(lexeme.text == "(") - i32::from(lexeme.text == ")");
        depth == 0
    })?;
    // A subquery in one row would not see the rows before it.
    let is_plain = !lex(sql).any(|lexeme| lexeme.is_word("SELECT"));
    (is_plain && lexemes.all(|lexeme| lexeme.text == ";")).then(|| open.offset..close.range().end)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    fn updates(sql: &str, values: &RecordBatch) -> Result<Vec<String>, Status> {
        let (template, mut rows) = (Template::new(sql)?, 0..values.num_rows());
        std::iter::from_fn(|| template.next_update(values, &mut rows).transpose()).collect()
    }

    #[test]
    fn values_stay_values() {
        let number: ArrayRef = Arc::new(Int64Array::from(vec![Some(-1), None]));
        let text: ArrayRef = Arc::new(StringArray::from(vec![r"it's; \", "?"]));
        let values = RecordBatch::try_from_iter([("a", number), ("b", text)]).unwrap();
        let statements = updates("SELECT '?',1-?,$2", &values).unwrap();
        assert_eq!(
            statements,
            [
                r"SELECT '?',1- -1 , 'it''s; \\' ",
                "SELECT '?',1- CAST(NULL AS BIGINT) , '?' "
            ]
        );
        assert!(updates("SELECT ?", &values).is_err());
    }

    #[test]
    fn only_the_rows_of_a_plain_insert_are_joined() {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
        let values = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
        let updates = |sql| updates(sql, &values).unwrap();
        assert_eq!(
            updates("INSERT INTO t (n) VALUES (abs(?));"),
            ["INSERT INTO t (n) VALUES (abs( 1 )),\n(abs( 2 ))"]
        );
        for other in [
            "INSERT INTO t VALUES (?), (0)",
            "INSERT INTO t VALUES (?); FLUSH",
            "INSERT INTO t SELECT * FROM VALUES (?)",
            "INSERT INTO t VALUES (? + (SELECT max(n) FROM t))",
            "DELETE FROM t WHERE n IN (?)",
        ] {
            assert_eq!(updates(other).len(), 2, "{other}");
        }
    }
}
