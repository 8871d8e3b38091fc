//! Reading tables: whole, for a bounded query, or by key, for a join.

mod decode;
mod lookup;
mod scan;

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::DatabaseTable;
use super::dialect::Dialect;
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
                // The text of a BIT(1) is a byte, and not a digit.
                (Dialect::MySql, _) if *held == DataType::Boolean => format!("{name} + 0"),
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
}

/// The database can hold a NULL whatever the table declares.
fn projected(table: &DatabaseTable, projection: &[usize]) -> SchemaRef {
    let field = |&column: &usize| table.schema.field(column).clone().with_nullable(true);
    Arc::new(Schema::new(Vec::from_iter(projection.iter().map(field))))
}
