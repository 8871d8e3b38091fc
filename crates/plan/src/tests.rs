//! The shape of plans. What they compute is tested through the server, in `tests/sql`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use rillway_functions::{Tz, data_type};
use rillway_sql::{ColumnKind, Definition, Statement};

use crate::*;

#[derive(Default)]
struct Objects(HashMap<String, Relation>);

impl Catalog for Objects {
    fn relation(&self, name: &str) -> Option<Relation> {
        self.0.get(name).cloned()
    }

    fn relation_names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    fn function(&self, _: &str) -> Option<Arc<SqlFunction>> {
        None
    }

    fn reader(&self, table: &str, _: &[(String, String)]) -> Result<Arc<dyn TableProvider>> {
        let Relation::Table(table) = &self.0[table] else {
            panic!("{table} is a view")
        };
        Ok(Arc::new(MemTable::try_new(
            Arc::clone(&table.schema),
            vec![Vec::new()],
        )?))
    }
}

impl Objects {
    fn with(mut self, sql: &str) -> Self {
        let Statement::Create(create) = rillway_sql::parse(sql).unwrap() else {
            panic!("not a CREATE: {sql}")
        };
        let name = create.name.clone();
        let relation = match create.definition {
            Definition::View(view) => Relation::View(Arc::new(View {
                name,
                query: *view.query,
                columns: Vec::new(),
                timezone: Tz::UTC,
            })),
            Definition::Table(table) => {
                let (mut fields, mut computed) = (Vec::new(), Vec::new());
                for (position, column) in table.columns.into_iter().enumerate() {
                    let name = column.name.value;
                    match column.kind {
                        ColumnKind::Computed(expr) => computed.push(ComputedColumn {
                            name,
                            position,
                            expr: *expr,
                        }),
                        ColumnKind::Stored {
                            data_type: kind, ..
                        }
                        | ColumnKind::Metadata {
                            data_type: kind, ..
                        } => {
                            fields.push(Field::new(name, data_type(&kind).unwrap(), true));
                        }
                    }
                }
                let schema = Arc::new(Schema::new(fields));
                let primary_key: Vec<_> = table
                    .primary_key
                    .iter()
                    .map(|key| schema.index_of(&key.value).unwrap())
                    .collect();
                Relation::Table(Arc::new(Table {
                    name,
                    schema,
                    computed,
                    watermark: table.watermark,
                    changing: !primary_key.is_empty(),
                    primary_key,
                    upsert_key: None,
                    hidden_columns: 0,
                    timezone: Tz::UTC,
                    time: OutputTime::default(),
                }))
            }
            other => panic!("unexpected {other:?}"),
        };
        self.0.insert(create.name, relation);
        self
    }

    fn planner(&self) -> Planner<'_> {
        Planner::new(self, Settings { timezone: Tz::UTC })
    }

    fn stream(&self, sql: &str) -> Result<StreamPlan> {
        let Statement::Select {
            query,
            emit: Some(emit),
        } = rillway_sql::parse(sql).unwrap()
        else {
            panic!("not a stream: {sql}")
        };
        let options = StreamOptions {
            mode: emit.mode,
            target: None,
            state_ttl: None,
            max_session_length: None,
        };
        self.planner().stream(&query, &options)
    }
}

fn events() -> Objects {
    Objects::default()
        .with("CREATE TABLE events (raw STRING, ts AS to_timestamp(raw), k STRING, v BIGINT, doc STRING, WATERMARK FOR ts AS ts)")
}

fn scanned(plan: &StreamPlan) -> Vec<Vec<usize>> {
    let scans = plan.nodes.iter().filter_map(|node| match node {
        Node::Scan(scan) => Some(scan.projection.clone()),
        _ => None,
    });
    scans.collect()
}

#[test]
fn a_scan_reads_only_what_the_query_and_its_watermark_need() {
    let plan = events().stream("SELECT v FROM events EMIT APPEND").unwrap();
    assert_eq!(scanned(&plan), [[0, 2]]);
}

#[test]
fn a_filter_stays_above_the_watermark() {
    let plan = events()
        .stream("SELECT k FROM events WHERE v > 0 EMIT APPEND")
        .unwrap()
        .explain();
    assert!(
        plan.find("Filter").unwrap() < plan.find("Watermark").unwrap(),
        "{plan}"
    );
}

#[test]
fn a_document_is_parsed_once() {
    let objects =
        events().with("CREATE VIEW parsed AS SELECT from_json(doc, 'a INT, b INT').* FROM events");
    let plan = objects
        .stream("SELECT a, b FROM parsed WHERE a > 0 EMIT APPEND")
        .unwrap()
        .explain();
    assert_eq!(plan.matches("from_json(").count(), 1, "{plan}");
}

#[test]
fn a_value_that_is_tested_and_returned_is_computed_once() {
    let sql =
        "SELECT * FROM (SELECT 10 DIV v AS share, regexp_extract(doc, 'id=(.*)') AS id FROM events)
               WHERE id <> '' EMIT APPEND";
    let plan = events().stream(sql).unwrap().explain();
    let (above, below) = plan.split_once("Filter").unwrap();
    let is_computed_here = |text: &str| text.contains("'id=(.*)'");
    assert!(!is_computed_here(above), "{plan}");
    assert_eq!(
        below.lines().filter(|line| is_computed_here(line)).count(),
        1,
        "{plan}"
    );
    assert!(above.contains("10") && !below.contains("10"), "{plan}");
}

#[test]
fn the_parts_of_a_window_trail_the_watermark_by_their_distance_from_its_end() {
    let sql = "SELECT window.start, window.end, window_time(window), window.end - INTERVAL '1' SECOND, max(ts)
               FROM events GROUP BY window(ts, '10 microseconds') EMIT APPEND";
    let plan = events().stream(sql).unwrap();
    let lags: Vec<_> = plan
        .time
        .columns
        .iter()
        .map(|time| time.map(|time| time.lag))
        .collect();
    assert_eq!(lags, [Some(9), Some(-1), Some(0), Some(999_999), None]);
    assert_eq!(plan.key, Some(vec![0, 1]));
}

#[test]
fn a_replacement_keeps_state_unless_an_aggregate_or_a_retracted_row_changes() {
    let objects = events();
    let plan = |sql| objects.stream(sql).unwrap();
    let old = plan("SELECT k, sum(v) AS s FROM events WHERE v > 0 GROUP BY k EMIT CHANGES");
    let keeps = |sql| plan(sql).keeps_state_of(&old);
    assert_eq!(
        keeps("SELECT k, sum(v) AS s FROM events WHERE doc <> '' GROUP BY k EMIT CHANGES"),
        Ok(())
    );
    assert!(
        keeps("SELECT k, max(v) AS s FROM events GROUP BY k EMIT CHANGES")
            .unwrap_err()
            .contains("state of this operator")
    );
    assert!(
        keeps("SELECT k, sum(v) * 2 AS s FROM events GROUP BY k EMIT CHANGES")
            .unwrap_err()
            .contains("reads retractions")
    );
}

#[test]
fn views_that_double_at_each_level_are_refused() {
    let mut objects = events().with("CREATE VIEW v0 AS SELECT k FROM events");
    for level in 1..=30 {
        objects = objects.with(&format!(
            "CREATE VIEW v{level} AS SELECT * FROM v{0} UNION ALL SELECT * FROM v{0}",
            level - 1
        ));
    }
    let error = objects
        .stream("SELECT * FROM v30 EMIT APPEND")
        .err()
        .unwrap();
    assert!(error.message.contains("more than 5000 steps"), "{error}");
}

#[tokio::test]
async fn a_bounded_result_has_the_described_schema() {
    let objects = events();
    let sql = "SELECT count(*), count(*), array(1) AS a FROM events";
    let Statement::Select { query, .. } = rillway_sql::parse(sql).unwrap() else {
        panic!()
    };
    let batches = objects
        .planner()
        .bounded(&query, None)
        .unwrap()
        .execute(crate::Resources {
            runtime: Arc::default(),
            partitions: 2,
            frugal: false,
        })
        .await
        .unwrap();
    let batches = datafusion::physical_plan::common::collect(batches)
        .await
        .unwrap();
    assert_eq!(
        batches[0].schema(),
        objects.planner().describe(&query).unwrap().schema
    );
    assert_eq!(
        names::field_names(&batches[0].schema()),
        ["count(1)", "count(1)", "a"]
    );
}
