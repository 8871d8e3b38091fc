//! What a statement says. Equality ignores layout, comments and positions.
//!
//! Names of catalog objects are lower case, with their parts joined by dots. Column names keep
//! their spelling and their position.

use std::fmt;
use std::time::Duration;

use sqlparser::ast::{DataType, Expr, Ident, Query};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// Bounded when `emit` is `None`.
    Select {
        query: Box<Query>,
        emit: Option<Emit>,
    },
    Insert(Insert),
    Update(Box<Update>),
    Delete {
        table: String,
        filter: Option<Box<Expr>>,
    },
    Create(Box<Create>),
    Drop {
        kind: ObjectKind,
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    AlterQuery {
        name: String,
        action: AlterQuery,
    },
    Show(Show),
    /// `DESCRIBE name`
    Describe(String),
    /// `DESCRIBE SELECT …`
    DescribeQuery(Box<Query>),
    /// Holds a `Select`, an `Insert` or a `Create`.
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    /// `EXPLAIN [ANALYZE] name`, of a query or a view.
    ExplainObject {
        analyze: bool,
        name: String,
    },
    /// The name is lower case. `SET TIME ZONE 'z'` sets `timezone`.
    Set {
        name: String,
        value: String,
    },
    Flush(Option<String>),
    Await(String),
    Why(String),
    Subscribe {
        name: String,
        after: Option<u64>,
    },
    Ack {
        name: String,
        batch: u64,
    },
    Backup {
        path: String,
    },
}

/// `EMIT mode [TRIGGER …]`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Emit {
    pub mode: EmitMode,
    pub trigger: Trigger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EmitMode {
    Append,
    Update,
    Complete,
    Changes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    #[default]
    Continuous,
    Every(Duration),
    AvailableNow,
    Once,
}

/// `INSERT INTO table [(columns) | BY NAME] query`, where the query may be `VALUES`.
#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub target: InsertTarget,
    pub query: Box<Query>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InsertTarget {
    pub table: String,
    /// Empty when there is no list.
    pub columns: Vec<Ident>,
    pub by_name: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub table: String,
    pub assignments: Vec<(Ident, Expr)>,
    pub filter: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Create {
    pub name: String,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// `WITH (reset = true)`, which is taken out of the definition's options.
    pub reset: bool,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    Table(Box<TableDefinition>),
    View(ViewDefinition),
    MaterializedView(MaterializedViewDefinition),
    Query(QueryDefinition),
    Connection(Options),
    Function(Box<FunctionDefinition>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableDefinition {
    pub columns: Vec<Column>,
    /// From the table's constraint or from a column's.
    pub primary_key: Vec<Ident>,
    pub watermark: Option<Watermark>,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: Ident,
    pub kind: ColumnKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnKind {
    Stored {
        data_type: DataType,
        not_null: bool,
    },
    /// `METADATA [FROM 'key']`; the key defaults to the column's name.
    Metadata {
        data_type: DataType,
        key: String,
    },
    /// `name AS expr`
    Computed(Box<Expr>),
}

/// `WATERMARK FOR column AS column [- INTERVAL …]`
#[derive(Clone, Debug, PartialEq)]
pub struct Watermark {
    pub column: Ident,
    /// In microseconds, and never negative.
    pub delay: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ViewDefinition {
    /// Empty when the query names the columns.
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MaterializedViewDefinition {
    pub options: Options,
    /// A list of column names is folded into the query.
    pub query: Box<Query>,
    pub mode: Option<EmitMode>,
    pub trigger: Trigger,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueryDefinition {
    pub options: Options,
    /// `None` when batches wait for `SUBSCRIBE`.
    pub target: Option<InsertTarget>,
    pub query: Box<Query>,
    pub mode: Option<EmitMode>,
    pub trigger: Trigger,
}

/// `CREATE FUNCTION f(x type, …) [RETURNS type] RETURN expr`
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionDefinition {
    pub parameters: Vec<(Ident, DataType)>,
    pub returns: Option<DataType>,
    pub body: Expr,
}

/// The keys and values of `WITH (…)`, with the keys as written. No key is repeated.
pub type Options = Vec<(String, OptionValue)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OptionValue {
    /// A string, a number or a bare word.
    Text(String),
    /// `SECRET name`
    Secret(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
    MaterializedView,
    Query,
    Connection,
    Function,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AlterQuery {
    Pause,
    Resume {
        skip: bool,
        /// Goes on though the sink is not where the query left it.
        force: bool,
        trigger: Option<Trigger>,
    },
    Seek(SeekTarget),
    Set(Options),
    Rollback,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SeekTarget {
    Earliest,
    Latest,
    /// `TIMESTAMP '…'`, to be read in the session's zone.
    Timestamp(String),
    /// `[OFFSETS] '{"topic": {"0": 23}}'`
    Offsets(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Show {
    Tables,
    Views,
    Queries,
    Connections,
    Functions,
    /// `SHOW CREATE [kind] name`
    Create(String),
    /// `SHOW TOPICS FROM connection`
    Topics(String),
    /// `SHOW timezone`, with the name in lower case.
    Setting(String),
}

impl Definition {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View(_) => ObjectKind::View,
            Self::MaterializedView(_) => ObjectKind::MaterializedView,
            Self::Query(_) => ObjectKind::Query,
            Self::Connection(_) => ObjectKind::Connection,
            Self::Function(_) => ObjectKind::Function,
        }
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Query => "query",
            Self::Connection => "connection",
            Self::Function => "function",
        })
    }
}

impl fmt::Display for EmitMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Append => "APPEND",
            Self::Update => "UPDATE",
            Self::Complete => "COMPLETE",
            Self::Changes => "CHANGES",
        })
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Continuous => f.write_str("CONTINUOUS"),
            Self::Every(period) => {
                let micros = period.as_micros().try_into().unwrap_or(i64::MAX);
                write!(f, "EVERY '{}'", crate::duration::spell_duration(micros))
            }
            Self::AvailableNow => f.write_str("AVAILABLE NOW"),
            Self::Once => f.write_str("ONCE"),
        }
    }
}
