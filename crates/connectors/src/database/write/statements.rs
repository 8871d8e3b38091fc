//! The statements that change one table's rows.

use arrow::datatypes::{DataType, Field};

use super::values::{NULL, fields};
use crate::database::dialect::Dialect;
use crate::database::session::{Answer, Fault};

/// What MySQL says when an upsert's guard finds the row of another key.
pub const GUARD_MESSAGE: &str = "Subquery returns more than 1 row";

/// A number for one of MySQL's `BIT` columns, which would take its text for bytes.
const BITS: DataType = DataType::UInt64;

/// A table as a sink writes it.
pub struct Statements {
    pub dialect: Dialect,
    /// Quoted.
    pub table: String,
    /// For each value in a line: its quoted name in the database, and the type that it is sent as.
    pub columns: Vec<(String, DataType)>,
    pub key: Vec<usize>,
}

impl Statements {
    /// The type to send `field` as, so that a bulk load, an insert and a delete agree on its value.
    /// `column_type` is the database's own, such as `bit(8)`.
    pub fn sent_as(dialect: Dialect, field: &Field, column_type: &str) -> Answer<DataType> {
        let ours = field.data_type();
        let theirs = column_type.split(['(', ' ']).next().unwrap_or_default();
        if dialect.is_array(ours) && matches!(column_type, "json" | "jsonb") {
            return Err(Fault::refused(format!(
                "column \"{}\" is {theirs}, and this ARRAY is written as an array. Declare the \
                 column as STRING, and insert to_json(…)",
                field.name()
            )));
        }
        if dialect == Dialect::Postgres || !(ours.is_numeric() || *ours == DataType::Boolean) {
            return Ok(ours.clone());
        }
        Ok(match theirs {
            "bit" => BITS,
            "float" => DataType::Float32,
            "double" => DataType::Float64,
            // A number would pick a label by its place, and equal both '5' and '05'.
            "enum" | "set" | "char" | "varchar" => DataType::Utf8,
            _ if ours.is_floating() => DataType::Float64,
            _ => ours.clone(),
        })
    }

    fn names(&self, columns: impl Iterator<Item = usize>) -> String {
        Vec::from_iter(columns.map(|column| self.columns[column].0.as_str())).join(", ")
    }

    pub fn load(&self) -> String {
        let table = &self.table;
        if self.dialect == Dialect::Postgres {
            return format!(
                "COPY {table} ({}) FROM STDIN",
                self.names(0..self.columns.len())
            );
        }
        let (mut targets, mut conversions) = (Vec::new(), Vec::new());
        for (index, (name, data_type)) in self.columns.iter().enumerate() {
            let conversion = match data_type {
                DataType::Binary => format!("UNHEX(@v{index})"),
                _ if *data_type == BITS => format!("CAST(@v{index} AS UNSIGNED)"),
                _ => {
                    targets.push(name.clone());
                    continue;
                }
            };
            targets.push(format!("@v{index}"));
            conversions.push(format!("{name} = {conversion}"));
        }
        format!(
            "LOAD DATA LOCAL INFILE 'rillway' INTO TABLE {table} CHARACTER SET utf8mb4 ({}){}{}",
            targets.join(", "),
            if conversions.is_empty() { "" } else { " SET " },
            conversions.join(", ")
        )
    }

    pub fn insert<'a>(&self, lines: impl Iterator<Item = &'a str>) -> String {
        let names = self.names(0..self.columns.len());
        // As COPY does, this takes a value for an identity column.
        let values = self
            .dialect
            .pick("OVERRIDING SYSTEM VALUE VALUES", "VALUES");
        let mut sql = format!("INSERT INTO {} ({names}) {values} ", self.table);
        for line in lines {
            sql.push('(');
            for (field, (_, data_type)) in fields(line).zip(&self.columns) {
                push_literal(self.dialect, data_type, field, &mut sql);
                sql.push(',');
            }
            sql.pop();
            sql.push_str("),");
        }
        sql.pop();
        sql
    }

    pub fn upsert<'a>(&self, lines: impl Iterator<Item = &'a str>) -> String {
        let name = |column: usize| &self.columns[column].0;
        let others = (0..self.columns.len()).filter(|column| !self.key.contains(column));
        let set = |name| {
            self.dialect.pick(
                format!("{name} = EXCLUDED.{name}"),
                format!("{name} = VALUES({name})"),
            )
        };
        let mut updates: Vec<_> = others.map(|column| set(name(column))).collect();
        let key = self.names(self.key.iter().copied());
        let clause = match self.dialect {
            Dialect::Postgres if updates.is_empty() => format!("ON CONFLICT ({key}) DO NOTHING"),
            Dialect::Postgres => {
                format!("ON CONFLICT ({key}) DO UPDATE SET {}", updates.join(", "))
            }
            Dialect::MySql => {
                // A clash on any unique index counts as a duplicate, and would overwrite the row of
                // another key. The subquery makes that an error.
                let same = self
                    .key
                    .iter()
                    .map(|&column| format!("{0} <=> VALUES({0})", name(column)));
                let (same, first) = (Vec::from_iter(same).join(" AND "), name(self.key[0]));
                let guard =
                    format!("{first} = IF({same}, {first}, (SELECT NULL UNION ALL SELECT NULL))");
                updates.insert(0, guard);
                format!("ON DUPLICATE KEY UPDATE {}", updates.join(", "))
            }
        };
        self.insert(lines) + " " + &clause
    }

    pub fn delete<'a>(&self, lines: impl Iterator<Item = &'a str>) -> String {
        let filter = key_filter(self.dialect, &self.columns, &self.key, lines);
        format!("DELETE FROM {} WHERE {filter}", self.table)
    }
}

/// A condition that holds for the rows whose `key`, among the `columns`, is that of one of `lines`.
pub fn key_filter<'a>(
    dialect: Dialect,
    columns: &[(String, DataType)],
    key: &[usize],
    lines: impl Iterator<Item = &'a str>,
) -> String {
    let push_value = |column: usize, field: &str, sql: &mut String| match &columns[column].1 {
        // As text, 5.00 would be no value of an integer column.
        DataType::Decimal128(..) => sql.push_str(field),
        // As a double, 1.1 is not the 1.1 that a FLOAT holds.
        DataType::Float32 if dialect == Dialect::MySql => {
            sql.extend(["CAST(", field, " AS FLOAT)"])
        }
        data_type => push_literal(dialect, data_type, field, sql),
    };
    let mut sql = String::new();
    if let [column] = *key {
        for field in lines.filter_map(|line| fields(line).nth(column)) {
            sql.extend((!sql.is_empty()).then_some(','));
            push_value(column, field, &mut sql);
        }
        return format!("{} IN ({sql})", columns[column].0);
    }
    // For `(a, b) IN ((1, 2))`, MariaDB's DELETE would scan and lock the whole table.
    for line in lines {
        let mut joint = if sql.is_empty() { "" } else { " OR " };
        for (column, field) in fields(line).enumerate().filter(|(at, _)| key.contains(at)) {
            sql.extend([joint, &columns[column].0, " = "]);
            push_value(column, field, &mut sql);
            joint = " AND ";
        }
    }
    sql
}

/// PostgreSQL reads a quoted value as its column's type, as it does in `COPY`. MySQL would compare
/// one with a number as a float.
fn push_literal(dialect: Dialect, data_type: &DataType, field: &str, out: &mut String) {
    match (dialect, data_type) {
        _ if field == NULL => out.push_str("NULL"),
        (Dialect::MySql, DataType::Binary) => out.extend(["X'", field, "'"]),
        (Dialect::MySql, _) if data_type.is_numeric() || *data_type == DataType::Boolean => {
            out.push_str(field);
        }
        _ => dialect.push_escaped_literal(field, out),
    }
}
