//! Rows to lines, on the workers.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::values::{LineWriter, fields};
use crate::database::name::TableName;
use crate::database::{DatabaseTable, Place};
use crate::{Encoded, Encoder, Evaluated, Payload, Result, wire};

/// The rows of one batch that go to one table.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub table: TableName,
    /// For reporting a row that the database rejects.
    #[serde(with = "wire::batch")]
    pub batch: RecordBatch,
    pub text: String,
    pub lines: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub start: usize,
    pub end: usize,
    /// A hash of the key, wide enough to stand for it.
    pub key: u128,
    pub row: u32,
    pub diff: i8,
}

pub struct LineEncoder {
    pub table: Arc<DatabaseTable>,
    pub schema: SchemaRef,
    /// The columns of the primary key.
    pub key: Vec<usize>,
}

impl Encoder for LineEncoder {
    fn encode(&self, batch: &RecordBatch, diffs: Option<&[i8]>) -> Result<Encoded> {
        let DatabaseTable {
            dialect,
            address,
            owner,
            ..
        } = &*self.table;
        let writer = LineWriter::new(batch.columns(), *dialect, address.zone)?;
        let required: Vec<_> = (0..batch.num_columns())
            .filter(|&column| batch.column(column).null_count() > 0 && self.is_required(column))
            .collect();
        let mut refused = Vec::new();
        let (mut parts, mut bytes, mut key_text) = (Vec::new(), 0, String::new());
        for (table, rows) in self.route(batch, &mut refused)? {
            let (mut text, mut lines) = (String::new(), Vec::with_capacity(rows.len()));
            for row in rows {
                let start = text.len();
                let written = match required.iter().find(|&&c| batch.column(c).is_null(row)) {
                    Some(&column) => Err((column, "it cannot be NULL")),
                    None => writer.write(row, &mut text),
                };
                if let Err((column, cause)) = written {
                    let name = self.schema.field(column).name();
                    refused.push((row, format!("column \"{name}\": {cause}")));
                    continue;
                }
                lines.push(Line {
                    start,
                    end: text.len(),
                    key: self.hash_key(&text[start..], &mut key_text),
                    row: row as u32,
                    diff: diffs.map_or(1, |diffs| diffs[row]),
                });
            }
            text.shrink_to_fit();
            // The batch takes about as much room as its text.
            bytes += 2 * text.len() + size_of_val(&lines[..]);
            let batch = batch.clone();
            parts.push(Part {
                table,
                batch,
                text,
                lines,
            });
        }
        // Such a row was refused when it came, so its retraction has nothing to take away.
        refused.retain(|&(row, _)| diffs.is_none_or(|diffs| diffs[row] > 0));
        refused.sort();
        let refused = refused.into_iter();
        Ok(Encoded {
            payload: Payload {
                data: Box::new(parts),
                bytes,
            },
            refused: refused
                .map(|(row, cause)| (row as u32, format!("{owner}: {cause}")))
                .collect(),
        })
    }

    fn pack(&self, payload: Payload) -> Result<Vec<u8>> {
        wire::pack::<Vec<Part>>(payload)
    }

    fn unpack(&self, packed: &[u8]) -> Result<Payload> {
        wire::unpack::<Vec<Part>>(packed)
    }
}

impl LineEncoder {
    fn is_required(&self, column: usize) -> bool {
        let declared = self.table.schema.fields().get(column);
        self.key.contains(&column) || declared.is_some_and(|field| !field.is_nullable())
    }

    fn hash_key(&self, line: &str, key_text: &mut String) -> u128 {
        let Some(last) = self.key.iter().max() else {
            return 0;
        };
        key_text.clear();
        for (column, field) in fields(line).enumerate().take(last + 1) {
            if self.key.contains(&column) {
                key_text.extend([field, "\t"]);
            }
        }
        xxh3_128(key_text.as_bytes())
    }

    /// The rows of each table. Those that have no table are added to `refused`.
    fn route(
        &self,
        batch: &RecordBatch,
        refused: &mut Vec<(usize, String)>,
    ) -> Result<Vec<(TableName, Vec<usize>)>> {
        let expression = match &self.table.place {
            Place::Table(name) => return Ok(vec![(name.clone(), (0..batch.num_rows()).collect())]),
            Place::Computed(_, compiled) if let Some(expression) = compiled.get() => expression,
            _ => return Err(self.table.invalid("it names no table to write")),
        };
        let Evaluated { values, failures } = expression(batch)?;
        let mut failures = failures.into_iter().peekable();
        let mut rows_of = BTreeMap::<_, Vec<_>>::new();
        for (row, name) in values.iter().enumerate() {
            match (name, failures.next_if(|(failed, _)| *failed == row)) {
                (Some(name), _) => rows_of.entry(name).or_default().push(row),
                (_, Some((_, cause))) => refused.push((row, format!("dbtable_expr: {cause}"))),
                _ => refused.push((row, "dbtable_expr is NULL".to_owned())),
            }
        }
        let mut tables = Vec::new();
        for (name, rows) in rows_of {
            match self.check_table_name(name) {
                Ok(()) => tables.push((
                    TableName {
                        schema: None,
                        table: name.to_owned(),
                    },
                    rows,
                )),
                Err(cause) => {
                    refused.extend(
                        rows.into_iter()
                            .map(|row| (row, format!("dbtable_expr: {cause}"))),
                    );
                }
            }
        }
        Ok(tables)
    }

    fn check_table_name(&self, name: &str) -> Result<(), String> {
        if name.eq_ignore_ascii_case(&self.table.write.progress_table.table) {
            return Err(format!(
                "'{name}' is the table that holds the queries' progress"
            ));
        }
        self.table.dialect.check_name(name)
    }
}
