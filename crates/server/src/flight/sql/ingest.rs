//! Bulk ingest, which may first make the table.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema};
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use futures::{StreamExt, TryStreamExt};
use rillway_engine::Session;
use rillway_sql::quote_name;
use tonic::Status;

use super::catalog::{CATALOG, SCHEMA, relations};
use crate::flight::{Messages, once, put};
use crate::script::Script;
use crate::status;

pub async fn ingest(
    session: &Session,
    command: CommandStatementIngest,
    mut batches: Messages<RecordBatch>,
) -> Result<u64, Status> {
    refuse_unsupported(&command)?;
    let table = command.table.to_lowercase();
    let first = batches.try_next().await?;
    let first = first.ok_or_else(|| status::invalid("the stream has no schema"))?;
    let exists = relations(session)
        .await?
        .iter()
        .any(|relation| relation.name == table);
    let options = command.table_definition_options.unwrap_or_default();
    let definition = match (exists, options.if_exists(), options.if_not_exist()) {
        (true, TableExistsOption::Fail, _) => {
            return Err(Status::already_exists(format!(
                "table \"{table}\" already exists; ingest in the mode append or replace"
            )));
        }
        (true, TableExistsOption::Replace, _) => Some(format!(
            "DROP TABLE {}; {}",
            quote_name(&table),
            create(&table, first.schema_ref())?
        )),
        (false, _, TableNotExistOption::Create) => Some(create(&table, first.schema_ref())?),
        _ => None,
    };
    if let Some(sql) = definition {
        Script::new(session, &sql)?.complete().await?;
    }
    put::append(session, &table, once(first).chain(batches).boxed(), |_| {}).await
}

fn refuse_unsupported(command: &CommandStatementIngest) -> Result<(), Status> {
    let differs = |given: &Option<String>, only| {
        given
            .as_deref()
            .is_some_and(|name| name != only && !name.is_empty())
    };
    if command.temporary || command.transaction_id.is_some() {
        Err(status::invalid(
            "there are no temporary tables and no transactions",
        ))
    } else if differs(&command.catalog, CATALOG) || differs(&command.schema, SCHEMA) {
        Err(status::invalid(format!(
            "every table is in {CATALOG}.{SCHEMA}; give only its name"
        )))
    } else if let Some(option) = command.options.keys().next() {
        Err(status::invalid(format!(
            "ingest has no option \"{option}\""
        )))
    } else {
        Ok(())
    }
}

fn create(table: &str, schema: &Schema) -> Result<String, Status> {
    Ok(format!(
        "CREATE TABLE {} ({})",
        quote_name(table),
        columns(schema.fields())?
    ))
}

fn columns(fields: &Fields) -> Result<String, Status> {
    let columns = fields.iter().map(|field| {
        Ok(format!(
            "{} {}",
            quote_name(field.name()),
            sql_type(field.data_type())?
        ))
    });
    Ok(columns.collect::<Result<Vec<_>, Status>>()?.join(", "))
}

/// The SQL type that holds the values of a client's Arrow type.
pub fn sql_type(data_type: &DataType) -> Result<String, Status> {
    use DataType::*;
    let name = match data_type {
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 | UInt8 => "SMALLINT",
        Int32 | UInt16 => "INT",
        Int64 | UInt32 => "BIGINT",
        UInt64 => "DECIMAL(20, 0)",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Null | Utf8 | LargeUtf8 | Utf8View => "STRING",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BINARY",
        Date32 | Date64 => "DATE",
        Timestamp(_, Some(_)) => "TIMESTAMP",
        Timestamp(_, None) => "TIMESTAMP_NTZ",
        Dictionary(_, values) => return sql_type(values),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => {
            return Ok(format!("DECIMAL({precision}, {scale})"));
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            return Ok(format!("ARRAY<{}>", sql_type(item.data_type())?));
        }
        Struct(fields) => return Ok(format!("STRUCT<{}>", columns(fields)?)),
        Map(entry, _) => match entry.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let (key, value) = (
                    sql_type(pair[0].data_type())?,
                    sql_type(pair[1].data_type())?,
                );
                return Ok(format!("MAP<{key}, {value}>"));
            }
            _ => return Err(status::invalid("a map's entries must be pairs")),
        },
        other => {
            return Err(status::invalid(format!(
                "Arrow's {other} has no SQL type; cast it first"
            )));
        }
    };
    Ok(name.to_owned())
}
