//! `CREATE`

use sqlparser::ast::{Ident, Query, SetExpr, TableFactor};
use sqlparser::tokenizer::Location;

use super::cursor::{Cursor, refuse_repeats};
use super::parse_all;
use crate::error::{ParseError, Result};
use crate::{
    Create, Definition, FunctionDefinition, MaterializedViewDefinition, ObjectKind, OptionValue,
    Options, QueryDefinition, Statement, ViewDefinition, quote_name,
};

impl Cursor {
    pub(super) fn object_kind(&mut self) -> Result<ObjectKind> {
        self.choose(&[
            ("TABLE", ObjectKind::Table),
            ("VIEW", ObjectKind::View),
            ("MATERIALIZED VIEW", ObjectKind::MaterializedView),
            ("QUERY", ObjectKind::Query),
            ("CONNECTION", ObjectKind::Connection),
            ("FUNCTION", ObjectKind::Function),
        ])
    }

    pub(super) fn create(&mut self) -> Result<Statement> {
        let or_replace = self.eat("OR");
        if or_replace {
            self.expect("REPLACE")?;
        }
        let kind = self.object_kind()?;
        let place = self.place();
        let if_not_exists = self.eat("IF NOT EXISTS");
        if or_replace && if_not_exists {
            let message = "OR REPLACE and IF NOT EXISTS contradict each other; keep one";
            return Err(ParseError::at(place, message));
        }
        let name = self.name()?;
        let mut reset = false;
        let definition = match kind {
            ObjectKind::Table => self.table(&mut reset)?,
            ObjectKind::View => self.view(&mut reset)?,
            ObjectKind::MaterializedView => self.materialized_view(&name, &mut reset)?,
            ObjectKind::Query => self.durable_query(&mut reset)?,
            ObjectKind::Connection if !self.sees("WITH") => return Err(self.expected("WITH")),
            ObjectKind::Connection => Definition::Connection(self.definition_options(&mut reset)?),
            ObjectKind::Function => self.function(&mut reset)?,
        };
        Ok(Statement::Create(Box::new(Create {
            name,
            or_replace,
            if_not_exists,
            reset,
            definition,
        })))
    }

    /// The options, less `reset`, which is an order and no part of the definition.
    pub(super) fn definition_options(&mut self, reset: &mut bool) -> Result<Options> {
        let place = self.place();
        let mut options = self.with_options()?;
        if let Some(at) = options
            .iter()
            .position(|(key, _)| key.eq_ignore_ascii_case("reset"))
        {
            let value = match options.remove(at).1 {
                OptionValue::Text(text) => text.to_lowercase().parse().ok(),
                OptionValue::Secret(_) => None,
            };
            *reset = value.ok_or_else(|| ParseError::at(place, "reset must be true or false"))?;
        }
        Ok(options)
    }

    fn only_reset(&mut self, kind: ObjectKind, reset: &mut bool) -> Result<()> {
        let place = self.place();
        match self.definition_options(reset)?.first() {
            None => Ok(()),
            Some((key, _)) => Err(ParseError::at(
                place,
                format!("a {kind} has no option \"{key}\"; its only option is reset"),
            )),
        }
    }

    fn view(&mut self, reset: &mut bool) -> Result<Definition> {
        let columns = self.column_names()?;
        self.only_reset(ObjectKind::View, reset)?;
        self.expect("AS")?;
        let query = self.query()?;
        if self.sees("EMIT") || self.sees("TRIGGER") {
            let message = "a view does not run, so it has no EMIT or TRIGGER; \
                           put them on the query that reads it, or use CREATE MATERIALIZED VIEW";
            return Err(ParseError::at(self.place(), message));
        }
        Ok(Definition::View(ViewDefinition { columns, query }))
    }

    fn materialized_view(&mut self, name: &str, reset: &mut bool) -> Result<Definition> {
        let place = self.place();
        let columns = self.column_names()?;
        let options = self.definition_options(reset)?;
        self.expect("AS")?;
        Ok(Definition::MaterializedView(MaterializedViewDefinition {
            options,
            query: rename_columns(self.query()?, name, &columns, place)?,
            mode: self.emit_mode()?,
            trigger: self.trigger()?.unwrap_or_default(),
        }))
    }

    fn durable_query(&mut self, reset: &mut bool) -> Result<Definition> {
        let options = self.definition_options(reset)?;
        self.expect("AS")?;
        Ok(Definition::Query(QueryDefinition {
            options,
            target: self
                .eat("INSERT")
                .then(|| self.insert_target())
                .transpose()?,
            query: self.query()?,
            mode: self.emit_mode()?,
            trigger: self.trigger()?.unwrap_or_default(),
        }))
    }

    fn function(&mut self, reset: &mut bool) -> Result<Definition> {
        let parameters =
            self.list(|cursor| Ok((cursor.ident("a parameter's name")?, cursor.data_type()?)))?;
        refuse_repeats(parameters.iter().map(|(name, _)| name))?;
        let returns = self.eat("RETURNS").then(|| self.data_type()).transpose()?;
        self.only_reset(ObjectKind::Function, reset)?;
        self.expect("RETURN")?;
        let body = self.expr()?;
        Ok(Definition::Function(Box::new(FunctionDefinition {
            parameters,
            returns,
            body,
        })))
    }
}

/// `SELECT * FROM (query) AS name (columns)`
fn rename_columns(
    query: Box<Query>,
    name: &str,
    columns: &[Ident],
    place: Location,
) -> Result<Box<Query>> {
    if columns.is_empty() {
        return Ok(query);
    }
    let columns: Vec<String> = columns
        .iter()
        .map(|column| quote_name(&column.value))
        .collect();
    let text = format!(
        "SELECT * FROM (SELECT 1) AS {} ({})",
        quote_name(name),
        columns.join(", ")
    );
    let mut outer = parse_all(&text, place.line, place.column, Cursor::query)?;
    if let SetExpr::Select(select) = outer.body.as_mut()
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        *subquery = query;
    }
    Ok(outer)
}
