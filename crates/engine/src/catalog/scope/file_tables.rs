//! `FROM 'data.csv'`: files as a table that lasts for one statement.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rillway_connectors::{Options, PathPolicy, infer_columns};
use rillway_functions::Tz;
use rillway_plan::Table;
use rillway_sql::quote_string;

use crate::catalog::TableEntry;
use crate::catalog::table::{ExternalColumns, plain_table};
use crate::options::{Pairs, find, overlay, take_input_policy};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct FileTables(Mutex<Vec<Arc<TableEntry>>>);

impl FileTables {
    pub fn get(&self, name: &str) -> Option<Arc<TableEntry>> {
        let tables = self.0.lock();
        tables
            .iter()
            .find(|entry| entry.table.name == name)
            .cloned()
    }

    pub fn open(
        &self,
        path: &str,
        given: Pairs,
        timezone: Tz,
        paths: &PathPolicy,
    ) -> Result<Arc<Table>> {
        let options = with_defaults(path, given)?;
        let mut tables = self.0.lock();
        if let Some(entry) = tables.iter().find(|entry| entry.options == options) {
            return Ok(entry.table.clone());
        }
        // The same path under other options is another table.
        let mut name = quote_string(path);
        if tables.iter().any(|entry| entry.table.name == name) {
            name += &format!(" ({})", tables.len() + 1);
        }
        let mut own = Options::new(&format!("table \"{path}\""), options.clone());
        take_input_policy(&mut own)?;
        let mut external = ExternalColumns {
            paths: paths.clone(),
            ..ExternalColumns::default()
        };
        let fields = infer_columns(&external.spec(path, timezone, own.rest()))?;
        external
            .columns
            .extend(fields.into_iter().flatten().map(|field| (field, None)));
        let (endpoint, _) = external.open(path, timezone, own.rest())?;
        let table = Arc::new(Table {
            timezone,
            ..plain_table(&name, endpoint.schema())
        });
        tables.push(Arc::new(TableEntry {
            table: table.clone(),
            columns: endpoint.schema(),
            endpoint,
            retention: None,
            options,
            external: Some(external),
            changing: Default::default(),
        }));
        Ok(table)
    }
}

fn with_defaults(path: &str, given: Pairs) -> Result<Pairs> {
    let format = find(&given, "format").or(format_of(path)).ok_or_else(|| {
        Error::invalid(format!(
            "the name '{path}' does not say its format. Add WITH (format = 'csv'), or json, text, parquet or orc."
        ))
    })?;
    let header = format
        .eq_ignore_ascii_case("csv")
        .then_some(("header", "auto"));
    let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
    let defaults: Pairs = [("format", format)]
        .into_iter()
        .chain(header)
        .map(owned)
        .collect();
    let place = [("connector", "files"), ("path", path)].map(owned);
    Ok(place
        .into_iter()
        .chain(overlay(&defaults, &given))
        .collect())
}

fn format_of(path: &str) -> Option<&'static str> {
    let name = path.to_lowercase();
    let packed = [".gz", ".zst", ".zstd"]
        .iter()
        .find_map(|end| name.strip_suffix(end));
    Some(
        match Path::new(packed.unwrap_or(&name)).extension()?.to_str()? {
            "csv" | "tsv" => "csv",
            "json" | "jsonl" | "ndjson" => "json",
            "txt" | "log" => "text",
            "parquet" => "parquet",
            "orc" => "orc",
            _ => return None,
        },
    )
}
