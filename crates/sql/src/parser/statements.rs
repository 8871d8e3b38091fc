//! Every statement but `CREATE`.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, refuse_repeats};
use crate::error::{ParseError, Result};
use crate::tokens::is_any_word;
use crate::{AlterQuery, Emit, Insert, InsertTarget, SeekTarget, Show, Statement, Update};

type Rule<T> = fn(&mut Cursor) -> Result<T>;

const QUERY_STARTS: [&str; 3] = ["SELECT", "WITH", "VALUES"];

const STATEMENTS: [(&str, Rule<Statement>); 17] = [
    ("INSERT", Cursor::insert),
    ("UPDATE", Cursor::update),
    ("DELETE", Cursor::delete),
    ("CREATE", Cursor::create),
    ("DROP", Cursor::drop_object),
    ("ALTER", Cursor::alter),
    ("SHOW", Cursor::show),
    ("DESCRIBE", Cursor::describe),
    ("DESC", Cursor::describe),
    ("EXPLAIN", Cursor::explain),
    ("SET", Cursor::set),
    ("FLUSH", Cursor::flush),
    ("AWAIT", |cursor| cursor.name().map(Statement::Await)),
    ("WHY", |cursor| cursor.name().map(Statement::Why)),
    ("SUBSCRIBE", Cursor::subscribe),
    ("ACK", Cursor::ack),
    ("BACKUP", Cursor::backup),
];

impl Cursor {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        if self.sees_query(0) {
            return self.select();
        }
        if let Some((_, rule)) = STATEMENTS.iter().find(|(word, _)| self.eat(word)) {
            return rule(self);
        }
        let starts: Vec<&str> = QUERY_STARTS
            .into_iter()
            .chain(STATEMENTS.map(|s| s.0))
            .collect();
        Err(self.expected_one_of("a statement", &starts))
    }

    fn sees_query(&self, ahead: usize) -> bool {
        *self.peek(ahead) == Token::LParen || is_any_word(self.peek(ahead), &QUERY_STARTS)
    }

    fn select(&mut self) -> Result<Statement> {
        let query = self.query()?;
        let mode = self.emit_mode()?;
        if mode.is_none() && self.sees("TRIGGER") {
            let message =
                "a SELECT without EMIT runs once, so it has no TRIGGER; put EMIT APPEND before it";
            return Err(ParseError::at(self.place(), message));
        }
        let trigger = self.trigger()?.unwrap_or_default();
        let emit = mode.map(|mode| Emit { mode, trigger });
        Ok(Statement::Select { query, emit })
    }

    fn insert(&mut self) -> Result<Statement> {
        let target = self.insert_target()?;
        let query = self.query()?;
        if self.sees("EMIT") || self.sees("TRIGGER") {
            let message =
                "an INSERT runs once; to keep it running, write CREATE QUERY name AS INSERT …";
            return Err(ParseError::at(self.place(), message));
        }
        Ok(Statement::Insert(Insert { target, query }))
    }

    /// What follows the word `INSERT`, up to the query.
    pub(super) fn insert_target(&mut self) -> Result<InsertTarget> {
        self.expect("INTO")?;
        self.eat("TABLE");
        let table = self.name()?;
        let columns = match self.sees_query(1) {
            true => Vec::new(),
            false => self.column_names()?,
        };
        let by_name = columns.is_empty() && self.eat("BY NAME");
        Ok(InsertTarget {
            table,
            columns,
            by_name,
        })
    }

    fn update(&mut self) -> Result<Statement> {
        let table = self.name()?;
        self.expect("SET")?;
        let assignments = self.separated(|cursor| {
            let column = cursor.ident("a column's name")?;
            cursor.expect_token(&Token::Eq)?;
            Ok((column, cursor.expr()?))
        })?;
        refuse_repeats(assignments.iter().map(|(column, _)| column))?;
        let filter = self.filter()?;
        Ok(Statement::Update(Box::new(Update {
            table,
            assignments,
            filter,
        })))
    }

    fn delete(&mut self) -> Result<Statement> {
        self.expect("FROM")?;
        let table = self.name()?;
        let filter = self.filter()?.map(Box::new);
        Ok(Statement::Delete { table, filter })
    }

    fn filter(&mut self) -> Result<Option<Expr>> {
        self.eat("WHERE").then(|| self.expr()).transpose()
    }

    fn drop_object(&mut self) -> Result<Statement> {
        let kind = self.object_kind()?;
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        let cascade = !self.eat("RESTRICT") && self.eat("CASCADE");
        Ok(Statement::Drop {
            kind,
            name,
            if_exists,
            cascade,
        })
    }

    fn alter(&mut self) -> Result<Statement> {
        // A materialized view is kept by a query of the same name.
        self.choose(&[("QUERY", ()), ("MATERIALIZED VIEW", ())])?;
        let name = self.name()?;
        let rule = self.choose::<Rule<AlterQuery>>(&[
            ("PAUSE", |_| Ok(AlterQuery::Pause)),
            ("RESUME", Self::resume),
            ("SEEK TO", |cursor| {
                cursor.seek_target().map(AlterQuery::Seek)
            }),
            ("SET", |cursor| cursor.options().map(AlterQuery::Set)),
            ("ROLLBACK", |_| Ok(AlterQuery::Rollback)),
        ])?;
        let action = rule(self)?;
        Ok(Statement::AlterQuery { name, action })
    }

    fn resume(&mut self) -> Result<AlterQuery> {
        let skip = self.eat("SKIP");
        let force = !skip && self.eat("FORCE");
        let trigger = self.trigger()?;
        Ok(AlterQuery::Resume {
            skip,
            force,
            trigger,
        })
    }

    fn seek_target(&mut self) -> Result<SeekTarget> {
        if let Token::SingleQuotedString(_) = self.peek(0) {
            let text = self.string("a position")?;
            return Ok(match text.trim().to_lowercase().as_str() {
                "earliest" => SeekTarget::Earliest,
                "latest" => SeekTarget::Latest,
                offsets if offsets.starts_with('{') => SeekTarget::Offsets(text),
                _ => SeekTarget::Timestamp(text),
            });
        }
        let rule = self.choose::<Rule<SeekTarget>>(&[
            ("EARLIEST", |_| Ok(SeekTarget::Earliest)),
            ("LATEST", |_| Ok(SeekTarget::Latest)),
            ("TIMESTAMP", |cursor| {
                cursor.string("a time").map(SeekTarget::Timestamp)
            }),
            ("OFFSETS", |cursor| {
                cursor.string("JSON").map(SeekTarget::Offsets)
            }),
        ])?;
        rule(self)
    }

    fn show(&mut self) -> Result<Statement> {
        let rule = self.choose::<Rule<Show>>(&[
            ("TABLES", |_| Ok(Show::Tables)),
            ("VIEWS", |_| Ok(Show::Views)),
            ("QUERIES", |_| Ok(Show::Queries)),
            ("CONNECTIONS", |_| Ok(Show::Connections)),
            ("FUNCTIONS", |_| Ok(Show::Functions)),
            ("CREATE", |cursor| cursor.kind_and_name().map(Show::Create)),
            ("TOPICS FROM", |cursor| cursor.name().map(Show::Topics)),
            ("TIMEZONE", |_| Ok(Show::Setting("timezone".into()))),
            ("TIME ZONE", |_| Ok(Show::Setting("timezone".into()))),
        ])?;
        rule(self).map(Statement::Show)
    }

    /// A name, with or without its kind before it. All kinds share one namespace.
    fn kind_and_name(&mut self) -> Result<String> {
        if matches!(self.peek(1), Token::Word(_)) {
            self.object_kind()?;
        }
        self.name()
    }

    fn describe(&mut self) -> Result<Statement> {
        if self.sees_query(1) {
            self.eat("QUERY");
        }
        match self.sees_query(0) {
            true => self.query().map(Statement::DescribeQuery),
            false => self.kind_and_name().map(Statement::Describe),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.eat("ANALYZE");
        if self.sees_query(0) || self.sees("INSERT") || self.sees("CREATE") {
            let statement = Box::new(self.statement()?);
            return Ok(Statement::Explain { analyze, statement });
        }
        let name = self.kind_and_name()?;
        Ok(Statement::ExplainObject { analyze, name })
    }

    fn set(&mut self) -> Result<Statement> {
        let mut name = match self.eat("TIME ZONE") {
            true => "timezone".into(),
            false => self.name()?,
        };
        if name == "spark.sql.session.timezone" {
            name = "timezone".into();
        }
        if !self.eat_token(&Token::Eq) {
            self.eat("TO");
        }
        let mut value = self.plain_value()?;
        // Spark takes Europe/Paris without quotes.
        while self.eat_token(&Token::Div) {
            value = format!("{value}/{}", self.plain_value()?);
        }
        Ok(Statement::Set { name, value })
    }

    fn flush(&mut self) -> Result<Statement> {
        let name = (!self.at_end()).then(|| self.name()).transpose()?;
        Ok(Statement::Flush(name))
    }

    fn subscribe(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let after = self.eat("AFTER").then(|| self.batch_number()).transpose()?;
        Ok(Statement::Subscribe { name, after })
    }

    fn ack(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let batch = self.batch_number()?;
        Ok(Statement::Ack { name, batch })
    }

    fn backup(&mut self) -> Result<Statement> {
        self.expect("TO")?;
        let path = self.string("a path")?;
        Ok(Statement::Backup { path })
    }
}
