//! What drivers ask about the server and its tables.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Schema;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{Command, CommandGetTables, SqlInfo, SqlSupportedTransaction};
use rillway_engine::Session;
use rillway_sql::KEYWORDS;
use tonic::Status;

use super::{keys, unsupported};
use crate::flight::select_all;
use crate::script::Script;
use crate::status;

/// There is one namespace, and drivers want a name for it.
pub const CATALOG: &str = "rillway";
pub const SCHEMA: &str = "default";

/// Each type of relation, and the statement that lists it.
const TYPES: [(&str, &str); 2] = [("TABLE", "SHOW TABLES"), ("VIEW", "SHOW VIEWS")];

pub struct Relation {
    pub name: String,
    table_type: &'static str,
}

pub async fn relations(session: &Session) -> Result<Vec<Relation>, Status> {
    let mut relations = Vec::new();
    for (table_type, show) in TYPES {
        for rows in Script::new(session, show)?.rows().await? {
            let names = rows.column(0).as_string::<i32>().iter().flatten();
            relations.extend(names.map(|name| Relation {
                name: name.to_owned(),
                table_type,
            }));
        }
    }
    Ok(relations)
}

pub async fn metadata(session: &Session, command: Command) -> Result<RecordBatch, Status> {
    let rows = match command {
        Command::CommandGetSqlInfo(command) => command.into_builder(&server_info()?).build(),
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            builder.append(CATALOG);
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            builder.append(CATALOG, SCHEMA);
            builder.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            TYPES.iter().for_each(|(name, _)| builder.append(name));
            builder.build()
        }
        Command::CommandGetTables(command) => return tables(session, command).await,
        Command::CommandGetPrimaryKeys(command) => {
            return keys::primary(session, &command.table).await;
        }
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(keys::foreign()),
        other => return Err(unsupported(&other)),
    };
    rows.map_err(status::invalid)
}

async fn tables(session: &Session, command: CommandGetTables) -> Result<RecordBatch, Status> {
    let mut builder = command.into_builder();
    for Relation { name, table_type } in relations(session).await? {
        let mut schema = Schema::empty().into();
        if builder.include_schema() {
            // A table that can only be written is listed without columns.
            let described = session.describe(&select_all(&name)).await;
            schema = described.unwrap_or(schema);
        }
        builder
            .append(CATALOG, SCHEMA, name, table_type, &schema)
            .map_err(status::internal)?;
    }
    builder.build().map_err(status::invalid)
}

fn server_info() -> Result<SqlInfoData, Status> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "rillway");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, false);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(
        SqlInfo::FlightSqlServerTransaction,
        SqlSupportedTransaction::None as i32,
    );
    info.append(SqlInfo::FlightSqlServerCancel, true);
    info.append(SqlInfo::FlightSqlServerBulkIngestion, true);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    info.append(SqlInfo::SqlSearchStringEscape, "\\");
    info.append(SqlInfo::SqlExtraNameCharacters, "");
    info.append(SqlInfo::SqlCatalogTerm, "catalog");
    info.append(SqlInfo::SqlSchemaTerm, "schema");
    info.append(SqlInfo::SqlProcedureTerm, "function");
    info.append(SqlInfo::SqlKeywords, KEYWORDS);
    info.append(SqlInfo::SqlSupportsColumnAliasing, true);
    info.append(SqlInfo::SqlNullPlusNullIsNull, true);
    for absent in [
        SqlInfo::SqlDdlCatalog,
        SqlInfo::SqlDdlSchema,
        SqlInfo::SqlTransactionsSupported,
        SqlInfo::SqlSavepointsSupported,
        SqlInfo::SqlStoredProceduresSupported,
    ] {
        info.append(absent, false);
    }
    info.build().map_err(status::internal)
}
