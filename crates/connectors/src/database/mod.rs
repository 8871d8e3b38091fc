//! The `postgres` and `mysql` connectors.
//!
//! Values travel as text in both directions, so the database converts them to and from whatever
//! types its columns have. What differs between the two lies in `dialect` and behind `Session`.

mod address;
mod dialect;
mod mysql;
mod name;
mod postgres;
mod read;
mod session;
mod tls;
mod write;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use crate::open::Definition;
use crate::{
    Compiler, Connector, ConnectorError, Lookup, Options, Position, Result, RowExpression, Sink,
    SinkRequest, Source, SourceRequest, TableSpec, WriteTarget,
};
use address::Address;
use dialect::Dialect;
use name::TableName;
use read::{Lookups, Scan};
use session::{Fault, FaultKind, Session};
use write::{DatabaseSink, WriteSettings};

/// Spark's JDBC options that tune what needs no tuning here.
const NEEDLESS: [&str; 10] = [
    "driver",
    "batchsize",
    "fetchsize",
    "isolationLevel",
    "truncate",
    "numPartitions",
    "partitionColumn",
    "lowerBound",
    "upperBound",
    "pushDownPredicate",
];

pub fn open_postgres(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Database::open(definition, Dialect::Postgres)?))
}

pub fn open_mysql(definition: &mut Definition) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Database::open(definition, Dialect::MySql)?))
}

/// The columns that the database has for a table that declares none: no columns if it has no such
/// table yet, and `None` if this is another connector's table.
pub fn columns(spec: &TableSpec) -> Result<Option<Vec<FieldRef>>> {
    let mut definition = Definition::new("table", spec.clone());
    let dialects = [("postgres", Dialect::Postgres), ("mysql", Dialect::MySql)];
    let (Ok(Some(dialect)), []) = (
        definition.options.take_choice("connector", &dialects),
        &spec.columns[..],
    ) else {
        return Ok(None);
    };
    let table = Database::open(&mut definition, dialect)?.table;
    let found = table.existing_columns(&mut *table.connect()?)?;
    Ok(Some(found.unwrap_or_default()))
}

/// Where a table's rows are in its database.
enum Place {
    Table(TableName),
    /// A subquery with its alias, which can only be read.
    Query(String),
    /// An expression that names each row's table, which can only be written.
    Computed(String, OnceLock<RowExpression>),
}

impl Place {
    fn take(options: &mut Options, dialect: Dialect) -> Result<Self> {
        let [table, expression, query] =
            ["dbtable", "dbtable_expr", "query"].map(|name| options.take(name));
        match (table, expression, query) {
            (Some(text), None, None) if text.trim_start().starts_with('(') => Ok(Self::Query(text)),
            (Some(text), None, None) => TableName::parse(&text, dialect)
                .map(Self::Table)
                .map_err(|cause| options.invalid(format!("option dbtable: {cause}"))),
            (None, Some(text), None) => Ok(Self::Computed(text, OnceLock::new())),
            (None, None, Some(text)) => {
                let text = text.trim().trim_end_matches(';');
                // The line break ends any comment on the query's last line.
                Ok(Self::Query(format!("({text}\n) AS source")))
            }
            (None, None, None) => Err(options.missing("dbtable")),
            _ => {
                Err(options.invalid("give only one of the options dbtable, dbtable_expr and query"))
            }
        }
    }
}

struct DatabaseTable {
    owner: String,
    dialect: Dialect,
    address: Address,
    place: Place,
    /// Empty for a table that takes the columns of what is inserted.
    schema: SchemaRef,
    primary_key: Vec<String>,
    write: WriteSettings,
}

impl DatabaseTable {
    fn connect(&self) -> Result<Box<dyn Session>> {
        let connected = match self.dialect {
            Dialect::Postgres => postgres::connect(&self.address),
            Dialect::MySql => mysql::connect(&self.address),
        };
        connected.map_err(|fault| {
            let user = &self.address.user;
            self.error(fault.within(format_args!("cannot connect as \"{user}\"")))
        })
    }

    /// What to put after `FROM`.
    fn relation(&self) -> Option<String> {
        match &self.place {
            Place::Table(name) => Some(name.quoted(self.dialect)),
            Place::Query(query) => Some(query.clone()),
            Place::Computed(..) => None,
        }
    }

    /// `None` for a table that is yet to be created.
    fn existing_columns(&self, session: &mut dyn Session) -> Result<Option<Vec<FieldRef>>> {
        let Some(relation) = self.relation() else {
            return Ok(None);
        };
        match (session.describe(&relation), &self.place) {
            (Err(fault), Place::Table(_)) if fault.kind == FaultKind::NoTable => Ok(None),
            (found, _) => found.map(Some).map_err(|fault| self.error(fault)),
        }
    }

    fn invalid(&self, cause: impl Display) -> ConnectorError {
        ConnectorError::Invalid(format!("{}: {cause}", self.owner))
    }

    fn explain(&self, fault: &Fault) -> String {
        let Self {
            owner,
            dialect,
            address,
            ..
        } = self;
        format!("{owner}: {dialect} at {address}: {}", fault.message)
    }

    fn error(&self, fault: Fault) -> ConnectorError {
        match fault.kind {
            FaultKind::Outage => ConnectorError::Unavailable(self.explain(&fault)),
            _ => ConnectorError::Invalid(self.explain(&fault)),
        }
    }
}

struct Database {
    table: Arc<DatabaseTable>,
    lookups: Arc<Lookups>,
}

impl Database {
    fn open(definition: &mut Definition, dialect: Dialect) -> Result<Self> {
        definition.take_needless(&NEEDLESS);
        let address = Address::take(definition, dialect)?;
        let Definition { spec, options, .. } = definition;
        let place = Place::take(options, dialect)?;
        if matches!(place, Place::Computed(..)) && spec.columns.is_empty() {
            return Err(options.invalid("dbtable_expr reads the table's columns; declare them"));
        }
        for column in &spec.columns {
            let fault = match column.metadata {
                Some(_) => Some("this connector has no metadata".to_owned()),
                None => dialect.column_type(column.field.data_type()).err(),
            };
            if let Some(fault) = fault {
                let name = column.field.name();
                return Err(options.invalid(format!("column \"{name}\": {fault}")));
            }
        }
        let fields = spec.columns.iter().map(|column| column.field.clone());
        let table = Arc::new(DatabaseTable {
            owner: options.owner().to_owned(),
            write: WriteSettings::take(options, &place, dialect)?,
            dialect,
            address,
            place,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            primary_key: spec.primary_key.clone(),
        });
        Ok(Self {
            lookups: Arc::new(Lookups::take(options, table.clone())?),
            table,
        })
    }
}

impl Connector for Database {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn check(&self) -> Result<Vec<String>> {
        let table = &*self.table;
        match (
            table.existing_columns(&mut *table.connect()?)?,
            &table.place,
        ) {
            (Some(existing), _) => {
                let names: Vec<_> = existing.iter().map(|field| field.name().clone()).collect();
                let matched = name::match_columns(table.schema.fields(), &names);
                matched.map_err(|fault| table.error(fault))?;
                Ok(Vec::new())
            }
            (None, Place::Table(name)) => Ok(vec![format!(
                "{}: {} at {} has no table {name} yet. The first insert creates it",
                table.owner, table.dialect, table.address
            )]),
            (None, _) => Ok(Vec::new()),
        }
    }

    fn compile_expressions(&self, compile: &mut Compiler) -> Result<()> {
        if let Place::Computed(text, compiled) = &self.table.place {
            let expression = compile(text)
                .map_err(|cause| self.table.invalid(format!("option dbtable_expr: {cause}")))?;
            compiled.get_or_init(|| expression);
        }
        Ok(())
    }

    fn write_target(&self) -> Result<WriteTarget> {
        let table = &self.table;
        if matches!(table.place, Place::Query(_)) {
            return Err(table.invalid("a query cannot be written; name a table in dbtable"));
        }
        Ok(WriteTarget {
            schema: (!table.schema.fields().is_empty()).then(|| table.schema.clone()),
            by_name: false,
            takes_retractions: !table.primary_key.is_empty(),
            takes_overwrites: matches!(table.place, Place::Table(_)),
        })
    }

    fn start_position(&self, bounded: bool) -> Result<Position> {
        match bounded {
            true => Ok(Position::new()),
            false => Err(self.table.invalid(
                "a database does not tell of new rows, so its table is not a stream. Read it with \
                 a SELECT that has no EMIT, or join a stream to it. To join an aggregate or a \
                 join of such tables, put that in the option query",
            )),
        }
    }

    fn source(&self, request: SourceRequest) -> Result<Box<dyn Source>> {
        Ok(Box::new(Scan::start(self.table.clone(), request)?))
    }

    fn lookup(&self) -> Option<Arc<dyn Lookup>> {
        Some(self.lookups.clone())
    }

    fn sink(&self, request: SinkRequest) -> Result<Box<dyn Sink>> {
        Ok(Box::new(DatabaseSink::open(self.table.clone(), request)?))
    }
}
