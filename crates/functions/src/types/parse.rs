//! Types from their SQL text, which is also how `from_json` takes its schema.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use rillway_sql::{ast, nearest};

use super::*;
use crate::error::{excerpt, refuse};

const MAX_NESTING: usize = 64;

const TYPE_NAMES: [&str; 16] = [
    "BOOLEAN",
    "TINYINT",
    "SMALLINT",
    "INT",
    "BIGINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "STRING",
    "BINARY",
    "DATE",
    "TIMESTAMP",
    "TIMESTAMP_NTZ",
    "ARRAY",
    "MAP",
    "STRUCT",
];

pub fn data_type(sql: &ast::DataType) -> Result<DataType> {
    parse_type(&sql.to_string())
}

pub fn parse_type(text: &str) -> Result<DataType> {
    let mut reader = Reader {
        rest: text,
        depth: 0,
    };
    let kind = reader.kind()?;
    reader.finish(kind)
}

/// Reads a type, or a list of fields such as `a INT, b STRING`.
pub fn parse_schema(text: &str) -> Result<DataType> {
    let mut reader = Reader {
        rest: text,
        depth: 0,
    };
    let fields = reader.fields().and_then(|kind| reader.finish(kind));
    let opens_a_type = text
        .split_once('<')
        .is_some_and(|(head, _)| !head.trim().contains([' ', ':']));
    if opens_a_type {
        parse_type(text)
    } else {
        fields
    }
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, symbol: char) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(symbol)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        match self.rest.trim() {
            "" => refuse!("invalid type: expected {wanted}, but the text ends"),
            rest => refuse!("invalid type: expected {wanted} at '{}'", excerpt(rest)),
        }
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        if self.eat(symbol) {
            Ok(())
        } else {
            self.unexpected(&format!("'{symbol}'"))
        }
    }

    fn finish(&self, kind: DataType) -> Result<DataType> {
        if self.rest.trim().is_empty() {
            Ok(kind)
        } else {
            self.unexpected("nothing more")
        }
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(text.len());
        self.rest = &text[end..];
        &text[..end]
    }

    fn eat_words(&mut self, words: &str) -> bool {
        let before = self.rest;
        let found = words
            .split(' ')
            .all(|word| self.word().eq_ignore_ascii_case(word));
        if !found {
            self.rest = before;
        }
        found
    }

    /// A name or a string, in which a doubled quote stands for one.
    fn name(&mut self) -> Result<String> {
        let Some(quote) = ['`', '"', '\''].into_iter().find(|&quote| self.eat(quote)) else {
            return match self.word() {
                "" => self.unexpected("a field name"),
                word => Ok(word.to_owned()),
            };
        };
        let mut name = String::new();
        loop {
            let Some((part, rest)) = self.rest.split_once(quote) else {
                return self.unexpected("a closing quote");
            };
            name.push_str(part);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if !rest.starts_with(quote) {
                return Ok(name);
            }
            name.push(quote);
        }
    }

    /// The numbers in `(10, 2)`, if it comes next.
    fn sizes(&mut self) -> Result<Vec<u32>> {
        let mut sizes = Vec::new();
        while self.eat(if sizes.is_empty() { '(' } else { ',' }) {
            let Ok(size) = self.word().parse() else {
                return self.unexpected("a number");
            };
            sizes.push(size);
            if self.eat(')') {
                return Ok(sizes);
            }
        }
        if sizes.is_empty() {
            Ok(sizes)
        } else {
            self.unexpected("')'")
        }
    }

    fn fields(&mut self) -> Result<DataType> {
        let mut fields = Vec::new();
        while fields.is_empty() || self.eat(',') {
            let name = self.name()?;
            self.eat(':');
            fields.push((name, self.kind()?));
            // Spark too reads every field as nullable.
            self.eat_words("NOT NULL");
            if self.eat_words("COMMENT") {
                self.name()?;
            }
        }
        Ok(struct_of(fields))
    }

    fn kind(&mut self) -> Result<DataType> {
        let name = self.word().to_ascii_uppercase();
        if matches!(name.as_str(), "ARRAY" | "MAP" | "STRUCT") {
            return self.nested(&name);
        }
        if name == "CHARACTER" {
            self.eat_words("VARYING");
        }
        let sizes = self.sizes()?;
        Ok(match name.as_str() {
            "" => return self.unexpected("a type"),
            "VOID" => DataType::Null,
            "BOOLEAN" | "BOOL" => BOOLEAN,
            "TINYINT" | "BYTE" => DataType::Int8,
            "SMALLINT" | "SHORT" => DataType::Int16,
            "INT" | "INTEGER" => INT,
            "BIGINT" | "LONG" => BIGINT,
            "FLOAT" | "REAL" => DataType::Float32,
            "DOUBLE" => {
                self.eat_words("PRECISION");
                DOUBLE
            }
            "DECIMAL" | "DEC" | "NUMERIC" => decimal(&sizes)?,
            "STRING" | "VARCHAR" | "CHAR" | "CHARACTER" | "TEXT" => STRING,
            "BINARY" | "VARBINARY" | "BYTES" | "BYTEA" => BINARY,
            "DATE" => DATE,
            "TIMESTAMP" if self.eat_words("WITHOUT TIME ZONE") => TIMESTAMP_NTZ,
            "TIMESTAMP" | "TIMESTAMP_LTZ" | "TIMESTAMPTZ" => {
                let _ = self.eat_words("WITH TIME ZONE") || self.eat_words("WITH LOCAL TIME ZONE");
                timestamp()
            }
            "TIMESTAMP_NTZ" => TIMESTAMP_NTZ,
            "INTERVAL" => self.interval(),
            _ => match nearest(&name, TYPE_NAMES) {
                Some(near) => refuse!("unknown type {name}; did you mean {near}?"),
                None => refuse!(
                    "unknown type {name}; the types are {}",
                    TYPE_NAMES.join(", ")
                ),
            },
        })
    }

    fn interval(&mut self) -> DataType {
        let mut kind = CALENDAR;
        for unit in ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"] {
            if self.eat_words(unit) || self.eat_words(&format!("TO {unit}")) {
                kind = if matches!(unit, "YEAR" | "MONTH") {
                    YEAR_MONTH
                } else {
                    DAY_TIME
                };
            }
        }
        kind
    }

    fn nested(&mut self, name: &str) -> Result<DataType> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            refuse!("a type nests more than {MAX_NESTING} deep");
        }
        self.expect('<')?;
        let kind = match name {
            "ARRAY" => array_of(self.kind()?),
            "MAP" => {
                let key = self.kind()?;
                self.expect(',')?;
                map_of(key, self.kind()?)
            }
            _ => self.fields()?,
        };
        self.depth -= 1;
        self.expect('>').map(|()| kind)
    }
}

fn decimal(sizes: &[u32]) -> Result<DataType> {
    let (precision, scale) = (
        sizes.first().copied().unwrap_or(10),
        sizes.get(1).copied().unwrap_or(0),
    );
    if !(1..=MAX_PRECISION.into()).contains(&precision) || scale > precision {
        refuse!(
            "DECIMAL({precision},{scale}) needs a precision from 1 to {MAX_PRECISION}, and a scale no greater"
        );
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}
