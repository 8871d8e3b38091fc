//! Primary keys, and the foreign keys that there never are.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use rillway_engine::Session;
use rillway_sql::quote_name;
use tonic::Status;

use super::catalog::{CATALOG, SCHEMA, relations};
use crate::script::Script;
use crate::status;

pub async fn primary(session: &Session, table: &str) -> Result<RecordBatch, Status> {
    let table = table.to_lowercase();
    let mut columns = Vec::new();
    if relations(session)
        .await?
        .iter()
        .any(|relation| relation.name == table)
    {
        let describe = format!("DESCRIBE {}", quote_name(&table));
        for rows in Script::new(session, &describe)?.rows().await? {
            let text = |column| rows.column(column).as_string::<i32>().iter().flatten();
            let keys = text(0)
                .zip(text(2))
                .filter(|(_, details)| details.starts_with("key"));
            columns.extend(keys.map(|(name, _)| name.to_owned()));
        }
    }
    let repeated = |text| -> ArrayRef { Arc::new(StringArray::from(vec![text; columns.len()])) };
    let sequence = Int32Array::from_iter_values((1..=columns.len()).map(|place| place as i32));
    RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", repeated(Some(CATALOG)), true),
        ("db_schema_name", repeated(Some(SCHEMA)), true),
        ("table_name", repeated(Some(&table)), false),
        (
            "column_name",
            Arc::new(StringArray::from_iter_values(&columns)),
            false,
        ),
        ("key_name", repeated(None), true),
        ("key_sequence", Arc::new(sequence), false),
    ])
    .map_err(status::internal)
}

pub fn foreign() -> RecordBatch {
    let text = |name: String, nullable| Field::new(name, DataType::Utf8, nullable);
    let side = |side| {
        let parts = [
            ("catalog", true),
            ("db_schema", true),
            ("table", false),
            ("column", false),
        ];
        parts.map(|(part, nullable)| text(format!("{side}_{part}_name"), nullable))
    };
    let rest = [
        Field::new("key_sequence", DataType::Int32, false),
        text("fk_key_name".into(), true),
        text("pk_key_name".into(), true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    let fields = [&side("pk")[..], &side("fk"), &rest].concat();
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}
