//! How each database spells names, types and values.

use std::fmt;

use arrow::datatypes::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// MariaDB too.
    MySql,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick("PostgreSQL", "MySQL"))
    }
}

impl Dialect {
    pub fn pick<T>(self, postgres: T, mysql: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::MySql => mysql,
        }
    }

    pub fn has_scheme(self, scheme: &str) -> bool {
        self.pick(["postgresql", "postgres"], ["mysql", "mariadb"])
            .contains(&scheme)
    }

    pub fn quote(self, name: &str) -> String {
        let quote = self.pick("\"", "`");
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// Refuses what the database would not keep as it is. PostgreSQL cuts a long name short.
    pub fn check_name(self, name: &str) -> Result<(), String> {
        let is_mysql = self == Self::MySql;
        let fault = if name.is_empty() {
            "it is empty"
        } else if self.pick(name.len() > 63, name.chars().count() > 64) {
            self.pick(
                "it has more than 63 bytes",
                "it has more than 64 characters",
            )
        } else if name
            .chars()
            .any(|c| c == '\0' || is_mysql && c > '\u{FFFF}')
        {
            "it has a character that no name can have"
        } else if is_mysql && name.ends_with(|c: char| c.is_ascii_whitespace()) {
            "it ends in a space"
        } else {
            return Ok(());
        };
        let shown: String = name.chars().take(80).flat_map(char::escape_debug).collect();
        Err(format!("'{shown}' cannot be a name in {self}: {fault}"))
    }

    pub fn text_literal(self, text: &str) -> String {
        let mut literal = String::new();
        self.push_escaped_literal(&text.replace('\\', r"\\"), &mut literal);
        literal
    }

    /// Both databases read a bulk load's backslash escapes in a string literal too.
    pub fn push_escaped_literal(self, escaped: &str, out: &mut String) {
        out.push_str(self.pick("E'", "'"));
        for piece in escaped.split_inclusive('\'') {
            out.push_str(piece);
            out.extend(piece.ends_with('\'').then_some('\''));
        }
        out.push('\'');
    }

    /// Whether values of this type are one of PostgreSQL's arrays. Other nested types are JSON.
    pub fn is_array(self, data_type: &DataType) -> bool {
        let is_plain = |item: &DataType| !item.is_nested() && *item != DataType::Binary;
        self == Self::Postgres
            && matches!(data_type, DataType::List(item) if is_plain(item.data_type()))
    }

    /// The type of a column that is created for `data_type`.
    pub fn column_type(self, data_type: &DataType) -> Result<String, String> {
        let name = match data_type {
            DataType::Boolean => "BOOLEAN",
            DataType::Int8 => self.pick("SMALLINT", "TINYINT"),
            DataType::Int16 => "SMALLINT",
            DataType::Int32 => "INTEGER",
            DataType::Int64 => "BIGINT",
            DataType::Float32 => self.pick("REAL", "FLOAT"),
            DataType::Float64 => "DOUBLE PRECISION",
            DataType::Decimal128(precision, scale) => {
                return Ok(format!("DECIMAL({precision},{scale})"));
            }
            DataType::Utf8 => self.pick("TEXT", "LONGTEXT"),
            DataType::Binary => self.pick("BYTEA", "LONGBLOB"),
            DataType::Date32 => "DATE",
            DataType::Timestamp(_, Some(_)) => self.pick("TIMESTAMPTZ", "DATETIME(6)"),
            DataType::Timestamp(_, None) => self.pick("TIMESTAMP", "DATETIME(6)"),
            DataType::List(item) if self.is_array(data_type) => {
                return Ok(self.column_type(item.data_type())? + "[]");
            }
            DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => {
                self.pick("JSONB", "JSON")
            }
            _ => {
                return Err(format!(
                    "{self} has no column for its type; cast it to STRING"
                ));
            }
        };
        Ok(name.to_owned())
    }
}

/// A zone's offset as `+08:00`, with seconds only where it has them.
pub fn offset_text(seconds: i32) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let (sign, size) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
        write!(f, "{sign}{:02}:{:02}", size / 3600, size / 60 % 60)?;
        match size % 60 {
            0 => Ok(()),
            seconds => write!(f, ":{seconds:02}"),
        }
    })
}
