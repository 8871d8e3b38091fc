//! Finds or creates a table, and checks that it can take a sink's rows.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, FieldRef};

use super::statements::Statements;
use crate::database::dialect::Dialect;
use crate::database::name::{TableName, match_columns};
use crate::database::session::{Answer, Fault, FaultKind, Session};

/// The characters that the text in one of MySQL's keys can have in all, at four bytes each.
const MYSQL_KEY_CHARACTERS: usize = 720;

/// What a table must be like.
pub struct Wanted<'a> {
    pub dialect: Dialect,
    pub fields: &'a [FieldRef],
    pub key: &'a [usize],
    /// Its rows must outlive a crash of the database.
    pub is_durable: bool,
}

impl Wanted<'_> {
    /// Never called within a transaction, which MySQL's `CREATE TABLE` would commit.
    pub fn prepare(&self, session: &mut dyn Session, name: &TableName) -> Answer<Statements> {
        self.find_or_create(session, name)
            .map_err(|fault| fault.within(name))
    }

    fn find_or_create(&self, session: &mut dyn Session, name: &TableName) -> Answer<Statements> {
        let catalog = Catalog::of(self.dialect, name);
        let columns = match session.rows(&catalog.columns) {
            Err(fault) if fault.kind == FaultKind::NoTable => {
                let create = self.create(session, name)?;
                // Another writer may create it at the same moment.
                match (session.execute(&create), session.rows(&catalog.columns)) {
                    (Err(fault), Err(_)) => return Err(fault.within("cannot be created")),
                    (_, found) => found?,
                }
            }
            found => found?,
        };
        let existing: Vec<_> = columns.iter().map(|row| row[0].clone()).collect();
        let places = match_columns(self.fields, &existing)?;
        let names: Vec<_> = places.iter().map(|&place| &existing[place]).collect();
        // MySQL's rejected rows are found by rolling back, whatever the delivery.
        let needs_transactions = self.is_durable || self.dialect == Dialect::MySql;
        if needs_transactions && session.rows(&catalog.is_transactional)?.is_empty() {
            return Err(Fault::refused(self.dialect.pick(
                "it is unlogged or foreign, so it could lose rows that were committed. Use a \
                     plain table, or delivery = 'at_least_once'",
                "it cannot roll a transaction back. Use a table with ENGINE = InnoDB",
            )));
        }
        if !self.key.is_empty() {
            let key: BTreeSet<_> = self
                .key
                .iter()
                .map(|&column| names[column].clone())
                .collect();
            let mut indexes = BTreeMap::<_, BTreeSet<_>>::new();
            for row in session.rows(&catalog.unique_columns)? {
                indexes
                    .entry(row[0].clone())
                    .or_default()
                    .insert(row[1].clone());
            }
            if !indexes.values().any(|columns| *columns == key) {
                return Err(Fault::refused(format!(
                    "it has no primary key or unique index on exactly ({}), which an upsert needs. \
                     Add one in the database, or declare the key that it has",
                    Vec::from_iter(key).join(", ")
                )));
            }
        }
        let mut sent = Vec::new();
        for (field, &place) in self.fields.iter().zip(&places) {
            let sent_as = Statements::sent_as(self.dialect, field, &columns[place][1])?;
            sent.push((self.dialect.quote(&existing[place]), sent_as));
        }
        Ok(Statements {
            dialect: self.dialect,
            table: name.quoted(self.dialect),
            columns: sent,
            key: self.key.to_vec(),
        })
    }

    fn create(&self, session: &mut dyn Session, name: &TableName) -> Answer<String> {
        let dialect = self.dialect;
        let is_text = |column: &&usize| {
            matches!(
                self.fields[**column].data_type(),
                DataType::Utf8 | DataType::Binary
            )
        };
        let key_length = MYSQL_KEY_CHARACTERS / self.key.iter().filter(is_text).count().max(1);
        let mut items = Vec::new();
        for (column, field) in self.fields.iter().enumerate() {
            dialect.check_name(field.name()).map_err(Fault::refused)?;
            let is_mysql_key = dialect == Dialect::MySql && self.key.contains(&column);
            let kind = match field.data_type() {
                DataType::Utf8 if is_mysql_key => {
                    format!(
                        "VARCHAR({key_length}) COLLATE {}",
                        exact_collation(session)?
                    )
                }
                DataType::Binary if is_mysql_key => format!("VARBINARY({key_length})"),
                other => dialect.column_type(other).map_err(Fault::refused)?,
            };
            let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
            items.push(format!(
                "{} {kind}{constraint}",
                dialect.quote(field.name())
            ));
        }
        if !self.key.is_empty() {
            let key = self
                .key
                .iter()
                .map(|&column| dialect.quote(self.fields[column].name()));
            items.push(format!("PRIMARY KEY ({})", Vec::from_iter(key).join(", ")));
        }
        Ok(format!(
            "CREATE TABLE IF NOT EXISTS {} ({}){}",
            name.quoted(dialect),
            items.join(", "),
            dialect.pick("", " ENGINE = InnoDB CHARACTER SET utf8mb4")
        ))
    }
}

/// One under which 'a', 'A' and 'a ' are three keys: MariaDB's, or else MySQL's.
fn exact_collation(session: &mut dyn Session) -> Answer<&'static str> {
    let found = session.rows("SHOW COLLATION LIKE 'utf8mb4_nopad_bin'")?;
    Ok(if found.is_empty() {
        "utf8mb4_0900_bin"
    } else {
        "utf8mb4_nopad_bin"
    })
}

/// Queries about one table.
struct Catalog {
    /// Each row starts with a column's name and its type.
    columns: String,
    /// Gives a row if it is.
    is_transactional: String,
    /// An index and one of its columns, which is empty where only a part of it counts.
    unique_columns: String,
}

impl Catalog {
    fn of(dialect: Dialect, name: &TableName) -> Self {
        let quoted = name.quoted(dialect);
        if dialect == Dialect::Postgres {
            let id = dialect.text_literal(&quoted) + "::regclass";
            return Self {
                columns: format!(
                    "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute \
                     WHERE attrelid = {id} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
                ),
                is_transactional: format!(
                    "SELECT 1 FROM pg_class WHERE oid = {id} AND relpersistence = 'p' AND relkind <> 'f'"
                ),
                unique_columns: format!(
                    "SELECT indexrelid, attname FROM pg_index \
                     CROSS JOIN generate_series(0, indnkeyatts - 1) AS place \
                     LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place] \
                     WHERE indrelid = {id} AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL"
                ),
            };
        }
        let schema = name
            .schema
            .as_ref()
            .map(|schema| dialect.text_literal(schema));
        let is_ours = format!(
            "table_schema = {} AND table_name = {}",
            schema.as_deref().unwrap_or("DATABASE()"),
            dialect.text_literal(&name.table)
        );
        Self {
            columns: format!("SHOW COLUMNS FROM {quoted}"),
            is_transactional: format!(
                "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine) \
                 WHERE {is_ours} AND transactions = 'YES'"
            ),
            unique_columns: format!(
                "SELECT index_name, IF(sub_part IS NULL, column_name, NULL) \
                 FROM information_schema.statistics WHERE {is_ours} AND non_unique = 0"
            ),
        }
    }
}
