//! Reading tables: whole, for a bounded query, or by key, for a join.

mod decode;
mod lookup;
mod scan;

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::DatabaseTable;
use super::dialect::Dialect;
use super::mysql::UNSIGNED_64;
use super::name::match_columns;
use super::session::{Answer, Fault, Session};
pub use lookup::Lookups;
pub use scan::Scan;

/// A table's declared columns, as its database has them.
struct Readable {
    /// What to put after `FROM`.
    relation: String,
    /// The quoted name and the type of each.
    columns: Vec<(String, DataType)>,
}

impl Readable {
    fn find(table: &DatabaseTable, session: &mut dyn Session) -> Answer<Self> {
        let relation = table.relation().ok_or_else(|| {
            Fault::refused("dbtable_expr names many tables. To read one, declare it with dbtable")
        })?;
        let existing = session.describe(&relation)?;
        if table.schema.fields().is_empty() {
            return Err(Fault::refused(
                "the table was not there when it was declared, so its columns are unknown. \
                 Declare it again",
            ));
        }
        let names: Vec<_> = existing.iter().map(|field| field.name().clone()).collect();
        let column = |at: usize| {
            (
                table.dialect.quote(&names[at]),
                existing[at].data_type().clone(),
            )
        };
        let places = match_columns(table.schema.fields(), &names)?;
        let columns = places.into_iter().map(column).collect();
        Ok(Self { relation, columns })
    }

    fn select(&self, table: &DatabaseTable, projection: &[usize]) -> String {
        let item = |&column: &usize| {
            let (name, held) = &self.columns[column];
            match (table.dialect, table.schema.field(column).data_type()) {
                // An array, a composite, JSON, or text that holds JSON.
                (Dialect::Postgres, wanted) if wanted.is_nested() => {
                    format!("to_json({name}) #>> '{{}}'")
                }
                // The text of a FLOAT has only six digits.
                (Dialect::MySql, wanted) if *held == DataType::Float32 && wanted.is_floating() => {
                    format!("{name} + 0e0")
                }
                (Dialect::MySql, DataType::Binary) => name.clone(),
                // The text of a BIT is bytes, and not digits.
                (Dialect::MySql, _) if [DataType::Boolean, UNSIGNED_64].contains(held) => {
                    format!("{name} + 0")
                }
                (Dialect::Postgres, DataType::Binary) if *held != DataType::Binary => {
                    format!("convert_to({name}::text, 'UTF8')")
                }
                _ => name.clone(),
            }
        };
        let items = match projection {
            [] => "1".to_owned(),
            _ => Vec::from_iter(projection.iter().map(item)).join(", "),
        };
        format!("SELECT {items} FROM {}", self.relation)
    }

    /// What to compare with a key, so that the database finds each row that is read as that key.
    fn key(&self, table: &DatabaseTable, column: usize) -> String {
        let (name, held) = &self.columns[column];
        match (table.schema.field(column).data_type(), held) {
            (DataType::Date32, DataType::Timestamp(..) | DataType::Utf8) => {
                format!("CAST({name} AS DATE)")
            }
            (DataType::Boolean, _) if held.is_numeric() => format!("({name} <> 0)"),
            // MySQL converts the text itself.
            (wanted, DataType::Utf8)
                if wanted.is_numeric() && table.dialect == Dialect::Postgres =>
            {
                format!("CAST({name} AS NUMERIC)")
            }
            _ => name.clone(),
        }
    }
}

/// The database can hold a NULL whatever the table declares.
fn projected(table: &DatabaseTable, projection: &[usize]) -> SchemaRef {
    let field = |&column: &usize| table.schema.field(column).clone().with_nullable(true);
    Arc::new(Schema::new(Vec::from_iter(projection.iter().map(field))))
}
