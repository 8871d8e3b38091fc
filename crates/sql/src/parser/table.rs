//! `CREATE TABLE`

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Location, Token};

use super::cursor::{Cursor, refuse_repeats};
use crate::error::{ParseError, Result};
use crate::{Column, ColumnKind, Definition, OptionValue, TableDefinition, Watermark};

impl Cursor {
    pub(super) fn table(&mut self, reset: &mut bool) -> Result<Definition> {
        let mut table = TableDefinition::default();
        if *self.peek(0) == Token::LParen {
            self.list(|cursor| cursor.table_element(&mut table))?;
        }
        let partitions = self.partitions(&mut table)?;
        table.options = self.definition_options(reset)?;
        let partitions = partitions.map_or_else(|| self.partitions(&mut table), |p| Ok(Some(p)))?;
        let option = |names| ("partitionBy".into(), OptionValue::Text(names));
        table.options.extend(partitions.map(option));
        refuse_repeats(table.columns.iter().map(|column| &column.name))?;
        let remedy = if self.sees("AS") {
            "a table is not made from a query; use CREATE MATERIALIZED VIEW, or INSERT INTO it"
        } else if self.sees("USING") || self.sees("OPTIONS") {
            "a table's connector and options are written WITH (connector = 'kafka', …)"
        } else {
            return Ok(Definition::Table(Box::new(table)));
        };
        Err(ParseError::at(self.place(), remedy))
    }

    /// The names in `PARTITIONED BY (…)` if it comes next, with commas between them. A name with a
    /// type also declares its column.
    fn partitions(&mut self, table: &mut TableDefinition) -> Result<Option<String>> {
        if !self.eat("PARTITIONED BY") {
            return Ok(None);
        }
        let names = self.list(|cursor| {
            let name = cursor.ident("a column's name")?;
            if *cursor.peek(0) == Token::LParen {
                let message =
                    "PARTITIONED BY takes columns; declare one, and compute it in the query";
                return Err(ParseError::at(name.span.start, message));
            }
            if !matches!(cursor.peek(0), Token::Comma | Token::RParen) {
                let (kind, name) = (cursor.column_kind(&name)?, name.clone());
                table.columns.push(Column { name, kind });
            }
            Ok(name.value)
        })?;
        Ok(Some(names.join(",")))
    }

    fn table_element(&mut self, table: &mut TableDefinition) -> Result<()> {
        let place = self.place();
        if self.eat("WATERMARK FOR") {
            return match table.watermark.replace(self.watermark()?) {
                None => Ok(()),
                Some(_) => Err(ParseError::at(place, "a table has at most one WATERMARK")),
            };
        }
        if self.eat("PRIMARY KEY") {
            let key = self.column_names()?;
            if key.is_empty() {
                return Err(self.expected("the key's columns in parentheses"));
            }
            return self.set_key(table, key, place);
        }
        let name = self.ident("a column's name")?;
        let mut kind = self.column_kind(&name)?;
        loop {
            let place = self.place();
            if self.eat("PRIMARY KEY") {
                self.set_key(table, vec![name.clone()], place)?;
            } else if let ColumnKind::Stored { not_null, .. } = &mut kind
                && self.eat("NOT NULL")
            {
                *not_null = true;
            } else if self.eat("COMMENT") {
                // It stays in the statement's text, which SHOW CREATE gives back.
                self.string("a comment")?;
            } else {
                table.columns.push(Column { name, kind });
                return Ok(());
            }
        }
    }

    fn column_kind(&mut self, name: &Ident) -> Result<ColumnKind> {
        if self.eat("AS") {
            return Ok(ColumnKind::Computed(Box::new(self.expr()?)));
        }
        let data_type = self.data_type()?;
        if !self.eat("METADATA") {
            self.eat("NULL");
            return Ok(ColumnKind::Stored {
                data_type,
                not_null: false,
            });
        }
        let key = match self.eat("FROM") {
            true => self.string("the metadata's name")?,
            false => name.value.clone(),
        };
        Ok(ColumnKind::Metadata { data_type, key })
    }

    fn set_key(
        &mut self,
        table: &mut TableDefinition,
        key: Vec<Ident>,
        place: Location,
    ) -> Result<()> {
        if !table.primary_key.is_empty() {
            let message =
                "a table has one PRIMARY KEY; for several columns, write PRIMARY KEY (a, b)";
            return Err(ParseError::at(place, message));
        }
        table.primary_key = key;
        // Flink requires these words. Here too a repeated key upserts and is no error.
        self.eat("NOT ENFORCED");
        Ok(())
    }

    fn watermark(&mut self) -> Result<Watermark> {
        let column = self.ident("a column's name")?;
        self.expect("AS")?;
        let form = |place| {
            let message = format!(
                "a watermark is its column less a delay: WATERMARK FOR {column} AS {column} - INTERVAL '5' SECOND"
            );
            ParseError::at(place, message)
        };
        let place = self.place();
        let base = self.ident("a column's name").map_err(|_| form(place))?;
        if base.value.to_lowercase() != column.value.to_lowercase() {
            return Err(form(place));
        }
        let delay = match self.peek(0) {
            Token::Comma | Token::RParen => 0,
            Token::Minus => {
                self.parser.advance_token();
                self.duration()?
            }
            _ => return Err(form(self.place())),
        };
        Ok(Watermark { column, delay })
    }
}
