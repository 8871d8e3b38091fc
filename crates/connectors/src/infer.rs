//! Columns for a JSON table that declares none, from a sample of its records.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::json::reader::infer_json_schema_from_iterator;
use serde_json::Value;

use crate::kafka::debezium;
use crate::records::CHUNK_BYTES;
use crate::registry::BINARY_FORMATS;
use crate::{
    ColumnSpec, Connector, ConnectorError, Limit, Options, Result, SourceRequest, TableSpec, files,
};

const SAMPLE_RECORDS: usize = 1000;
const SAMPLE_TIME: Duration = Duration::from_secs(10);

/// Reads the table's oldest records. `None` if the table needs no sample. The caller stores the
/// columns and declares them from then on, so that they stay fixed.
pub fn infer_columns(spec: &TableSpec) -> Result<Option<Vec<FieldRef>>> {
    if let Some(columns) = crate::database::columns(spec)? {
        return Ok(Some(columns));
    }
    if let Some(columns) = files::infer_columns(spec)? {
        return Ok(Some(columns));
    }
    let option = |name| {
        spec.options
            .iter()
            .find(|(key, _)| Options::same_name(key, name))
            .map(|(_, value)| value)
    };
    let is_json = option("format").is_some_and(|format| format.eq_ignore_ascii_case("json"));
    let has_schema = option("format").is_some_and(|format| {
        BINARY_FORMATS
            .iter()
            .any(|(name, _)| Options::same_name(name, format.trim()))
    });
    if has_schema && option("connector").is_some_and(|name| name.eq_ignore_ascii_case("kafka")) {
        return crate::kafka::schema_columns(spec);
    }
    let is_debezium = option("format").is_some_and(|format| debezium::is_format(format));
    let is_replayable =
        option("connector").is_some_and(|name| !name.eq_ignore_ascii_case("socket"));
    if !spec.columns.is_empty() || !(is_json || is_debezium) || !is_replayable {
        return Ok(None);
    }
    let mut sampled = spec.clone();
    sampled.columns.push(ColumnSpec {
        field: Field::new("any", DataType::Utf8, true).into(),
        metadata: None,
    });
    sampled.options.retain(|(key, _)| {
        !["starting", "key", "partitionby"]
            .iter()
            .any(|start| key.to_lowercase().starts_with(start))
    });
    sampled.primary_key.clear();
    let table = crate::open(sampled)?.connector;
    table.check()?;
    let records = sample(&*table, is_debezium)?;
    let refuse = |cause: &str| {
        ConnectorError::Invalid(format!(
            "table \"{}\": its columns cannot be inferred: {cause}. List them after its name",
            spec.name
        ))
    };
    let schema = infer_json_schema_from_iterator(records.iter().map(Ok))
        .map_err(|error| refuse(&error.to_string()))?;
    if schema.fields().is_empty() {
        return Err(refuse("it holds no JSON object yet"));
    }
    files::with_folder_columns(spec, usable_fields(schema.fields()).to_vec()).map(Some)
}

fn sample(table: &dyn Connector, is_debezium: bool) -> Result<Vec<Value>> {
    let (wake, woken) = std::sync::mpsc::sync_channel(1);
    let mut source = table.source(SourceRequest {
        share: crate::Share::WHOLE,
        projection: Vec::new(),
        position: table.start_position(true)?,
        idle_timeout: SAMPLE_TIME,
        buffer_bytes: crate::records::CHUNK_BYTES,
        wake: Arc::new(move || _ = wake.try_send(())),
    })?;
    source.mark()?;
    let deadline = Instant::now() + SAMPLE_TIME;
    let mut records = Vec::new();
    while !source.reached_mark() && records.len() < SAMPLE_RECORDS && Instant::now() < deadline {
        let chunks = source.poll(&Limit {
            bytes: CHUNK_BYTES,
            stop_at_mark: true,
            paused: &[],
        })?;
        if chunks.is_empty() {
            let _ = woken.recv_timeout(Duration::from_millis(100));
        }
        for chunk in chunks {
            let decoded = chunk.decode()?;
            let rows = Vec::from_iter(0..decoded.batch.num_rows().min(SAMPLE_RECORDS) as u32);
            let originals = chunk.originals(&rows)?;
            let raw = originals
                .iter()
                .filter_map(|original| original.raw.as_deref());
            let objects = raw.filter_map(|raw| {
                if is_debezium {
                    debezium::sample_row(raw)
                } else {
                    Some(raw)
                }
            });
            records.extend(
                objects
                    .filter_map(|text| serde_json::from_slice(text).ok().filter(Value::is_object)),
            );
        }
    }
    Ok(records)
}

/// Keys that differ only in case are one column.
fn usable_fields(fields: &Fields) -> Fields {
    let mut names = std::collections::HashSet::new();
    let distinct = fields
        .iter()
        .filter(|field| names.insert(field.name().to_lowercase()));
    distinct
        .map(|field| Field::new(field.name(), usable_type(field.data_type()), true))
        .collect()
}

/// A string can hold whatever comes where the sample had only nulls or empty objects.
fn usable_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Struct(fields) if !fields.is_empty() => DataType::Struct(usable_fields(fields)),
        DataType::Null | DataType::Struct(_) => DataType::Utf8,
        DataType::List(item) => DataType::new_list(usable_type(item.data_type()), true),
        other => other.clone(),
    }
}
